"""Opens a run on record again, once it is certain that carrying on can lose and repeat nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec
from msgspec.structs import astuple, replace

from fanfold.base.errors import Abort, UsageError
from fanfold.base.sources import read_source
from fanfold.jobs.inputs import check_format_1_inputs, restore_inputs
from fanfold.jobs.job import Job
from fanfold.jobs.preparing import PreparedJob, check_files, prepare
from fanfold.jobs.recorded import RecordedJob, manifest_of
from fanfold.jobs.request import Request
from fanfold.journal import folder
from fanfold.journal.database import Database, Lock
from fanfold.journal.outputs import check_output, finish_rename
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import MAP, RunState


@contextmanager
def reopened(path: str) -> Iterator[tuple[Database, Lock, RunState]]:
    """Takes the run for this process, in its own working directory. They are released only if the block fails."""
    with ExitStack() as undo:
        lock = Lock(path)
        if not lock.acquire():
            raise UsageError(f"run {folder.id_of(path)} is running in another process")
        undo.callback(lock.release)
        database = undo.enter_context(Database(path))
        state = database.read_state()
        if state.dialect == MAP:
            hint = f"{state.unresumable}, which skips finished items and retries failed ones"
            raise UsageError(f"run {state.id} is a call of fanfold.map; {hint}")
        finish_rename(state)
        if os.path.isdir(state.folder):
            os.chdir(state.folder)
        yield database, lock, state
        undo.pop_all()


def resume(path: str, flow: str | None = None) -> Job:
    """With `flow`, the rest of the input goes through that file, whether or not it has changed."""
    flow = flow and os.path.abspath(flow)
    with reopened(path) as (database, lock, state):
        check_resumable(state)
        request = msgspec.convert(state.request, Request)
        manifest = manifest_of(state)
        environment = manifest.environment(present_wins=flow is not None)
        prepared = prepare(request, read_source(flow or manifest.flow), environment)
        if flow is None:
            manifest.check_unchanged(prepared.source, environment)
        else:
            state.manifest = msgspec.to_builtins(manifest.updated(prepared.source, environment))
        _restore_inputs(prepared, state)
        check_files(prepared)
        cut_back_outputs(prepared, state, path)
        state.flow = flow or state.flow
        if state.endless:
            state.seed = os.urandom(16).hex()  # Positions start again, and must not repeat a key.
        failed_before = state.counts.failed
        opened_output = bool(state.outputs or state.progress or state.endless)  # If not, an older file is still there.
        job = RecordedJob(prepared, JournalRecorder(database, lock, state, continues=opened_output))
        job.tally.continue_from(replace(state.settled), failed_before)
        return job


def check_resumable(state: RunState) -> None:
    if state.complete:
        hint = f"; `fanfold runs retry {state.id}` runs its failed items" if state.settled.failed else ""
        raise UsageError(f"run {state.id} has read all its input{hint}")
    if state.unresumable is not None:
        raise UsageError(f"run {state.id} cannot be resumed: {state.unresumable}")


def _restore_inputs(prepared: PreparedJob, state: RunState) -> None:
    if state.sources is None:
        check_format_1_inputs(prepared.sources, map(astuple, state.inputs))
    elif not state.endless:
        restore_inputs(prepared.sources, state.sources)


def cut_back_outputs(prepared: PreparedJob, state: RunState, run_path: str, *, retrying: bool = False) -> None:
    """Removes what was written after the last checkpoint, once it is certain that nothing else would be lost."""
    named = {os.path.abspath(path) for line in prepared.lines if line.sink for path in line.sink.files()}
    if named and state.outputs and named.isdisjoint(state.outputs) and prepared.request.output is None and not retrying:
        raise UsageError(f"the output has changed: the run wrote to {min(state.outputs)}, not {min(named)}")
    for path, mark in list(state.outputs.items()):
        finished = mark.sealed is not None and mark.sealed.size == mark.length
        if state.endless:  # Its source will not send again what it was told had arrived.
            del state.outputs[path]
        else:
            check_output(path, mark, may_have_grown=retrying and finished)
            if not finished and os.path.exists(path) and os.path.getsize(path) > mark.length:
                _check_no_later_writer(path, run_path)
    for path, mark in state.outputs.items():
        if os.path.exists(path) and (mark.sealed is None or mark.sealed.size != mark.length):
            os.truncate(path, mark.length)
        mark.sealed = None


def _check_no_later_writer(output: str, run_path: str) -> None:
    for path in folder.run_paths():
        if os.path.basename(path) <= os.path.basename(run_path):
            return
        with suppress(Abort), Database(path) as database:
            if output in database.read_state().outputs:
                raise UsageError(f"the output {output} has changed: run {folder.id_of(path)} has written to it since")
