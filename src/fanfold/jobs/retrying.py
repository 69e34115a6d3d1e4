"""A retry is a job whose input is the journal's units. Each is crossed off once it is settled."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.errors import Abort, UsageError
from fanfold.base.sources import read_source
from fanfold.compiler.fingerprints import fingerprints
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import Pipeline, PreparedJob, prepare_output
from fanfold.jobs.recorded import RecordedJob, manifest_of
from fanfold.jobs.request import Request
from fanfold.jobs.resuming import cut_back_outputs, reopened
from fanfold.jobs.retry_checks import RepeatedEffects, splits_of
from fanfold.jobs.retry_program import RetryProgram, Work, context_in
from fanfold.jobs.summary import Summary
from fanfold.journal.database import Database, Lock
from fanfold.journal.outputs import apply_patches, checksum
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import RunState
from fanfold.journal.units import Unit
from fanfold.plan.flow import Plan
from fanfold.runtime.log import log
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Feed, Progress, Records, Source
from fanfold.runtime.tally import Counts

_UNITS_AT_ONCE = 100


def retry(
    path: str,
    flow: str | None = None,
    output: str | None = None,
    *,
    repeat_effects: bool = False,
    environment_type: type[Environment] = Environment,
    job_type: Callable[[PreparedJob, JournalRecorder], RetryJob] | None = None,
) -> RetryJob:
    """With `output`, mended items go to that new file and the run's own output is left alone."""
    flow, output = flow and os.path.abspath(flow), output and _new_output(output)
    with reopened(path) as (database, lock, state):
        request = msgspec.convert(state.request, Request)
        # A limit would stop each retry at the same items that cannot be mended, and never let it reach the others.
        options = replace(request.options, max_failures=sys.maxsize, max_failed_share=None)
        request = replace(request, output=output or request.output, options=options)
        manifest = manifest_of(state)
        source = read_source(flow or state.flow)
        environment = environment_type(manifest.environment(present_wins=True).overrides)
        plan = request.plan(source, environment, input_replaced=True)
        if job_type is None:  # Temporal's workers have secrets of their own.
            manifest.check_secrets_are_set(environment)
        names = [name for (name,) in database.rows("SELECT DISTINCT entry FROM units")]
        _check_flow(database, state, plan, names, repeat_effects=repeat_effects)
        units = {name: _Units(database, name) for name in names}
        entries = [entry for entry in plan.entries if entry.name in units]
        sinks = prepare_output(plan, request, entries)
        context = partial(context_in, database)
        lines = [
            Pipeline(RetryProgram(plan, e, context), units[e.name], s) for e, s in zip(entries, sinks, strict=True)
        ]
        prepared = PreparedJob(request, source, environment, plan, lines)
        if output is None:
            cut_back_outputs(prepared, state, path, retrying=True)
        state.flow = flow or state.flow
        return (job_type or RetryJob)(prepared, _RetryRecorder(database, lock, state, units, patches=output is None))


def _new_output(output: str) -> str:
    """It would be replaced, and may hold the run's other results, or those of an earlier retry."""
    if output == "-" or "://" in output:
        return output
    if os.path.isfile(output) and os.path.getsize(output):
        raise UsageError(f"{output} exists; name a new file, or leave out --output to mend the run's own output")
    return os.path.abspath(output)


def _check_flow(database: Database, state: RunState, plan: Plan, names: list[str], *, repeat_effects: bool) -> None:
    entries = {entry.name: entry for entry in plan.entries}
    if plan.dialect != state.dialect:
        raise UsageError(f"run {state.id} ran a {state.dialect} flow, and this is a {plan.dialect} one")
    if missing := [name for name in names if name not in entries]:
        raise UsageError(f"the workflow `{missing[0]}`, which has failed items, is no longer in the flow")
    now, repeated = fingerprints(plan), RepeatedEffects(plan)
    versions = database.rows("SELECT digest, splits FROM versions WHERE splits IS NOT NULL")
    then = {digest: database.decode(splits) for digest, splits in versions}
    for entry, version, work in database.rows("SELECT entry, version, work FROM units"):
        unit = _unit(database, work)
        for split in splits_of(unit):
            _check_split(split, then[version].get(split), now.get(split))
        if unit.scope is not None and not repeat_effects:
            repeated.add(entries[entry].steps, unit.scope)
    if repeated.names:
        steps = "".join(f"\n  {name}" for name in repeated.names)
        raise UsageError(
            f"these steps follow a gather, and their effects would be repeated:{steps}\ngive --yes to go on"
        )


def _check_split(name: str, then: str | None, now: str | None) -> None:
    if now != then:
        change = "is no longer in the flow" if now is None else "splits something else now"
        raise UsageError(f"the split `{name}` {change}, so its items on record do not fit; run the flow afresh")


def _unit(database: Database, work: bytes) -> Unit:
    with database.guarded():
        return msgspec.convert(database.decode(work), Unit)


