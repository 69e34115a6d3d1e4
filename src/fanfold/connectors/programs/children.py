"""Starts child processes, moves their bytes on the event loop, and sees that none outlives its use.

Each child leads a process group of its own, so that Ctrl-C lets it finish and a kill reaches all that it started.
The loop's own subprocesses are not used: uvloop gives them sockets for pipes, on which `/dev/stderr` cannot be opened.
"""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread

from fanfold.base import limits
from fanfold.base.errors import ItemError

_REAPER = os.path.join(os.path.dirname(__file__), "reaper.py")


class Reaper:
    """Keeps the process that `reaper.py` describes informed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        command = sys.executable, "-I", "-S", _REAPER
        quiet = subprocess.DEVNULL
        self._process = self._process or subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )

    def tell(self, group: int) -> None:
        assert self._process is not None and self._process.stdin is not None
        with suppress(OSError, ValueError):
            self._process.stdin.write(b"%d\n" % group)

    async def aclose(self) -> None:
        if self._process is not None:
            await asyncio.to_thread(self._process.communicate)


class Child:
    """One running program. What it writes collects in `stdout` and `stderr`, until whoever waits takes it."""

    def __init__(self, reaper: Reaper, arguments: Sequence[str], most_output: int) -> None:
        """Raises ItemError if it cannot start. It stops reading at `most_output` bytes that have not been taken."""
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exit_code: int | None = None
        """Set once it has ended and all its output is here. The negative of a signal's number, if that ended it."""
        self.is_overflowing, self._reaper = False, reaper
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._most_output, self._unsent, self._ends_input = most_output, memoryview(b""), False
        self._open: set[int] = set()
        """Our descriptors, which `close` closes."""
        try:
            reaper.start()
            self._process = self._start(arguments)
        except (OSError, ValueError) as error:
            self._close(*self._open)
            cause = getattr(error, "strerror", None) or error
            raise ItemError(f"execution error: cannot start `{arguments[0]}`: {cause}", kind="output") from None
        self._reaper.tell(self._process.pid)
        for descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._read, descriptor)
        Thread(target=self._wait, name="child", daemon=True).start()

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        self._its_input, self._input = self._pipe()
        (stdout, its_stdout), (stderr, its_stderr) = self._pipe(), self._pipe()
        self._outputs = {stdout: self.stdout, stderr: self.stderr}
        for descriptor in (self._input, stdout, stderr):
            os.set_blocking(descriptor, False)
        process = subprocess.Popen(
            arguments, stdin=self._its_input, stdout=its_stdout, stderr=its_stderr, start_new_session=True
        )
        self._close(its_stdout, its_stderr)
        return process

    def _pipe(self) -> tuple[int, int]:
        self._open.update(ends := os.pipe())
        return ends

    def _close(self, *descriptors: int) -> None:
        for descriptor in self._open.intersection(descriptors):
            self._open.remove(descriptor)
            self._loop.remove_reader(descriptor)
            self._loop.remove_writer(descriptor)
            os.close(descriptor)

    def send(self, data: bytes, *, is_last: bool = False) -> None:
        self._unsent, self._ends_input = memoryview(data), is_last
        self._write()
        if self._unsent:
            self._loop.add_writer(self._input, self._write)

    def _write(self) -> None:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        if not self._unsent:
            self._close(self._input) if self._ends_input else self._loop.remove_writer(self._input)

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def unread_bytes(self) -> int:
        """How much of what was sent it left unread when it ended. For this we too hold its end of the pipe."""
        os.set_blocking(self._its_input, False)
        size = len(self._unsent)
        with suppress(BlockingIOError):
            while chunk := os.read(self._its_input, limits.BLOCK_BYTES):
                size += len(chunk)
        return size

    def _read(self, descriptor: int) -> None:
        output = self._outputs[descriptor]
        with suppress(BlockingIOError):
            chunk = os.read(descriptor, limits.BLOCK_BYTES)
            if output is self.stderr:
                output += chunk[: limits.STDERR_BYTES - len(output)]
            else:
                output += chunk
                self.is_overflowing = len(output) > self._most_output
            if not chunk or (self.is_overflowing and output is self.stdout):
                self._close(descriptor)
        self._changed.set()

    def read_now(self) -> None:
        """Takes in all that it has written so far."""
        for descriptor, output in self._outputs.items():
            size = None
            while descriptor in self._open and size != (size := len(output)):
                self._read(descriptor)

    async def wait_until(self, condition: Callable[[], object] = bool) -> None:
        """It also returns once the program has ended, or has written too much."""
        while not (condition() or self.exit_code is not None or self.is_overflowing):
            self._changed.clear()
            await self._changed.wait()

    def _wait(self) -> None:
        code = self._process.wait()
        self._kill_group()
        self._reaper.tell(-self._process.pid)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._ended, code)

    def _ended(self, code: int) -> None:
        self.read_now()
        self.exit_code = code
        self._changed.set()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kills it if it is still running."""
        if self._process.returncode is None:
            self._kill_group()
        self._close(*self._open)

    def ending(self) -> str:
        """Says how it ended, in Go's words, and what it wrote to standard error."""
        code = self.exit_code or 0
        how = f"exit status {code}" if code >= 0 else f"signal: {(signal.strsignal(-code) or str(-code)).lower()}"
        return f"{how}: {self.stderr.decode(errors='replace').strip()}".removesuffix(": ")
