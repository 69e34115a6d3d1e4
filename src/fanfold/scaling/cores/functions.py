"""Hands the calls of the user's slow functions to worker processes, while the flow itself runs in the first.

This serves the runs whose input cannot be divided, or is too small to be: any iterable, a flow that makes calls, a few
kilobytes that take minutes. The flow is compiled twice. In one form each call of the user's code is timed, and can be
awaited from a worker while other items go on. The run starts with that, and takes the fused form for as long as no
function is slow.
"""

from __future__ import annotations

import pickle
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold.base.traits import traits_of, waits
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.connectors.batcher import RequestBatcher
from fanfold.connectors.threads import Threads
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Const, Lambda
from fanfold.plan.walk import rebuild
from fanfold.runtime.log import log
from fanfold.runtime.program import Code, Form
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths
from fanfold.scaling.cores.pool import Link, Pool, WorkerLost, leave

_SLOW_SECONDS = 0.0002
"""A call that takes less gains little, since the first process spends about a quarter of this on handing it over."""
_SECONDS_BEFORE_FORKING = 0.03
_CALLS_IN_A_TRIAL = 200
_SECONDS_BETWEEN_TRIALS = 1.0
_CALLS_IN_AN_ORDER = 8
_WAITED_SECONDS = 0.2
_Order = list[tuple[int, tuple[Any, ...]]]
"""For each call, the number of its site and those of its arguments that are not constants."""


class OffloadingProgram:
    """A `runtime.program.Program` for a job that runs on an event loop."""

    def __init__(self, fused: CompiledEntry, plan: Plan, session: Session, workers: int) -> None:
        self.name, self.concurrency, self._fused = fused.name, fused.concurrency, fused
        self._workers = session.resource(self, partial(_Workers, workers))
        self._plan = plan
        timed = replace(plan, routines=tuple(map(self._with_sites, plan.routines)))
        self._timed = CompiledEntry(Compiler(timed), self._with_sites(fused.entry))
        self._next_trial = 0.0

    def _with_sites(self, node: Any) -> Any:
        if isinstance(node, Lambda):  # It cannot wait.
            return node
        node = rebuild(node, self._with_sites)
        if not (isinstance(node, Call) and traits_of(node.function).foreign):
            return node
        step = self._plan.step_at(node.span) if node.span else None
        self._workers.sites.append(site := _Site(node, step, self._workers))
        variables = (argument for argument in node.arguments if not isinstance(argument, Const))
        return Call(_call_at, (Const(site), *variables), node.span)

    @property
    def _is_timing(self) -> bool:
        workers = self._workers
        if workers.has_started or workers.trial_calls < _CALLS_IN_A_TRIAL:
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
        return (self._timed if is_timed else self._fused).code(form)


class _Site:
    """One place where the flow calls the user's code."""

    def __init__(self, node: Call, step: str | None, workers: _Workers) -> None:
        self._function, self._step, self.workers, self.number = node.function, step, workers, len(workers.sites)
        self._arguments = node.arguments
        self.is_slow = self._stays_here = self._has_hinted = False
        self._calls, self._computed, self._elapsed, self._in_all_threads = 0, 0.0, 0.0, 0.0

    def run(self, variables: tuple[Any, ...]) -> Any:
        given = iter(variables)
        return self._function(*[each.value if isinstance(each, Const) else next(given) for each in self._arguments])

    def run_timed(self, variables: tuple[Any, ...]) -> Any:
        if self._stays_here or (self._calls > _CALLS_IN_A_TRIAL and self.workers.trial_calls > _CALLS_IN_A_TRIAL):
            self.workers.trial_calls += 1
            return self.run(variables)
        process, thread, wall = time.process_time(), time.thread_time(), time.perf_counter()
        try:
            return self.run(variables)
        finally:
            self._note(time.perf_counter() - wall, time.thread_time() - thread, time.process_time() - process)

    def _note(self, elapsed: float, computed: float, in_all_threads: float) -> None:
        """The first call does not count, since it may import or load something."""
        self._calls += 1
        self.workers.trial_calls += computed < _SLOW_SECONDS
        if self._calls == 1:
            return
        self._elapsed += elapsed
        self._computed += computed
        self._in_all_threads += in_all_threads
        if self._computed > max(_SECONDS_BEFORE_FORKING, self._calls * _SLOW_SECONDS):
            # A function that has threads of its own uses the cores already, and they would not survive a fork.
            self._stays_here = self._in_all_threads > 1.3 * self._elapsed or self.workers.size < 2
            self.is_slow = not self._stays_here
        elif self._elapsed > max(_WAITED_SECONDS, 20 * self._computed, self._calls * 0.002) and not self._has_hinted:
            self._has_hinted = True
            hint = "as a `call`, or a plug-in step, it would run for many at once"
            log("warning", f"the function of `{self._step}` mostly waits, for one item at a time; {hint}")

    def keep_here(self, cause: object) -> None:
        if self.is_slow:
            log("info", f"`{self._step}` runs in one process, since its values cannot be sent to another: {cause}")
        self.is_slow, self._stays_here = False, True


