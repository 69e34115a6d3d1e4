"""A job with a journal, and how one begins."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from fanfold.base.errors import Abort, UsageError
from fanfold.base.secrets import mask
from fanfold.connectors.files.opening import is_url
from fanfold.jobs.inputs import snapshot_inputs
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Manifest, version_of
from fanfold.jobs.preparing import PreparedJob
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.journal import codec, folder
from fanfold.journal.database import Database, Lock
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import RunState, StoredStep
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import log
from fanfold.runtime.tally import Counts


class RecordedJob(Job):
    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder) -> None:
        super().__init__(prepared)
        self.recorder, state = recorder, recorder.state
        self.session.recorder = recorder
        recorder.describe_splits, recorder.current_counts = self._describe_splits, self._current_counts
        if any(line.program.needs_loop for line in self.lines):
            recorder.record_calls(
                self.session,
                replayable=all(line.source.resumable for line in self.lines),
                forget_settled=len(self.lines) == 1 and not self.lines[0].program.stateful,
                send_keys=prepared.request.idempotency_keys,
            )
        state.status, state.reason = "running", None
        state.version = version_of(prepared.source)
        version = (state.version, prepared.source.name, mask(prepared.source.text), _outline(prepared))
        recorder.database.execute("INSERT OR IGNORE INTO versions VALUES (?, ?, ?, ?, NULL)", *version)
        recorder.commit()

    async def _run(self, engine_type: type[Driver]) -> None:
        if self.needs_loop:
            self.session.clock.call_later(1, lambda: self.recorder.keep_current(self.session))
        await super()._run(engine_type)

    def _describe_splits(self) -> dict[str, str]:
        from fanfold.compiler.fingerprints import fingerprints

        return fingerprints(self.prepared.plan)

    def _current_counts(self) -> Counts:
        return self.tally.current(self.recorder.state.settled)

    def _conclude(self, summary: Summary) -> Summary:
        state = self.recorder.state
        state.complete = summary.reason is None
        return self._close(summary, summary)

    def _close(self, summary: Summary, whole_run: Summary) -> Summary:
        state = self.recorder.state
        broken = self.recorder.close(whole_run.status, str(whole_run.reason or "") or None)
        if broken is not None and summary.status != "failed":
            summary = replace(summary, status="failed", reason=broken)
        return replace(summary, run=state.id, resumable=not state.complete and state.unresumable is None)


def manifest_of(state: RunState) -> Manifest:
    if state.manifest is None:
        return Manifest.of_format_1(state.flow, state.version, state.environment)
    return msgspec.convert(state.manifest, Manifest)


def _outline(prepared: PreparedJob) -> bytes:
    steps = prepared.plan.outline
    return codec.encode([StoredStep(s.name, s.kind, s.span.source.name, s.span.line, s.parent, s.after) for s in steps])


def begin(prepared: PreparedJob, path: str) -> Job:
    endless = all(line.source.endless for line in prepared.lines)
    if endless and (orphan := _run_with_open_groups(prepared)):
        from fanfold.jobs.resuming import resume

        log("info", f"carrying on run {folder.id_of(orphan)}, which stopped with open groups")
        return resume(orphan, prepared.request.flow)  # As any restart, it takes the present files and variables.
    try:
        database, lock = Database(path, create=True), Lock(path)
        lock.acquire(timeout=5)
        state = _first_state(prepared, path, endless=endless)
        return RecordedJob(prepared, JournalRecorder(database, lock, state, continues=False))
    except BaseException:
        folder.delete_run(path)  # It would be listed as damaged for ever.
        raise


def _first_state(prepared: PreparedJob, path: str, *, endless: bool) -> RunState:
    request = prepared.request
    output = request.output and _without_secrets(request.output)
    shown = replace(request, input=tuple(map(_without_secrets, request.inputs)), output=output)
    state = RunState(
        id=folder.id_of(path),
        flow=os.path.abspath(request.flow),
        dialect=prepared.plan.dialect,
        version=version_of(prepared.source),
        started=time.time(),
        folder=os.getcwd(),
        request=msgspec.to_builtins(shown),
        manifest=msgspec.to_builtins(Manifest.of(prepared.source, prepared.environment)),
        seed=os.urandom(16).hex(),
        endless=endless,
        sources=snapshot_inputs(prepared.sources),
    )
    if not endless and not all(line.source.resumable for line in prepared.lines):
        state.unresumable = "its input was a pipe or a stream, which cannot be read again"
    return state


def _without_secrets(path: str) -> str:
    """A URL's query may hold a signature, and a URL is never read again."""
    return mask(path.partition("?")[0] if is_url(path) else path)


def _run_with_open_groups(prepared: PreparedJob) -> str | None:
    """A service is usually restarted with the command that started it, and must not lose what it had accepted."""
    for path in folder.run_paths("open"):
        with suppress(Abort, UsageError), Database(path) as database:
            state = database.read_state()
            same = (state.flow, state.version) == (os.path.abspath(prepared.request.flow), version_of(prepared.source))
            same = same and msgspec.convert(state.request, Request) == prepared.request
            if same and database.value("SELECT 1 FROM memory") and not Lock(path).is_held():
                return path
    return None
