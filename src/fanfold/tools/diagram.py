"""A flow's steps as a graph, and that as a Mermaid diagram."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fanfold.base.secrets import mask
from fanfold.plan.flow import Plan, StepInfo
from fanfold.tools.step_notes import FUSED, notes_of

_BRANCHING = ("multicast", "switch", "broker")
"""The steps inside these do not follow one another."""
_ARROWS = {False: "-->", True: "-. error .->"}


def as_mermaid(plan: Plan) -> str:
    ids = {step.name: f"s{number}" for number, step in enumerate(plan.outline)}
    lines = [
        *_boxes(plan, None, ids, notes_of(plan)),
        *(f"{ids[one]} {_ARROWS[on_error]} {ids[other]}" for one, other, on_error in edges_of(plan.outline)),
    ]
    return mask("\n  ".join(["flowchart TD", *lines]))


def _boxes(plan: Plan, parent: str | None, ids: dict[str, str], notes: dict[str, str]) -> Iterator[str]:
    for step in (step for step in plan.outline if step.parent == parent):
        note = notes[step.name]
        label = "<br>".join(map(_escaped, [step.kind, step.name, *[note] * (note not in ("", FUSED))]))
        if inner := [f"  {line}" for line in _boxes(plan, step.name, ids, notes)]:
            yield from (f'subgraph {ids[step.name]}["{label}"]', *inner, "end")
        else:
            yield f'{ids[step.name]}["{label}"]'


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,:;()\[\]'/-]", lambda found: f"#{ord(found[0])};", text)


def edges_of(outline: Sequence[StepInfo]) -> Iterator[tuple[str, str, bool]]:
    """Gives each edge's two steps, and whether only a failure takes it.

    A step follows those that it names, or else its elder sibling; a box's own step needs no arrow.
    """
    last: dict[str | None, StepInfo] = {}
    kinds = {step.name: step.kind for step in outline}
    for step in outline:
        elder = last.get(step.parent)
        side_by_side = step.kind in ("workflow", "when", "otherwise") or kinds.get(step.parent or "") in _BRANCHING
        before = step.after if step.after is not None else (elder.name,) if elder and not side_by_side else ()
        is_fallback = kinds.get(step.parent or "") == "fallback" and step.port is not None
        yield from (
            (name, step.name, is_fallback or name in step.after_errors) for name in before if name != step.parent
        )
        last[step.parent] = step
