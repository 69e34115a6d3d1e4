"""Runs wired entries to their end, and stops them in good order when asked."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted, ItemError, UsageError
from fanfold.jobs.preparing import PreparedJob
from fanfold.jobs.summary import Summary
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.driver import Driver
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.session import OPEN_CALLS_GRACE_SECONDS, Session
from fanfold.runtime.tally import Status, Tally

DEFAULT_MAX_FAILURES = 100_000
_DRAIN_SECONDS = 30


class Job:
    def __init__(self, prepared: PreparedJob) -> None:
        lines, options = prepared.lines, prepared.request.options
        self.prepared, self.lines = prepared, lines
        self.endless = any(line.source.endless for line in lines)
        if options.max_failures is None and options.max_failed_share is None and not self.endless:
            options = replace(options, max_failures=DEFAULT_MAX_FAILURES)
        self.session, self.tally = Session(options), Tally(options)
        self.session.tally, self.session.settle_apart = self.tally, self._settle_apart
        self.session.may_deliver_at_end = not self.endless and not any(line.source.consumes for line in lines)
        self.needs_loop = len(lines) > 1 or any(line.needs_loop for line in lines)
        self.make_engine: Any = Driver
        """Gives the engine of a run that needs no event loop."""
        self._stop: Callable[[], object] = self.session.stop
        self._opened = self._ending = False

    @property
    def ready(self) -> bool:
        """Its outputs are open, it takes input, and it has not been asked to stop."""
        return self._opened and not self._ending and all(line.source.is_ready() for line in self.lines)

    def stop(self) -> None:
        """Safe to call from a signal handler or another thread."""
        self._ending = True
        self._stop()

    def run(self) -> Summary:
        began, reason = time.monotonic(), None
        try:
            if self.needs_loop:
                self._run_on_loop()
            else:
                run_without_loop(self._run(self.make_engine))
        except (Abort, ItemError, UsageError) as abort:
            reason = abort
        causes, seconds = [*self.tally.causes.values()], time.monotonic() - began
        summary = self._conclude(Summary(self._status(reason), self.tally.current(), causes, seconds, reason))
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
        return "finished_with_failures" if tally.counts.failed > tally.refused else "succeeded"

    def _settle_apart(self, entry: str, block: BlockResult) -> None:
        block.write_appends()
        self.session.recorder.settle(entry, block, None, durable=True)
        self.tally.add(block)

    async def _run(self, engine_type: type[Driver]) -> None:
        engines = [engine_type(line.program, line.source, line.sink, self.session, self.tally) for line in self.lines]
        try:
            for sink in {id(line.sink): line.sink for line in self.lines if line.sink is not None}.values():
                await self.session.resource(sink, lambda sink=sink: sink).open(self.session)  # type: ignore[misc]
            self._opened = True
            if len(engines) == 1:
                await engines[0].run()
            elif engines:
                from fanfold.runtime.pool import run_together

                await run_together(*(driver.run() for driver in engines))
            await self.session.finish()
        finally:
            self._ending = True
            await self.session.aclose()

    def _run_on_loop(self) -> None:
        import asyncio

        from fanfold.background import new_event_loop
        from fanfold.runtime.loop_engine import LoopEngine

        loop = new_event_loop()
        main = loop.create_task(self._run(LoopEngine))
        self._stop = lambda: loop.is_closed() or loop.call_soon_threadsafe(self._wind_down, loop, main)
        try:
            loop.run_until_complete(main)
        except asyncio.CancelledError:
            raise Interrupted from None
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()

    def _wind_down(self, loop: Any, main: Any) -> None:
        """A server or a consumer finishes what it has taken. Any other run only lets its open calls end."""
        grace = _DRAIN_SECONDS if all(line.source.endless for line in self.lines) else 0
        for line in self.lines:
            line.source.stop()
        loop.call_later(grace, self.session.stop)
        loop.call_later(grace + OPEN_CALLS_GRACE_SECONDS, main.cancel)
