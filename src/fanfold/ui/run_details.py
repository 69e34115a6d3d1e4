"""All that the page shows of one run, other than its failures. Its size does not depend on the run's."""

from __future__ import annotations

import os
import shlex
import time
from contextlib import suppress

import msgspec
from msgspec.structs import asdict

from fanfold import runs
from fanfold.base.errors import UsageError
from fanfold.base.sources import python_flow_named
from fanfold.dialects.python.scripts import UNNAMED
from fanfold.journal import folder
from fanfold.journal.activity import CallTimes, Conditions, Execution
from fanfold.journal.database import Database, retry_lock
from fanfold.journal.state import MAP, RunState
from fanfold.runtime.tally import Counts
from fanfold.scaling import temporal
from fanfold.ui.graph import graph_of
from fanfold.ui.previews import as_text
from fanfold.ui.run_list import Answer, summary_of


def describe_run(name: str) -> Answer:
    run = runs.show(name)
    is_running = run.status == "running"
    with Database(folder.find_run(run.id)) as database:
        state = database.read_state()
        state.counts = Counts(run.succeeded, run.failed, run.dropped, run.pending)  # Temporal may know more.
        query = "SELECT step, count(*), max(id) FROM failures WHERE retried_by IS NULL GROUP BY step"
        by_step = list(database.rows(query))
        failures = {step: count for step, count, _ in by_step}
        summary = summary_of(run, state)
        return summary | {
            "graph": graph_of(database, state, failures, {port: summary[port] for port in ("input", "output")}),
            "samples": state.samples + [state.sample_at(time.time())] * is_running,
            "failures": sum(failures.values()),
            "revision": repr(
                [[row[1:] for row in by_step], state.committed.failed, state.started, state.retries, run.status]
            ),
            "refusals": _refusals(database, state),
            "conditions": _conditions(database, state) if is_running else Conditions(),
            "calls": [_calls(step, count, state.call_times.get(step)) for step, count in state.calls.items()],
            "executions": [_execution(each, state.counts, database.path, is_running) for each in state.executions],
            "token_budget": state.request.get("options", {}).get("token_budget"),
            "is_on_temporal": temporal.KEY in state.extra,
            "resume": _way_to("resume", state) if run.resumable else None,
            "retry": _way_to("retry", state) if _can_retry(database, state, run) else None,
        }


def _can_retry(database: Database, state: RunState, run: runs.Run) -> bool:
    if run.status == "running" and not state.is_service:
        return False
    if state.dialect == MAP:
        return run.status != "succeeded"
    return database.value("SELECT 1 FROM units") is not None


def _way_to(verb: str, state: RunState) -> Answer:
    """Gives a `command`, or else `advice` for a run that only its own script can carry on."""
    if state.dialect == MAP:
        return {"advice": as_text(f"{state.unresumable}, which calls only the items that have not succeeded")}
    _, name = python_flow_named(state.flow) or (None, None)
    if name is not None and name.startswith(UNNAMED):
        call = "run(resume=True)" if verb == "resume" else f'fanfold.runs.retry("{state.id}")'
        return {"advice": f"use {call} where the flow was made; the commands need it to be a global of a script"}
    return {"command": f"{_setting_home()} fanfold runs {verb} {state.id}"}


def _setting_home() -> str:
    """The terminal into which a command is pasted may have another journal folder. On Windows it is PowerShell's."""
    home = os.fsencode(folder.home()).decode(errors="replace")
    if os.name == "nt":
        return "$env:FANFOLD_HOME = '{}';".format(home.replace("'", "''"))
    return f"FANFOLD_HOME={shlex.quote(home)}"


def _conditions(database: Database, state: RunState) -> Answer:
    conditions = Conditions()
    with suppress(UsageError):  # It takes another key, which the list of failures says.
        conditions = msgspec.convert(database.decode(state.conditions) if state.conditions else {}, Conditions)
    return {
        "addresses": list(map(as_text, conditions.addresses)),
        "connections": {as_text(name): is_up for name, is_up in conditions.connections.items()},
        "lag": conditions.lag,
        "paused": {as_text(name): as_text(cause) for name, cause in conditions.paused.items()},
        "waiting_on": conditions.waiting_on and as_text(conditions.waiting_on),
    }


def _refusals(database: Database, state: RunState) -> list[Answer]:
    found = []
    for refusals in sorted(state.refusals.values(), key=lambda each: -each.count):
        try:
            details = database.decode(refusals.details)
        except UsageError as error:
            details = {"error": str(error)}
        words = {field: as_text(details.get(field) or "") for field in ("error", "location")}
        found.append({"step": refusals.step, "count": refusals.count, "are_items": refusals.are_items, **words})
    return found


def _calls(step: str, count: int, times: CallTimes | None) -> Answer:
    """A run that an earlier release recorded has no times."""
    if times is None:
        return {"step": step, "count": count}
    latencies = {"median": times.quantile(0.5), "p95": times.quantile(0.95), "longest": times.longest}
    return {"step": step, "count": count, "seconds": times.seconds, "waited": times.waited, **latencies}


def _execution(execution: Execution, counts: Counts, path: str, is_running: bool) -> Answer:
    """One that has recorded no end was killed, unless its lock is still held."""
    if execution.status != "running":
        return asdict(execution)
    if retry_lock(path).is_held() if execution.kind == "retry" else is_running:
        return asdict(execution) | {"seconds": time.time() - execution.started, "counts": counts}
    return asdict(execution) | {"status": "interrupted"}
