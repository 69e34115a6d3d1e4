"""Runs a map as a flow of one step: a single record, whose split makes a call for each item.

Only its ports are its own. The split's chunks come from the user's iterable, it gathers into the user's loop, and its
journal finds a result by the item's value.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import Abort
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.connectors.python_calls import CALL_SCOPE, PythonCaller
from fanfold.connectors.python_errors import as_item_error, without_our_frames
from fanfold.connectors.python_policy import CallPolicy, Outcome, is_async, require_number
from fanfold.plan.build import attribute, temporary
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import BODY, Effect, Policy, Slot, Split
from fanfold.results import Failure, RunError
from fanfold.runtime.block import ChunkSource
from fanfold.runtime.clock import Clock, Timer, is_loop_running
from fanfold.runtime.driver import driver_for_caller
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import ELEMENT, INDEX
from fanfold.runtime.ordered import Channel, Elements, Pacer
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.tally import Counts
from fanfold.watching import bar

ItemCall = Callable[[int, Any], Awaitable[Outcome[Any, Any]]]
_REDRAW_SECONDS = 0.2


class _Record(ChunkSource):
    """The flow's one record, which is also what its split divides."""

    def __init__(self, pacer: Pacer, work: ItemCall, outcomes: Channel[Outcome[Any, Any]]) -> None:
        self._pacer, self.work, self.outcomes = pacer, work, outcomes

    async def feed(self, split: Any) -> None:
        await self._pacer.feed(partial(split.run, 0))


def _perform(effect: Call, record: _Record) -> Awaitable[Any]:
    return record.work(effect.lineage[INDEX], effect.lineage[ELEMENT])


@cache
def _program(*, ordered: bool) -> CompiledEntry:
    outcome, record = Slot(temporary("outcome")), Slot(BODY)
    steps = (Effect(outcome.name, _perform, record, "call"),)
    policy, outcomes = Policy(None, ordered=ordered), attribute(record, "outcomes")
    split = Split("items", record, "item", None, steps, outcome, temporary("gathered"), policy, outcomes, streams=True)
    return CompiledEntry(Compiler(), Entry("main", (split,)))