@waits
async def _call_at(site: _Site, *variables: Any) -> Any:
    """A call that a worker could not finish is made again here, where it fails as it would in one process."""
    if site.is_slow and (answer := await site.workers.ask(site, variables)):
        return answer[0]
    return site.run_timed(variables)


class _Workers:
    def __init__(self, size: int) -> None:
        self.size, self.sites, self.trial_calls = size, list[_Site](), 0
        self.has_started = False
        self._pool = Pool(size)
        self._open: dict[RequestBatcher[Any], int] = {}
        """How many calls each worker has."""

    async def ask(self, site: _Site, variables: tuple[Any, ...]) -> list[Any]:
        """Gives a list of the result, which is empty if there is none."""
        if not self.has_started:
            self._start()
        if not self._open:
            return []
        worker = min(self._open, key=self._open.__getitem__)
        self._open[worker] += 1
        try:
            answer: list[Any] = await worker.ask((site.number, variables))
            return answer
        finally:
            if worker in self._open:
                self._open[worker] -= 1

    def _start(self) -> None:
        self.has_started, self._threads = True, Threads()
        _flush_standard_streams()
        try:
            if (link := self._pool.fork()) is not None:
                self._serve(link)
        except OSError as error:
            log("warning", f"cannot start a worker ({error.strerror}); carrying on without it")
        for link in self._pool.links:
            self._add(link)

    def _add(self, link: Link) -> None:
        async def send(order: _Order) -> list[list[Any]]:
            try:
                return await self._answers(link, order) if worker in self._open else [[]] * len(order)
            except WorkerLost:
                self._open.pop(worker)
                log("warning", "a worker has died; its work is done again")
                return [[]] * len(order)

        worker = RequestBatcher(send, _CALLS_IN_AN_ORDER)
        self._open[worker] = 0

    async def _answers(self, link: Link, order: _Order) -> list[list[Any]]:
        try:
            answers = _unpickled(await self._threads.call(_exchange, link, _pickled(order)))
        except _Unsendable as cause:
            for number, _ in order:
                self.sites[number].keep_here(cause)
            return [[]] * len(order)
        return list(answers)

    def _serve(self, link: Link) -> None:
        try:
            while True:
                try:
                    reply = _pickled([self._answer(*each) for each in _unpickled(link.receive())])
                except _Unsendable as cause:
                    reply = _pickled(cause)
                _flush_standard_streams()
                link.send(reply)
        finally:
            leave()

    def _answer(self, number: int, variables: tuple[Any, ...]) -> list[Any]:
        with suppress(Exception):
            return [self.sites[number].run(variables)]
        return []

    async def aclose(self) -> None:
        if self.has_started:
            self._pool.kill()
            for worker in self._open:
                await worker.aclose()
            await self._threads.aclose()
            self._pool.close()


class _Unsendable(Exception):
    """A value cannot be pickled, or what was pickled cannot be made again."""


def _exchange(link: Link, order: bytes) -> Any:
    link.send(order)
    return link.receive()


def _pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        raise _Unsendable(str(error)) from None


def _unpickled(data: bytes) -> Any:
    try:
        value = pickle.loads(data)
    except Exception as error:
        raise _Unsendable(str(error)) from None
    if isinstance(value, _Unsendable):
        raise value
    return value


def _flush_standard_streams() -> None:
    """A fork would repeat what its parent has buffered, and a worker that is killed would lose its own."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
