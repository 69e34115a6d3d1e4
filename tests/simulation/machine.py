"""The computer that simulated processes run on: fake time, seeded randomness, and a disk at which they can be killed.

A process that is killed still unwinds, since it shares this interpreter. From that moment each change to the disk and
each call raises `Killed` again, so that none of its cleanup has an effect.
"""

from __future__ import annotations

import asyncio
import io
import os
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any
from unittest.mock import patch

from fanfold import background
from fanfold.connectors.files import writing
from fanfold.connectors.files.opening import STANDARD_STREAM
from fanfold.runtime.clock import Clock
from simulation.scenario import Stop

_LONGEST_SECONDS = 2000
_SECONDS_FOR_AN_EVENT = 0.004
_SECTOR_BYTES = 512
_CHANGES = frozenset({"os.remove", "os.rename", "os.link", "os.truncate", "os.mkdir", "os.rmdir"})


class Killed(SystemExit):
    """An event loop lets only this kind of exception through at once."""


class Stuck(SystemExit):
    """The process would wait for ever."""


class Machine:
    def __init__(self) -> None:
        self.now, self.events = 0.0, 0
        self.is_running = self.is_dead = False
        self.on_signal: Callable[[], object] | None = None
        self.loop_errors: list[str] = []
        self.loops: list[_Loop] = []
        self._stop: Stop | None = None
        self._handles: list[Any] = []
        self._random = random.Random()

    def reset(self) -> None:
        self.now = 0.0
        self.loop_errors.clear()
        self._random.seed(0)
        random.seed(0)

    @contextmanager
    def process(self, stop: Stop | None) -> Iterator[None]:
        """Runs the block as one process. `is_dead` then says whether it was killed."""
        self._stop, self.events, self.is_running, self.is_dead, self.on_signal = stop, 0, True, False, None
        self._ends_at = self.now + _LONGEST_SECONDS
        try:
            yield
        except BaseException as error:
            if not self.is_dead or isinstance(error, KeyboardInterrupt | Stuck):
                raise
        finally:
            while self.loops:
                self.loops.pop().close()
            self.is_running = False
            while self._handles:
                self._handles.pop().close()

    def event(self, act: Callable[[], Any] = lambda: None, tear: Callable[[], Any] | None = None) -> Any:
        """Does something that the world outside can see, unless the process ends here."""
        if not self.is_running:
            return act()
        self.check_alive()
        self.events += 1
        self.now += _SECONDS_FOR_AN_EVENT
        if self._stop is None or self._stop.event != self.events:
            return act()
        if self._stop.how == "signal":
            if self.on_signal is not None:
                self.on_signal()
            return act()
        if self._stop.how != "before":
            tear() if tear and self._stop.how == "torn" else act()
        self.is_dead = True
        raise Killed

    def check_alive(self) -> None:
        if self.is_running and self.is_dead:
            raise Killed

    def wait(self, seconds: float | None) -> None:
        if seconds is None or self.now > self._ends_at:
            self.is_dead = True
            raise Stuck
        self.now += seconds

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Puts itself between fanfold and the operating system."""
        replaced = [
            (time, "monotonic", lambda: self.now),
            (Clock, "wall_time", lambda _: round(self.now * 1e9)),
            (os, "urandom", self._random.randbytes),
            (os, "write", partial(self._write, os.write)),
            (sqlite3, "connect", partial(self._connect, sqlite3.connect)),
            (writing, "open_path", partial(self._open, writing.open_path)),
            (background, "new_event_loop", _Loop),
        ]
        _audit_once()
        with ExitStack() as undo:
            for owner, name, value in replaced:
                undo.enter_context(patch.object(owner, name, value, create=True))
            yield

    def _write(self, write: Callable[..., int], target: Any, data: bytes) -> int:
        def tear() -> None:
            """A kill or a full disk cuts a write short at the end of a page or block, and nowhere else."""
            size = os.fstat(target if isinstance(target, int) else target.fileno()).st_size
            write(target, data[: -size % _SECTOR_BYTES])

        return self.event(lambda: write(target, data), tear)

    def _connect(self, connect: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.check_alive()
        return self._owned(connect(*arguments, factory=_Connection, **options))

    def _open(self, open_path: Callable[..., io.FileIO], path: str, mode: str) -> io.FileIO:
        with open_path(os.devnull if path == STANDARD_STREAM else path, mode) as file:
            return self._owned(_File(os.dup(file.fileno()), file.mode))

    def _owned(self, handle: Any) -> Any:
        if self.is_running:
            self._handles.append(handle)
        return handle


machine = Machine()


@lru_cache(1)
def _audit_once() -> None:
    """An audit hook sees changes to files whichever function makes them. It cannot be removed."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_CREAT | os.O_TRUNC)):  # noqa: SIM102
            if "__pycache__" not in str(arguments[0]):
                machine.event()

    sys.addaudithook(audit)


class _File(io.FileIO):
    def write(self, data: Any) -> int:
        return machine._write(io.FileIO.write, self, data)

    def truncate(self, size: int | None = None) -> int:
        return machine.event(partial(super().truncate, size))


class _Connection(sqlite3.Connection):
    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        if statement == "COMMIT":
            return machine.event(partial(super().execute, statement))
        machine.check_alive()
        return super().execute(statement, *values)

    def commit(self) -> None:
        machine.event(super().commit)

    def __exit__(self, kind: Any, *details: Any) -> Any:
        return self.rollback() if kind else self.commit()


class _Numbered:
    """A set of these has the same order every time, which it would not have by their addresses."""

    _number = 0

    def __hash__(self) -> int:
        self._number = self._number or next(self.get_loop().numbers)
        return self._number


class _Future(_Numbered, asyncio.Future):
    pass


class _Task(_Numbered, asyncio.Task):
    pass


class _Loop(asyncio.BaseEventLoop):
    """An event loop without I/O or threads, whose time jumps to the next timer as soon as nothing else can run."""

    def __init__(self) -> None:
        super().__init__()
        self._selector, self._clock_resolution = self, 1e-6
        self.set_exception_handler(self._note)
        self.numbers = count(1)
        self.set_task_factory(lambda loop, coroutine, **options: _Task(coroutine, loop=loop, **options))
        machine.loops.append(self)

    def create_future(self) -> _Future:
        return _Future(loop=self)

    def _note(self, _: object, context: dict[str, Any]) -> None:
        if machine.is_running and not machine.is_dead and "handle" in context:
            machine.loop_errors.append(f"{context['message']}: {context.get('exception')!r}")

    def select(self, timeout: float | None) -> tuple[()]:
        if not machine.is_dead:
            machine.wait(timeout)
        elif timeout != 0:
            raise Killed
        return ()

    def _process_events(self, events: object) -> None:
        return

    def _write_to_self(self) -> None:
        return

    def run_in_executor(self, executor: Any, function: Any, *arguments: Any) -> Any:
        async def run() -> Any:
            return function(*arguments)

        return self.create_task(run())

    def close(self) -> None:
        """The tasks of a killed process end here, and not in some later process when they are collected."""
        for _ in range(200):
            if self.is_closed() or not (tasks := asyncio.all_tasks(self)):
                break
            for task in tasks:
                task.cancel()
            self.call_soon(self.stop)
            with suppress(SystemExit):
                self.run_forever()
        super().close()
