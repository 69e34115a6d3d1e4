"""Puts a barrier between steps that share state, since fusing them would change what the later one sees.

Over the batch 1, 2, 3, a cache `set` and then a `get` of one key give 3, 3, 3.
"""

from __future__ import annotations

from typing import TypeVar

from msgspec.structs import replace

from fanfold.plan.build import temporary
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import Each, Expand, ListOf, Node, Rebatch, RunBatch, Shared, Slot, Step, Steps
from fanfold.plan.walk import rebuild, walk

N = TypeVar("N", bound=Node)


def separate(node: N) -> N:
    if not any(isinstance(inner, Shared) for inner in walk([node])):
        return node
    node = rebuild(node, separate)
    if isinstance(node, Entry | Each | RunBatch):
        return replace(node, steps=_with_barriers(node.steps, several=isinstance(node, RunBatch)))
    return node


def separate_in_batch(steps: Steps) -> Steps:
    """Is for the steps of an entry whose records enter together."""
    return _with_barriers(steps, several=True)


def _with_barriers(steps: Steps, *, several: bool) -> Steps:
    """`several` says whether the batch can hold more than one item yet."""
    result: list[Step] = []
    used: set[str] = set()
    for step in steps:
        inside = list(walk([step]))
        keys = {node.key for node in inside if isinstance(node, Shared)}
        if isinstance(step, Rebatch):
            used = set()
        elif several and keys & used:
            batch = temporary("batch")
            result.append(Rebatch(f"shared {min(keys & used)}", batch, (), ListOf((Slot(batch),))))
            used = keys
        elif several:
            used |= keys
        several = several or any(isinstance(node, Expand | Rebatch) for node in inside)
        result.append(step)
    return tuple(result)
