"""Time, which tests can replace. asyncio is imported only by flows that wait."""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

from fanfold.base.errors import ItemError

T = TypeVar("T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real one."""

    def now(self) -> float:
        """Seconds, which never go back."""
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        import asyncio

        return asyncio.get_running_loop().call_later(seconds, callback)


class DeadlinePassed(ItemError):
    pass


@asynccontextmanager
async def deadline(clock: Clock, seconds: float | None) -> AsyncIterator[None]:
    """Cancels the block when the time is up, and raises DeadlinePassed."""
    if seconds is None:
        yield
        return
    import asyncio

    scope = asyncio.timeout(None)
    timer = clock.call_later(seconds, lambda: scope.reschedule(0))
    try:
        async with scope:
            yield
    except TimeoutError:
        if not scope.expired():
            raise
        raise DeadlinePassed(f"timed out after {seconds:g} s", kind="timeout") from None
    finally:
        timer.cancel()


def is_loop_running() -> bool:
    """In this thread. Asking does not import asyncio."""
    try:
        return "asyncio" in sys.modules and sys.modules["asyncio"].get_running_loop() is not None
    except RuntimeError:
        return False


def run_without_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never waits, so that flows with and without effects share their drivers."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a flow without effects tried to wait")
