"""A run's flow as steps and edges, with what is counted for each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from fanfold.base.spans import SourceText
from fanfold.journal.database import Database
from fanfold.journal.state import RunState, StoredStep
from fanfold.plan.flow import StepInfo
from fanfold.tools.diagram import edges_of
from fanfold.ui.run_list import Answer


def graph_of(database: Database, state: RunState, failures: dict[str, int], given: dict[str, str | None]) -> Answer:
    """`given` names what the run has in place of the flow's `input` and `output`. A `fanfold.map` has no flow."""
    stored = database.value("SELECT outline FROM versions WHERE digest = ?", state.version)
    outline = list(_as_run(msgspec.convert(database.decode(stored) if stored else [], list[StoredStep]), given))
    refused = Counter[str | None]()
    for refusals in state.refusals.values():
        refused[refusals.step] += refusals.count
    steps = [
        {
            "name": step.name,
            "kind": step.kind,
            "note": given.get(step.port or "") or step.name,
            "line": step.line,
            "parent": step.parent,
            "items": state.made.get(step.name),
            "calls": state.calls.get(step.name),
            "failures": failures.get(step.name),
            "refused": refused[step.name],
        }
        for step in outline
    ]
    return {"steps": steps, "edges": list(edges_of(list(map(_step_info, outline))))}


def _as_run(outline: list[StoredStep], given: dict[str, str | None]) -> Iterator[StoredStep]:
    """A port that was replaced keeps its own processors, but the ports inside it, and theirs, were never used."""
    replaced, unused = set[str](), set[str]()
    for step in outline:
        if step.parent in unused or (step.port and step.parent in replaced):
            unused.add(step.name)
        elif step.port and given.get(step.port):
            replaced.add(step.name)
            yield replace(step, kind=step.port)
        else:
            yield step


def _step_info(step: StoredStep) -> StepInfo:
    span = SourceText(step.file, "").span()
    return StepInfo(step.name, step.kind, span, step.parent, step.after, after_errors=step.after_errors, port=step.port)
