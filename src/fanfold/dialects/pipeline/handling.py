"""Marks the calls whose failures a later step handles, so that they are not held against their service."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.dialects.pipeline.steps import CLEAR_ERROR, has_effects
from fanfold.plan.nodes import Drop, Node, Steps, Try
from fanfold.plan.walk import rebuild, walk


def reads_error(node: Node) -> bool:
    """It ends a `catch`, or drops a message after a test of its error."""
    return node is CLEAR_ERROR or (isinstance(node, Drop) and not node.keeps_error)


def with_handlers_marked(steps: Steps, *, output_handles: bool) -> Steps:
    ahead = sum(map(reads_error, walk(steps))) + output_handles

    def mark(node: Any) -> Any:
        nonlocal ahead
        if not ahead or reads_error(node):
            ahead -= reads_error(node)
            return node
        marked = rebuild(node, mark)
        return replace(marked, handles=True) if isinstance(node, Try) and has_effects(node.steps) else marked

    return tuple(map(mark, steps))
