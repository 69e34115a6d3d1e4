"""Lets `--max-failures` stop a long batch of calls, although failed messages are held back only at the output."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.dialects.pipeline.steps import CLEAR_ERROR, has_effects, holds
from fanfold.plan.build import call
from fanfold.plan.nodes import BLOCK, ERROR, Drop, Expand, Fork, Loop, RunBatch, Set, Slot, Step, Steps, Try
from fanfold.plan.walk import rebuild, slots_set, walk
from fanfold.runtime.outcomes import BlockResult


def noting_certain_failures(steps: Steps) -> Steps:
    """A failed call is certain to fail its message once the last step that could prevent that is behind it."""
    cut = max((position + 1 for position, step in enumerate(steps) if _may_undo_failures(step)), default=0)
    return (*steps[:cut], *map(_noting, steps[cut:]))


def _may_undo_failures(step: Step) -> bool:
    """By a `catch`, a deletion, a `retry` or a `workflow`, or as a `branch` makes one failure of its parts' many."""
    return any(
        node is CLEAR_ERROR
        or isinstance(node, Drop | Loop | Fork)
        or (isinstance(node, RunBatch) and holds([node], Expand))
        for node in walk([step])
    )


def _noting(node: Any) -> Any:
    if not has_effects((node,)):
        return node
    if isinstance(node, Try) and ERROR in slots_set(node.handler):
        return replace(node, handler=(*node.handler, Set(None, call(BlockResult.doom, Slot(BLOCK), Slot(ERROR)))))
    return rebuild(node, _noting)
