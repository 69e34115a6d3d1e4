"""The real limits, tried through the command with less memory than the input would take."""

import resource
import sys

import pytest
from support.cli import fanfold
from support.files import ECHO

from fanfold.base import limits
from fanfold.formats.compression import compress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def run_capped(tmp_path, flow, *arguments, mib=300):
    (tmp_path / "flow.yaml").write_text(flow)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mib * limits.MIB,) * 2)

    return fanfold("run", "flow.yaml", "-o", "-", *arguments, cwd=tmp_path, preexec_fn=cap)


def bomb(algorithm, opening=b""):
    return compress(algorithm, opening) + compress(algorithm, b"a" * (16 * limits.MIB)) * 64


@pytest.mark.parametrize("algorithm", ["gzip", "zstd"])
def test_a_bomb_in_a_record_fails_that_record(tmp_path, algorithm):
    (tmp_path / "bomb").write_bytes(bomb(algorithm))
    flow = f"""
        input: {{file: {{paths: [bomb], scanner: {{to_the_end: {{}}}}}}}}
        pipeline: {{processors: [decompress: {{algorithm: {algorithm}}}]}}
    """
    done = run_capped(tmp_path, flow)
    assert done.returncode == 3 and "decompressed size limit of 512 MiB" in done.stderr


@pytest.mark.parametrize(
    ("format", "opening", "mib", "message"),
    [
        ("lines", b"", 300, "line 1 is over the record size limit of 512 MiB"),
        ("json", b'"', 800, "value at byte 0 is over the record size limit of 512 MiB"),
        ("json", b'"', 300, "out of memory"),
        ("csv", b"a,b\n1,", 300, "row size limit"),
    ],
)
def test_an_endless_record_ends_the_run(tmp_path, format, opening, mib, message):
    (tmp_path / "in.zst").write_bytes(bomb("zstd", opening))
    done = run_capped(tmp_path, ECHO, "-i", "in.zst", "--format", format, mib=mib)
    assert done.returncode == 1 and message in done.stderr


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "in").open("wb") as file:
        file.truncate(limits.RECORD_BYTES + 1)
    done = run_capped(tmp_path, "input: {file: {paths: [in], scanner: {to_the_end: {}}}}\n" + ECHO)
    assert done.returncode == 1 and "record size limit" in done.stderr


def test_deep_nesting_fails_its_line(tmp_path):
    (tmp_path / "in.jsonl").write_text("[" * 500 + "]" * 500 + "\n" + "[" * 100_000 + "]" * 100_000 + "\n1\n")
    done = run_capped(tmp_path, ECHO, "-i", "in.jsonl")
    assert (done.returncode, len(done.stdout.split())) == (3, 2) and "nest" in done.stderr
