"""Runs an event loop in a background thread. Blocking callers run their flows on it, and so share connections."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import aclosing, suppress
from math import inf
from time import monotonic
from typing import Any, Generic, TypeVar

from fanfold.runtime.ordered import Channel, Chunks

T = TypeVar("T")

_SLOW_PULL_SECONDS = 0.002
_FIRST_PATIENCE_SECONDS = 0.02
_MOST_PATIENCE_SECONDS = 0.25

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, since a fork does not inherit the thread."""


def new_event_loop() -> asyncio.AbstractEventLoop:
    if os.name == "nt":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = new_event_loop()
            threading.Thread(target=_keep_running, args=(loop,), name="fanfold", daemon=True).start()
        return _loops[os.getpid()]


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """A task that calls `sys.exit()` stops its loop, and all who wait for that would hang."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _is_on(loop: asyncio.AbstractEventLoop | None) -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False


def _refuse_to_wait_for_itself() -> None:
    if _is_on(_loops.get(os.getpid())):
        raise RuntimeError(
            "this would block fanfold's event loop: an async function must await `amap`, `arun` or `astream`, "
            "and a plain one that runs a map or a flow belongs in `call`"
        )


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine in the background. If the caller is interrupted, it is cancelled."""
    try:
        _refuse_to_wait_for_itself()
    except RuntimeError:
        coroutine.close()
        raise
    future = asyncio.run_coroutine_threadsafe(coroutine, background_loop())
    try:
        return future.result()
    finally:
        future.cancel()


def iterate(
    stream: Callable[[Chunks], Channel[T]],
    elements: Iterable[Any],
    size: int,
    *,
    lookahead: int | None = None,
    loop: asyncio.AbstractEventLoop | None = None,
) -> Generator[T, None, None]:
    """Runs a stream in the background, `size` elements at a time, while the elements are pulled in this thread.

    No more than `lookahead` are pulled beyond the results that were given. However it is left, the stream is closed
    first. It runs on the `loop` of another thread if one is named.
    """
    _refuse_to_wait_for_itself()
    iterator, bridge = iter(elements), _Bridge(stream, 2 * size, lookahead or inf, loop or background_loop())
    stop = weakref.finalize(bridge, bridge.stop)  # Also at exit, for a generator that a variable still holds.
    try:
        while (chunk := bridge.next_chunk(iterator)) is not None:
            yield from chunk
    finally:
        stop()


class _Bridge(Generic[T]):
    """Two bounded queues between the caller's thread and the loop. Each side wakes the other only if it has to."""

    def __init__(
        self, stream: Callable[[Chunks], Channel[T]], room: int, most_owed: float, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._room, self._most_owed, self._loop, self._process = room, most_owed, loop, os.getpid()
        self._inbox, self._outbox = deque[Any](), deque[list[T]]()
        self._changed, self._ended = threading.Event(), threading.Event()
        self._supplied, self._emptied = asyncio.Event(), asyncio.Event()
        self._hungry = self._blocked = self._exhausted = False
        self._error: BaseException | None = None
        self._owed = 0
        """Elements that were pulled, and whose results have not been handed over."""
        self._patient_until: float | None = None
        self._loop.call_soon_threadsafe(self._start, stream)

    # In the caller's thread.

    def next_chunk(self, iterator: Iterator[Any]) -> list[T] | None:
        """Results that are ready come before another pull, which may block for long."""
        while True:
            ended = self._ended.is_set()
            if self._outbox:
                return self._take()
            if ended:
                if self._error is not None:
                    raise self._error
                return None
            if self._exhausted or len(self._inbox) >= self._room or self._owed >= self._most_owed:
                self._wait(None)
            elif self._owed == 1 and self._patient_until and (patience := self._patient_until - monotonic()) > 0:
                self._wait(patience)
            else:
                self._pull(iterator)

    def _take(self) -> list[T]:
        chunk = self._outbox.popleft()
        self._owed -= len(chunk)
        if self._blocked:
            self._blocked = False
            self._loop.call_soon_threadsafe(self._emptied.set)
        return chunk

    def _wait(self, seconds: float | None) -> None:
        self._changed.wait(seconds)
        self._changed.clear()

    def _pull(self, iterator: Iterator[Any]) -> None:
        """After a slow pull the next is put off a little, so that a quick result does not have to wait behind it.

        That is pointless while earlier results are owed too: the work is then slower than the input.
        """
        began = monotonic()
        try:
            self._inbox.append(next(iterator))
        except Exception as error:
            self._error = self._error or (None if isinstance(error, StopIteration) else error)
            self._exhausted = True
        now = monotonic()
        self._owed += 1
        if self._patient_until is None:
            self._patient_until = now + _FIRST_PATIENCE_SECONDS
        if now - began > _SLOW_PULL_SECONDS:
            self._patient_until = max(self._patient_until, now + min((now - began) / 2, _MOST_PATIENCE_SECONDS))
        if self._hungry:
            self._hungry = False
            self._loop.call_soon_threadsafe(self._supplied.set)

    def stop(self) -> None:
        if self._process != os.getpid() or self._loop.is_closed():
            return  # In a fork, the work is its parent's.
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())
        if not _is_on(self._loop):  # The garbage collector may close a generator in any thread.
            self._ended.wait()

    # On the loop.

    def _start(self, stream: Callable[[Chunks], Channel[T]]) -> None:
        self._task = self._loop.create_task(self._pump(stream(Chunks(self._chunks()))))
        self._task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._error = task.exception() or self._error
        self._ended.set()
        self._changed.set()

    async def _pump(self, chunks: Channel[T]) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                self._outbox.append(chunk)
                self._changed.set()
                while sum(map(len, self._outbox.copy())) >= self._room:
                    self._emptied.clear()
                    self._blocked = True
                    if self._outbox:
                        await self._emptied.wait()

    async def _chunks(self) -> AsyncGenerator[Iterator[Any]]:
        """A flag is raised before the last look at a queue, so that no wake-up is missed."""
        while True:
            self._supplied.clear()
            self._hungry = True
            exhausted = self._exhausted
            if self._inbox:
                self._hungry = False
                yield self._queued()
            elif exhausted and self._error is not None:
                raise self._error
            elif exhausted:
                return
            else:
                self._changed.set()
                await self._supplied.wait()

    def _queued(self) -> Iterator[Any]:
        inbox, low = self._inbox, self._room // 2
        while inbox:
            element = inbox.popleft()
            if len(inbox) == low:
                self._changed.set()
            yield element
