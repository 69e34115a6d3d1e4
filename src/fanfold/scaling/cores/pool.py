"""Forked workers, each with a pipe either way and a few buffers that it shares with its parent."""

from __future__ import annotations

import gc
import mmap
import os
import pickle
import signal
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NoReturn

from fanfold.base import limits

DEPTH = 3
"""Orders that a worker may have at once. Each has a buffer, so a stalled output stalls the workers."""
SHARED_BYTES = 32 * limits.MIB
_ORPHAN_NOTICED_SECONDS = 0.2

Parcel = slice | bytes
"""Where bytes lie in the shared memory, or the bytes themselves if it had no room."""


class WorkerLost(Exception):
    pass


class Link:
    """One end of what joins a worker and its parent."""

    def __init__(self, incoming: int, outgoing: int, memory: mmap.mmap, other: int) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")
        self._memory, self.other = memoryview(memory), other
        self._free = self._end = 0

    def send(self, message: Any) -> None:
        try:
            pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
            self._outgoing.flush()
        except BrokenPipeError:
            raise WorkerLost from None

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerLost from None

    def orders(self) -> Iterator[Any]:
        """The parent sends an order only when it has done with the buffer of that turn."""
        size = len(self._memory) // DEPTH
        while True:
            for start in range(0, DEPTH * size, size):
                order = self.receive()
                self._free, self._end = start, start + size
                yield order

    def wrap(self, data: bytes) -> Parcel:
        region = slice(self._free, self._free + len(data))
        if region.stop > self._end:
            return data
        self._memory[region], self._free = data, region.stop
        return region

    def unwrap(self, parcel: Parcel) -> bytes | memoryview:
        return self._memory[parcel] if isinstance(parcel, slice) else parcel

    def close_other_files(self) -> None:
        """In a worker. A connection or a pipe that its parent closes would otherwise stay open."""
        gc.freeze()  # What is collected later must not close a number that has been given out again.
        signal.set_wakeup_fd(-1)
        kept = sorted([2, self._incoming.fileno(), self._outgoing.fileno(), os.sysconf("SC_OPEN_MAX")])
        for low, high in pairwise(kept):
            os.closerange(low + 1, high)

    def close(self) -> None:
        self._incoming.close()
        with suppress(BrokenPipeError):
            self._outgoing.close()


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self.links: list[Link] = []

    def fork(self) -> Link | None:
        """Returns in the parent, with None, and in each worker, which must end in `leave`. Raises OSError."""
        parent = os.getpid()
        for _ in range(self._size):
            memory = mmap.mmap(-1, SHARED_BYTES // self._size)
            (orders_in, orders_out), (results_in, results_out) = os.pipe(), os.pipe()
            worker = os.fork()
            for other_end in (orders_in, results_out) if worker else (orders_out, results_in):
                os.close(other_end)
            if not worker:
                self._become_worker(parent)
                return Link(orders_in, results_out, memory, parent)
            self.links.append(Link(results_in, orders_out, memory, worker))
        return None

    def _become_worker(self, parent: int) -> None:
        """Ctrl-C is the parent's to handle. An idle orphan finds its pipe closed, and a busy one has the timer."""
        while self.links:
            self.links.pop().close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or leave())
        signal.setitimer(signal.ITIMER_REAL, _ORPHAN_NOTICED_SECONDS, _ORPHAN_NOTICED_SECONDS)

    def kill(self) -> None:
        """A worker writes no file and makes no call, so it can be killed at any moment."""
        for link in self.links:
            with suppress(ProcessLookupError):
                os.kill(link.other, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        while self.links:
            link = self.links.pop()
            link.close()
            with suppress(ChildProcessError):
                os.waitpid(link.other, 0)


def leave() -> NoReturn:
    """Without unwinding: the journal and the files that a worker inherited are its parent's to close."""
    os._exit(0)
