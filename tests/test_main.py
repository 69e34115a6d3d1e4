import os
import signal

import pytest
from support import cli
from support.pipelines import FAIL_ON_TWO, flow_file


def closing(*descriptors):
    return {"preexec_fn": lambda: [os.close(descriptor) for descriptor in descriptors]}


@pytest.fixture
def command(tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n2\n3\n")
    steps = {"log": {"message": "seen"}}, FAIL_ON_TWO
    return "run", flow_file(tmp_path, *steps), "-i", tmp_path / "in.jsonl"


def test_a_closed_standard_error_puts_no_message_on_standard_output(command):
    done = cli.fanfold(*command, **closing(2))
    assert (done.returncode, done.stdout) == (3, "1\n3\n")


@pytest.mark.parametrize("closed", [(2,), (0, 1, 2)])
def test_no_file_takes_the_place_of_a_closed_stream(command, tmp_path, closed):
    (tmp_path / "noisy.py").write_text(
        "import os, fanfold\n\n"
        "@fanfold.function\n"
        "def noisy(value):\n"
        "    for descriptor in (1, 2):\n"
        "        os.write(descriptor, b'noise')\n"
        "    return value\n"
    )
    flow_file(tmp_path, {"mapping": "root = noisy(this)"})
    options = "-o", tmp_path / "out.jsonl", "--plugin", tmp_path / "noisy.py"
    assert cli.fanfold(*command, *options, **closing(*closed)).returncode == 0
    assert (tmp_path / "out.jsonl").read_text() == "1\n2\n3\n"


def test_results_are_not_lost_to_a_closed_standard_output(command):
    done = cli.fanfold(*command, **closing(1))
    assert done.returncode in (1, 2) and "closed" in done.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_kills_neither_a_run_nor_its_workers(tmp_path, started, workers):
    (tmp_path / "in.jsonl").write_text("1234567\n" * 100_000)
    flow = flow_file(tmp_path, {"mapping": "root = this"})
    run = started("run", flow, "-i", tmp_path / "in.jsonl", "--workers", workers, start_new_session=True)
    for _ in range(100):  # It cannot end before its output has been read.
        assert len(run.stdout.read(8000)) == 8000
        os.killpg(run.pid, signal.SIGHUP)
    assert (run.wait(), "died" in run.stderr.read()) == (0, False)


def test_a_run_outlives_its_terminal(command, tmp_path):
    master, terminal = os.openpty()
    os.close(master)
    with cli.start(*command, "-o", tmp_path / "out.jsonl", stderr=terminal) as run:
        os.close(terminal)
    assert (run.returncode, (tmp_path / "out.jsonl").read_text()) == (3, "1\n3\n")
