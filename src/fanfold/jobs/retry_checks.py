"""Before a retry: does the record still mean something under the new flow, and would any effect be repeated?"""

from __future__ import annotations

from collections.abc import Iterator

from fanfold.compiler.passes.reenter import steps_run_again
from fanfold.compiler.suspension import Suspension
from fanfold.journal.units import Merged, Restart, StoredPoint, StoredScope, Unit, Waiting
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import BLOCK, Call, Effect, Invoke, Slot, Split, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.retry_state import Point, Resumption


def splits_of(unit: Unit) -> Iterator[str]:
    """The steps at which it picks up."""
    yield from _starts(unit.start)
    if unit.scope is not None:
        yield from _points(unit.scope)


def _starts(start: Restart | Waiting | Merged) -> Iterator[str]:
    if isinstance(start, Merged):
        yield start.step
        for part in start.parts:
            yield from _starts(part)
    elif isinstance(start, Restart):
        yield from (name for kind, name, _ in start.levels if kind == "expand")


def _points(scope: StoredScope) -> Iterator[str]:
    for name, point in scope.points.items():
        if point.size:
            yield name
        for _, inner in point.inner:
            yield from _points(inner)


class RepeatedEffects:
    """Collects the effects that have already run, after a gather, and would run again."""

    def __init__(self, plan: Plan) -> None:
        self.names: dict[str, None] = {}
        self._plan, self._suspension = plan, Suspension(plan.routines)
        self._seen: set[object] = set()
        everything = list(walk([*plan.entries, *plan.routines]))
        self._steps_in = {node.name: node.steps for node in everything if isinstance(node, Split)}
        routines = self._suspension.routines
        self._steps_in |= {node.name: routines[node.routine].steps for node in everything if isinstance(node, Invoke)}

    def add(self, steps: Steps, scope: StoredScope) -> None:
        shape = (id(steps), frozenset(scope.points), scope.ended is None)
        if any(map(_went_on, scope.points.values())) and shape not in self._seen:
            self._seen.add(shape)
            resumption = Resumption(dict.fromkeys(scope.points, Point({})), None if scope.ended is None else {})
            for node in self._suspension.reached(steps_run_again(steps, resumption)):
                if name := self._effect_name(node):
                    self.names[name] = None
        for name, point in scope.points.items():
            for _, inner in point.inner:
                self.add(self._steps_in.get(name, ()), inner)

    def _effect_name(self, node: object) -> str | None:
        """A call that is given the task, and has a place in the flow, writes through it."""
        if (
            isinstance(node, Call)
            and node.span
            and any(isinstance(a, Slot) and a.name == BLOCK for a in node.arguments)
        ):
            return self._plan.step_at(node.span)
        return node.name if isinstance(node, Effect) else None


def _went_on(point: StoredPoint) -> bool:
    if point.size:
        return point.went_on
    return any(_went_on(inner) for _, scope in point.inner for inner in scope.points.values())
