"""Cuts out the steps between two batch steps of an entry, which are those that a retried item goes through."""

from __future__ import annotations

from typing import Any

from fanfold.compiler.bad_elements import failing_if_bad
from fanfold.plan.nodes import Each, Expand, If, Rebatch, RunBatch, Step, Steps
from fanfold.plan.walk import walk


def between(steps: Steps, start: str | None, end: str | None) -> Steps:
    """Gives the steps that follow the `Expand` (or begin at the `Rebatch`) named `start`, up to the `Rebatch` named
    `end`.
    """
    if start is not None:
        steps = _from(steps, start)
    return steps if end is None else _until(steps, end)


def _is_named(step: object, name: str) -> bool:
    return isinstance(step, Expand | Rebatch) and step.name == name


def _find(steps: Steps, name: str) -> int:
    return next(at for at, step in enumerate(steps) if any(_is_named(node, name) for node in walk([step])))


def _inside(step: Step, name: str) -> tuple[Steps, RunBatch | None]:
    """The outermost list of batch steps in it that leads to the name, and its block if it has one."""
    lists: list[tuple[Steps, Any]] = [(node.steps, node) for node in walk([step]) if isinstance(node, Each | RunBatch)]
    lists = [(step.then, step), (step.otherwise, step)] if isinstance(step, If) else lists
    steps, owner = next(found for found in lists if any(_is_named(node, name) for node in walk(found[0])))
    return steps, owner if isinstance(owner, RunBatch) else None


def _from(steps: Steps, name: str) -> Steps:
    at = _find(steps, name)
    step, rest = steps[at], steps[at + 1 :]
    if _is_named(step, name):
        return failing_if_bad(step, rest) + rest if isinstance(step, Expand) else steps[at:]
    inner, block = _inside(steps[at], name)
    return _from(inner, name) + (block.sequel() if block and block.sequel else ()) + steps[at + 1 :]


def _until(steps: Steps, name: str) -> Steps:
    at = _find(steps, name)
    return steps[:at] + (() if _is_named(steps[at], name) else _until(_inside(steps[at], name)[0], name))
