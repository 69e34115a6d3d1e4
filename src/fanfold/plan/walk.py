"""Traverses, inspects and rewrites trees of plan nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec.structs import astuple

from fanfold.plan.nodes import (
    Branch,
    Const,
    Each,
    Effect,
    Expand,
    For,
    If,
    Lambda,
    Node,
    Put,
    Rebatch,
    RunBatch,
    Set,
    Slot,
    Split,
    Step,
    Try,
)

N = TypeVar("N", bound=Node)


def children(node: Node) -> list[Node]:
    """The nodes directly inside, in the order of the fields."""
    found: list[Node] = []
    if not isinstance(node, Const | Slot):
        _collect(astuple(node), found)
    return found


def _collect(values: tuple[Any, ...], found: list[Node]) -> None:
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            _collect(value, found)


def walk(nodes: Iterable[Node], inside: Callable[[Node], Iterable[Node]] = children) -> Iterator[Node]:
    """Every node, each before those inside it."""
    stack = [*nodes][::-1]
    while stack:
        node = stack.pop()
        yield node
        stack.extend([*inside(node)][::-1])


def rebuild(node: N, change: Callable[[Any], Node]) -> N:
    """The node with `change` applied to each node directly inside it."""

    def changed(value: Any) -> Any:
        if isinstance(value, Node):
            return change(value)
        return tuple(map(changed, value)) if type(value) is tuple else value

    return node if isinstance(node, Const | Slot) else type(node)(*map(changed, astuple(node)))


def slots_read(nodes: Iterable[Node]) -> set[str]:
    return {node.name if isinstance(node, Slot) else node.slot for node in walk(nodes) if isinstance(node, Slot | Put)}


def slots_set(nodes: Iterable[Node]) -> list[str]:
    """The slots that these nodes set in their own scope, in order."""
    found: dict[str | None, None] = {}
    for node in walk(nodes, _in_same_scope):
        match node:
            case Set(slot=slot) | For(slot=slot) | Effect(slot=slot):
                found[slot] = None
            case Try(caught=slot) | Expand(caught=slot) | Split(into=slot) | RunBatch(into=slot):
                found[slot] = None
    return [slot for slot in found if slot is not None]


def _in_same_scope(node: Node) -> list[Node]:
    match node:
        case Lambda() | Rebatch() | Each():
            return []
        case Split():
            return [node.elements, node.collector]
        case RunBatch():
            return [node.batch, *filter(None, [node.block])]
    return children(node)


def ancestors(branches: Iterable[Branch]) -> dict[str, set[str]]:
    """The names of all the branches that each one waits for, directly or not."""
    earlier: dict[str, set[str]] = {}
    for branch in branches:
        earlier[branch.name] = set(branch.after).union(*(earlier[name] for name in branch.after))
    return earlier


def has_split(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node, Split | Expand) for node in walk(nodes))


def is_batch_step(step: Step) -> bool:
    """Whether the step can turn one item into several, or needs the rest of the batch."""
    if isinstance(step, If):
        return any(map(is_batch_step, step.then + step.otherwise))
    return isinstance(step, Expand | Each | Rebatch)


def is_barrier(step: Step) -> bool:
    """Whether the step needs other items of its batch, so that those before it must all have ended."""
    return isinstance(step, Rebatch) or (isinstance(step, Each) and step.concurrency != 1)
