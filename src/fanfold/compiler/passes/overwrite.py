"""Lets the step that follows a split write into each element, and not into a copy, where nobody could tell.

The elements must have been decoded for this record, and be read by nothing else. The step must be the last, in a
flow that delivers only bodies, and its writes wait until nothing can fail: a failed item is still as it was split.
"""

from __future__ import annotations

from msgspec.structs import replace

from fanfold.base.traits import inline, traits_of
from fanfold.compiler.reading import Path, PathReader
from fanfold.plan import nodes
from fanfold.plan.build import FALSE, call, is_temporary, temporary
from fanfold.plan.nodes import (
    BODY,
    ERROR,
    Cached,
    Call,
    Cond,
    Const,
    Do,
    Expand,
    Expr,
    If,
    Put,
    Set,
    Slot,
    Step,
    Steps,
    Try,
)
from fanfold.plan.walk import slots_read, slots_set, walk

_STRAIGHT = (
    *(Const, Slot, Call, Cached, Cond, Do, nodes.ListOf, nodes.TupleOf, nodes.DictOf),
    *(Set, Put, If, Try, nodes.Drop),
)


def overwrite_elements(steps: Steps) -> Steps:
    match steps:
        case (*before, Expand() as split, Try(always=()) as last):
            ours = Slot(temporary("ours"))
            if (writes := _in_place(last.steps, ours)) and _owns_elements(tuple(before), split, last):
                # A record that came parsed is its giver's, and an item that has failed goes on record.
                start, disown = Set(ours.name, call(_is_raw, Slot(BODY))), Set(ours.name, FALSE)
                split = replace(split, handler=(*split.handler, disown))
                return (start, *before, If(Slot(ERROR), (disown,)), split, replace(last, steps=writes))
    return steps


@inline("type({0}) is bytes", None)
def _is_raw(body: object) -> bool:
    return type(body) is bytes


@inline("{1}", dict, None)
def _may_overwrite(element: object, ours: bool) -> bool:
    return type(element) is dict and ours


def _in_place(steps: Steps, ours: Expr) -> Steps | None:
    """The steps without their first copy, if that is of the body, and they put the body itself nowhere."""
    for at, step in enumerate(steps):
        match step:
            case Set(str() as slot, Call(function, (Slot() as original, *_)) as copy) if traits_of(function).copies:
                before, after = steps[:at], _writes_last(steps[at + 1 :], slot)
                is_body = _is_part(original, before) and [*PathReader(before).slots.get(original.name, ())] == [()]
                if after is None or not is_body or () in PathReader(before + after).read:
                    return None
                return (*before, Set(slot, Cond(call(_may_overwrite, original, ours), original, copy)), *after)
    return None


def _writes_last(steps: Steps, slot: str) -> Steps | None:
    """The steps with the plain stores into the slot, and of it, moved to the end; None if that would show."""
    others, stores, stored = list[Step](), list[Step](), {slot}
    for step in steps:
        match step:
            case Put(target, Const(), Slot() | Const()) | Set(_, Slot(target)) if target == slot:
                stores.append(step)
                stored |= _slots_of(step)
            case _ if stored.isdisjoint(_slots_of(step)):
                others.append(step)
            case _:
                return None
    return (*others, *stores)


def _slots_of(step: Step) -> set[str]:
    return slots_read([step]).union(slots_set([step]))


def _owns_elements(before: Steps, split: Expand, last: Step) -> bool:
    if not _is_part(split.children, before):
        return False
    reader = PathReader((*before, split, last))
    return not any(_may_hold_element(read, array) for array in reader.split_at for read in reader.read)


def _may_hold_element(path: Path, array: Path) -> bool:
    return array[: len(path)] == path or (path[: len(array)] == array and path[len(array)].isdigit())


def _is_part(value: Expr, before: Steps) -> bool:
    """Whether, after those steps, any array or object that it gives is the body or lies at a fixed path in it."""
    everything, seen = list(walk([*before, value])), set[str]()

    def is_part(node: Expr) -> bool:
        match node:
            case Slot(name) if name not in seen:
                seen.add(name)
                values = [step.value for step in everything if isinstance(step, Set) and step.slot == name]
                return (name == BODY or (is_temporary(name) and bool(values))) and all(map(is_part, values))
            case Cached(value=inner) | Do(result=inner):
                return is_part(inner)
            case Cond(_, then, otherwise):
                return is_part(then) and is_part(otherwise)
            case Call(function, (inner, Const(str()), *_)) if traits_of(function).selects:
                return is_part(inner)
            case Call(function, (inner, *_)) if traits_of(function).forwards:
                return is_part(inner)
            case Const(constant):
                return not isinstance(constant, str | bytes | list | dict)
        return isinstance(node, Slot)

    return all(isinstance(node, _STRAIGHT) for node in everything) and is_part(value)
