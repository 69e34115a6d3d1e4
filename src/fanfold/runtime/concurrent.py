"""Splits, batches and branches whose effects overlap."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Any

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.catching import caught
from fanfold.runtime.clock import DeadlinePassed, deadline
from fanfold.runtime.gather import DROPPED, Outcomes
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import SITE, Lineage, ancestry
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.tally import Counts, Tally


def _pool(
    block: BlockResult,
    concurrency: int | None,
    work: Callable[[int, Any], Awaitable[Any]],
    release: Callable[[int, Any], None],
) -> WorkerPool:
    if concurrency is None:
        return WorkerPool(work, release, block.session.options.window, elastic=True)
    return WorkerPool(work, release, concurrency)


class _SplitEnded(BaseException):
    """A failure has decided the split, so the items still running are cancelled."""


class ConcurrentSplit:
    def __init__(
        self,
        block: BlockResult,
        policy: Policy,
        outcomes: Outcomes,
        origin: Lineage,
        work: Callable[[Lineage], Awaitable[Any]],
    ) -> None:
        """`origin` is the place of any child, with nothing for its index and element."""
        self._block, self._policy, self._outcomes, self._work = block, policy, outcomes, work
        self._parent, self._site_and_context = origin[0], origin[SITE:]
        self._pool = _pool(block, policy.concurrency, self._run_item, self._release)
        self._running: dict[int, Lineage] = {}
        self._errors: list[ItemError] = []
        self._tally: Tally | None = None
        self._began = block.session.clock.now()

    async def run(self, elements: Any) -> None:
        """A record's own split shows in the run's counts while it is open, and still does if the run breaks off."""
        tally = self._block.session.tally
        if (
            tally is None
            or self._block.replaying
            or any(level[SITE].kind == "split" for level in ancestry(self._parent))
        ):
            return await self._run(elements)
        self._tally = tally
        tally.open_splits[self] = lambda: self._counts(len(elements) if type(elements) is list else 0)
        try:
            await self._run(elements)
        except BaseException as error:
            if isinstance(error, Abort) or self._block.session.stopping:
                self._tell_causes(tally)
            else:
                del tally.open_splits[self]
            raise
        del tally.open_splits[self]
        return None

    def _tell_causes(self, tally: Tally) -> None:
        """These failures are not on record yet, but the summary must say why the run stopped."""
        if self._policy.failures != "drop":
            tally.add_causes(self._errors)

    def _counts(self, size: int) -> Counts:
        ended, failed = self._pool.started - len(self._running), len(self._errors)
        kept = self._policy.failures != "drop"
        return Counts(ended - failed, failed * kept, failed * (not kept), max(size, self._pool.started) - ended)

    async def _run(self, elements: Any) -> None:
        pool, outcomes = self._pool, self._outcomes
        try:
            chunks = self._block.chunks(elements, resumable=False)
            async with deadline(self._block.session.clock, self._policy.timeout), pool, aclosing(chunks):
                async for _, chunk in chunks:
                    await pool.feed(chunk)
        except _SplitEnded:
            pass
        except DeadlinePassed as expiry:
            self._time_out(elements, expiry)
        except Exception as broken_stream:
            outcomes.cause = caught(broken_stream, self._parent)
        outcomes.size = max(outcomes.size, pool.started)
        ended = outcomes.size if outcomes.cause is None else pool.started - len(self._running)
        outcomes.close(self._block, self._policy, elements, ended, self._lineage(None, None))

    def _lineage(self, index: int | None, element: Any) -> Lineage:
        return (self._parent, index, element, *self._site_and_context)

    async def _run_item(self, index: int, element: Any) -> Any:
        lineage = self._running[index] = self._lineage(index, element)
        if self._policy.interval and index:
            session = self._block.session
            await session.sleep(self._began + index * self._policy.interval - session.clock.now())
        try:
            outcome = await self._work(lineage)
        except Exception as exception:
            outcome = caught(exception, lineage)
            self._errors.append(outcome)
        del self._running[index]
        if self._tally is not None and isinstance(outcome, ItemError):
            self._tally.check_failures()
        if self._policy.stop and isinstance(outcome, ItemError) and self._outcomes.cause is None:
            self._release(index, outcome)
        return outcome

    def _release(self, index: int, outcome: Any) -> None:
        if outcome is DROPPED:
            self._outcomes.drop(index)
        elif not isinstance(outcome, ItemError):
            self._outcomes.values.append(outcome)
        elif self._outcomes.cause is not None or self._outcomes.fail(self._policy, index, outcome):
            raise _SplitEnded

    def _time_out(self, elements: Any, expiry: ItemError) -> None:
        """Ends the split as if only the finished items existed."""
        pool, outcomes = self._pool, self._outcomes
        unstarted = islice(elements, pool.started, None) if type(elements) is list else ()
        for index, element in enumerate(unstarted, pool.started):
            self._running[index] = self._lineage(index, element)
            outcomes.size = index + 1
        try:
            for index in sorted(self._running.keys() | pool.held.keys()):
                if index in pool.held:
                    self._release(index, pool.held[index])
                    continue
                error = ItemError(f"the split {expiry.message}", kind="timeout")
                error.lineage = self._running[index]
                error.step, error.span = error.lineage[SITE].name, error.lineage[SITE].span
                outcomes.time_out(index, error)
        except _SplitEnded:
            pass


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
