"""Works out which nodes may have to wait. Code that never waits is emitted without `async`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from fanfold.base.traits import traits_of
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import Call, Effect, Expand, Invoke, Lambda, Node, Split, Wait
from fanfold.plan.walk import children, walk


def _run_here(node: Node) -> list[Node]:
    return [] if isinstance(node, Lambda) else children(node)


class Suspension:
    """Answers, for the nodes of one plan, whether they wait or split, following calls into routines."""

    def __init__(self, routines: Iterable[Routine]) -> None:
        self.routines = {routine.name: routine for routine in routines}
        self._reaching: dict[Callable[[Node], bool], set[str]] = {}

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

    def reaches(self, nodes: Iterable[Node], test: Callable[[Node], bool]) -> bool:
        """Whether running these may run a node that passes the test. Each routine is searched once for a test."""
        if test not in self._reaching:
            self._reaching[test] = self._routines_reaching(test)
        routines = self._reaching[test]
        return any(
            test(node) or (isinstance(node, Invoke) and node.routine in routines) for node in walk(nodes, _run_here)
        )

    def _routines_reaching(self, test: Callable[[Node], bool]) -> set[str]:
        callers: dict[str, list[str]] = defaultdict(list)
        pending = []
        for name, routine in self.routines.items():
            for node in walk([routine], _run_here):
                if test(node):
                    pending.append(name)
                elif isinstance(node, Invoke):
                    callers[node.routine].append(name)
        found = set()
        while pending:
            found.add(name := pending.pop())
            pending += callers.pop(name, ())
        return found

    def splits(self, nodes: Iterable[Node]) -> bool:
        return self.reaches(nodes, _splits)

    def waits(self, nodes: Iterable[Node]) -> bool:
        """Whether they need the event loop."""
        return self.reaches(nodes, _waits)

    def suspends(self, nodes: Iterable[Node]) -> bool:
        """Whether they need a coroutine: a stream yields between its chunks even if nothing waits."""
        return self.reaches(nodes, _suspends)


def _splits(node: Node) -> bool:
    return isinstance(node, Split)


def _suspends(node: Node) -> bool:
    return _waits(node) or _yields(node)


def _yields(node: Node) -> bool:
    if isinstance(node, Call):
        return traits_of(node.function).awaits
    return isinstance(node, Split | Expand) and bool(node.streams)


def _waits(node: Node) -> bool:
    if isinstance(node, Split):
        return bool(node.policy.interval) or (node.streams and node.policy.timeout is not None)
    return isinstance(node, Effect | Wait) or (isinstance(node, Call) and traits_of(node.function).waits)
