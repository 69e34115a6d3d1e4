"""Runs the calls of one map in a worker pool, with a journal and a progress bar if they were asked for."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import Abort
from fanfold.connectors.python_calls import CallPolicy, Outcome, PythonCaller, is_async
from fanfold.results import Failure, RunError
from fanfold.runtime.clock import Clock, Timer
from fanfold.runtime.ordered import Elements, in_order
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.tally import Counts
from fanfold.watching import bar

if TYPE_CHECKING:
    from fanfold.fanout.recording import Recording

ItemCall = Callable[[int, Any], Awaitable[Outcome[Any, Any]]]
_REDRAW_SECONDS = 0.2


class Fanout:
    def __init__(
        self,
        function: Callable[[Any], Any],
        total: int | None,
        /,
        *,
        journal: str | None = None,
        key: Callable[[Any], object] | None = None,
        progress: bool = False,
        **policy: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(f"the function comes first and the items second, but a {type(function).__name__} is first")
        if journal is not None and not (journal and isinstance(journal, str)):
            raise ValueError(f"`journal` must be a name, not {journal!r}")
        self._function, self._total, self._policy = function, total, CallPolicy(**policy)
        self._journal, self._key, self._progress = journal, key, progress
        self.size = self._policy.concurrency or limits.CONCURRENCY
        self._counts = Counts()

    async def chunks(self, items: Elements) -> AsyncGenerator[list[Outcome[Any, Any]]]:
        try:
            async with AsyncExitStack() as stack:
                work, journal = await self._prepare(stack)
                async for chunk in await stack.enter_async_context(aclosing(in_order(work, items, self.size))):
                    if journal is not None:
                        journal.commit()
                    yield chunk
        except Abort as abort:
            raise RunError(Failure((), None, str(abort), "output")) from None

    async def _prepare(self, stack: AsyncExitStack) -> tuple[ItemCall, Recording | None]:
        session, journal = Session(RunOptions(concurrency=self.size)), None
        name = getattr(self._function, "__name__", "the function")
        caller = PythonCaller(session, self._function, self._policy, name=name, on_loop=is_async(self._function))
        work: ItemCall = caller.call
        if self._journal is not None:
            from fanfold.fanout.recording import Recording

            journal = Recording(self._journal, self._function, self._key, self._counts, session.clock)
            work = partial(stack.enter_context(journal).call, work)
        if self._progress:
            await stack.enter_async_context(self._bar(session.clock))
        stack.push_async_callback(caller.aclose)
        return partial(self._counted, work) if journal or self._progress else work, journal

    async def _counted(self, work: ItemCall, index: int, item: Any) -> Outcome[Any, Any]:
        counts = self._counts
        counts.pending += max(index + 1, self._total or 0, counts.read) - counts.read
        outcome = await work(index, item)
        counts.pending -= 1
        counts.succeeded += outcome.error is None
        counts.failed += outcome.error is not None
        return outcome

    @asynccontextmanager
    async def _bar(self, clock: Clock) -> AsyncIterator[None]:
        rate, counts = bar.Rate(), self._counts
        timer: Timer

        def headway(total: int | None) -> bar.BarCounts:
            done = counts.succeeded + counts.failed
            return bar.BarCounts(done, counts.failed, total, rate.at(done))

        def draw() -> None:
            nonlocal timer
            timer = clock.call_later(_REDRAW_SECONDS, draw)
            if bar.can_draw():
                bar.draw(headway(self._total))

        timer = clock.call_later(0, draw)
        try:
            yield
        finally:
            timer.cancel()
            bar.print_line(str(headway(None)))
