"""Opens a run on record again, once it is certain that carrying on can lose and repeat nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import msgspec
from msgspec.structs import replace

from fanfold.base.env_files import export, reread_env_files
from fanfold.base.errors import UsageError
from fanfold.base.locks import FileLock
from fanfold.base.sources import read_source
from fanfold.connectors.files.positions import positions_in
from fanfold.connectors.files.table_files import adopt_spools
from fanfold.jobs.inputs import check_format_1_inputs, restore_inputs
from fanfold.jobs.preparing import PreparedJob, check_files, prepare
from fanfold.jobs.recorded import RecordedJob, as_recorded, manifest_of, output_files, request_of
from fanfold.jobs.request import Request
from fanfold.journal import folder
from fanfold.journal.calls import Replay
from fanfold.journal.database import FORMAT_VERSION, INPUTS, OUTPUTS, Database, run_lock
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import MAP, RunState
from fanfold.runtime.state import MEMBERS


@contextmanager
def reopened(path: str, *, beside_service: bool = False) -> Iterator[tuple[Database, FileLock | None, RunState]]:
    """Takes the run for this process, in its own working directory. They are released only if the block fails.

    With `beside_service`, a run that its server or consumer has is opened all the same, and comes without its lock.
    """
    with ExitStack() as undo:
        lock = run_lock(path)
        has_lock = lock.acquire()
        undo.callback(lock.release)
        if not (has_lock or (beside_service and _is_service(path))):
            raise UsageError(f"run {folder.id_of(path)} is running in another process")
        database = undo.enter_context(Database(path))
        state = database.read_state()
        if state.dialect == MAP:
            hint = f"{state.unresumable}, which skips finished items and retries failed ones"
            raise UsageError(f"run {state.id} is a call of fanfold.map; {hint}")
        export(reread_env_files(state.request.get("env_files", ())))
        database.check_key()
        if database.format < FORMAT_VERSION:
            from fanfold.jobs.migration import migrate

            migrate(database, state)
        if os.path.isdir(state.folder):
            os.chdir(state.folder)
        yield database, lock if has_lock else None, state
        undo.pop_all()


def _is_service(path: str) -> bool:
    with Database(path) as database:
        return database.format == FORMAT_VERSION and database.read_state().is_service


def restart(path: str, request: Request) -> RecordedJob:
    """Carries on a service's run as any restart would: with the present options, files and variables."""
    return resume(path, request.flow, request=request)


def resume(
    path: str, flow: str | None = None, overrides: tuple[str, ...] | None = None, *, request: Request | None = None
) -> RecordedJob:
    """With `flow`, the rest of the input goes through that file, whether or not it has changed.

    `overrides` take the place of the run's own, from which they differ only in credentials and logging.
    """
    flow = flow and os.path.abspath(flow)
    with reopened(path) as (database, lock, state):
        if request is not None and state.unresumable:  # A queue that `read_until` ends goes on as a consumer's does.
            state.endless, state.unresumable, state.progress = True, None, {}
        check_resumable(state)
        manifest = manifest_of(database)
        environment = manifest.environment(present_wins=flow is not None)
        if request is not None:
            state.request = msgspec.to_builtins(as_recorded(request))
        request = request or request_of(database, state)
        request = request if overrides is None else replace(request, overrides=overrides)
        prepared = prepare(request, read_source(flow or manifest.flow), environment)
        if flow is None:
            manifest.check_unchanged(prepared.source, environment)
        else:
            manifest.updated(prepared.source, environment).write(database)
        _restore_inputs(prepared, database, state)
        check_files(prepared)
        state.flow, state.complete = flow or state.flow, False
        if state.endless:
            state.seed = os.urandom(16).hex()  # Positions start again, and must not repeat a key.
        recorder = JournalRecorder(database, lock, state, continues=True)
        recorder.replay = None if flow is None else Replay("new flow")
        job = RecordedJob(prepared, recorder)
        if flow is not None:
            _check_new_flow(job)
        carry_on(job)
        return job


def _check_new_flow(job: RecordedJob) -> None:
    """It must take over what the run has written and what it holds."""
    prepared, state = job.prepared, job.recorder.state
    written = set(job.recorder.database.read_part(OUTPUTS)).intersection(positions_in(job.session).paths())
    named = output_files(prepared)
    if named and written and written.isdisjoint(named) and not (prepared.request.output or state.is_service):
        raise UsageError(f"the output has changed: the run wrote to {min(written)}, not {min(named)}")
    steps = {entry.name for entry in prepared.plan.entries}
    steps |= {
        name for step in prepared.plan.outline for name in (step.name, step.name.removesuffix("buffer") + step.kind)
    }
    for step in (name.removeprefix(MEMBERS) for name in state.holders if name.startswith(MEMBERS)):
        if step not in steps:
            hint = f"run the earlier flow until they are complete, or give them up with `fanfold runs prune {state.id}`"
            raise UsageError(f"run {state.id} has open groups of `{step}`, which is no longer in the flow; {hint}")


def carry_on(job: RecordedJob) -> None:
    """Makes the job go on from the run's last commit."""
    state = job.recorder.state
    recover_outputs(job)
    job.recorder.forget_live_failures()
    job.tally.continue_from(replace(state.committed), state.counts.failed)
    job.tally.needing_input = int(state.needs_input)
    job.take_over()


def check_resumable(state: RunState) -> None:
    if state.complete and not (state.endless and state.holds_items):
        hint = f"; `fanfold runs retry {state.id}` runs its failed items" if state.committed.failed else ""
        raise UsageError(f"run {state.id} has read all its input{hint}")
    if state.unresumable is not None:
        raise UsageError(f"run {state.id} cannot be resumed: {state.unresumable}")


def _restore_inputs(prepared: PreparedJob, database: Database, state: RunState) -> None:
    inputs = database.read_part(INPUTS)
    if "snapshots" not in inputs:
        check_format_1_inputs(prepared.sources, inputs["files"])
    elif not state.endless:
        restore_inputs(prepared.sources, inputs["snapshots"])


def recover_outputs(job: RecordedJob) -> None:
    """Cuts the output files back to the last commit, and takes over the rows that wait for one."""
    positions, recorder = positions_in(job.session), job.recorder
    if recorder.state.endless:
        positions.adopt_files()
    positions.recover(may_have_grown=recorder.retries, may_have_changed=recorder.state.is_watching)
    adopt_spools(job.session)
