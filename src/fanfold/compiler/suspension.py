"""Which nodes wait. Code that does not is emitted as plain functions and loops."""

from __future__ import annotations

from collections.abc import Iterable

from fanfold.base.traits import traits_of
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import Call, Effect, Expand, Invoke, Lambda, Node, Split, Wait
from fanfold.plan.walk import children, walk


def _run_here(node: Node) -> list[Node]:
    return [] if isinstance(node, Lambda) else children(node)


class Suspension:
    def __init__(self, routines: Iterable[Routine]) -> None:
        self.routines = {routine.name: routine for routine in routines}

    def reached(self, nodes: Iterable[Node], *, lambdas: bool = False) -> list[Node]:
        """Every node that running these may run, through the routines that they invoke."""
        found, pending, seen = [], list(nodes), set[str]()
        while pending:
            new = list(walk(pending, children if lambdas else _run_here))
            invoked = {node.routine for node in new if isinstance(node, Invoke)} - seen
            seen |= invoked
            found += new
            pending = [self.routines[name] for name in sorted(invoked)]
        return found

    def waits(self, nodes: Iterable[Node]) -> bool:
        """Whether they need the event loop."""
        return any(map(_waits, self.reached(nodes)))

    def suspends(self, nodes: Iterable[Node]) -> bool:
        """Whether they need a coroutine: a stream yields between its windows even if nothing waits."""
        return any(_waits(node) or _yields(node) for node in self.reached(nodes))


def _yields(node: Node) -> bool:
    if isinstance(node, Call):
        return traits_of(node.function).awaits
    return isinstance(node, Split | Expand) and bool(node.streams)


def _waits(node: Node) -> bool:
    if isinstance(node, Split):
        return bool(node.policy.interval) or (node.streams and node.policy.timeout is not None)
    return isinstance(node, Effect | Wait)
