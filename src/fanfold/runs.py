"""Recorded runs: start one, look into it, resume it or retry its failures, as `fanfold run` and `fanfold runs` do.

A run is named by its id, a unique prefix of that, or `last`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import chdir, suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.errors import Abort, UsageError
from fanfold.base.masked_values import masked, masked_context, redacted
from fanfold.base.secrets import mask
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import compact_json
from fanfold.jobs.summary import Summary
from fanfold.journal import folder
from fanfold.journal.database import Database, retry_lock, run_lock
from fanfold.runtime.log import log
from fanfold.runtime.tally import Status, as_stopped
from fanfold.runtime.tokens import Tokens
from fanfold.scaling import temporal

if TYPE_CHECKING:
    from fanfold.jobs.job import Job

__all__ = ["FailedItem", "Run", "Summary", "failures", "history", "prune", "resume", "retry", "show", "start"]

PathArgument = str | os.PathLike[str]
_FILE_OPTIONS = ("format", "encoding", "no_apostrophe", *SheetOptions.__struct_fields__)
_POLL_SECONDS = 0.1


class Run(Struct, frozen=True, kw_only=True):
    id: str
    status: Status
    succeeded: int
    failed: int
    dropped: int
    pending: int
    flow: str
    dialect: str
    version: str
    """Of the flow, as it last ran."""
    started: float
    seconds: float
    """How long it has worked, without the time before a resume or a retry."""
    resumable: bool
    reason: str | None
    """Why it ended before its input did."""
    retried: dict[str, int]
    """How many failed items each later version of the flow has run again."""
    tokens: Tokens | None = None
    """What language models have read and written for it, if it asked any."""


class FailedItem(Struct, frozen=True, kw_only=True):
    path: list[int]
    """The record's position in the input, then the item's index in each split."""
    step: str | None
    error: str
    kind: str
    status: int | None
    attempts: int
    location: str | None
    item: Any
    """As it was when it was split."""
    context: dict[str, Any]
    """What it had from its parent, by slot."""
    version: str
    """Of the flow that it failed in."""
    retried_by: str | None = None
    """The version that ran it again."""
    traceback: str | None = None
    """The frames of the user's own Python, if that raised the error."""


def start(
    flow: PathArgument,
    *,
    input: PathArgument | Sequence[PathArgument] | None = None,
    record: str | None = None,
    data: Any = None,
    output: PathArgument | None = None,
    plugins: Iterable[PathArgument] = (),
    watch: bool = False,
    **options: Any,
) -> Summary:
    """Runs and records a flow. With `watch`, it keeps taking new files until it is interrupted.

    `options` are `concurrency`, `rate`, `max_failures`, `pass_failed`, `breaker` and `token_budget`, and for
    files `format`, `encoding`, `sheet`, `delimiter`, `header_row`, `no_header`, `footer_rows`, `no_quotes` and
    `no_apostrophe`.
    """
    from fanfold.jobs import starting
    from fanfold.jobs.request import Request
    from fanfold.runtime.session import RunOptions

    inputs = [input] if isinstance(input, str | os.PathLike) else list(input or ())
    if input is not None and not inputs:
        raise UsageError("`input` is an empty list; leave it out to read the flow's own input")
    for_files = {name: options.pop(name) for name in _FILE_OPTIONS if name in options}
    request = Request(
        **for_files,
        flow=os.fspath(flow),
        input=tuple(os.fspath(path) for path in inputs),
        record=record,
        data=None if data is None else compact_json(data).decode(),
        output=_text(output),
        plugin_files=tuple(os.fspath(path) for path in plugins),
        watch=watch,
        options=RunOptions(**options),
    )
    return starting.start(request, journal=True).run()


def resume(run: str, *, flow: PathArgument | None = None, token_budget: int | None = None) -> Summary:
    with chdir("."):  # The run goes on in the folder where it began.
        return resumed(run, _text(flow), token_budget=token_budget).run()


def resumed(
    run: str, flow: str | None, overrides: tuple[str, ...] | None = None, *, token_budget: int | None = None
) -> Job:
    """The job that carries the run on, where it ran before."""
    from fanfold.jobs import resuming

    path = folder.find_run(run)
    state = temporal.state_of(path)
    if state:
        temporal.refuse_token_budget(token_budget)
    job = temporal.resume(path, flow) if state and not state.complete else resuming.resume(path, flow, overrides)
    return _with_budget(job, token_budget)


def retry(
    run: str,
    *,
    flow: PathArgument | None = None,
    repeat_effects: bool = False,
    fresh: bool = False,
    fresh_steps: Collection[str] = (),
    token_budget: int | None = None,
) -> Summary:
    """With `fresh`, calls that had succeeded are made again; with `fresh_steps`, those of these steps are."""
    with chdir("."):
        return retried(
            run,
            flow=_text(flow),
            repeat_effects=repeat_effects,
            fresh=fresh,
            fresh_steps=fresh_steps,
            token_budget=token_budget,
        ).run()


