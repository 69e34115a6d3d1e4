"""Defines `window` and `group`, which hold the items of many records in the same buffers as a pipeline does."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.connectors.gathering.buffer import PLACE, Gatherer, GatheringSource
from fanfold.connectors.gathering.keys import KeyedGroups
from fanfold.connectors.gathering.windows import WINDOW_END, Windowing, Windows
from fanfold.dialects.gathering import event_time, group_of_one, is_alone, window_of_one
from fanfold.dialects.python.definition import BufferStep, Position
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.paths import value_at
from fanfold.dialects.python.uris import as_data, as_text
from fanfold.plan.build import NULL, call, temporary
from fanfold.plan.flow import Entry, Intake
from fanfold.plan.nodes import BODY, METADATA, Const, DictOf, Expr, If, Rebatch, Set, Slot, Steps, TupleOf
from fanfold.runtime.items import Batch, merge
from fanfold.runtime.rejoining import group_size
from fanfold.runtime.session import Session

Field = UserFunction | str | None
"""A function of the item, or a dotted path in it."""


class _Buffering(BufferStep, frozen=True, kw_only=True):
    def _place(self, at: Position) -> Expr:
        raise NotImplementedError

    def _gatherer(self, session: Session) -> Gatherer:
        raise NotImplementedError

    def _metadata_alone(self, place: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _fields(self) -> dict[str, str]:
        """Of the dict that it gives, each with the metadata that has its value."""
        raise NotImplementedError

    def intake(self, name: str, before: Steps, at: Position) -> Intake:
        held = Set(METADATA, DictOf(((Const(PLACE), self._place(at)),)))
        return Intake(Entry(name, (*before, held)), partial(GatheringSource, gatherer=self._typed_gatherer))

    def _typed_gatherer(self, session: Session) -> Gatherer:
        gatherer = self._gatherer(session)
        gatherer.keeps_types = True
        return gatherer

    def unbuffered(self, before: Steps, at: Position) -> Steps:
        alone = Set(METADATA, call(self._metadata_alone, self._place(at)))
        return (If(call(is_alone, Slot(METADATA)), (*before, alone)),)

    def lower(self, at: Position) -> Steps:
        items = temporary("items")
        return (
            Rebatch(self.name, items, (), call(_as_one, Slot(items), Const(self._fields()), Const(self.name)), at.span),
        )


def _as_one(items: Batch, fields: dict[str, str], step: str) -> list[Batch]:
    if not items:
        return []
    about = {field: items[0].metadata[key] for field, key in fields.items()}
    return [[merge(items, about | {"items": [item.body for item in items]}, step)]]


def _computed(field: Field, at: Position, convert: Callable[..., Any], option: str) -> Expr:
    if field is None:
        return NULL
    value = value_at(Slot(BODY), field, at.span) if isinstance(field, str) else field.applied(Slot(BODY), at)
    return call(convert, value, Const(option), span=at.span)


class WindowStep(_Buffering, frozen=True, kw_only=True):
    rule: Windowing
    time: Field

    def _place(self, at: Position) -> Expr:
        return _computed(self.time, at, _time, "time")

    def _gatherer(self, session: Session) -> Gatherer:
        return Windows(self.rule, self.name, session)

    def _metadata_alone(self, place: Any) -> dict[str, Any]:
        return window_of_one(self.rule, place)

    def _fields(self) -> dict[str, str]:
        return {"end": WINDOW_END}


def _time(value: Any, option: str) -> int:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ItemError(f"`{option}` gave `{value}`, which has no time zone")
    return event_time(as_data(value), option)


class GroupStep(_Buffering, frozen=True, kw_only=True):
    key: Field
    size: Field | int
    member: Field
    timeout: float

    def _place(self, at: Position) -> Expr:
        size = Const(self.size) if isinstance(self.size, int) else _computed(self.size, at, _size, "size")
        return TupleOf((_computed(self.key, at, _key, "key"), size, _computed(self.member, at, _key, "member")))

    def _gatherer(self, session: Session) -> Gatherer:
        return KeyedGroups(self.timeout, self.name, session)

    def _metadata_alone(self, place: Any) -> dict[str, Any]:
        return group_of_one(place)

    def _fields(self) -> dict[str, str]:
        return {"key": "group_key", "complete": "group_complete"}


def _size(value: Any, option: str) -> int | None:
    return group_size(as_data(value), option)


def _key(value: Any, option: str) -> str:
    """Items that lack the key would all be taken for one."""
    if value is None:
        raise ItemError(f"the group's `{option}` is None")
    return as_text(value)
