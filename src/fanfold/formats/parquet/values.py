"""Turns Arrow's arrays into the values of a flow, exactly: dates and times become ISO 8601 text, and maps objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from math import isfinite
from typing import Any

import pyarrow as pa
from pyarrow import types

from fanfold.base.exact_floats import read_float
from fanfold.formats.bad_values import BadValue
from fanfold.formats.csv import objects_maker
from fanfold.formats.sheets import column_names, iso_duration
from fanfold.formats.tables import key_text

NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
"""JSON has no such numbers, so each becomes a bad value with that text, which only Parquet takes back."""
_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def objects_of(names: Sequence[str], arrays: Sequence[Any], size: int, where: str = "") -> list[Any]:
    """Gives an object for each row. `where` is the path of the field that holds these columns, for messages."""
    names = names if len(set(names)) == len(names) else column_names(list(names))
    columns = [
        values_of(array, f"{where}.{name}" if where else name) for name, array in zip(names, arrays, strict=True)
    ]
    return objects_maker(names)(zip(*columns, strict=True)) if columns else [{} for _ in range(size)]


def values_of(array: Any, where: str) -> list[Any]:
    read = next((read for applies, read in _READERS if applies(array.type)), None)
    values: list[Any] = read(array, where) if read else array.to_pylist()
    return values


def with_all_floats(value: Any) -> Any:
    """Gives the value with NaN and the infinities in place of the bad values that stand for them."""
    if type(value) is dict:
        return {key: with_all_floats(part) for key, part in value.items()}
    if type(value) is list:
        return list(map(with_all_floats, value))
    return float(value.text) if type(value) is BadValue and value.text in NOT_FINITE.values() else value


def is_sequence(kind: Any) -> bool:
    tests = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view
    return any(test(kind) for test in tests)


def is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _each(values: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _texts(array: Any, where: str) -> list[Any]:
    def decoded(content: bytes) -> Any:
        try:
            return content.decode()
        except UnicodeDecodeError:
            return BadValue(content.decode(errors="replace"), f"the text in `{where}` is not UTF-8")

    try:
        return array.to_pylist()  # type: ignore[no-any-return]
    except UnicodeDecodeError:
        return _each(array.cast(pa.large_binary()).to_pylist(), decoded)


def _floats(array: Any, where: str) -> list[Any]:
    def checked(number: float) -> Any:
        if isfinite(number):
            return number
        text = NOT_FINITE[repr(number)]
        return BadValue(text, f"`{where}` is {text}, which is no number in JSON")

    if not types.is_float64(array.type):  # By way of its shortest digits, or 0.1 would be 0.10000000149011612.
        array = array.cast(pa.string()).cast(pa.float64())
    numbers: list[Any] = array.to_pylist()
    return numbers if isfinite(sum(filter(None, numbers))) else _each(numbers, checked)


def _decimals(array: Any, _: str) -> list[Any]:
    return _each(array.cast(pa.string()).to_pylist(), read_float if array.type.scale else int)


def _moments(array: Any, where: str) -> list[Any]:
    """Arrow's own text has the nanoseconds and the years that Python's `datetime` lacks."""
    from pyarrow import compute

    kind = array.type
    is_in_utc = types.is_timestamp(kind) and kind.tz is not None  # Parquet stores no other zone.
    texts = (array.view(pa.timestamp(kind.unit)) if is_in_utc else array).cast(pa.string())
    is_beyond = compute.starts_with(texts, "<").true_count > 0
    if not types.is_date(kind):
        texts = compute.replace_substring(texts, " ", "T")
        texts = texts if kind.unit == "s" else compute.ascii_rtrim(compute.ascii_rtrim(texts, "0"), ".")
    found: list[Any] = (compute.binary_join_element_wise(texts, "Z", "") if is_in_utc else texts).to_pylist()
    beyond = f"the date in `{where}` is beyond the calendar"
    return _each(found, lambda text: BadValue(text, beyond) if text[0] == "<" else text) if is_beyond else found


def _durations(array: Any, _: str) -> list[Any]:
    places = _DECIMAL_PLACES[array.type.unit]
    return _each(array.view(pa.int64()).to_pylist(), lambda ticks: iso_duration(ticks, places))


def _structs(array: Any, where: str) -> list[Any]:
    objects = objects_of([field.name for field in array.type], array.flatten(), len(array), where)
    if not array.null_count:
        return objects
    return [value if is_valid else None for value, is_valid in zip(objects, array.is_valid().to_pylist(), strict=True)]


def _lists(array: Any, where: str) -> list[Any]:
    elements = iter(values_of(array.flatten(), where))
    return [None if size is None else list(islice(elements, size)) for size in array.value_lengths().to_pylist()]


def _maps(array: Any, where: str) -> list[Any]:
    def as_object(entries: list[dict[str, Any]]) -> dict[str, Any]:
        return {key_text(key): value for key, value in map(dict.values, entries)}

    entry = pa.field("entries", pa.struct([array.type.key_field, array.type.item_field]), nullable=False)
    return _each(_lists(array.cast(pa.list_(entry)), where), as_object)


def _extended(array: Any, where: str) -> list[Any]:
    is_uuid = array.type.extension_name == "arrow.uuid"
    return _each(array.to_pylist(), str) if is_uuid else values_of(array.storage, where)


_READERS: list[tuple[Callable[[Any], bool], Callable[[Any, str], list[Any]]]] = [
    (is_text, _texts),
    (types.is_floating, _floats),
    (types.is_decimal, _decimals),
    (types.is_duration, _durations),
    (types.is_temporal, _moments),
    (types.is_struct, _structs),
    (types.is_map, _maps),
    (is_sequence, _lists),
    (types.is_dictionary, lambda array, where: values_of(array.dictionary_decode(), where)),
    (lambda kind: isinstance(kind, pa.BaseExtensionType), _extended),
]
