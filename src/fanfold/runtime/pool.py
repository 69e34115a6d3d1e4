"""A bounded pool of workers that takes items in order and releases their outcomes in order.

One slow item does not stall the others: outcomes wait behind it in a reorder buffer with a much larger bound.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import Interrupted

_END: Any = object()
_current: ContextVar[WorkerPool | None] = ContextVar("pool", default=None)


class WorkerBudget:
    """Bounds the items at work in a pool and all the pools inside it, where more would only wait for the same calls.

    A pool's first worker stands for the item that opened it, so no pool is ever left without one. A place that comes
    free goes to the outermost pool if that can use it, since its workers last and need no task for each item.
    """

    def __init__(self, size: int) -> None:
        self.spare = size - 1
        self.outermost: WorkerPool | None = None
        self.wanting: dict[WorkerPool, None] = {}

    def hand_out(self) -> None:
        if self.spare > 0 and self.outermost is not None:
            self.outermost._hire()
        while self.spare > 0 and self.wanting:
            pool = next(iter(self.wanting))
            del self.wanting[pool]
            pool._hire()


class WorkerPool:
    """Use it in `async with`, whose end waits for every item. No worker outlives the block.

    An exception from `work` or `release` cancels the other items and leaves the block. Interrupted is the
    exception: it only keeps further items from starting.
    """

    def __init__(
        self,
        work: Callable[[int, Any], Awaitable[Any]],
        release: Callable[[int, Any], object],
        size: int,
        *,
        elastic: bool = False,
        ordered: bool = True,
        budget: WorkerBudget | None = None,
        is_outermost: bool = False,
    ) -> None:
        """A size of 0 is no limit. In an elastic pool, an item that backs off lends its slot to another.

        Unless it is `ordered`, each outcome is released as soon as its item ends.
        """
        self._work, self._release, self._elastic, self._ordered = work, release, elastic, ordered
        self._budget = budget
        if budget is not None and is_outermost:
            budget.outermost = self
        self._size = size or float("inf")
        self._reach = max(limits.REORDER_BUFFER, 2 * self._size)
        self.started = self.released = 0
        self.held: dict[int, Any] = {}
        """Outcomes that wait for an earlier one."""
        self._waiting: Iterator[Any] | None = None
        self._workers: set[asyncio.Task[None]] = set()
        self._cancelled: set[asyncio.Task[None]] = set()
        self._active = 0
        self._error: BaseException | None = None
        self._changed = asyncio.Event()
        self._owner: asyncio.Task[Any] | None = None

    async def __aenter__(self) -> WorkerPool:
        self._owner, self._context = asyncio.current_task(), copy_context()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """After an Exception from the block itself, such as a broken stream, running items still finish."""
        self._waiting = None
        if self._budget is not None:
            self._budget.wanting.pop(self, None)
        owner, self._owner = self._owner, None
        if error is not None and not isinstance(error, Exception | Interrupted):
            self._cancel_workers()
        ours = self._error is not None and not isinstance(self._error, Interrupted)
        cancelled = isinstance(error, asyncio.CancelledError) and not (ours and owner and owner.uncancel() == 0)
        while self._workers:
            try:
                await asyncio.wait(self._workers)
            except asyncio.CancelledError:
                cancelled = True
                self._cancel_workers()
        while self._active:  # Those that were cancelled before they began.
            self._leave_place()
        if cancelled:
            raise asyncio.CancelledError
        if self._error is not None and (error is None or ours):
            raise self._error

    async def feed(self, elements: Iterable[Any]) -> None:
        """Returns when every element has started and there is room for another."""
        self._waiting = iter(elements)
        self._hire()
        await self._until(lambda: self._waiting is None)

    async def drain(self) -> None:
        await self._until(lambda: self.released == self.started)

    async def wait_for_workers(self) -> None:
        """Lets the items that have started end, and starts no other."""
        self._waiting = None
        while self._workers:
            await asyncio.wait(self._workers)

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done() or self._error is not None:
            if isinstance(self._error, Interrupted):
                raise self._error
            self._changed.clear()
            await self._changed.wait()

    def _may_start(self) -> bool:
        return self._waiting is not None and self._error is None and self.started - self.released < self._reach

    def _hire(self) -> None:
        if self._active >= self._size or not self._may_start():
            return
        if self._active and (budget := self._budget) is not None and budget.spare <= 0:
            budget.wanting[self] = None
            return
        self._take_place()
        worker = asyncio.create_task(self._run_worker(), context=self._context.copy())  # Not that of an item.
        self._workers.add(worker)
        worker.add_done_callback(self._workers.discard)

    def _take_place(self) -> None:
        if self._active and self._budget is not None:
            self._budget.spare -= 1
        self._active += 1

    def _leave_place(self) -> None:
        self._active -= 1
        if self._active and self._budget is not None:
            self._budget.spare += 1
            self._budget.hand_out()

    async def _run_worker(self) -> None:
        _current.set(self)
        try:
            while self._active <= self._size and self._may_start():
                element = next(self._waiting, _END)  # type: ignore[arg-type]
                if element is _END:
                    self._waiting = None
                    break
                index = self.started
                self.started += 1
                if self._active < self._size:
                    self._hire()
                self._end(index, await self._work(index, element))
        except BaseException as error:
            self._fail(error)
        finally:
            self._leave_place()
            self._changed.set()

    def _end(self, index: int, outcome: Any) -> None:
        if not self._ordered:
            self.released += 1
            self._release(index, outcome)
            return
        if index != self.released:
            self.held[index] = outcome
            return
        while outcome is not _END:
            self.released += 1
            self._release(self.released - 1, outcome)
            outcome = self.held.pop(self.released, _END)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError) and asyncio.current_task() in self._cancelled:
            return
        if self._error is not None and not isinstance(self._error, Interrupted):
            return
        self._error = error
        if not isinstance(error, Interrupted):
            self._cancel_workers()
            if self._owner is not None:
                self._owner.cancel()  # It may be waiting for its source, not for us.

    def _cancel_workers(self) -> None:
        self._waiting = None
        for worker in self._workers - self._cancelled - {asyncio.current_task()}:
            self._cancelled.add(worker)
            worker.cancel()


async def run_together(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Runs them all to their ends. The first to fail cancels the others."""
    async with WorkerPool(lambda _, coroutine: coroutine, lambda *_: None, size=0) as pool:
        await pool.feed(coroutines)


@contextmanager
def slot_released() -> Iterator[None]:
    pool = _current.get()
    if pool is None or not pool._elastic:
        yield
        return
    pool._leave_place()
    pool._hire()
    try:
        yield
    finally:
        pool._take_place()