class _Units(Source):
    resumable = True

    def __init__(self, database: Database, entry: str) -> None:
        self._database = database
        query = "SELECT id FROM units WHERE entry = ? ORDER BY position, id"
        self._ids = [unit for (unit,) in database.rows(query, entry)]
        self.at_work: deque[Work] = deque()
        self.settled = 0

    def share_read(self) -> float:
        return (self.settled + len(self.at_work)) / len(self._ids)

    async def run(self, feed: Feed, cursor: Any) -> None:
        works = self._read()
        while block := list(islice(works, _UNITS_AT_ONCE)):
            self.at_work += block
            await feed.push(Records(block))

    def _read(self) -> Iterator[Work]:
        query = "SELECT position, work, failed, pending, path, start, end, checksum FROM units WHERE id = ?"
        for unit in self._ids:
            ((position, work, failed, pending, path, start, end, crc),) = self._database.rows(query, unit)
            yield Work(unit, position, _unit(self._database, work), failed, pending, path and (path, start, end, crc))


class _RetryRecorder(JournalRecorder):
    def __init__(
        self, database: Database, lock: Lock, state: RunState, units: dict[str, _Units], *, patches: bool
    ) -> None:
        super().__init__(database, lock, state, continues=patches)
        self.seed = state.retry_seed = state.retry_seed or os.urandom(16).hex()
        self._units, self._patches = units, patches
        self.completes_run = state.complete or not patches
        self._new_units: dict[int, int] = {}

    def record_calls(self, *arguments: Any, **options: Any) -> None:
        super().record_calls(*arguments, **{**options, "forget_settled": False})
        assert self._calls is not None
        self._calls.forget_failures()  # Those of a retry that was interrupted. This one is asked to try them again.

    def progress(self, entry: str) -> Progress:
        return Progress()

    def write_failures(self, entry: str, block: BlockResult) -> dict[int, int]:
        self._new_units = super().write_failures(entry, block)
        return self._new_units

    def advance(self, entry: str, block: BlockResult, progress: Progress) -> None:
        units = self._units[entry]
        for _ in range(progress.position - units.settled):
            work = units.at_work.popleft()
            self.state.settled.add(Counts(failed=-work.failed, pending=-work.pending))
            self.database.execute("DELETE FROM units WHERE id = ?", work.id)
            crossed_off = "UPDATE failures SET retried_by = ?, unit = NULL, context = NULL WHERE unit = ?"
            self.database.execute(crossed_off, self.state.version, work.id)
            if work.result is not None and self._patches:
                self._replace_result(work, block, *work.result)
        units.settled, self._new_units = progress.position, {}

    def _replace_result(self, work: Work, block: BlockResult, path: str, start: int, end: int, crc: int) -> None:
        new = block.result_ranges.get(work.position)
        is_there = path in self.state.outputs and os.path.exists(path) and checksum(path, start, end) == crc
        if not is_there or (new is not None and os.path.abspath(new[0]) != path):
            log("warning", f"record {work.position} has moved in {path}, so its mended result is added at the end")
        elif new is not None:
            self.database.execute("INSERT INTO patches VALUES (?, ?, ?, ?, ?)", path, start, end, *new[1:])
        elif work.position in self._new_units:
            self.place_result(self._new_units[work.position], path, start, end)


class RetryJob(RecordedJob):
    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder) -> None:
        state = recorder.state
        self._status_before = "interrupted" if state.status == "running" else state.status
        apply_patches(recorder.database, state)
        recorder.follow_outputs()
        super().__init__(prepared, recorder)

    def _current_counts(self) -> Counts:
        return replace(self.recorder.state.settled)

    def _conclude(self, summary: Summary) -> Summary:
        state = self.recorder.state
        try:
            unreadable = self._wind_up(finished=summary.reason is None)
        except Abort as abort:
            summary, unreadable = replace(summary, status="failed", reason=abort), 0
        if unreadable:
            log("warning", f"{unreadable:,} records could not be read or written at all, so they cannot be run again")
        if summary.reason is None:
            summary = replace(
                summary, status="finished_with_failures" if summary.counts.failed + unreadable else "succeeded"
            )
        whole_run = replace(summary, status=self._status_before, reason=None)
        if state.complete:
            whole_run = replace(whole_run, status="finished_with_failures" if state.settled.failed else "succeeded")
        return self._close(summary, whole_run)

    def _wind_up(self, *, finished: bool) -> int:
        """Gives the number of failures that no retry can run."""
        recorder, state = self.recorder, self.recorder.state
        recorder.commit()
        if finished:
            recorder.database.execute("DELETE FROM calls WHERE seed = ?", state.retry_seed)
            state.retry_seed = None
            apply_patches(recorder.database, state)
        if not recorder.continues:  # The file of `--output` is the user's to move or delete.
            state.outputs.pop(self.prepared.request.output or "", None)
        recorder.follow_outputs()
        return int(recorder.database.value("SELECT count(*) FROM failures WHERE unit IS NULL AND retried_by IS NULL"))
