"""Lets the steps before a split read JSON that has bad values, so that the split fails only the elements with one."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.base.traits import traits_of
from fanfold.plan.build import NULL
from fanfold.plan.nodes import Call, Expand, Node, Split
from fanfold.plan.walk import rebuild, walk


def read_leniently(root: Node) -> Any:
    """What comes after the last split's elements stays strict, so that it fails where the JSON is read."""
    splits_left = sum(isinstance(node, Split | Expand) for node in walk([root]))

    def change(node: Any) -> Any:
        nonlocal splits_left
        if not splits_left:
            return node
        if isinstance(node, Split | Expand):
            field = "elements" if isinstance(node, Split) else "children"
            elements = change(getattr(node, field))
            splits_left -= 1
            return replace(rebuild(replace(node, **{field: NULL}), change), **{field: elements})
        node = rebuild(node, change)
        lenient = traits_of(node.function).lenient if isinstance(node, Call) else None
        return replace(node, function=lenient) if lenient else node

    return change(root)
