"""A retry is a job whose input is the journal's units. Each is crossed off as it is committed."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from fanfold.base.diagnostics import suggestion
from fanfold.base.errors import Abort, UsageError
from fanfold.base.locks import FileLock
from fanfold.base.sources import read_source
from fanfold.compiler.program import Compiler
from fanfold.connectors.files.positions import positions_in
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import Pipeline, PreparedJob, prepare_output, wrapped
from fanfold.jobs.recorded import RecordedJob, manifest_of
from fanfold.jobs.request import Request
from fanfold.jobs.resuming import recover_outputs, reopened
from fanfold.jobs.retry_checks import check_flow, unit_of
from fanfold.jobs.retry_program import RetryProgram, RetryUnit
from fanfold.jobs.summary import Summary
from fanfold.journal.calls import Replay
from fanfold.journal.database import Database, retry_lock
from fanfold.journal.folder import id_of
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.sharing import Totals, with_retry
from fanfold.journal.state import RunState
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Effect
from fanfold.plan.walk import walk
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.recorder import Point, Progress
from fanfold.runtime.state import MEMBERS, State
from fanfold.runtime.tally import NO_LIMIT, Counts, FailureLimit, Status, as_stopped

S = TypeVar("S", bound=State)
_UNITS_AT_ONCE = 100


class RetryOptions(msgspec.Struct, frozen=True, kw_only=True):
    flow: str | None = None
    output: str | None = None
    """A new file for the retried items' results. The run's own output is then left alone."""
    repeat_effects: bool = False
    fresh: bool = False
    """Calls that had succeeded are made again."""
    fresh_steps: Collection[str] = ()
    """Likewise, for those of these steps."""
    overrides: tuple[str, ...] = ()
    """Fields to set for this retry, after those that the run has set."""


def retry(
    path: str,
    options: RetryOptions,
    *,
    environment_type: type[Environment] = Environment,
    job_type: Callable[[PreparedJob, JournalRecorder], RetryJob] | None = None,
) -> RetryJob:
    flow, output = options.flow and os.path.abspath(options.flow), options.output and _new_output(options.output)
    with _only_retry(path) as own_lock, reopened(path, beside_service=True) as (database, lock, state):
        request = msgspec.convert(state.request, Request)
        manifest, source = manifest_of(database), read_source(flow or state.flow)
        request = replace(request, output=output or request.output, overrides=manifest.overrides + options.overrides)
        environment = environment_type(manifest.environment(present_wins=True).overrides)
        plan = request.plan(source, environment, input_replaced=True)
        if job_type is None:  # Temporal's workers have secrets of their own.
            manifest.check_secrets_are_set(environment)
        if state.first_format == 1:
            from fanfold.jobs.migration import check_written_secrets

            check_written_secrets(database, source)
        names = [name for (name,) in database.rows("SELECT DISTINCT entry FROM units")]
        check_flow(database, state, plan, names, repeat_effects=options.repeat_effects)
        if state.retrying and not names:  # Its output may still have results to put in their places.
            names = [plan.entries[0].name]
        if not names:
            log("info", f"run {state.id} has no failed items that can be retried")
        units, compiler = {name: _Units(database, name) for name in names}, Compiler(plan)
        entries, shared = [entry for entry in plan.entries if entry.name in units], compiler.make_state()
        pipelines = [
            Pipeline(RetryProgram(compiler, plan, entry, database.context), units[entry.name], sink)
            for entry, sink in zip(entries, prepare_output(plan, request, entries, compiler), strict=True)
        ]
        if pipelines and any(name.startswith(MEMBERS) for name in state.holders):  # No unit may ask for its groups.
            pipelines[0] = replace(
                pipelines[0], source=wrapped(pipelines[0].source, plan.entries[0].wrap_source, compiler)
            )
        state.flow = flow or state.flow
        recorder_type = _BesideRecorder if lock is None else _RetryRecorder
        recorder = recorder_type(database, lock, state, units, has_own_output=output is None)
        recorder.own_lock = own_lock
        state.retries += not (state.retrying and state.retries)
        fresh = options.fresh or _steps_named(options.fresh_steps, plan)
        recorder.replay = Replay("retry", fresh, state.retries)
        job = (job_type or RetryJob)(
            PreparedJob(request, source, environment, plan, pipelines, shared=shared), recorder
        )
        if output is None and not recorder.is_beside:
            recover_outputs(job)
        state.retrying = True
        job.take_over()
        return job


@contextmanager
def _only_retry(path: str) -> Iterator[FileLock]:
    """The lock is released only if the block fails."""
    if not (lock := retry_lock(path)).acquire():
        raise UsageError(f"run {id_of(path)} is running in another process, which retries it")
    try:
        yield lock
    except BaseException:
        lock.release()
        raise


def _new_output(output: str) -> str:
    """It would be replaced, and may hold the run's other results, or those of an earlier retry."""
    if output == "-" or "://" in output:
        return output
    if os.path.isfile(output) and os.path.getsize(output):
        raise UsageError(f"{output} exists; name a new file, or leave out --output to complete the run's own output")
    return os.path.abspath(output)


def _steps_named(names: Collection[str], plan: Plan) -> frozenset[str]:
    """The calls that these steps make, and those of the steps inside them."""
    parents = {step.name: step.parent for step in plan.outline}
    for name in names:
        if name not in parents:
            hint = suggestion(name, parents) or "`fanfold explain` lists the steps"
            raise UsageError(f"--fresh-step: no step is called `{name}`; {hint}")

    def is_named(step: str | None) -> bool:
        return step is not None and (step in names or is_named(parents.get(step)))

    effects = (node for node in walk([*plan.entries, *plan.routines]) if isinstance(node, Effect)) if names else ()
    around = {effect.name: plan.step_at(effect.span) if effect.span else None for effect in effects}
    inside = {name for name, step in around.items() if is_named(name) or is_named(step)}
    return frozenset(inside.union(filter(is_named, parents)))


