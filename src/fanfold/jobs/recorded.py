"""A job with a journal, and how one begins."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.credentials import as_recorded_path
from fanfold.base.errors import Abort
from fanfold.base.secrets import mask_for_good
from fanfold.base.sources import Reads
from fanfold.jobs.inputs import snapshot_inputs
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Manifest, version_of
from fanfold.jobs.preparing import PreparedJob
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.journal import codec, encryption, folder
from fanfold.journal.activity import Conditions, ExecutionKind
from fanfold.journal.database import DATA, INPUTS, MANIFEST, OUTPUTS, Database, run_lock
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import RunState, StoredStep
from fanfold.runtime.state import State

_LONGEST_CAUSE = 500


class RecordedJob(Job):
    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder) -> None:
        super().__init__(prepared)
        self.recorder, recorder.describe_flow = recorder, self._describe_flow
        recorder.read_conditions = self._conditions
        self.session.resource(Reads, lambda: prepared.environment.reads)
        self._attach_recorder()
        for name, shared in prepared.shared.items():
            if isinstance(shared, State):
                recorder.attach_shared(prepared.plan.entries[0].name, name, shared)

    def _attach_recorder(self) -> None:
        is_finite = all(source.resumable and not source.endless for source in self.prepared.sources)
        replayable = self.recorder.state.is_watching or is_finite
        sends_keys = self.prepared.request.idempotency_keys
        self.recorder.serve(self.session, replayable=replayable, concurrent=self.needs_loop, sends_keys=sends_keys)

    def require_loop(self) -> None:
        if not self.needs_loop:
            super().require_loop()
            self._attach_recorder()

    def take_over(self) -> None:
        """Puts on record that this job is the run's now."""
        prepared, state = self.prepared, self.recorder.state
        state.status, state.reason, state.version = "running", None, version_of(prepared.source)
        state.hidden_slots = sorted(prepared.environment.reads.hidden_slots.union(state.hidden_slots))
        version = (state.version, prepared.source.name, _outline(prepared))
        self.recorder.database.execute("INSERT OR IGNORE INTO versions VALUES (?, ?, '', ?, NULL)", *version)
        kind: ExecutionKind = "retry" if self.recorder.retries else "resume" if self.recorder.continues else "run"
        self.recorder.execution = state.begin_execution(kind, is_beside=self.recorder.is_beside)
        self.recorder.commit()

    def set_token_budget(self, budget: int) -> None:
        """It also holds for the run's later resumes and retries."""
        super().set_token_budget(budget)
        self.recorder.state.request["options"]["token_budget"] = budget

    async def _before_input(self) -> None:
        state = self.recorder.state
        if state.rebuilds_state and not self.recorder.retries:
            from fanfold.jobs.migration import rebuild_state

            await rebuild_state(self.prepared, self.recorder)
        self.recorder.start()

    async def _drive(self) -> None:
        await super()._drive()
        if self.recorder.takes_over:
            self.recorder.commit()  # It takes in what a retry beside it has done, for the summary.
            for key, cause in self.tally.causes.items() if self.recorder.state.retries else ():
                if (left := self.recorder.count_after_retries(key)) is not None:
                    cause.count = left

    def _describe_flow(self) -> tuple[str, Any]:
        from fanfold.compiler.fingerprints import fingerprints

        return self.prepared.source.text, fingerprints(self.prepared.plan)

    def _conditions(self) -> Conditions:
        from fanfold.runtime.limiters import limiters_of

        session, limiters, connections = self.session, limiters_of(self.session), self.connections()
        lags = [records for status in connections for records in status.lag.values()]
        down = {status.name for status in connections if not status.is_up}
        causes = {each.name: each.breaker.cause for each in limiters.values() if each.name in session.awaited_services}
        return Conditions(
            addresses=list(session.addresses),
            connections={status.name: status.name not in down for status in connections},
            lag=sum(lags) if lags else None,
            paused={
                name: mask_for_good(causes.get(name, ""))[:_LONGEST_CAUSE] for name in sorted(session.awaited_services)
            },
            waiting_on=limiters.held_by(),
        )

    def _conclude(self, summary: Summary) -> Summary:
        self.recorder.state.complete = summary.reason is None and not self.recorder.state.is_watching
        return self._close(summary, summary)

    def _close(self, summary: Summary, whole_run: Summary) -> Summary:
        state = self.recorder.state
        with suppress(Abort):
            if state.endless and not self.recorder.has_failures():  # Also those refused before a restart.
                summary = replace(summary, refused=summary.counts.failed)
        if self.recorder.execution is not None:
            self.recorder.execution.status = summary.status
        broken = self.recorder.close(whole_run.status, str(whole_run.reason or "") or None)
        if broken is not None and summary.status != "failed":
            summary = replace(summary, status="failed", reason=broken)
        is_over = state.is_service and (summary.reason is None or self.recorder.retries)
        resumable = not (state.complete or is_over) and state.unresumable is None and self.recorder.exists
        return replace(summary, run=state.id, resumable=resumable)


