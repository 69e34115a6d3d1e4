"""Before a retry: does the record still mean something under the new flow, and would any effect be repeated?"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from fanfold.base.errors import UsageError
from fanfold.compiler.fingerprints import Fingerprint, fingerprints, fits
from fanfold.compiler.passes.reenter import steps_run_again
from fanfold.compiler.suspension import Suspension
from fanfold.journal.database import Database
from fanfold.journal.state import RunState
from fanfold.journal.units import Merged, Restart, StoredPoint, StoredScope, Unit, Waiting
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Effect, Expand, Invoke, Rebatch, Split, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.block import BlockResult
from fanfold.runtime.retry_state import Resumption, SplitResumption


def check_flow(database: Database, state: RunState, plan: Plan, names: list[str], *, repeat_effects: bool) -> None:
    """Raises UsageError unless the units of the entries with these names can run through the plan."""
    entries = {entry.name: entry for entry in plan.entries}
    if plan.dialect != state.dialect:
        raise UsageError(f"run {state.id} ran a {state.dialect} flow, and this is a {plan.dialect} one")
    if missing := [name for name in names if name not in entries]:
        raise UsageError(f"the workflow `{missing[0]}`, which has failed items, is no longer in the flow")
    now, repeated = fingerprints(plan), _RepeatedEffects(plan)
    versions = database.rows("SELECT digest, splits FROM versions WHERE splits IS NOT NULL")
    then = {digest: database.decode(splits) for digest, splits in versions}
    for entry, version, work in database.rows("SELECT entry, version, work FROM units"):
        unit = unit_of(database, work)
        for split in _splits_of(unit):
            _check_split(split, then[version].get(split), now.get(split))
        if unit.scope is not None and not repeat_effects:
            repeated.add(entries[entry].steps, unit.scope)
    if repeated.names:
        steps = "".join(f"\n  {name}" for name in repeated.names)
        raise UsageError(
            f"these steps follow a gather, and their effects would be repeated:{steps}\ngive --yes to go on"
        )


def _check_split(name: str, then: Fingerprint | None, now: Fingerprint | None) -> None:
    if then is not None and (now is None or not fits(then, now)):
        change = "is no longer in the flow" if now is None else "splits something else now"
        raise UsageError(f"the split `{name}` {change}, so its items on record do not fit; run the flow afresh")


def unit_of(database: Database, work: bytes) -> Unit:
    with database.guarded():
        return msgspec.convert(database.decode(work), Unit)


def _splits_of(unit: Unit) -> Iterator[str]:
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


class _RepeatedEffects:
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
            resumption = Resumption(
                dict.fromkeys(scope.points, SplitResumption({})), None if scope.ended is None else {}
            )
            for node in self._suspension.reached(steps_run_again(steps, resumption)):
                if name := self._effect_name(node):
                    self.names[name] = None
        for name, point in scope.points.items():
            for _, inner in point.inner:
                self.add(self._steps_in.get(name, ()), inner)

    def _effect_name(self, node: object) -> str | None:
        """A line for a file is written through the block. The items of a later split or batch are written again."""
        if isinstance(node, Call) and node.function is BlockResult.append:
            span = next(part.span for part in node.arguments if isinstance(part, Call) and part.span)
            return self._plan.step_at(span)
        return node.name if isinstance(node, Effect | Expand | Rebatch) else None


def _went_on(point: StoredPoint) -> bool:
    if point.size:
        return point.went_on
    return any(_went_on(inner) for _, scope in point.inner for inner in scope.points.values())
