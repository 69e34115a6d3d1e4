"""Builds the plan's routines: one for each workflow that `direct://` calls, and one that commits a unit of work."""

from __future__ import annotations

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure
from fanfold.dialects.helix.exchange import DEPTH, DROPPED, UNIT
from fanfold.dialects.helix.lowering import COMMIT, HelixLowering
from fanfold.plan.build import NULL, call, element, temporary
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import BODY, Const, Expr, For, If, Invoke, Raise, Set, Slot, Steps, Try, TupleOf
from fanfold.plan.walk import slots_set
from fanfold.runtime.unit_of_work import turns

DEEPEST_CALL = 64


@pure
@inline("{0} == {1}", None, None)
def equal(left: object, right: object) -> bool:
    return left == right


def _carried(at: HelixLowering) -> list[str]:
    return [*at.message_slots(), UNIT, DROPPED]


def _changed(at: HelixLowering) -> list[str]:
    return [slot for slot in _carried(at) if slot in at.usage.changed_by_calls]


def workflow_routine(at: HelixLowering, name: str, steps: Steps) -> Routine:
    """Makes a routine of a workflow. It returns its error with the exchange, since changes before an error are kept."""
    at.usage.changed_by_calls.update(set(slots_set(steps)).intersection(_carried(at)))
    error = temporary("error")
    result = TupleOf((Slot(error), *map(Slot, _changed(at))))
    return Routine(f"direct://{name}", (*_carried(at), DEPTH), (Set(error, NULL), Try(steps, error, ())), result)


def call_workflow(at: HelixLowering, name: Expr, candidates: list[str]) -> None:
    """Runs the one of the candidates that has that name, on this exchange."""
    name, depth = at.keep(name, "name"), at.keep(at.call(_deeper, Slot(DEPTH)), "depth")
    at.emit(Set(None, at.call(_check_served, name, Const(tuple(candidates)))))
    returned = at.keep(NULL, "returned")
    for candidate in candidates:
        invoke = Invoke(f"direct://{candidate}", (*map(Slot, _carried(at)), depth), at.name, at.span)
        at.emit(If(call(equal, name, Const(candidate)), (Set(returned.name, invoke),)))
    at.emit(*(Set(slot, element(returned, position)) for position, slot in enumerate(_changed(at), 1)))
    at.emit(If(element(returned, 0), (Raise(element(returned, 0)),)))
    if BODY in _changed(at):
        at.body_changed(lazy=True)


@pure
def _deeper(depth: int | None) -> int:
    if (depth or 0) >= DEEPEST_CALL:
        raise ItemError(f"direct:// calls are nested more than {DEEPEST_CALL} deep", kind="target")
    return (depth or 0) + 1


@pure
def _check_served(name: str, served: tuple[str, ...]) -> None:
    if name not in served:
        raise ItemError(f"no workflow has the trigger direct://{name[:100]}", kind="target")


def commit_routine(at: HelixLowering) -> Routine:
    """Sends a unit's queue in order. The first failure ends it."""
    unit, turn = temporary("unit"), Slot(temporary("turn"))
    sends = []
    for name, send in at.queued.items():
        with at.own_exchange() as steps:
            send(element(turn, 1))
        sends.append(If(call(equal, element(turn, 0), Const(name)), tuple(steps)))
    return Routine(COMMIT, (unit, DEPTH), (For(turn.name, call(turns, Slot(unit)), tuple(sends)),), NULL)
