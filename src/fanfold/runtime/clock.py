"""Time, which tests can replace. asyncio is imported only by flows that wait."""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from fanfold.base.errors import ItemError

T = TypeVar("T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real one."""

    def now(self) -> float:
        """Seconds, which never go back."""
        return time.monotonic()

    def wall_time(self) -> int:
        """Nanoseconds since 1970, by the system's clock."""
        return time.time_ns()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        import asyncio

        return asyncio.get_running_loop().call_later(seconds, callback)


class DeadlinePassed(ItemError):
    pass


class _Limit(Struct, frozen=True):
    clock: Clock
    end: float


class _Expired(BaseException):
    """Passes every handler of the flow on its way to the time limit that has ended."""

    def __init__(self, limit: _Limit) -> None:
        self.limit = limit


_nearest: ContextVar[_Limit | None] = ContextVar("time limit", default=None)


def check_time() -> None:
    """Generated code calls this in its loops, since code that never waits cannot be cancelled."""
    if (limit := _nearest.get()) is not None and limit.clock.now() > limit.end:
        raise _Expired(limit)


@contextmanager
def time_limit(clock: Clock, seconds: float | None) -> Iterator[None]:
    """Ends the block with DeadlinePassed at the first `check_time` after the time is up."""
    outer = _nearest.get()
    limit = None if seconds is None else _Limit(clock, clock.now() + seconds)
    _nearest.set(limit if limit and (outer is None or limit.end < outer.end) else outer)
    try:
        yield
    except _Expired as expired:
        if seconds is None or expired.limit is not limit:
            raise
        raise _passed(seconds) from None
    finally:
        _nearest.set(outer)


def lift_time_limit() -> None:
    """For an asyncio task that outlives the item which started it."""
    _nearest.set(None)


@asynccontextmanager
async def deadline(clock: Clock, seconds: float | None) -> AsyncIterator[None]:
    """As `time_limit`, and also cancels the block if it is waiting when the time is up."""
    if seconds is None:
        yield
        return
    import asyncio

    scope = asyncio.timeout(None)
    timer = clock.call_later(seconds, lambda: scope.reschedule(0))
    try:
        with time_limit(clock, seconds):
            async with scope:
                yield
    except TimeoutError:
        if not scope.expired():
            raise
        raise _passed(seconds) from None
    finally:
        timer.cancel()


def _passed(seconds: float) -> DeadlinePassed:
    return DeadlinePassed(f"timed out after {seconds:g} s", kind="timeout")


def is_loop_running() -> bool:
    """In this thread. Asking does not import asyncio."""
    try:
        return "asyncio" in sys.modules and sys.modules["asyncio"].get_running_loop() is not None
    except RuntimeError:
        return False


def run_without_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never waits, so that flows with and without effects share one driver."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a flow without effects tried to wait")