def manifest_of(database: Database) -> Manifest:
    with database.guarded():
        return msgspec.convert(database.read_part(MANIFEST), Manifest)


def request_of(database: Database, state: RunState) -> Request:
    """Gives the run's request with its overrides and its record of `--data`, which are stored apart and encrypted."""
    request = msgspec.convert(state.request, Request)
    if request.overrides:
        request = replace(request, overrides=manifest_of(database).overrides)
    return replace(request, data=database.read_part(DATA)) if request.data == "" else request


def _outline(prepared: PreparedJob) -> bytes:
    steps = [
        StoredStep(s.name, s.kind, s.span.source.name, s.span.line, s.parent, s.after, s.after_errors, s.port)
        for s in prepared.plan.outline
    ]
    return codec.encode(steps)


def begin(prepared: PreparedJob, path: str) -> JournalRecorder:
    """Makes the journal of a new run."""
    encryption.check_key()
    try:
        database, lock = Database(path, create=True), run_lock(path)
        lock.acquire(timeout=5)
        Manifest.of(prepared.source, prepared.environment).write(database)
        if prepared.request.data is not None:
            database.write_part(DATA, prepared.request.data, holds_data=True)
        database.write_part(INPUTS, {"snapshots": snapshot_inputs(prepared.sources)})
        database.write_part(OUTPUTS, output_files(prepared))
        state = _first_state(prepared, path)
        database.commit(state)
        return JournalRecorder(database, lock, state, continues=False)
    except BaseException:
        folder.delete_run(path)  # It would be listed as damaged for ever.
        raise


def output_files(prepared: PreparedJob) -> list[str]:
    return [os.path.abspath(path) for each in prepared.pipelines if each.sink for path in each.sink.files()]


def as_recorded(request: Request) -> Request:
    output = request.output and as_recorded_path(request.output)
    fields = tuple(override.partition("=")[0] for override in request.overrides)
    return replace(request, input=tuple(map(as_recorded_path, request.inputs)), output=output, overrides=fields)


def _first_state(prepared: PreparedJob, path: str) -> RunState:
    state = RunState(
        id=folder.id_of(path),
        flow=os.path.abspath(prepared.request.flow),
        dialect=prepared.plan.dialect,
        version=version_of(prepared.source),
        started=time.time(),
        folder=os.getcwd(),
        request=msgspec.to_builtins(as_recorded(replace(prepared.request, data=prepared.request.data and ""))),
        seed=os.urandom(16).hex(),
        endless=all(source.endless for source in prepared.sources) and not prepared.request.watch,
    )
    if not state.endless and not all(source.resumable for source in prepared.sources):
        state.unresumable = "its input was a pipe, a stream or an iterator, which cannot be read again"
    return state
