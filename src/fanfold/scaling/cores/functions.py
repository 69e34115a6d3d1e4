"""Hands the user's slow functions, and the slow steps of a flow that makes calls, to worker processes.

The flow itself runs in the first, with its calls, its caps and its journal.

This serves the runs whose input cannot be divided, or is too small to be: any iterable, a flow that makes calls, a few
kilobytes that take minutes. The flow is compiled twice. In one form each such site is timed, and can be awaited from
a worker while other items go on. The run starts with that, and takes the fused form for as long as none is slow.
"""

from __future__ import annotations

import time
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from fanfold.base.traits import traits_of
from fanfold.compiler.passes.stream import stream_splits
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.plan.build import NULL, attempt, call, element, temporary
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Cond, Const, Expand, If, Lambda, Set, Slot, Split, Steps
from fanfold.plan.walk import rebuild, walk
from fanfold.runtime.program import Code, Form
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths
from fanfold.scaling.cores.computations import Computation, Computations
from fanfold.scaling.cores.site_workers import SiteWorkers
from fanfold.scaling.cores.sites import (
    CALLS_IN_A_TRIAL,
    FunctionSite,
    Site,
    StepsSite,
    ask,
    call_at,
    clocks,
    is_on_trial,
    is_slow,
)

_SECONDS_BETWEEN_TRIALS = 1.0


class OffloadingProgram:
    """A `runtime.program.Program` for a job that runs on an event loop."""

    def __init__(self, fused: CompiledEntry, plan: Plan, session: Session, workers: int, *, steps_too: bool) -> None:
        self.name, self.concurrency, self._fused = fused.name, fused.concurrency, fused
        self._workers = session.resource(self, partial(SiteWorkers, workers))
        self._plan, self._steps_too = plan, steps_too
        self._compiler = Compiler(replace(plan, routines=tuple(map(self._with_sites, plan.routines))))
        self._entry = self._with_sites(fused.entry)
        self._workers.runs_users_code = bool(self._workers.sites)
        self._timed = cache(self._timed_entry)
        self._next_trial = 0.0

    def _timed_entry(self, streams: bool) -> CompiledEntry:
        entry = CompiledEntry(self._compiler, self._entry)
        if not self._steps_too:
            return entry
        found = Computations(self._entry.steps, self._fused.compiler.suspension, self._as_site, streams=streams)
        with_steps = CompiledEntry(self._compiler, replace(self._entry, steps=found.steps))
        return entry if streams and _streaming(with_steps) != _streaming(entry) else with_steps

    def _as_site(self, computation: Computation) -> Steps:
        """Without a worker's answer the steps run here, where they fail as they would in one process."""
        site, answer, began = Const(StepsSite(computation, self._workers)), temporary("answer"), temporary("began")
        asking = attempt(call(ask, site, *map(Slot, computation.inputs)), NULL)  # A temporary may have no value.
        taking = tuple(Set(slot, element(element(Slot(answer), 0), at)) for at, slot in enumerate(computation.outputs))
        running = (
            Set(began, Cond(call(is_on_trial, Const(self._workers)), call(clocks), NULL)),
            *computation.steps,
            If(Slot(began), (Set(None, call(Site.note, site, Slot(began))),)),
        )
        return Set(answer, Cond(call(is_slow, site), asking, NULL)), If(Slot(answer), taking, running)

    def _with_sites(self, node: Any) -> Any:
        if isinstance(node, Lambda):  # It cannot wait.
            return node
        node = rebuild(node, self._with_sites)
        if not (isinstance(node, Call) and traits_of(node.function).foreign):
            return node
        step = self._plan.step_at(node.span) if node.span else None
        site = FunctionSite(node, step, self._workers)
        variables = (argument for argument in node.arguments if not isinstance(argument, Const))
        return Call(call_at, (Const(site), *variables), node.span)

    @property
    def _is_timing(self) -> bool:
        workers = self._workers
        if workers.trial_calls < CALLS_IN_A_TRIAL or (workers.has_started and any(map(is_slow, workers.sites))):
            return True
        if (now := time.monotonic()) > self._next_trial + _SECONDS_BETWEEN_TRIALS:
            is_due, self._next_trial = self._next_trial > 0, now
            workers.trial_calls = 0 if is_due else workers.trial_calls
        return not workers.trial_calls

    @property
    def needs_loop(self) -> bool:
        return self._fused.needs_loop or self._is_timing

    def streamed_paths(self, *, delivers: bool) -> StreamedPaths:
        return self._fused.streamed_paths(delivers=delivers)

    def code(self, form: Form) -> Code:
        """A huge document would keep the slower form to its end, which only matters little if the flow makes calls."""
        is_timed = self._fused.needs_loop if form.lazy else self._is_timing
        return (self._timed(form.lazy) if is_timed else self._fused).code(form)


def _streaming(program: CompiledEntry) -> list[int]:
    return [node.streams for node in walk(stream_splits(program.steps)) if isinstance(node, Split | Expand)]
