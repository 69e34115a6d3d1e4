"""Moves work out of a split's loop: a value that depends only on the parent is computed once for all its children.

It is computed when the first child needs it, so an empty split evaluates nothing.
"""

from __future__ import annotations

from itertools import count, islice, takewhile
from typing import Any

from msgspec.structs import astuple

from fanfold.base.traits import traits_of
from fanfold.plan import nodes
from fanfold.plan.nodes import BLOCK, BODY, ITEM_SLOTS, LINEAGE, Cached, Call, Const, Node, Slot
from fanfold.plan.walk import children, slots_set, walk

_PURE_NODES = (
    *(Const, Slot, Call, Cached, nodes.Cond, nodes.Do, nodes.ListOf, nodes.TupleOf, nodes.DictOf),
    *(nodes.Set, nodes.If, nodes.For, nodes.Put),
)


class Hoister:
    """Finds the expressions that do not depend on the current child, and wraps them in `Cached`."""

    def __init__(self) -> None:
        self._keys = count()
        self._reads: dict[Node, frozenset[str] | None] = {}

    def hoist(self, value: Any, varying: frozenset[str] | None = None) -> Any:
        """`varying` holds the slots that change from one turn of the innermost loop to the next."""
        if type(value) is tuple:
            return self._hoist_sequence(value, varying)
        if not isinstance(value, Node) or isinstance(value, Const | Slot | Cached):
            return value
        if isinstance(value, Call) and varying is not None and self._is_invariant(value, varying):
            return Cached(f"#{next(self._keys)}", self.hoist(value))
        inner = _varying_inside(value)
        return type(value)(
            *(
                self.hoist(field, inner if inner is not None and name in ("steps", "result", "body") else varying)
                for name, field in zip(value.__struct_fields__, astuple(value), strict=True)
            )
        )

    def _hoist_sequence(self, parts: tuple[Any, ...], varying: frozenset[str] | None) -> tuple[Any, ...]:
        result = []
        for position, part in enumerate(parts):
            result.append(self.hoist(part, varying))
            if isinstance(part, nodes.Expand):
                in_loop = takewhile(lambda step: not _ends_loop(step), islice(parts, position + 1, None))
                varying = _changed_by(tuple(in_loop)) | {BODY}
            elif _ends_loop(part):
                varying = None
        return tuple(result)

    def _is_invariant(self, call: Call, varying: frozenset[str]) -> bool:
        reads = self._pure_reads(call)
        forms = traits_of(call.function).forms
        trivial = forms and not any(forms[0].guards) and all(isinstance(part, Const | Slot) for part in call.arguments)
        return bool(reads) and reads is not None and reads.isdisjoint(varying) and not trivial

    def _pure_reads(self, node: Node) -> frozenset[str] | None:
        """The outer slots that a pure node reads, or None if it is not pure."""
        if node not in self._reads:
            self._reads[node] = self._find_pure_reads(node)
        return self._reads[node]

    def _find_pure_reads(self, node: Node) -> frozenset[str] | None:
        if isinstance(node, Slot):
            return None if node.name in (LINEAGE, BLOCK) else frozenset({node.name})
        if not isinstance(node, _PURE_NODES) or (isinstance(node, Call) and not traits_of(node.function).pure):
            return None
        reads = {node.slot} if isinstance(node, nodes.Put) else set()
        for child in children(node):
            inner = self._pure_reads(child)
            if inner is None:
                return None
            reads |= inner
        return frozenset(reads.difference(slots_set(node.steps)) if isinstance(node, nodes.Do) else reads)


def _ends_loop(step: object) -> bool:
    """Whether the loop over the children of an `Expand` ends at this step."""
    return isinstance(step, nodes.Rebatch | nodes.Each)


def _changed_by(steps: tuple[Node, ...]) -> frozenset[str]:
    return frozenset([*slots_set(steps), *(node.slot for node in walk(steps) if isinstance(node, nodes.Put))])


def _varying_inside(node: Node) -> frozenset[str] | None:
    match node:
        case nodes.Split():
            return _changed_by((*node.steps, node.result)) | {node.element, node.index or ""}
        case nodes.For() | nodes.Loop():
            return _changed_by((node,))
        case nodes.Lambda():
            return _changed_by((node.body,)) | set(node.parameters)
        case nodes.RunBatch():
            return _changed_by(node.steps) | {*ITEM_SLOTS, node.index or ""}
        case nodes.Each():
            return _changed_by(node.steps) | {*ITEM_SLOTS}
        case nodes.Rebatch():
            return _changed_by(node.steps) | {node.batch}
    return None
