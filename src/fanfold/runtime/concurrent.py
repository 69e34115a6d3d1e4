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
from fanfold.runtime.places import SITE, Place, lineage
from fanfold.runtime.tally import Counts, Tally
from fanfold.runtime.task import Task
from fanfold.runtime.window import Window


def _window(
    task: Task, concurrency: int | None, work: Callable[[int, Any], Awaitable[Any]], release: Callable[[int, Any], None]
) -> Window:
    if concurrency is None:
        return Window(work, release, task.session.options.window, elastic=True)
    return Window(work, release, concurrency)


class _SplitEnded(BaseException):
    """A failure has decided the split, so the items still running are cancelled."""


class ConcurrentSplit:
    def __init__(
        self, task: Task, policy: Policy, outcomes: Outcomes, origin: Place, work: Callable[[Place], Awaitable[Any]]
    ) -> None:
        """`origin` is the place of any child, with nothing for its index and element."""
        self._task, self._policy, self._outcomes, self._work = task, policy, outcomes, work
        self._parent, self._site_and_context = origin[0], origin[SITE:]
        self._window = _window(task, policy.concurrency, self._run_item, self._release)
        self._running: dict[int, Place] = {}
        self._errors: list[ItemError] = []
        self._tally: Tally | None = None
        self._began = task.session.clock.now()

    async def run(self, elements: Any) -> None:
        """A record's own split shows in the run's counts while it is open, and still does if the run breaks off."""
        tally = self._task.session.tally
        if tally is None or self._task.replaying or any(level[SITE].kind == "split" for level in lineage(self._parent)):
            return await self._run(elements)
        self._tally = tally
        tally.open_splits[self] = lambda: self._counts(len(elements) if type(elements) is list else 0)
        try:
            await self._run(elements)
        except BaseException as error:
            if isinstance(error, Abort) or self._task.session.stopping:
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
        ended, failed = self._window.started - len(self._running), len(self._errors)
        kept = self._policy.failures != "drop"
        return Counts(ended - failed, failed * kept, failed * (not kept), max(size, self._window.started) - ended)

    async def _run(self, elements: Any) -> None:
        window, outcomes = self._window, self._outcomes
        try:
            lots = self._task.windows(elements, resumable=False)
            async with deadline(self._task.session.clock, self._policy.timeout), window, aclosing(lots):
                async for _, lot in lots:
                    await window.feed(lot)
        except _SplitEnded:
            pass
        except DeadlinePassed as expiry:
            self._time_out(elements, expiry)
        except Exception as broken_stream:
            outcomes.cause = caught(broken_stream, self._parent)
        outcomes.size = max(outcomes.size, window.started)
        ended = outcomes.size if outcomes.cause is None else window.started - len(self._running)
        outcomes.close(self._task, self._policy, elements, ended, self._place(None, None))

    def _place(self, index: int | None, element: Any) -> Place:
        return (self._parent, index, element, *self._site_and_context)

    async def _run_item(self, index: int, element: Any) -> Any:
        place = self._running[index] = self._place(index, element)
        if self._policy.interval and index:
            session = self._task.session
            await session.sleep(self._began + index * self._policy.interval - session.clock.now())
        try:
            outcome = await self._work(place)
        except Exception as exception:
            outcome = caught(exception, place)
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
        window, outcomes = self._window, self._outcomes
        unstarted = islice(elements, window.started, None) if type(elements) is list else ()
        for index, element in enumerate(unstarted, window.started):
            self._running[index] = self._place(index, element)
            outcomes.size = index + 1
        try:
            for index in sorted(self._running.keys() | window.held.keys()):
                if index in window.held:
                    self._release(index, window.held[index])
                    continue
                error = ItemError(f"the split {expiry.message}", kind="timeout")
                error.place = self._running[index]
                error.step, error.span = error.place[SITE].name, error.place[SITE].span
                outcomes.time_out(index, error)
        except _SplitEnded:
            pass


async def run_each(
    task: Task, concurrency: int | None, batch: Batch, work: Callable[[Item], Awaitable[Batch]]
) -> Batch:
    if len(batch) == 1:
        return await work(batch[0])
    results: Batch = []
    async with _window(task, concurrency, lambda _, item: work(item), lambda _, items: results.extend(items)) as window:
        await window.feed(batch)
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

    async with Window(run_branch, lambda *_: None, size=0) as window:
        await window.feed(branches)
    if interrupted:
        raise Interrupted
