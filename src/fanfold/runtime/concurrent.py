"""Splits, batches and branches whose effects overlap."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Any, TypeVar

from fanfold.base.errors import Interrupted, ItemError
from fanfold.formats.lazy_array import is_repeatable
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import DeadlinePassed, deadline
from fanfold.runtime.lineage import PARENT, SITE, Lineage
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.splits import GatheredSplit

T = TypeVar("T")


def _pool(
    block: BlockResult,
    concurrency: int | None,
    work: Callable[[int, Any], Awaitable[Any]],
    release: Callable[[int, Any], None],
    ordered: bool = True,
) -> WorkerPool:
    size = block.session.options.pool_size if concurrency is None else concurrency
    return WorkerPool(
        work, release, size, elastic=concurrency is None, ordered=ordered, budget=block.session.worker_budget
    )


class _SplitEnded(BaseException):
    """A failure has decided the split, so the items still running are cancelled."""


class ConcurrentSplit(GatheredSplit):
    """Runs its items in a worker pool, across the ends of chunks. Its `items` gives an outcome for a lineage."""

    async def _run_chunks(self) -> None:
        clock = self.block.session.clock
        self._pool = pool = _pool(
            self.block, self.policy.concurrency, self._run_item, self._release, self.policy.ordered
        )
        self._running: dict[int, Lineage] = {}
        self._site_and_context, self._began = self.origin[SITE:], clock.now()
        try:
            async with deadline(clock, self.policy.timeout), pool:
                await self.block.run_chunks(self)
        except _SplitEnded:
            self._release_held()
        except DeadlinePassed as expiry:
            self._release_held(expiry)
            if self.gather.cause is None and is_repeatable(self.elements):
                self._time_out_rest(expiry)
        finally:
            self.gather.size = max(self.gather.size, pool.started)

    async def run(self, start: int, chunk: list[Any]) -> bool:
        if not self._pool.started:
            self._pool.started = self._pool.released = start
        await self._pool.feed(chunk)
        return True

    async def drain(self) -> None:
        await self._pool.drain()

    async def _run_item(self, index: int, element: Any) -> Any:
        if index in self.kept:
            return self.kept.pop(index)
        lineage = self._running[index] = (self.origin[PARENT], index, element, *self._site_and_context)
        if self.policy.interval and index:
            session = self.block.session
            await session.sleep(self._began + index * self.policy.interval - session.clock.now())
        outcome = await self.items(lineage)
        del self._running[index]
        stops = isinstance(outcome, ItemError) and (self.policy.stop or outcome.ends_record)
        if stops and self.gather.cause is None and not self.policy.skips(outcome):
            self._release(index, outcome)
        return outcome

    def _release(self, index: int, outcome: Any) -> None:
        is_too_late = self.gather.cause is not None and isinstance(outcome, ItemError)
        if is_too_late or not self._gather_one(index, outcome):
            raise _SplitEnded

    def _release_held(self, expiry: ItemError | None = None) -> None:
        """Takes the outcomes that waited behind items which will now never end."""
        gather, held = self.gather, self._pool.held
        for index in sorted(self._running.keys() | held.keys()):
            if gather.cause is not None:
                if index in held and not isinstance(held[index], ItemError):
                    self._finish_late(index, held[index])
            elif index in held:
                self._gather_one(index, held[index])
            elif expiry is not None:
                gather.time_out(self._running[index], index, expiry)

    def _time_out_rest(self, expiry: ItemError) -> None:
        first = self._pool.started
        for index, element in enumerate(islice(self.elements, first, None), first):
            self.gather.size = index + 1
            if index in self.kept:
                self._gather_one(index, self.kept.pop(index))
            else:
                self.gather.time_out((self.origin[PARENT], index, element, *self._site_and_context), index, expiry)


async def run_each(
    block: BlockResult, concurrency: int | None, batch: list[T], work: Callable[[T], Awaitable[list[T]]]
) -> list[T]:
    if len(batch) == 1:
        return await work(batch[0])
    results: list[T] = []
    async with _pool(block, concurrency, lambda _, item: work(item), lambda _, items: results.extend(items)) as pool:
        await pool.feed(batch)
    return results


async def run_fork(branches: Sequence[tuple[Callable[[], Awaitable[None]], Sequence[int]]]) -> None:
    """Each branch comes with the positions of those that it waits for."""
    ended = [asyncio.Event() for _ in branches]
    interrupted = False

    async def run_branch(position: int, branch: tuple[Callable[[], Awaitable[None]], Sequence[int]]) -> None:
        nonlocal interrupted
        run, after = branch
        for earlier in after:
            await ended[earlier].wait()
        try:
            if not interrupted:
                await run()
        except Interrupted:
            interrupted = True
        ended[position].set()

    async with WorkerPool(run_branch, lambda *_: None, size=0) as pool:
        await pool.feed(branches)
    if interrupted:
        raise Interrupted
