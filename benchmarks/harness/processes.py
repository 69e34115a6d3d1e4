"""Runs programs on chosen cores, and says what they cost. Linux only."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP
from typing import IO

PROGRAMS = Path(__file__).parent.parent / "programs"
CORES = sorted(os.sched_getaffinity(0))
MEASURED_CORE, OTHER_CORE = CORES[-1:], CORES[:1]

_PATIENCE = 300
_TURN_SECONDS = 0.1
_SETTINGS = re.compile(r"(?i)PYTHONDONTWRITEBYTECODE|GOGC|GOMAXPROCS|GOMEMLIMIT|FANFOLD_.*|.*_PROXY")


class Skipped(Exception):
    """This machine lacks something that a row needs."""


class Failed(Exception):
    """A program failed, or gave the wrong output."""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    mib: float


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    variables: Mapping[str, object] = field(default_factory=dict)
    cores: Sequence[int] = tuple(MEASURED_CORE)
    exit_codes: Sequence[int] = (0,)

    def environment(self) -> dict[str, str]:
        """Ours, less whatever would change a program's defaults."""
        inherited = {name: value for name, value in os.environ.items() if not _SETTINGS.fullmatch(name)}
        return inherited | {name: str(value) for name, value in self.variables.items()}

    def pinned(self, *launcher: object) -> list[str]:
        return [*map(str, ("taskset", "-c", ",".join(map(str, self.cores)), *launcher, *self.words))]


def tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Skipped(f"`{name}` is not on PATH")


def measure(command: Command) -> Cost:
    """Runs it to its end. The cost includes its start-up and its children."""
    with _Timed(command) as timed:
        return timed.cost()


def measure_in_turns(commands: Sequence[Command]) -> list[Cost]:
    """Each runs for a moment and is stopped for the next, so that the machine's drift affects all alike."""
    with ExitStack() as stack:
        programs = []
        for command in commands:
            programs.append(stack.enter_context(_Timed(command)))
            programs[-1].signal(SIGSTOP)
        while unfinished := [program for program in programs if program.is_running]:
            for program in unfinished:
                program.signal(SIGCONT)
                time.sleep(_TURN_SECONDS)
                program.signal(SIGSTOP)
        return [program.cost() for program in programs]


class _Timed:
    def __init__(self, command: Command) -> None:
        self._command, self._log = command, tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command.pinned(sys.executable, "-IS", PROGRAMS / "timed.py"),
            env=command.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            process_group=0,
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def signal(self, number: int) -> None:
        if self.is_running:
            os.killpg(self._process.pid, number)

    def cost(self) -> Cost:
        report = self._process.communicate()[0].split()
        if not report or int(report[0]) not in self._command.exit_codes:
            raise Failed(f"exit code {int(report[0]) if report else self._process.returncode}: {_end_of(self._log)}")
        cpu, wall, kib = map(float, report[1:])
        return Cost(cpu, wall, kib / 1024)

    def __enter__(self) -> "_Timed":
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._process:
            self.signal(SIGKILL)


class Running:
    """A program that goes on until it is stopped."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self._process, self._log = process, log
        self._start = time.perf_counter(), 0.0

    def wait_until(self, condition: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _PATIENCE
        while not condition():
            if self._process.poll() is not None or time.monotonic() > give_up:
                raise Failed(f"it stopped, or hung: {_end_of(self._log)}")
            time.sleep(0.02)

    def count_from_now(self) -> None:
        self._start = time.perf_counter(), self._cpu()

    def cost(self) -> Cost:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        kib = int(status.partition("VmHWM:")[2].split()[0])
        return Cost(self._cpu() - self._start[1], time.perf_counter() - self._start[0], kib / 1024)

    def _cpu(self) -> float:
        return time.clock_gettime(~self._process.pid << 3 | 2)  # The id that clock_getcpuclockid(3) would give.


@contextmanager
def running(command: Command) -> Iterator[Running]:
    with tempfile.TemporaryFile() as log:
        words, environment = command.pinned(), command.environment()
        with subprocess.Popen(words, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                yield Running(process, log)
                process.terminate()
                process.wait(_PATIENCE)
            except OSError as error:
                raise Failed(f"{error}: {_end_of(log)}") from error
            finally:
                process.kill()


def _end_of(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read()[-1000:].decode(errors="replace").strip()
