"""Builds the small combinations of plan nodes that every dialect and language needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from operator import attrgetter
from typing import Any

from fanfold.base.spans import Span
from fanfold.base.traits import carries, inline, pure, returns
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    ITEM_SLOTS,
    LINEAGE,
    Call,
    Cond,
    Const,
    Do,
    Expr,
    For,
    If,
    Lambda,
    ListOf,
    Put,
    RunBatch,
    Set,
    Slot,
    Steps,
    Try,
    TupleOf,
)

NULL = Const(None)
TRUE = Const(True)
FALSE = Const(False)

_temporaries = count()


def temporary(hint: str) -> str:
    """A slot name that no flow can spell. It has no value until it is set, and is no part of an item's context."""
    return f"#{hint}#{next(_temporaries)}"


def is_temporary(slot: str) -> bool:
    return slot.startswith("#")


def call(function: Callable[..., Any], *arguments: Expr, span: Span | None = None) -> Call:
    return Call(function, arguments, span)


def let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    """Evaluates `value` once, however often `body` uses it."""
    if isinstance(value, Const | Slot):
        return body(value)
    slot = temporary("value")
    return Do((Set(slot, value),), body(Slot(slot)))


def attempt(value: Expr, fallback: Expr, caught: str | None = None) -> Expr:
    """The value, or if it fails the fallback, which finds the ItemError in the slot `caught`."""
    slot = temporary("attempt")
    return Do((Try((Set(slot, value),), caught, (Set(slot, fallback),)),), Slot(slot))


def listing(element: Slot, elements: Expr, value: Expr, where: Expr = TRUE) -> Expr:
    """A new list, as in `[value for element in elements if where]`."""
    results = temporary("results")
    loop = For(element.name, elements, (If(where, (Put(results, None, value),)),))
    return Do((Set(results, ListOf(())), loop), Slot(results))


def and_(left: Expr, right: Expr) -> Expr:
    return let(left, lambda value: Cond(value, right, value))


def or_(left: Expr, right: Expr) -> Expr:
    return let(left, lambda value: Cond(value, value, right))


@pure
@returns(bool)
@inline("not {0}", None)
def negate(value: object) -> bool:
    return not value


@pure
@returns(bool)
@inline("{0} is {1}", None, None)
def identical(left: object, right: object) -> bool:
    return left is right


@pure
@returns(bool)
@inline("{0} is not {1}", None, None)
def distinct(left: object, right: object) -> bool:
    return left is not right


@pure
@inline("{0}[{1}]", None, None)
def subscript(container: Any, key: Any) -> Any:
    return container[key]


@pure
@returns(str)
@inline("''.join({0})", None)
def _join(texts: tuple[str, ...]) -> str:
    return "".join(texts)


def joined(texts: Sequence[Expr]) -> Expr:
    """Each gives a `str`."""
    return texts[0] if len(texts) == 1 else call(_join, TupleOf(tuple(texts)))


def not_(value: Expr) -> Expr:
    return call(negate, value)


def is_(left: Expr, right: Expr) -> Expr:
    return call(identical, left, right)


def is_not(left: Expr, right: Expr) -> Expr:
    return call(distinct, left, right)


def element(container: Expr, key: int | str) -> Expr:
    return call(subscript, container, Const(key))


@cache
def _getter(name: str, *, is_fixed: bool) -> Callable[[Any], Any]:
    getter = inline(f"{{0}}.{name}", None)(attrgetter(name))
    getter = pure(getter) if is_fixed else getter
    return carries(getter) if name == BODY else getter


def attribute(value: Expr, name: str, *, is_fixed: bool = False) -> Expr:
    """An attribute of one of our own objects. The name enters the source, so it never comes from a flow."""
    return call(_getter(name, is_fixed=is_fixed), value)


def item_slots(item: Expr) -> list[Expr]:
    """What each of the ITEM_SLOTS holds in a `runtime.items.Item`."""
    return [attribute(item, slot, is_fixed=True) for slot in ITEM_SLOTS]


def item_function(value: Expr) -> Lambda:
    """A function that evaluates an expression on a `runtime.items.Item`."""
    item = Slot(temporary("item"))
    return Lambda(
        (item.name,), Do((*map(Set, ITEM_SLOTS, item_slots(item)), Set(LINEAGE, attribute(item, "lineage"))), value)
    )


def batch_function(steps: Steps) -> Lambda:
    """`await function(block, batch)` runs the steps on a list of Items and gives a list of batches."""
    batch, batches = temporary("batch"), temporary("batches")
    return Lambda((BLOCK, batch), Do((RunBatch(Slot(batch), steps, batches),), Slot(batches)), suspends=True)
