"""Defines the steps of a Python flow, other than its calls."""

from __future__ import annotations

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any, Literal

from fanfold.connectors.caches import CacheRequest, MemoryCache
from fanfold.dialects.python.definition import FlowStep, Position
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.paths import value_at
from fanfold.formats.python_values import digest
from fanfold.plan.build import call, not_
from fanfold.plan.nodes import BLOCK, BODY, LINEAGE, Drop, If, Set, Shared, Slot, Steps

OnError = Literal["fail", "skip", "keep"]
_UNROUNDED = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


class MapStep(FlowStep, frozen=True, kw_only=True):
    function: UserFunction

    def lower(self, at: Position) -> Steps:
        return (Set(BODY, self.function.applied(Slot(BODY), at)),)


class FilterStep(FlowStep, frozen=True, kw_only=True):
    function: UserFunction

    def lower(self, at: Position) -> Steps:
        return (If(not_(self.function.applied(Slot(BODY), at)), (Drop(),)),)


class DedupeStep(FlowStep, frozen=True, kw_only=True):
    key: UserFunction | str

    def lower(self, at: Position) -> Steps:
        by, item = self.key, Slot(BODY)
        key = value_at(item, by, at.span) if isinstance(by, str) else by.applied(item, at)
        name = f"keys of {self.name}"
        seen = Shared(name, partial(MemoryCache, name, {}))
        is_new = call(MemoryCache.perform, seen, call(_claim, key, span=at.span), Slot(BLOCK), Slot(LINEAGE))
        return (If(not_(is_new), (Drop(),)),)


def _claim(key: Any) -> CacheRequest:
    """Keys are equal as they would be in a set, and those that a set cannot hold by their contents."""
    return CacheRequest("add", f"'{key}" if isinstance(key, str) else digest(_comparable(key)).hex(), b"")


def _comparable(key: Any) -> Any:
    if isinstance(key, dict):
        return frozenset(digest((_comparable(name), _comparable(value))) for name, value in key.items())
    if isinstance(key, list | tuple):
        return tuple(map(_comparable, key))
    key = key.item() if type(key).__module__ == "numpy" and not key.shape else key
    if isinstance(key, Decimal) and key.is_finite():
        return key.normalize(_UNROUNDED)
    return int(key) if isinstance(key, float) and key.is_integer() and int(key) == key else key


class SplitStep(FlowStep, frozen=True, kw_only=True):
    by: UserFunction | str


class GatherStep(FlowStep, frozen=True, kw_only=True):
    function: UserFunction | None
    on_error: OnError


class BatchStep(FlowStep, frozen=True, kw_only=True):
    size: int
    seconds: float | None