def retried(run: str, *, token_budget: int | None = None, **options: Any) -> Job:
    """The job that runs the failed items again, where they ran before. It takes the fields of `RetryOptions`."""
    from fanfold.jobs import retrying

    path = folder.find_run(run)
    if state := temporal.state_of(path):
        temporal.refuse_token_budget(token_budget)
    job = (temporal.retry if state else retrying.retry)(path, retrying.RetryOptions(**options))
    return _with_budget(job, token_budget)


def _with_budget(job: Job, token_budget: int | None) -> Job:
    """Without a new budget, the run keeps the one that it has."""
    if token_budget is not None:
        job.set_token_budget(token_budget)
    return job


def _text(path: PathArgument | None) -> str | None:
    return None if path is None else os.fspath(path)


def history() -> Iterator[Run]:
    """Newest first. One that cannot be read is logged and passed over."""
    for path in folder.run_paths():
        try:
            yield read_run(path)
        except (Abort, UsageError) as error:
            log("warning", str(error))


def show(run: str) -> Run:
    return read_run(folder.find_run(run))


def read_run(path: str) -> Run:
    """Reads the run in that journal. One that has just begun has no state yet, and one that has ended may move."""
    with suppress(Abort):
        return _read_now(path)
    time.sleep(_POLL_SECONDS)
    return _read_now(path if os.path.exists(path) else folder.find_run(folder.id_of(path)))


def _read_now(path: str) -> Run:
    running = run_lock(path).is_held()
    with Database(path) as database:
        state = database.read_state()
        retried = dict(database.rows("SELECT retried_by, count(*) FROM failures WHERE retried_by NOT NULL GROUP BY 1"))
    if temporal.KEY in state.extra and not (running or state.complete):
        state = temporal.as_it_stands(state)
        running = state.status == "running"
    crashed, counts = state.status == "running" and not running, state.counts
    counts = counts if running else as_stopped(counts, state.unwritten)
    return Run(
        id=state.id,
        status="interrupted" if crashed else state.status,
        succeeded=counts.succeeded,
        failed=counts.failed,
        dropped=counts.dropped,
        pending=counts.pending,
        flow=" ".join(state.request.get("streams") or [state.flow]),
        dialect=state.dialect,
        version=state.version,
        started=state.started,
        seconds=round(state.seconds_worked(time.time() if running else state.updated), 3),
        resumable=not (running or state.complete) and state.unresumable is None,
        reason="its process ended abruptly" if crashed else mask(state.reason or "") or None,
        retried=retried,
        tokens=state.tokens or None,
    )


def failures(run: str, *, include_retried: bool = False, reveal: bool = False) -> Iterator[FailedItem]:
    """Secrets in them are masked, unless `reveal`."""
    from fanfold.formats.python_values import as_shown

    wanted = "details NOT NULL AND (retried_by IS NULL OR ?)"
    query = f"SELECT details, context, version, retried_by FROM failures WHERE {wanted} ORDER BY id"
    with temporal.journal_so_far(folder.find_run(run)) as path, Database(path) as database:
        last, slots = None, dict[str, Any]()
        hidden = database.read_state().hidden_slots
        for details, context, version, retried_by in database.rows(query, include_retried):
            if context != last:
                stored = database.value("SELECT slots FROM contexts WHERE id = ?", context)
                last, slots = context, as_shown(database.decode(stored)) if stored else {}
                slots = slots if reveal else masked_context(slots, hidden)
            fields = as_shown(database.decode(details))
            if fields.pop("is_hidden", False) and not reveal:
                fields["item"] = redacted(fields["item"])
            error = fields.pop("unmasked", fields["error"])
            fields |= {"error": error} if reveal else masked({"item": fields["item"], "error": fields["error"]})
            yield FailedItem(**fields, context=slots, version=version, retried_by=retried_by)


def prune(*named: str, older_than: float = 0, unfinished: bool = False) -> list[str]:
    """Deletes the named runs, or else those that began more than `older_than` seconds ago, and gives their ids.

    Of the latter, one that can still be resumed or retried goes only with `unfinished`. A running one never does.
    """
    paths = [folder.find_run(run) for run in named]
    if not named:
        candidates = folder.run_paths("done") + [p for p in folder.run_paths("open") if unfinished or _is_spent(p)]
        paths = [path for path in candidates if folder.started_at(path) <= time.time() - older_than]
    deleted = []
    for path in paths:
        with suppress(FileNotFoundError):
            if not (run_lock(path).is_held() or retry_lock(path).is_held()) and temporal.let_go(path):
                folder.delete_run(path)
                deleted.append(folder.id_of(path))
            elif named:
                log("warning", f"run {folder.id_of(path)} is still running, so it is kept")
    return deleted


def _is_spent(path: str) -> bool:
    """A run that was killed stays among the open ones, even if it has nothing to resume or retry."""
    with suppress(Abort, UsageError), Database(path) as database:
        return database.read_state().unresumable is not None and database.value("SELECT 1 FROM failures") is None
    return False
