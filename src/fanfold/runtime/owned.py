"""Every task has an owner that outlives it. asyncio is imported only once there is a task."""

from __future__ import annotations

from collections.abc import Collection, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class OwnedTasks:
    """Those that have not ended. Closing it cancels them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        import asyncio

        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def wait(self) -> None:
        import asyncio

        while self._running:
            await asyncio.wait(self._running)

    async def aclose(self) -> None:
        await cancel_all(self._running)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        mark_heard(task)


async def cancel_all(futures: Collection[asyncio.Future[Any]]) -> None:
    """Waits until they have ended, however that is."""
    if futures:
        import asyncio

        for future in futures:
            future.cancel()
        await asyncio.gather(*futures, return_exceptions=True)


def mark_heard(done: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging its error if nobody awaits it. A run reports only its first."""
    if not done.cancelled():
        done.exception()


def fail_quietly(future: asyncio.Future[Any], error: BaseException) -> None:
    if not future.done():
        future.set_exception(error)
        mark_heard(future)
