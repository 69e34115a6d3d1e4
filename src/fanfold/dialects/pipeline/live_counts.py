"""Adds steps that count each message of a long batch as it ends, so that progress shows before the batch does."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.dialects.pipeline.handling import reads_error
from fanfold.dialects.pipeline.steps import has_effects, holds
from fanfold.plan.build import call
from fanfold.plan.nodes import (
    BLOCK,
    ERROR,
    Const,
    Each,
    Expand,
    Fork,
    Loop,
    Rebatch,
    RunBatch,
    Set,
    Slot,
    Step,
    Steps,
    Try,
)
from fanfold.plan.walk import rebuild, slots_set, walk
from fanfold.runtime.block import BlockResult


def counted_live(steps: Steps, *, errors_are_final: bool) -> Steps:
    """A message has ended once its last call has. Its failure is certain once no step is left that could handle it.

    Without `errors_are_final`, the output takes failed messages.
    """
    last_handler = max((at for at, step in enumerate(steps) if _may_handle_errors(step)), default=-1)
    last_handler = last_handler if errors_are_final else len(steps)
    last_call = max(at for at, step in enumerate(steps) if has_effects((step,)))
    counted = [_showing_failures(step) if at > last_handler else step for at, step in enumerate(steps)]
    last = counted[last_call]
    if isinstance(last, Each):
        counted[last_call] = replace(last, steps=(*last.steps, _showing_end(is_final=last_handler <= last_call)))
    elif not isinstance(last, Rebatch):
        end = next((at for at in range(last_call, len(steps)) if isinstance(steps[at], Rebatch | Each)), len(steps))
        counted.insert(end, _showing_end(is_final=last_handler < end))
    return tuple(counted)


def _may_handle_errors(step: Step) -> bool:
    """By a `catch`, a test, a `retry` or a `workflow`, or as a `branch` makes one failure of its parts' many."""
    return any(
        reads_error(node)
        or isinstance(node, Loop | Fork)
        or (isinstance(node, RunBatch) and node.block is not None and holds([node], Expand))
        for node in walk([step])
    )


def _showing_failures(node: Any) -> Any:
    if not has_effects((node,)):
        return node
    if isinstance(node, Try) and ERROR in slots_set(node.handler):
        return replace(
            node, handler=(*node.handler, Set(None, call(BlockResult.show_failure, Slot(BLOCK), Slot(ERROR))))
        )
    return rebuild(node, _showing_failures)


def _showing_end(*, is_final: bool) -> Step:
    return Set(None, call(_show_end, Slot(BLOCK), Slot(ERROR), Const(is_final)))


def _show_end(block: BlockResult, error: ItemError | None, is_final: bool) -> None:
    if error is None:
        block.show_successes(1, unwritten=True)
    elif is_final:
        block.show_failure(error)