class _Units(Source):
    resumable = True

    def __init__(self, database: Database, entry: str) -> None:
        self._database = database
        query = "SELECT id FROM units WHERE entry = ? ORDER BY position, id"
        self._ids = [unit for (unit,) in database.rows(query, entry)]
        self.at_work: deque[RetryUnit] = deque()
        self.committed = 0

    def share_read(self) -> float:
        return (self.committed + len(self.at_work)) / max(len(self._ids), 1)

    async def run(self, feed: Feed, cursor: Any) -> None:
        for _, works in groupby(self._read(), lambda work: work.unit.seed):
            while block := list(islice(works, _UNITS_AT_ONCE)):
                self.at_work += block
                await feed.push(Records(block))

    def _read(self) -> Iterator[RetryUnit]:
        query = "SELECT position, work, failed, pending FROM units WHERE id = ?"
        for unit in self._ids:
            ((position, work, failed, pending),) = self._database.rows(query, unit)
            yield RetryUnit(unit, position, unit_of(self._database, work), failed, pending)


class _RetryRecorder(JournalRecorder):
    retries = True
    own_lock: FileLock

    def __init__(
        self,
        database: Database,
        lock: FileLock | None,
        state: RunState,
        units: dict[str, _Units],
        *,
        has_own_output: bool,
    ) -> None:
        super().__init__(database, lock, state, continues=True)
        self._units, self.has_own_output = units, has_own_output
        self.completes_run = state.complete
        self._still_open = as_stopped(state.counts, state.unwritten)
        """The items of records that were open when the run stopped, which only a resume can end."""
        self._still_open.add(state.committed, -1)

    def progress(self, entry: str) -> Progress:
        return Progress()

    def follow(self, entry: str, oldest_open: Callable[[], Point]) -> None:
        """Units are not in the order of the input, so their positions say nothing of which calls are still needed."""

    def advance(self, entry: str, progress: Progress) -> None:
        units = self._units[entry]
        for _ in range(progress.position - units.committed):
            work = units.at_work.popleft()
            succeeded, dropped = work.unit.counted
            self.state.committed.add(Counts(succeeded, work.failed, dropped, work.pending), -1)
            self.state.rerun += succeeded + work.failed + dropped
            self.database.execute("DELETE FROM units WHERE id = ?", work.id)
            crossed_off = "UPDATE failures SET retried_by = ?, unit = NULL, context = NULL WHERE unit = ?"
            self.database.execute(crossed_off, self.state.version, work.id)
        units.committed = progress.position

    def current_counts(self) -> Counts:
        counts, self.state.unwritten = replace(self.state.committed), 0
        counts.add(self._still_open)
        return counts

    def close(self, status: Status, reason: str | None) -> Abort | None:
        try:
            return super().close(status, reason)
        finally:
            self.own_lock.release()


class _BesideRecorder(_RetryRecorder):
    """Records a retry while the run's server or consumer is at work, and leaves the rest of the run to that."""

    is_beside = True

    def attach(self, name: str, state: S) -> S:
        return super().attach(name, state) if state.is_adopted else state

    def attach_shared(self, entry: str, name: str, state: State) -> None:
        if not state.is_adopted:
            self._states.restore_only(name, state)
        super().attach_shared(entry, name, state)

    def _commit_if_due(self) -> None:
        """An open transaction would hold the service up."""
        self.commit()

    def _row(self) -> RunState:
        self.database.others_version(locked=True)
        holders = [name for name, state in self._states.attached.items() if state.holds_items and len(state)]
        change = Totals.of(self.state).since(self._stored_totals)
        return with_retry(self.database.read_state(), self.state, change, holders)

    def _is_clean(self) -> bool:
        return False


class RetryJob(RecordedJob):
    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder) -> None:
        state = recorder.state
        self._status_before = "interrupted" if state.status == "running" else state.status
        super().__init__(prepared, recorder)
        self._positions = positions_in(self.session)

    def _failure_limit(self) -> FailureLimit:
        """A limit would stop each retry at the same items that cannot be fixed, and never let it reach the others."""
        return NO_LIMIT

    def _conclude(self, summary: Summary) -> Summary:
        recorder, state = self.recorder, self.recorder.state
        if not recorder.has_own_output:  # The file of `--output` is the user's to move or delete.
            with suppress(Abort):  # Closing says so.
                recorder.commit()  # Or its last writes would count as uncommitted, and be cut off later.
            self._positions.forget(self.prepared.request.output or "")
        state.retrying = summary.reason is not None
        if unreadable := recorder.count_unretriable():
            log("warning", f"{unreadable:,} records could not be read or written at all, so they cannot be run again")
        if waiting := recorder.count_live_failures():
            log("warning", f"{waiting:,} failed items were not retried, since their records have not ended")
        if not state.complete and state.unresumable is None and not state.is_service:
            log("info", f"the run itself has not ended; to carry on: fanfold runs resume {state.id}")
        if summary.reason is None:
            has_failures = summary.counts.failed or unreadable or waiting
            summary = replace(summary, status="finished_with_failures" if has_failures else "succeeded")
        whole_run = replace(summary, status=self._status_before, reason=None)
        if state.complete or self._status_before == "finished_with_failures":
            whole_run = replace(whole_run, status="finished_with_failures" if state.committed.failed else "succeeded")
        # Items that had succeeded can be dropped now, as duplicates of a retried one. The run's counts show that.
        counts = replace(summary.counts, succeeded=max(summary.counts.succeeded, 0))
        summary = replace(summary, counts=counts, answered=recorder.calls.answered)
        return self._close(summary, whole_run)
