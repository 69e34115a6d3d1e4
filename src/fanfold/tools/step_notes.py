"""Describes in a few words what each step of a flow does beyond computing."""

from __future__ import annotations

from fanfold.base.located_yaml import read_yaml
from fanfold.base.spans import Span
from fanfold.base.traits import traits_of
from fanfold.plan import nodes
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Node, Policy
from fanfold.plan.walk import walk
from fanfold.testing.mocks import appends_as_effects

FUSED = "fused"
_WAITING = ("sleep", "delay", "throttle", "rate_limit")
_PORTS = {"input": "reads", "buffer": "buffers", "output": "writes"}


def notes_of(plan: Plan) -> dict[str, str]:
    """What each step does beyond computing, by its name."""
    found: dict[str, dict[str, None]] = {step.name: {} for step in plan.outline}
    shown = appends_as_effects(plan)
    for node in walk([*shown.entries, *shown.routines]):
        if (note := note_on(node)) and (name := _step_of(node, plan, found)):
            found[name][note] = None
    ports = _ports(plan)
    for step in plan.outline:
        within = next((role for role, span in ports.items() if span.contains(step.span)), None)
        if within and step.parent is None:
            found[step.name][_PORTS[within]] = None
        elif step.kind in _WAITING:
            found[step.name]["waits"] = None
        elif not (within or found[step.name] or any(inner.parent == step.name for inner in plan.outline)):
            found[step.name][FUSED] = None
    return {name: "; ".join(notes) for name, notes in found.items()}


def _step_of(node: Node, plan: Plan, names: dict[str, dict[str, None]]) -> str | None:
    name, span = getattr(node, "name", None), getattr(node, "span", None)
    return name if name in names else span and plan.step_at(span)


def note_on(node: Node) -> str | None:
    match node:
        case nodes.Effect():
            return "keeps state between items" if traits_of(node.perform).in_process else "calls out or writes"
        case nodes.Invoke(span=Span()):
            return "runs other steps"
        case nodes.Expand():
            return f"splits, {FUSED}"
        case nodes.Split():
            return f"splits and gathers, {_overlap(node.policy)}"
        case nodes.Rebatch():
            return f"cuts batches of {node.cuts_every:,}" if node.cuts_every else "holds the whole batch"
    return None


def _overlap(policy: Policy) -> str:
    words = {None: "calls share the run's concurrency limit", 0: "all items at once", 1: "one item at a time"}
    overlap = words.get(policy.concurrency) or f"{policy.concurrency} items at a time"
    return overlap if policy.timeout is None else f"{overlap}, for at most {policy.timeout:g} s"


def _ports(plan: Plan) -> dict[str, Span]:
    """Only a pipeline has its input and output among its steps."""
    if plan.dialect != "pipeline" or not plan.outline:
        return {}
    from fanfold.dialects.pipeline.config import unwrapped

    source = plan.outline[0].span.in_file().source
    sections = unwrapped(read_yaml(source), source.span()).spans
    return {role: sections[role] for role in _PORTS if role in sections}
