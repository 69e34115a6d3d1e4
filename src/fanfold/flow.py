"""A loaded flow, and the ways to run it from Python."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.plan.flow import Plan
from fanfold.results import Failure, Message, Result, RunError
from fanfold.runtime.clock import Clock, DeadlinePassed, deadline, run_without_loop
from fanfold.runtime.outlet import write_appends
from fanfold.runtime.program import Form
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.task import Task


class Flow:
    """Compiled once, and safe to run from many tasks or threads at once. Closing it closes its connections."""

    def __init__(self, plan: Plan, options: RunOptions, clock: Clock | None = None) -> None:
        self.plan = plan
        self._options, self._clock = options, clock
        self._program = CompiledEntry(Compiler(plan), plan.entries[0])
        self._code = self._program.code(Form())
        self._sessions: dict[object, Session] = {}

    def run(
        self, body: Any = None, metadata: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Result:
        """Runs one record through the flow's steps, without its own input and output."""
        if not self._program.needs_loop and not hasattr(body, "__aiter__"):
            return run_without_loop(self._run(self._session(None), body, metadata))
        from fanfold.background import wait_for

        return wait_for(self.arun(body, metadata, timeout=timeout))

    async def arun(
        self, body: Any = None, metadata: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Result:
        import asyncio

        session = self._session(asyncio.get_running_loop())
        try:
            async with deadline(session.clock, timeout):
                return await self._run(session, body, metadata)
        except DeadlinePassed as error:
            raise RunError(Failure.of(error)) from None

    def _session(self, loop: object) -> Session:
        if loop not in self._sessions:
            self._sessions.setdefault(loop, Session(self._options, self._clock))
        return self._sessions[loop]

    async def _run(self, session: Session, body: Any, metadata: Mapping[str, Any] | None) -> Result:
        task = Task(session)
        try:
            running = self._code.function(task, [(0, self.plan.accept(body), dict(metadata or {}))])
            if self._code.suspends:
                await running
            write_appends(task)
        except ItemError as error:
            raise RunError(Failure.of(error)) from None
        except Abort as abort:
            raise RunError(Failure((), None, str(abort), "output")) from None
        if task.error is not None:
            raise RunError(Failure.of(task.error), [Failure.of(error) for error in task.failures])
        items = [item for batch in task.delivered for item in batch]
        for item in items:
            if item.error is not None:
                task.hold_back(item)
        return Result([Message(item, self.plan.bodies) for item in items], [Failure.of(e) for e in task.failures])
