"""Describes the columns of a Parquet file. Each widens to hold new values, and refuses one that it would alter.

A column is immutable, so rows that are refused leave the table as it was.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, chain
from math import isfinite
from types import NoneType
from typing import Any, ClassVar

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from pyarrow import types

from fanfold.base.errors import ItemError
from fanfold.formats.bad_values import BadValue
from fanfold.formats.json import compact_json, parse_json
from fanfold.formats.parquet.numbers import NUMBERS, NumberRange, as_decimal
from fanfold.formats.parquet.values import NOT_FINITE, is_sequence, is_text
from fanfold.formats.tables import by_column, check_width, key_text

ColumnPath = tuple[str, ...]
_MOST_DEPTH = 32
"""Readers refuse a schema of over a hundred levels, and a list takes two."""
_LARGEST_FLOAT32 = 3.4028235e38
_NAMES = {bool: "a boolean", str: "text", bytes: "bytes", list: "an array", dict: "an object"}
_NAMES |= dict.fromkeys(NUMBERS, "a number")


class NotPlain(Exception):
    """A value is of none of JSON's types, and must first go through `as_plain`."""


def as_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key_text(key): as_plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_plain, value))
    if value is None or type(value) in _NAMES:
        return value
    if type(value) is BadValue and value.text in NOT_FINITE.values():
        return float(value.text)
    return str(value) if isinstance(value, str) else parse_json(compact_json(value))


def _refusal(path: ColumnPath, cause: str) -> ItemError:
    return ItemError(f"Parquet's column `{'.'.join(filter(None, path))[:200]}` {cause}", kind="output")


class Column(Struct, frozen=True, kw_only=True):
    """This one has had only nulls, and becomes whatever its first value needs."""

    holds: ClassVar[frozenset[type]] = frozenset()
    is_required: bool = False

    def widened(self, values: list[Any], path: ColumnPath) -> Column:
        """Raises ItemError or NotPlain."""
        kinds = set(map(type, values))
        if NoneType in kinds:
            if self.is_required and not isinstance(self, Lists):
                raise _refusal(path, "is not optional, and has no value")
            values, kinds = [value for value in values if value is not None], kinds - {NoneType}
        if not values:
            return self
        if not kinds <= _NAMES.keys():
            raise NotPlain
        if len(path) > _MOST_DEPTH:
            raise _refusal(path, f"would be nested beyond the limit of {_MOST_DEPTH} levels")
        column = _COLUMN_FOR[type(values[0])] if type(self) is Column else self
        if misfits := kinds - column.takes():
            raise _refusal(
                path, f"holds {column.description()}, and cannot hold {min(map(_NAMES.__getitem__, misfits))}"
            )
        return column.holding(values, kinds, path)

    def takes(self) -> frozenset[type]:
        return self.holds

    def description(self) -> str:
        return _NAMES[next(iter(self.holds))]

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        """Is given values of the kinds that it takes, and no null."""
        return self

    def arrow_type(self) -> Any:
        return pa.null()

    def field(self, name: str) -> Any:
        return pa.field(name, self.arrow_type(), nullable=not self.is_required)

    def array(self, values: list[Any]) -> Any:
        """Is given values for which it has been widened."""
        return pa.array(values, self.arrow_type())


class Booleans(Column, frozen=True):
    holds = frozenset({bool})

    def arrow_type(self) -> Any:
        return pa.bool_()


class Texts(Column, frozen=True):
    holds = frozenset({str})

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        "".join(values).encode()  # A lone surrogate fails its body, and not the run.
        return self

    def arrow_type(self) -> Any:
        return pa.string()


class Binaries(Column, frozen=True):
    holds = frozenset({bytes})

    def arrow_type(self) -> Any:
        return pa.binary()


class Numbers(Column, frozen=True):
    holds = NUMBERS
    range: NumberRange = NumberRange()

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        wider = self.range.widened(values, kinds)
        if wider == self.range:
            return self
        if wider.arrow_type() is None:
            raise _refusal(path, "has no type that holds this number and its others exactly; make them text")
        return replace(self, range=wider)

    def arrow_type(self) -> Any:
        return self.range.arrow_type()

    def array(self, values: list[Any]) -> Any:
        kind = self.arrow_type()
        return _number_array(values, kind) if types.is_decimal(kind) else pa.array(values, kind)


class Declared(Column, frozen=True):
    """A column of single values whose type a schema gives. It never widens."""

    type: Any

    def takes(self) -> frozenset[Any]:
        if types.is_boolean(self.type):
            return frozenset({bool})
        return NUMBERS if _is_number(self.type) else frozenset({str, bytes})

    def description(self) -> str:
        return f"the type {self.type}"

    def holding(self, values: list[Any], kinds: set[Any], path: ColumnPath) -> Column:
        try:
            self.array(values)
        except (pa.ArrowException, ArithmeticError, ValueError):
            raise _refusal(path, f"holds {self.description()}, and cannot hold this value as it is") from None
        return self

    def arrow_type(self) -> Any:
        return self.type

    def array(self, values: list[Any]) -> Any:
        if types.is_temporal(self.type):
            return pa.array(values, pa.string()).cast(self.type)
        return _number_array(values, self.type) if _is_number(self.type) else pa.array(values, self.type)


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _number_array(values: list[Any], kind: Any) -> Any:
    """Arrow refuses to round an integer or a decimal, but would cut off a fraction and overflow to infinity."""
    if types.is_decimal(kind):
        return pa.array([None if number is None else as_decimal(number) for number in values], kind)
    kinds = set(map(type, values)) - {NoneType, int}
    if types.is_integer(kind) and kinds:
        values = [None if number is None else _as_integer(number) for number in values]
    elif kinds - {float} or types.is_float32(kind):
        largest = _LARGEST_FLOAT32 if types.is_float32(kind) else float("inf")
        values = [number if number is None or type(number) is int else _as_float(number, largest) for number in values]
    return pa.array(values, kind)


