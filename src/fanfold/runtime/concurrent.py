"""Splits, batches and branches whose effects overlap."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from fanfold.base.errors import Interrupted, ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.block import BlockResult
from fanfold.runtime.catching import caught
from fanfold.runtime.clock import DeadlinePassed, deadline
from fanfold.runtime.gather import DROPPED, ClosedSplit, Gather
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import PARENT, SITE, Lineage
from fanfold.runtime.pool import WorkerPool


def _pool(
    block: BlockResult,
    concurrency: int | None,
    work: Callable[[int, Any], Awaitable[Any]],
    release: Callable[[int, Any], None],
) -> WorkerPool:
    if concurrency is None:
        return WorkerPool(work, release, block.session.options.pool_size, elastic=True)
    return WorkerPool(work, release, concurrency)


class _SplitEnded(BaseException):
    """A failure has decided the split, so the items still running are cancelled."""


class ConcurrentSplit:
    def __init__(
        self,
        block: BlockResult,
        policy: Policy,
        gather: Gather,
        origin: Lineage,
        work: Callable[[Lineage], Awaitable[Any]],
    ) -> None:
        """`origin` is the lineage of any child, with nothing for its index and element.

        `work` gives an item's result, DROPPED or its ItemError.
        """
        self._block, self._policy, self._gather, self._work = block, policy, gather, work
        self._origin, self._site_and_context = origin, origin[SITE:]
        self._pool = _pool(block, policy.concurrency, self._run_item, self._release)
        self._running: dict[int, Lineage] = {}
        self._ended = 0
        self._began = block.session.clock.now()

    async def run(self, elements: Any) -> ClosedSplit:
        pool, gather = self._pool, self._gather
        try:
            chunks = self._block.chunks(elements, resumable=False)
            async with deadline(self._block.session.clock, self._policy.timeout), pool, aclosing(chunks):
                async for _, chunk in chunks:
                    await pool.feed(chunk)
        except _SplitEnded:
            self._release_held()
        except DeadlinePassed as expiry:
            self._release_held(expiry)
            if gather.cause is None:
                gather.time_out_rest(self._origin, elements, pool.started, expiry)
        except Exception as broken_stream:
            gather.cause = caught(broken_stream, self._origin[PARENT])
        gather.size = max(gather.size, pool.started)
        return ClosedSplit(self._origin, gather, self._policy, elements, self._ended)

    async def _run_item(self, index: int, element: Any) -> Any:
        lineage = self._running[index] = (self._origin[PARENT], index, element, *self._site_and_context)
        if self._policy.interval and index:
            session = self._block.session
            await session.sleep(self._began + index * self._policy.interval - session.clock.now())
        outcome = await self._work(lineage)
        del self._running[index]
        if isinstance(outcome, ItemError) and (self._policy.stop or outcome.ends_record) and self._gather.cause is None:
            self._release(index, outcome)
        return outcome

    def _release(self, index: int, outcome: Any) -> None:
        self._ended += 1
        if outcome is DROPPED:
            self._gather.drop(index)
        elif not isinstance(outcome, ItemError):
            self._gather.values.append(outcome)
        elif self._gather.cause is not None:
            self._ended -= 1
            raise _SplitEnded
        elif self._gather.fail(self._policy, index, outcome):
            raise _SplitEnded

    def _release_held(self, expiry: ItemError | None = None) -> None:
        """Takes the outcomes that waited behind items which will now never end."""
        gather, held = self._gather, self._pool.held
        for index in sorted(self._running.keys() | held.keys()):
            if gather.cause is not None:
                if index in held and not isinstance(held[index], ItemError):
                    gather.finish_late(index, held[index])
                    self._ended += 1
            elif index in held:
                try:
                    self._release(index, held[index])
                except _SplitEnded:
                    continue
            elif expiry is not None:
                gather.time_out(self._running[index], index, expiry)


async def run_each(
    block: BlockResult, concurrency: int | None, batch: Batch, work: Callable[[Item], Awaitable[Batch]]
) -> Batch:
    if len(batch) == 1:
        return await work(batch[0])
    results: Batch = []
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
