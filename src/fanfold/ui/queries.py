"""The inspector's questions to the journal. Each answer has a bounded size, however large the run."""

from __future__ import annotations

from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import asdict

from fanfold import runs
from fanfold.base.errors import UsageError
from fanfold.base.masked_values import masked, masked_context, redacted
from fanfold.base.secrets import is_revealed, mask
from fanfold.base.sources import python_flow_named
from fanfold.base.spans import SourceText
from fanfold.formats.python_values import as_shown
from fanfold.journal.database import Database
from fanfold.journal.folder import find_run
from fanfold.journal.state import RunState, StoredStep
from fanfold.plan.flow import StepInfo
from fanfold.tools.diagram import edges_of
from fanfold.ui.previews import as_block, as_line

RUNS_ON_A_PAGE = 50
FAILURES_ON_A_PAGE = 20
CAUSES_SHOWN = 50
_LINES_AROUND = 3
_LONGEST_TEXT = 1000
_OPEN = "FROM failures WHERE retried_by IS NULL"

Answer = dict[str, Any]


def list_runs(skip: int) -> Answer:
    found = [_summary(run) for run in islice(runs.history(), skip, skip + RUNS_ON_A_PAGE + 1)]
    return {"runs": found[:RUNS_ON_A_PAGE], "next": skip + RUNS_ON_A_PAGE if found[RUNS_ON_A_PAGE:] else None}


def _summary(run: runs.Run) -> Answer:
    return asdict(run) | {"flow": _text(run.flow), "reason": run.reason and _text(run.reason)}


def describe_run(name: str) -> Answer:
    run = runs.show(name)
    with Database(find_run(run.id)) as database:
        state = database.read_state()
        by_step = dict(database.rows(f"SELECT step, count(*) {_OPEN} GROUP BY step"))
        return _summary(run) | {
            "graph": _graph(database, state, by_step),
            "samples": state.samples,
            "causes": _causes(database),
            "failures": sum(by_step.values()),
            "retryable": database.value("SELECT 1 FROM units") is not None,
        }


def _graph(database: Database, state: RunState, failures: dict[str, int]) -> Answer:
    """A run of `fanfold.map` has no flow."""
    stored = database.value("SELECT outline FROM versions WHERE digest = ?", state.version)
    outline = msgspec.convert(database.decode(stored) if stored else [], list[StoredStep])
    steps = [
        {
            "name": step.name,
            "kind": step.kind,
            "line": step.line,
            "parent": step.parent,
            "items": state.made.get(step.name),
            "calls": state.calls.get(step.name),
            "failures": failures.get(step.name),
        }
        for step in outline
    ]
    shapes = [
        StepInfo(step.name, step.kind, SourceText(step.file, "").span(), step.parent, step.after) for step in outline
    ]
    return {"steps": steps, "edges": list(edges_of(shapes))}


def _causes(database: Database) -> list[Answer]:
    """The commonest. A cause is known by its first failure."""
    query = f"SELECT min(id), count(*) {_OPEN} GROUP BY step, cause ORDER BY 2 DESC, 1 LIMIT ?"
    causes = []
    for first, count in list(database.rows(query, CAUSES_SHOWN)):
        details = _details(database, database.value("SELECT details FROM failures WHERE id = ?", first))
        causes.append({"id": first, "count": count, **{key: details[key] for key in ("step", "error", "location")}})
    return causes


def list_failures(run: str, like: int, after: int) -> Answer:
    """A page of the failures that have the same cause as the one numbered `like`."""
    same = "step IS (SELECT step FROM failures WHERE id = ?1) AND cause = (SELECT cause FROM failures WHERE id = ?1)"
    query = f"SELECT id, details {_OPEN} AND {same} AND id > ?2 ORDER BY id LIMIT ?3"
    with Database(find_run(run)) as database:
        rows = database.rows(query, like, after, FAILURES_ON_A_PAGE + 1)
        found = [_listed(number, _details(database, stored)) for number, stored in rows]
    page = found[:FAILURES_ON_A_PAGE]
    return {"failures": page, "next": page[-1]["id"] if found[FAILURES_ON_A_PAGE:] else None}


def _listed(number: int, details: Answer) -> Answer:
    return {"id": number, "path": details["path"], "item": as_line(details["item"])}


def describe_failure(run: str, number: int) -> Answer:
    query = (
        "SELECT details, slots, unit, path, text FROM failures LEFT JOIN versions ON digest = version "
        "LEFT JOIN contexts ON contexts.id = context WHERE failures.id = ?"
    )
    with Database(find_run(run)) as database:
        stored, slots, unit, path, text = next(database.rows(query, number), (None, None, None, "", ""))
        details, context = _details(database, stored), database.decode(slots) if slots else {}
        text = database.decode(text) if isinstance(text, bytes) else text
        context = masked_context(as_shown(context), database.read_state().hidden_slots)
    return details | {
        "item": as_block(details["item"]),
        "context": [(name, as_block(value)) for name, value in context.items() if value not in (None, {})],
        "excerpt": text and _excerpt(details["location"], path, mask(text)),
        "retryable": unit is not None,
    }


def _details(database: Database, stored: bytes | None) -> Answer:
    if stored is None:
        raise UsageError("this failure is no longer recorded")
    details: Answer = database.decode(stored)
    if details.pop("is_hidden", False):
        details["item"] = redacted(details["item"])
    error = details.pop("unmasked", details["error"])
    item = masked(as_shown(details["item"]))
    return details | {"error": _text(error if is_revealed() else details["error"]), "item": item}


def _excerpt(location: str | None, path: str, text: str) -> Answer | None:
    """None if it failed in another file, such as an action's template, whose text is not recorded."""
    file, line, _ = (location or "::").rsplit(":", 2)
    path, _ = python_flow_named(path) or (path, None)
    if not line or (file != path and not (path.endswith(f"/{file}") or file.endswith(f"/{path}"))):
        return None
    first = max(int(line) - _LINES_AROUND, 1)
    lines = text.rstrip().split("\n")[first - 1 : int(line) + _LINES_AROUND]
    return {"first": first, "line": int(line), "lines": list(map(_text, lines))}


def _text(text: str) -> str:
    return mask(text)[:_LONGEST_TEXT].encode(errors="replace").decode()