def _as_integer(number: Any) -> int:
    if not abs(number) < 2**64 or as_decimal(number) != (whole := int(as_decimal(number))):
        raise ValueError("it is no integer")
    return whole


def _as_float(number: Any, largest: float) -> float:
    if not abs(nearest := float(number)) < largest and (type(number) is not float or isfinite(number)):
        raise ValueError("it is too large")
    return nearest


class Lists(Column, frozen=True):
    """One that is required takes null for an empty list."""

    holds: ClassVar[frozenset[type]] = frozenset({list})
    element: Column = Column()

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        return replace(self, element=self.element.widened(list(chain.from_iterable(values)), (*path, "")))

    def arrow_type(self) -> Any:
        return pa.list_(self.element.field("element"))

    def array(self, values: list[Any]) -> Any:
        elements = self.element.array(list(chain.from_iterable(filter(None, values))))
        return pa.ListArray.from_arrays(_offsets(values), elements, self.arrow_type(), mask=_nulls(self, values))


class Maps(Lists, frozen=True):
    """Objects whose keys are data. Only a schema makes one."""

    holds = frozenset({dict})

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        _check_keys(chain.from_iterable(values))
        return super().holding([each.values() for each in values], kinds, path)

    def arrow_type(self) -> Any:
        return pa.map_(pa.string(), self.element.field("value"))

    def array(self, values: list[Any]) -> Any:
        filled = list(filter(None, values))
        keys = pa.array(list(chain.from_iterable(filled)), pa.string())
        items = self.element.array(list(chain.from_iterable(map(dict.values, filled))))
        return pa.MapArray.from_arrays(_offsets(values), keys, items, self.arrow_type(), mask=_nulls(self, values))


class Objects(Column, frozen=True):
    """A field for each key. Parquet has no group without fields, so objects that are all empty are written as maps."""

    holds = frozenset({dict})
    fields: dict[str, Column] = {}

    def holding(self, values: list[Any], kinds: set[type], path: ColumnPath) -> Column:
        _check_keys(columns := by_column(values))
        return self.with_columns(columns, len(values), path)

    def with_columns(self, columns: dict[str, list[Any]], size: int, path: ColumnPath = ()) -> Objects:
        fields = self.fields | {name: _NULLS for name in columns if name not in self.fields}
        check_width(len(fields))
        for name, field in fields.items():
            if name in columns or field.is_required:
                fields[name] = field.widened(columns.get(name) or [None] * size, (*path, name))
        return replace(self, fields=fields)

    def arrow_type(self) -> Any:
        return pa.struct(self.arrow_fields()) if self.fields else Maps().arrow_type()

    def arrow_fields(self) -> list[Any]:
        return [field.field(name) for name, field in self.fields.items()]

    def array(self, values: list[Any]) -> Any:
        if not self.fields:
            return Maps(is_required=self.is_required).array(values)
        columns = by_column([value or {} for value in values])
        arrays = [field.array(columns.get(name) or [None] * len(values)) for name, field in self.fields.items()]
        return pa.StructArray.from_arrays(arrays, fields=self.arrow_fields(), mask=_nulls(self, values))


def _check_keys(keys: Iterable[Any]) -> None:
    try:
        "".join(keys).encode()
    except TypeError:
        raise NotPlain from None


def _offsets(values: list[Any]) -> Any:
    return pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())


def _nulls(column: Column, values: list[Any]) -> Any:
    return None if column.is_required else pa.array([value is None for value in values], pa.bool_())


_NULLS = Column()
_COLUMN_FOR: dict[type, Column] = {bool: Booleans(), str: Texts(), bytes: Binaries(), list: Lists(), dict: Objects()}
_COLUMN_FOR |= dict.fromkeys(NUMBERS, Numbers())


def declared_column(field: Any, path: ColumnPath = ()) -> Column:
    """Gives the column that an Arrow field describes. Raises ItemError for a type that it could not write again."""
    kind, is_required, path = field.type, not field.nullable, (*path, field.name)
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_null(kind):
        return _NULLS
    if types.is_struct(kind):
        return Objects(fields=declared_columns(kind, path), is_required=is_required)
    if types.is_map(kind) and is_text(kind.key_type):
        return Maps(element=declared_column(kind.item_field, path), is_required=is_required)
    if is_sequence(kind):
        return Lists(element=declared_column(kind.value_field, path), is_required=is_required)
    if not any(test(kind) for test in _WRITABLE):
        raise _refusal(path, f"has the type {kind}, to which no values can be added")
    return Declared(type=kind, is_required=is_required)


def declared_columns(fields: Iterable[Any], path: ColumnPath = ()) -> dict[str, Column]:
    return {field.name: declared_column(field, path) for field in fields}


_WRITABLE = (
    *(types.is_boolean, types.is_integer, types.is_float32, types.is_float64, types.is_decimal, is_text),
    *(types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_date, types.is_timestamp),
)
