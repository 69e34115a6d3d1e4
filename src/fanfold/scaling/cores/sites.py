"""The parts of a flow that are timed, and that workers run once they have proved slow."""

from __future__ import annotations

import asyncio
import pickle
import time
from abc import ABC, abstractmethod
from collections import deque
from datetime import date, timedelta, tzinfo
from datetime import time as time_of_day
from decimal import Decimal
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType
from typing import Any

from msgspec.structs import astuple

from fanfold.base.traits import inline, waits
from fanfold.compiler.program import Compiler
from fanfold.plan.nodes import Call, Const, Do, Lambda, ListOf, Slot
from fanfold.runtime.log import log
from fanfold.scaling.cores.computations import Computation
from fanfold.scaling.cores.site_workers import CALLS_IN_AN_ORDER, Runnable, SiteWorkers, Unsendable, pickled, unpickled

_SLOW_SECONDS = 0.0002
"""A call that takes less gains little, since the first process spends about a quarter of this on handing it over."""
_SECONDS_BEFORE_FORKING = 0.03
CALLS_IN_A_TRIAL = 200
_WAITED_SECONDS = 0.2
_Clocks = tuple[float, float, float]
_DATA = (
    float,
    int,
    str,
    bytes,
    Decimal,
    Enum,
    date,
    time_of_day,
    timedelta,
    tzinfo,
    type,
    FunctionType,
    BuiltinFunctionType,
)


class Site(ABC):
    _slow_seconds = _SLOW_SECONDS

    def __init__(self, workers: SiteWorkers) -> None:
        self.workers, self.number = workers, len(workers.sites)
        workers.sites.append(self)
        self.is_slow = self._stays_here = False
        self._calls, self._computed, self._elapsed, self._in_all_threads = 0, 0.0, 0.0, 0.0

    @abstractmethod
    def run(self, variables: tuple[Any, ...]) -> Any: ...

    def note(self, began: _Clocks) -> None:
        """The first call does not count, since it may import or load something."""
        elapsed, computed, in_all_threads = (now - then for now, then in zip(clocks(), began, strict=True))
        self._calls += 1
        is_quick = computed < self._slow_seconds or self._stays_here
        self.workers.trial_calls = self.workers.trial_calls + 1 if is_quick else 0
        if self._calls == 1 or self._stays_here:
            return
        self._elapsed += elapsed
        self._computed += computed
        self._in_all_threads += in_all_threads
        if self._computed > max(_SECONDS_BEFORE_FORKING, self._calls * self._slow_seconds):
            # A function that has threads of its own uses the cores already, and they would not survive a fork.
            self._stays_here = self._in_all_threads > 1.3 * self._elapsed or self.workers.size < 2
            self.is_slow = not self._stays_here

    def keep_here(self, cause: object = None) -> None:
        self.is_slow, self._stays_here = False, True


class FunctionSite(Site):
    """One place where the flow calls the user's code."""

    def __init__(self, node: Call, step: str | None, workers: SiteWorkers) -> None:
        super().__init__(workers)
        self._function, self._arguments, self._step = node.function, node.arguments, step
        self._has_hinted = False

    def run(self, variables: tuple[Any, ...]) -> Any:
        given = iter(variables)
        return self._function(*[each.value if isinstance(each, Const) else next(given) for each in self._arguments])

    def run_timed(self, variables: tuple[Any, ...]) -> Any:
        if self._stays_here or (self._calls > CALLS_IN_A_TRIAL and self.workers.trial_calls > CALLS_IN_A_TRIAL):
            self.workers.trial_calls += 1
            return self.run(variables)
        began = clocks()
        try:
            return self.run(variables)
        finally:
            self.note(began)
            if self._elapsed > max(_WAITED_SECONDS, 20 * self._computed, self._calls * 0.002) and not self._has_hinted:
                self._has_hinted = True
                hint = "as a `call`, or a plug-in step, it would run for many at once"
                log("warning", f"the function of `{self._step}` mostly waits, for one item at a time; {hint}")

    def keep_here(self, cause: object = None) -> None:
        if self.is_slow:
            log("info", f"`{self._step}` runs in one process, since its values cannot be sent to another: {cause}")
        super().keep_here()


class StepsSite(Site):
    """Steps that only compute. Items leave them in the order in which they came, as they do in one process."""

    _slow_seconds = 0.0005
    """Whole bodies go both ways, and the calls around the steps are made and recorded in smaller groups."""

    def __init__(self, computation: Computation, workers: SiteWorkers) -> None:
        super().__init__(workers)
        self._computation = computation
        self._asked = self._in_vain = 0
        self._line: deque[asyncio.Event] = deque()
        self._is_leaving = False

    @cached_property
    def _function(self) -> Any:
        steps, inputs, outputs = astuple(self._computation)
        return Compiler().evaluate(Lambda(inputs, Do(steps, ListOf(tuple(map(Slot, outputs))))))

    def run(self, variables: tuple[Any, ...]) -> Any:
        (data,) = variables
        return pickled(self._function(*unpickled(data)), _DataPickler)

    async def ask(self, variables: tuple[Any, ...]) -> list[Any]:
        self._line.append(turn := asyncio.Event())
        try:
            answer = [] if self._is_leaving else await self._answer(variables)
            if self._line[0] is not turn:
                await turn.wait()
            return answer
        finally:
            self._line.remove(turn)
            if self._line:
                self._line[0].set()
            elif self._is_leaving:
                super().keep_here()

    async def _answer(self, variables: tuple[Any, ...]) -> list[Any]:
        """Workers gain nothing on steps that mostly fail, or that only one item at a time comes to."""
        try:
            answer = [*map(unpickled, await self.workers.ask(self, (pickled(variables, _DataPickler),)))]
        except Unsendable:
            answer = []
        self._asked += 1
        self._in_vain += not answer or (len(self._line) == 1 and not self.workers.is_busy)
        self._is_leaving |= self._asked >= 4 * CALLS_IN_AN_ORDER and self._in_vain > 0.75 * self._asked
        return answer

    def keep_here(self, cause: object = None) -> None:
        self._is_leaving = True


def clocks() -> _Clocks:
    return time.perf_counter(), time.thread_time(), time.process_time()


@inline("{0}.is_slow", None)
def is_slow(site: Runnable) -> bool:
    return site.is_slow


@inline(f"{{0}}.trial_calls < {CALLS_IN_A_TRIAL}", None)
def is_on_trial(workers: SiteWorkers) -> bool:
    return workers.trial_calls < CALLS_IN_A_TRIAL


@waits
async def ask(site: StepsSite, *variables: Any) -> list[Any]:
    return await site.ask(variables)


@waits
async def call_at(site: FunctionSite, *variables: Any) -> Any:
    """A call that a worker could not finish is made again here, where it fails as it would in one process."""
    if site.is_slow and (answer := await site.workers.ask(site, variables)):
        return answer[0]
    return site.run_timed(variables)


class _DataPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Is not asked about plain data. Anything else of a flow's might be known by its identity."""
        if not isinstance(value, _DATA):
            raise pickle.PicklingError(f"a {type(value).__name__} is not data")
        return NotImplemented
