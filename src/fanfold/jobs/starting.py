"""Starts a job, on record unless it is told otherwise, or carries on the run that the same command left unfinished."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec.structs import replace

from fanfold.base.credentials import override_without_credentials
from fanfold.base.errors import Abort, UsageError
from fanfold.base.sources import read_source
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import PreparedJob, check_files, log_warnings, prepare
from fanfold.jobs.recorded import RecordedJob, as_recorded, begin, request_of
from fanfold.jobs.request import Request
from fanfold.journal import folder
from fanfold.journal.database import Database, run_lock
from fanfold.journal.state import MAP, RunState
from fanfold.runtime.log import log
from fanfold.runtime.state import PAST_MEMBERS

_RUNS_LOOKED_AT = 10
"""For the sake of a hint. Each costs a little of every start."""
_SECTIONS_THAT_ONLY_WATCH = ("logger.", "metrics.", "tracer.")
"""A restart that sets these otherwise is still the same command."""


def start(request: Request, *, journal: bool) -> Job:
    prepared = prepare(request, read_source(request.flow), Environment())
    check_files(prepared)
    log_warnings(prepared)
    return _recorded(prepared) if journal else Job(prepared)


def unfinished_run(request: Request, *, among: int | None = None) -> str | None:
    """The journal of this command's latest run, if that can be resumed. It looks `among` so many of the open runs."""
    path, state = next(_runs_of(request, islice(folder.run_paths("open"), among)), (None, None))
    if path is None or state is None or state.complete or state.unresumable is not None:
        return None
    later = [done for done in folder.run_paths("done") if os.path.basename(done) > os.path.basename(path)]
    return None if any(_runs_of(request, iter(later[:among]))) else path


def _runs_of(request: Request, paths: Iterator[str]) -> Iterator[tuple[str, RunState]]:
    """Limits and the address may differ, since they do not change what a run does."""
    for path in paths:
        with suppress(Abort, UsageError), Database(path) as database:
            state = database.read_state()
            if state.dialect != MAP and state.folder == os.getcwd() and _is_run_of(request, database, state):
                yield path, state


def _is_run_of(wanted: Request, database: Database, state: RunState) -> bool:
    if _command(msgspec.convert(state.request, Request)) != _command(as_recorded(wanted)):
        return False
    try:
        return _stored_apart(request_of(database, state)) == _stored_apart(wanted)
    except UsageError:  # It takes another key, which a resume says. Starting anew would replace its output.
        return wanted.data is not None or bool(wanted.overrides)


def _stored_apart(request: Request) -> object:
    return request.data, list(map(override_without_credentials, _overrides_of_work(request)))


def _overrides_of_work(request: Request) -> tuple[str, ...]:
    return tuple(each for each in request.overrides if not each.startswith(_SECTIONS_THAT_ONLY_WATCH))


def _command(request: Request) -> Request:
    options = replace(
        request.options,
        listen=None,
        concurrency=None,
        rate=None,
        max_failures=None,
        max_failed_share=None,
        breaker=True,
        token_budget=None,
    )
    inputs, output = tuple(map(os.path.abspath, request.inputs)), request.output and os.path.abspath(request.output)
    request = replace(request, data=None, overrides=_overrides_of_work(request), options=options)
    return replace(request, flow=os.path.abspath(request.flow), input=inputs, output=output)


def _recorded(prepared: PreparedJob) -> Job:
    request = prepared.request
    if all(source.endless or (source.consumes and not source.resumable) for source in prepared.sources):
        if (found := _run_watching(request) if request.watch else _run_holding_items(prepared)) is not None:
            from fanfold.jobs.resuming import restart

            earlier, held = found
            job = restart(earlier, request)
            log("info", f"carrying on run {folder.id_of(earlier)}, which {held}")
            return job
    elif (unfinished := unfinished_run(request, among=_RUNS_LOOKED_AT)) and not run_lock(unfinished).is_held():
        run = folder.id_of(unfinished)
        log("warning", f"run {run} of this command did not finish, and this one starts anew; --resume carries one on")
    try:
        job = RecordedJob(prepared, begin(prepared, folder.new_run_path()))
    except OSError as error:
        problem = folder.why_unusable(error)
        if os.environ.get("FANFOLD_HOME"):
            raise Abort(f"{problem}; change FANFOLD_HOME, or give --no-journal") from None
        log("warning", f"{problem}; running as with --no-journal (set FANFOLD_HOME to a folder that can be written)")
        return Job(prepared)
    job.take_over()
    return job


def _run_watching(request: Request) -> tuple[str, str] | None:
    """The run that feeds these files to this flow. Other options may differ, or it would take them all again."""

    def subject(request: Request) -> object:
        return (command := _command(request)).flow, command.inputs, command.output, command.workflow

    for path in folder.run_paths("open"):
        with suppress(Abort), Database(path) as database:
            state = database.read_state()
            is_candidate = state.is_watching and state.folder == os.getcwd()
            if is_candidate and subject(msgspec.convert(state.request, Request)) == subject(as_recorded(request)):
                return path, "knows the files that were taken"
    return None


def _run_holding_items(prepared: PreparedJob) -> tuple[str, str] | None:
    """A service is usually restarted with the command that started it, and must not lose what it had accepted.

    Gives the run's journal, and what it holds.
    """
    plan = prepared.plan
    for path, state in _runs_of(prepared.request, iter(folder.run_paths("open"))):
        with suppress(Abort), Database(path) as database:
            if run_lock(path).is_held():
                continue
            if any(not name.startswith(PAST_MEMBERS) for name in state.holders) or database.has_groups_of_format_1():
                return path, "stopped with items in a buffer or open groups"
            if state.holders and (plan.intakes or any(PAST_MEMBERS + e.name in state.holders for e in plan.entries)):
                return path, "knows what its groups have had, in case that comes again"
    return None
