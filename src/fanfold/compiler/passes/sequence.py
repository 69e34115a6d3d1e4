"""Replaces a `Fork` or an `Each` by its plain steps where nothing can overlap, so that they join one loop."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from msgspec.structs import astuple, replace

from fanfold.compiler.suspension import Suspension
from fanfold.plan.nodes import Branch, Const, Each, Fork, Node, Rebatch, Slot, Step, Steps
from fanfold.plan.walk import ancestors


def sequence(value: Any, suspension: Suspension) -> Any:
    """Takes a node or a tuple of them."""
    if type(value) is tuple:
        parts = [sequence(part, suspension) for part in value]
        return tuple(new for part in parts for new in (_unwrap(part, suspension) if isinstance(part, Step) else [part]))
    if isinstance(value, Node) and not isinstance(value, Const | Slot):
        return type(value)(*(sequence(field, suspension) for field in astuple(value)))
    return value


def _unwrap(step: Step, suspension: Suspension) -> Steps:
    if isinstance(step, Each) and (step.concurrency == 1 or not suspension.waits(step.steps)):
        holds_batch = any(isinstance(inner, Rebatch | Each) for inner in step.steps)
        return (replace(step, concurrency=1),) if holds_batch else step.steps
    return _unwrap_fork(step.branches, suspension) if isinstance(step, Fork) else (step,)


def _unwrap_fork(branches: tuple[Branch, ...], suspension: Suspension) -> Steps:
    earlier = ancestors(branches)
    waiting = [branch.name for branch in branches if suspension.waits(branch.steps)]
    if all(first in earlier[second] for first, second in pairwise(waiting)):
        return tuple(step for branch in branches for step in branch.steps)
    return (Fork(branches),)
