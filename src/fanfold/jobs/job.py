"""Runs a prepared job's pipelines to their end, and stops them in good order when asked."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base.descriptors import OUT_OF_DESCRIPTORS, is_out_of_descriptors
from fanfold.base.errors import Abort, Interrupted, ItemError, UsageError
from fanfold.jobs.connecting import connect_steps
from fanfold.jobs.preparing import Pipeline, PreparedJob
from fanfold.jobs.summary import Summary
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.committer import Committer
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.driver import Driver
from fanfold.runtime.session import Session
from fanfold.runtime.tally import FailureLimit, Status, Tally

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

DEFAULT_MAX_FAILURES = 100_000
_DRAIN_SECONDS = 30


class Job:
    connects_steps = True
    """Whether a server or a consumer opens the connections of its steps at the start."""

    def __init__(self, prepared: PreparedJob) -> None:
        self.prepared, self.pipelines, sources = prepared, list(prepared.pipelines), prepared.sources
        self.endless = any(source.endless for source in sources)
        self.needs_loop = len(sources) > 1 or any(pipeline.needs_loop for pipeline in self.pipelines)
        plan = prepared.plan
        self.session = Session(prepared.request.options.with_room_for(plan.items_at_once, plan.call_caps))
        self.tally = self.session.tally = Tally(self._failure_limit(), self._stop_for)
        self.session.finite, self.session.endless = not self.endless, self.endless
        self.session.on_abort, self.session.why_not_ready = self._stop_for, self.why_not_ready
        self.session.may_deliver_at_end = not self.endless and not any(source.consumes for source in sources)
        self._stop: Callable[[], object] = self.session.stop
        self._opened = self._ending = False
        self._connections_of_steps: list[ConnectionStatus] = []
        self._abort: Abort | None = None

    def _failure_limit(self) -> FailureLimit:
        options = self.prepared.request.options
        limit = FailureLimit(options.max_failures, options.max_failed_share)
        return replace(limit, count=DEFAULT_MAX_FAILURES) if limit == FailureLimit() and not self.endless else limit

    @property
    def ready(self) -> bool:
        return self.why_not_ready() is None

    def why_not_ready(self) -> str | None:
        """Gives None if it has started, is not stopping, and has all that it needs connected. Any thread may ask."""
        if not self._opened or self._ending:
            return "the run is starting or stopping"
        down = self.session.awaited_services | {status.name for status in self.connections() if not status.is_up}
        return f"waiting for {', '.join(sorted(down))}" if down else None

    def connections(self) -> list[ConnectionStatus]:
        ports = [port for pipeline in self.pipelines for port in (pipeline.source, pipeline.sink) if port is not None]
        return [*(status for port in ports for status in port.connections()), *self._connections_of_steps]

    def set_token_budget(self, budget: int) -> None:
        self.session.options = replace(self.session.options, token_budget=budget)

    def stop(self) -> None:
        """It is safe to call from a signal handler or another thread."""
        self._ending = True
        self.session.will_restart = self.session.recorder.takes_over
        self._stop()

    def _stop_for(self, abort: Abort) -> None:
        """The run stops as for a signal, so that what has ended is committed."""
        if self._abort is None:
            self._abort = abort
            self.stop()
            if not self.endless:
                self.session.stop()

    def run(self) -> Summary:
        run = self._run_on_loop if self.needs_loop else lambda: run_without_loop(self._run())
        return self._summary_of(run, time.monotonic())

    async def arun(self) -> Summary:
        """Runs it on the caller's event loop, which it must `require`. A cancellation stops it in good order first."""
        import asyncio

        began, main = time.monotonic(), self._start_on(asyncio.get_running_loop())
        try:
            await asyncio.wait([main])
        except asyncio.CancelledError:
            self.stop() if self.session.recorder.keeps_failures else main.cancel()
            await asyncio.wait([main])
            self._summary_of(partial(_result_of, main), began)
            raise
        return self._summary_of(partial(_result_of, main), began)

    def require_loop(self) -> None:
        """It will run on an event loop, even if nothing in its flow waits."""
        self.needs_loop = True

    def _summary_of(self, end: Callable[[], object], began: float) -> Summary:
        reason: BaseException | None = None
        try:
            end()
        except Interrupted as interruption:
            reason = self._abort or interruption
        except (Abort, ItemError, UsageError) as abort:
            reason = abort
        except OSError as error:
            if not is_out_of_descriptors(error):
                raise
            reason = Abort(OUT_OF_DESCRIPTORS)
        except KeyboardInterrupt:  # The library installs no signal handler.
            self._summarise(Interrupted(), began)
            raise
        return self._summarise(reason, began)

    def _summarise(self, reason: BaseException | None, began: float) -> Summary:
        causes, seconds = [cause for cause in self.tally.causes.values() if cause.count], time.monotonic() - began
        counts = self.tally.current(stopped=True)
        summary = Summary(self._status(reason), counts, causes, seconds, reason, refused=self.tally.refused)
        summary = self._conclude(replace(summary, tokens=self.session.tokens or None))
        if isinstance(reason, UsageError):
            raise reason
        return summary

    def _conclude(self, summary: Summary) -> Summary:
        return summary

    def _status(self, reason: BaseException | None) -> Status:
        tally = self.tally
        if reason is not None:
            return "interrupted" if isinstance(reason, Interrupted) else "failed"
        if tally.records == tally.failed_records == 1 and not self.endless:
            return "failed"
        return "finished_with_failures" if tally.counts.failed + tally.retried.failed else "succeeded"

    async def _run(self) -> None:
        session, sinks = self.session, [pipeline.sink for pipeline in self.pipelines if pipeline.sink is not None]
        try:
            for sink in dict.fromkeys(sinks):
                await session.resource(sink, lambda sink=sink: sink).open(session)  # type: ignore[misc]
            if self.endless and self.connects_steps:
                self._connections_of_steps = connect_steps(self.prepared.plan, session)
            await self._before_input()
            self._opened = True
            await self._drive()
            if self._abort is not None:
                raise self._abort
            await session.finish()
        finally:
            self._ending = True
            await session.aclose()

    async def _before_input(self) -> None:
        return

    def _committer(self, pipeline: Pipeline) -> Committer:
        return Committer(pipeline.sink, self.session, keep_results=pipeline.source.wants_results)

    async def _drive(self) -> None:
        runs = []
        for pipeline in self.pipelines:
            committer = self._committer(pipeline)
            runs.append(Driver(pipeline.program, committer, self.session).run(pipeline.source, on_loop=self.needs_loop))
        if len(runs) == 1:
            await runs[0]
        elif runs:
            from fanfold.runtime.pool import run_together

            await run_together(*runs)

    def _run_on_loop(self) -> None:
        import asyncio

        from fanfold.background import new_event_loop

        loop = new_event_loop()
        main = self._start_on(loop)
        try:
            loop.run_until_complete(main)
        except asyncio.CancelledError:
            raise Interrupted from None
        except KeyboardInterrupt:
            if main.cancel():  # It has yet to close its files and end its workers.
                loop.run_until_complete(asyncio.wait([main]))
            raise
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()

    def _start_on(self, loop: AbstractEventLoop) -> Task[None]:
        main = loop.create_task(self._run())
        self._stop = lambda: loop.is_closed() or loop.call_soon_threadsafe(self._wind_down, main)
        return main

    def _wind_down(self, main: Any) -> None:
        """A server or a consumer finishes what it has taken. Any other run only lets its open calls end."""
        grace = _DRAIN_SECONDS if all(pipeline.source.endless for pipeline in self.pipelines) else 0
        for pipeline in self.pipelines:
            pipeline.source.stop()
        self.session.clock.call_later(grace, self.session.stop) if grace else self.session.stop()
        self.session.clock.call_later(grace + self.session.open_calls_grace, main.cancel)


def _result_of(main: Task[None]) -> None:
    if main.cancelled():
        raise Interrupted
    main.result()
