"""The benchmarks, at a tiny scale: every program that runs a workload must give the same output."""

import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "benchmarks" / "run.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks pin processes to cores")
@pytest.mark.parametrize("names", ["W1 W2 W3 W4 W5 W6 W7 W8 W9 cores", "wide"])
def test_outputs_agree(names):
    done = subprocess.run([sys.executable, RUN, *names.split(), "--scale", "0.001"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("| dedupe | HTTP |" if names == "wide" else "| W5 enrich | fanfold |") in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks pin processes to cores")
def test_each_format_agrees_with_its_bare_library():
    words = [sys.executable, RUN.with_name("formats.py"), "--scale", "0.0001", "--runs", "1"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, "| parquet-in |" in done.stdout) == (0, True), done.stdout + done.stderr