class _Refused(Abort):
    """Carries an exception of ours past the flow, which would take it for the failure of an item."""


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
        ordered: bool = True,
        lookahead: int | None = None,
        max_failures: int | None = None,
        **policy: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(f"the function comes first and the items second, but a {type(function).__name__} is first")
        if journal is not None and not (journal and isinstance(journal, str)):
            raise ValueError(f"`journal` must be a name, not {journal!r}")
        if lookahead is not None:
            require_number("lookahead", lookahead, int, positive=True)
        if max_failures is not None:
            require_number("max_failures", max_failures, int, positive=False)
        self._function, self._total, self._policy = function, total, CallPolicy(**policy)
        self._journal, self._key, self._progress = journal, key, progress
        self._ordered, self.lookahead, self._max_failures = bool(ordered), lookahead, max_failures
        self._name = getattr(function, "__name__", "the function")
        self.size = self._policy.concurrency or limits.CONCURRENCY
        self._counts, self._failures = Counts(), list[Failure]()
        self._enclosing = CALL_SCOPE.get()

    def enclosing_loop(self) -> asyncio.AbstractEventLoop | None:
        """A map in a plain function that another calls runs on that one's loop, where limits can be shared."""
        scope = self._enclosing
        return scope.loop if scope is not None and scope.loop.is_running() and not is_loop_running() else None

    def outcomes(self, items: Elements) -> Channel[Outcome[Any, Any]]:
        """A whole pool's items can end before the consumer has its turn, and the workers should go on meanwhile."""
        return Channel(partial(self._produce, items), 2 * self.size)

    async def _produce(self, items: Elements, channel: Channel[Outcome[Any, Any]]) -> None:
        self._pacer = pacer = Pacer(items, channel, self.lookahead)
        try:
            async with AsyncExitStack() as stack:
                session = self._shared_session(stack)
                record = _Record(pacer, await self._work(session, stack, channel), channel)
                driver = driver_for_caller(_program(ordered=self._ordered), session)
                await driver.run_for_caller(0, [(record, {})], lambda body: body, ends_input=False)
                if pacer.broken is not None:
                    raise without_our_frames(pacer.broken)
                if pacer.is_stopped:
                    too_many = (
                        f"more than {self._max_failures:,} items have failed, last with {self._failures[-1].error}"
                    )
                    raise RunError(Failure((), self._name, too_many, "target"), self._failures)
        except _Refused as refusal:
            raise refusal.args[0] from None
        except Abort as abort:
            raise RunError(Failure((), None, str(abort), "output")) from None

    async def _work(self, session: Session, stack: AsyncExitStack, channel: Channel[Outcome[Any, Any]]) -> ItemCall:
        function, on_loop = self._function, is_async(self._function)
        rewinding = self._rewinding()
        caller = PythonCaller(
            session, _attempt if rewinding else function, self._policy, name=self._name, on_loop=on_loop, shares="map"
        )
        work: ItemCall = partial(rewinding, caller) if rewinding else caller.call
        if self._journal is not None:
            from fanfold.fanout.recording import Recording

            journal = stack.enter_context(Recording(self._journal, function, self._key, self._counts, session.clock))
            work, channel.before_giving = partial(_refusing, journal.call, work), partial(_commit, journal.commit)
        if self._progress:
            await stack.enter_async_context(self._bar(session.clock))
        stack.push_async_callback(caller.aclose)
        is_counted = self._journal or self._progress or self._max_failures is not None
        return partial(self._counted, work) if is_counted else work

    def _shared_session(self, stack: AsyncExitStack) -> Session:
        """The maps of one function that run inside the calls of another have one cap, rate and pause between them."""
        make = partial(Session, RunOptions(concurrency=self.size, items_at_once=self.size))
        if self._enclosing is None or self._enclosing.loop is not asyncio.get_running_loop():
            stack.push_async_callback((session := make()).aclose)
            return session
        function = getattr(self._function, "func", self._function)  # Each call may make a new closure or partial.
        return self._enclosing.session.resource((getattr(function, "__code__", id(function)), self._policy), make)

    def _rewinding(self) -> Callable[..., Awaitable[Outcome[Any, Any]]] | None:
        """A function may work on its item in place, but an attempt must not see what a failed one has left."""
        if not self._policy.retries:
            return None
        from fanfold.plugins.mutation import may_change_arguments, undoing

        async def call(caller: PythonCaller, index: int, item: Any) -> Outcome[Any, Any]:
            outcome = await caller.call(index, undoing(self._function, item))
            return Outcome(index, item, outcome.value, outcome.error, outcome.attempts)

        return call if may_change_arguments(self._function) else None

    async def _counted(self, work: ItemCall, index: int, item: Any) -> Outcome[Any, Any]:
        counts = self._counts
        counts.pending += max(index + 1, self._total or 0, counts.read) - counts.read
        outcome = await work(index, item)
        counts.pending -= 1
        counts.succeeded += outcome.error is None
        counts.failed += outcome.error is not None
        if outcome.error is not None and self._max_failures is not None:
            error = as_item_error(outcome.error, outcome.attempts)
            failure = Failure((index,), self._name, str(error), error.kind, error.status, error.attempts, None, item)
            self._failures.append(failure)
            self._pacer.is_stopped |= counts.failed > self._max_failures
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


def _attempt(attempt: Callable[[], Any]) -> Any:
    return attempt()


async def _refusing(call: Callable[..., Awaitable[Outcome[Any, Any]]], *arguments: Any) -> Outcome[Any, Any]:
    try:
        return await call(*arguments)
    except Exception as error:
        raise _Refused(error) from None


def _commit(commit: Callable[[], None]) -> None:
    """A call is committed before its outcome is given."""
    try:
        commit()
    except Abort as abort:
        raise RunError(Failure((), None, str(abort), "output")) from None
