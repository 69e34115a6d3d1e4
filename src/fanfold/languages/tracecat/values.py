"""The values of expressions: JSON, and within one expression also tuples, datetimes and durations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.traits import inline, pure, returns
from fanfold.formats.bad_values import BadValue
from fanfold.formats.json import compact_json
from fanfold.languages.tracecat.iso_8601 import iso_text

SCALARS = frozenset({str, int, float, ExactFloat, bool, type(None), BadValue})
_TEXT = frozenset({str})
_TYPE_NAMES = {
    "NoneType": "null",
    "bool": "a boolean",
    "int": "a whole number",
    "float": "a decimal number",
    "str": "text",
    "bytes": "bytes",
    "tuple": "a list",
    "dict": "an object",
    "timedelta": "a duration",
}


def type_name(kind: type) -> str:
    return _TYPE_NAMES.get(kind.__name__, f"a {kind.__name__}")


def describe(value: object) -> str:
    """The kind of a value, for an error message. Its content could be a secret."""
    if type(value) is BadValue:
        value.refuse()
    return type_name(type(value))


def all_of(kind: type, items: list[Any]) -> list[Any]:
    """The items, each of which must have that type."""
    for index, item in enumerate(items):
        if not isinstance(item, kind):
            raise ItemError(f"element {index} must be {type_name(kind)}, not {describe(item)}")
    return items


@pure
@inline("{0}", (str, int, bool))
def to_plain(value: Any) -> Any:
    """A deep copy as JSON: times become ISO 8601 text, tuples lists, and keys strings."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        if not _TEXT.issuperset(map(type, value)):
            return object_of([(key, to_plain(entry)) for key, entry in value.items()])
        if SCALARS.issuperset(map(type, value.values())):
            return dict(value)
        return {key: entry if type(entry) in SCALARS else to_plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [entry if type(entry) in SCALARS else to_plain(entry) for entry in value]
    if (text := iso_text(value)) is None:
        raise ItemError(f"the result must be JSON, and {describe(value)} is not")
    return text


@pure
@returns(dict)
def object_of(entries: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in entries:
        name = key if type(key) is str else _key_text(key)
        if name in result:
            raise ItemError(f"two keys of one object are both `{name}`")
        result[name] = value
    return result


def _key_text(key: Any) -> str:
    if isinstance(key, list | tuple | dict):
        raise ItemError(f"{describe(key)} cannot be the key of an object")
    key = to_plain(key)
    return key if isinstance(key, str) else compact_json(key).decode()


def as_key(value: Any) -> Hashable:
    """A hashable stand-in, equal to another exactly if the values are."""
    if type(value) in SCALARS:
        scalar: Hashable = value
        return scalar
    if isinstance(value, dict):
        return frozenset((key, as_key(entry)) for key, entry in value.items())
    return tuple(map(as_key, value)) if isinstance(value, list | tuple) else value
