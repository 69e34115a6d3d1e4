"""When workers are started, and how they end."""

import gzip
import os
import signal
import subprocess
import sys

import pytest
from support.cli import fanfold, wait_until
from support.cores import children_of, is_running, on_record
from support.crashes import PIPELINE

from fanfold.scaling.cores.pace import cpu_quotas

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="workers are forked")

FLOW = PIPELINE % "noop: {}"
SHAPES = {"lines": (40_000, 10), "array": (1, 500_000)}


def orders(records, lines):
    return ({"order": r, "lines": [{"n": r * lines + n + 1} for n in range(lines)]} for r in range(records))


def workers_of(process, count=2):
    return wait_until(lambda: len(found := children_of(process.pid)) == count and found)


def as_table(space):
    rows = "".join(f'{n},"{"a, b" if n % 9 else chr(10)}"\n' for n in range(1, 400_000))
    command = space.prepare("pipeline: {processors: [mapping: 'root = [this, 100 / (this.n.number() % 997)]']}", [])
    space.input.write_text(f"n,note\n{rows}")
    return [*command, "--format", "csv"]


def command_for(space, shape):
    if shape == "table":
        return as_table(space)
    command = space.prepare(FLOW, orders(*SHAPES.get(shape, SHAPES["lines"])))
    if shape == "compressed":
        space.input.write_bytes(gzip.compress(space.input.read_bytes(), 1))
    return command


@pytest.mark.parametrize("shape", [*SHAPES, "compressed", "table"])
def test_a_run_is_stopped_and_resumed_with_any_number_of_workers(space, started, shape):
    command = command_for(space, shape)
    fanfold(*command, "--workers", 1)
    expected, record = space.output.read_bytes(), on_record()
    space.output.unlink()

    def written():
        return space.output.stat().st_size if space.output.exists() else 0

    for share, workers, how in [(0.1, 2, signal.SIGKILL), (0.25, 1, signal.SIGKILL), (0.4, 2, signal.SIGINT)]:
        size = max(share * len(expected), written())  # The last kill may have come late.
        process = started(*command, "--workers", workers, start_new_session=True)
        wait_until(lambda size=size: written() > size)
        (os.kill if how == signal.SIGKILL else os.killpg)(process.pid, how)
        assert "Traceback" not in process.communicate()[1]  # It returns only when no worker holds the pipes.
        assert process.returncode == (-how if how == signal.SIGKILL else 130)
        command = ["runs", "resume", "last"]
    assert fanfold(*command, "--workers", 3).returncode == 3
    assert (space.output.read_bytes() == expected, on_record()) == (True, record)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_worker_that_dies_is_replaced(space, started, shape):
    command = [*space.prepare(FLOW, orders(*SHAPES[shape]))[:-1], "-"]
    expected = fanfold(*command, "--workers", 1).stdout
    process = started(*command, "--workers", 2)
    head = process.stdout.read(2_000_000)
    victim = workers_of(process)[0]
    os.kill(victim, signal.SIGKILL)
    assert (head + process.stdout.read() == expected, process.wait()) == (True, 3)
    assert "a worker has died" in process.stderr.read()


@pytest.mark.parametrize("busy", [False, True], ids=["waiting", "busy"])
def test_no_worker_outlives_its_parent(space, started, busy):
    endless = "root = if this.order > 1000 { range(0, 9000).map_each(_ -> range(0, 9000).map_each(n -> n).length()) }"
    flow = f"pipeline: {{processors: [mapping: '{endless}']}}" if busy else FLOW
    command = space.prepare(flow, orders(20_000, 10))
    process = started(*command[:-1], space.output if busy else "-", "--workers", 2)
    process.stdout.read(0 if busy else 1_000_000)
    workers = workers_of(process)
    process.kill()
    wait_until(lambda: not any(map(is_running, workers)), timeout=10)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stalled_output_stalls_the_workers(space, started):
    process = started(*space.prepare(FLOW, orders(1, 1_500_000))[:-1], "-", "--workers", 2)
    process.stdout.read(2_000_000)
    everyone = [process.pid, *workers_of(process)]

    def field(pid, file, name):
        with open(f"/proc/{pid}/{file}") as lines:
            return next(line.split()[1] for line in lines if line.startswith(name))

    wait_until(lambda: all(field(pid, "status", "State") == "S" for pid in everyone * 20))
    assert max(int(field(pid, "status", "VmHWM")) for pid in everyone) < 100 * 1024


@pytest.mark.parametrize(
    ("step", "output", "reason"),
    [
        ("mapping: 'root.n = counter()'", "out.jsonl", "keeps state"),
        ("noop: {}", "out.csv", "is a table"),
    ],
)
def test_it_says_why_it_stays_in_one_process(space, step, output, reason):
    command = space.prepare(PIPELINE % step, orders(1, 2))[:-1]
    said = fanfold(*command, space.folder / output, "--workers", 2).stderr
    assert "running in one process" in said and reason in said


def run_after(preparation, *command):
    program = f"import os, sys, atexit\nfrom fanfold.cli import main\n{preparation}\nmain()"
    return subprocess.run([sys.executable, "-c", program, *map(str, command)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("preparation", "said"),
    [
        ("del os.fork", "this system cannot fork"),
        ("def fork(): raise BlockingIOError(11, 'no more')\nos.fork = fork", "cannot start a worker (no more)"),
    ],
)
def test_without_fork_it_runs_in_one_process(space, preparation, said):
    done = run_after(preparation, *space.prepare(FLOW, orders(3000, 10)), "--workers", 2)
    assert said in done.stderr
    assert len(space.results()) == 29_970


def test_a_small_job_imports_none_of_this(space):
    listing = "atexit.register(lambda: print(*sys.modules))"
    modules = run_after(listing, *space.prepare(FLOW, orders(10, 10))).stdout.split()
    assert "fanfold.jobs.job" in modules and "fanfold.scaling.cores" not in modules


def test_quotas_of_control_groups(tmp_path):
    files = {
        "own": "0::/pod/app\n3:cpu,cpuacct:/old\n2:memory:/old\n",
        "pod/cpu.max": "150000 100000\n",
        "pod/app/cpu.max": "max 100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "300000\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu_quotas(str(tmp_path / "own"), str(tmp_path))) == [1.5, 3]
