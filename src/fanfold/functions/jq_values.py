"""jq's operators and functions, for the values on which Python is sure to agree with libjq."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from functools import reduce
from itertools import groupby
from typing import Any

_NUMBERS = (int, float)
_EXACT = 9e15
"""Below this, a float holds every whole number."""
_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


class Unsupported(Exception):
    """Only libjq can tell what this query, or this value, gives."""


def _of_type(kind: type) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if type(value) is not kind:
            raise Unsupported
        return value

    return checked


text, _array, _object, _whole = map(_of_type, (str, list, dict, int))


def _number(value: Any) -> Any:
    if type(value) not in _NUMBERS or not -_EXACT < value < _EXACT:
        raise Unsupported
    return value


def _computed(number: Any) -> Any:
    """jq writes a whole result without a fraction."""
    return int(number) if type(_number(number)) is float and number.is_integer() else number


def is_true(value: Any) -> bool:
    return value is not None and value is not False


def index(value: Any, key: Any) -> Any:
    if type(key) is str:
        return None if value is None else _object(value).get(key)
    size = 0 if value is None else len(_array(value))
    return value[key] if -size <= _whole(key) < size else None


def sliced(value: Any, start: Any, end: Any) -> Any:
    whole = value if type(value) is str else _array(value)
    return whole[start if start is None else _whole(start) : end if end is None else _whole(end)]


def elements(value: Any) -> list[Any]:
    return value if type(value) is list else list(_object(value).values())


def assigned(value: Any, path: tuple[str, ...], entry: Any) -> dict[str, Any]:
    fields = {} if value is None else _object(value)
    return {**fields, path[0]: assigned(fields.get(path[0]), path[1:], entry) if len(path) > 1 else entry}


def without(value: Any, path: tuple[str, ...]) -> Any:
    if value is None or path[0] not in _object(value):
        return value
    if len(path) > 1:
        return {**value, path[0]: without(value[path[0]], path[1:])}
    return {key: entry for key, entry in value.items() if key != path[0]}


def _within_128_bits(whole: int) -> int:
    if whole.bit_length() > 128:
        raise Unsupported
    return whole


def _arithmetic(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def result(left: Any, right: Any) -> Any:
        if compute is not operator.truediv and type(left) is type(right) is int and (whole := compute(left, right)):
            return _within_128_bits(whole)
        try:
            number = compute(_number(left), _number(right))
        except ZeroDivisionError:
            raise Unsupported from None
        if not number and min(math.copysign(1, left), math.copysign(1, right)) < 0:
            raise Unsupported  # It may be a negative zero.
        return _computed(number)

    return result


_sum = _arithmetic(operator.add)


def _plus(left: Any, right: Any) -> Any:
    kind = type(left)
    if kind is type(right) and kind in (str, list, dict):
        return left | right if kind is dict else left + right
    return right if left is None else left if right is None else _sum(left, right)


def _remainder(left: Any, right: Any) -> Any:
    if _whole(_number(left)) < 0 or _whole(_number(right)) <= 0:
        raise Unsupported
    return left % right


def _equals(left: Any, right: Any) -> bool:
    if _type(left) != _type(right):
        return False
    if type(left) in (list, dict) and left and right:
        raise Unsupported  # Python takes `true` in them for 1.
    return bool(_number(left) == _number(right) if type(left) in _NUMBERS else left == right)


def _ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: holds(left, text(right)) if type(left) is str else holds(_number(left), _number(right))


def _type(value: Any) -> str:
    return _TYPES.get(type(value)) or ("object" if type(value) is dict else _type(_number(value)))


def _comparable(values: Any) -> list[Any]:
    """Checks that the elements are all strings or all numbers."""
    return list(map(text if _array(values) and type(values[0]) is str else _number, values))


def sorted_by(values: Any, keys: list[Any]) -> list[Any]:
    return [values[at] for at in sorted(range(len(_array(values))), key=_comparable(keys).__getitem__)]


def grouped_by(values: Any, keys: list[Any]) -> list[Any]:
    pairs = sorted(zip(_comparable(keys), _array(values), strict=True), key=operator.itemgetter(0))
    return [[value for _, value in group] for _, group in groupby(pairs, operator.itemgetter(0))]


def to_text(value: Any) -> str:
    """A float's text depends on how it was written, so that is left to libjq."""
    if value is None or type(value) is bool:
        return "null" if value is None else str(value).lower()
    return value if type(value) is str else str(_whole(_number(value)))


def _to_number(value: Any) -> Any:
    if type(value) is not str:
        return _number(value)
    if len(value) > 15 or not re.fullmatch(r"(-?[1-9][0-9]*|0)(\.[0-9]+)?", value):
        raise Unsupported
    return float(value) if "." in value else int(value)


def _length(value: Any) -> int:
    return 0 if value is None else len(value if type(value) in (str, list) else _object(value))


def _rounding(rounded: Callable[[Any], int]) -> Callable[[Any], int]:
    def result(value: Any) -> int:
        if math.copysign(1, _number(value)) < 0:
            raise Unsupported  # It may give a negative zero.
        return rounded(value)

    return result


def _ascii(value: Any) -> str:
    if not text(value).isascii():
        raise Unsupported
    return str(value)


def _split(value: Any, separator: Any) -> list[str]:
    if not text(value) or not text(separator):
        raise Unsupported
    return list(value.split(separator))


def _from_entries(entries: Any) -> dict[str, Any]:
    if any(_object(entry).keys() != {"key", "value"} for entry in _array(entries)):
        raise Unsupported
    return {text(entry["key"]): entry["value"] for entry in entries}


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": _plus,
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(operator.truediv),
    "%": _remainder,
    "==": _equals,
    "!=": lambda left, right: not _equals(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
}
WITHOUT_ARGUMENT: dict[str, Callable[[Any], Any]] = {
    "add": lambda value: reduce(_plus, map(_number, elements(value)), None),
    "all": lambda value: all(map(is_true, elements(value))),
    "any": lambda value: any(map(is_true, elements(value))),
    "ascii_downcase": lambda value: _ascii(value).lower(),
    "ascii_upcase": lambda value: _ascii(value).upper(),
    "ceil": _rounding(math.ceil),
    "first": lambda value: index(value, 0),
    "floor": _rounding(math.floor),
    "from_entries": _from_entries,
    "keys": lambda value: sorted(_object(value)),
    "last": lambda value: index(value, -1),
    "length": _length,
    "max": lambda value: max(reversed(_comparable(value)), default=None),
    "min": lambda value: min(_comparable(value), default=None),
    "not": lambda value: not is_true(value),
    "reverse": lambda value: _array(value)[::-1],
    "round": _rounding(lambda number: math.floor(number) + (number % 1 >= 0.5)),
    "sort": lambda value: sorted(_comparable(value)),
    "to_entries": lambda value: [{"key": key, "value": entry} for key, entry in _object(value).items()],
    "tonumber": _to_number,
    "tostring": to_text,
    "type": _type,
    "unique": lambda value: sorted(set(_comparable(value))),
}
WITH_ARGUMENT: dict[str, Callable[[Any, Any], Any]] = {
    "contains": lambda value, part: text(part) in text(value),
    "endswith": lambda value, end: text(value).endswith(text(end)),
    "has": lambda value, key: text(key) in _object(value),
    "join": lambda value, separator: text(separator).join(map(text, _array(value))),
    "ltrimstr": lambda value, start: text(value).removeprefix(text(start)),
    "split": _split,
    "startswith": lambda value, start: text(value).startswith(text(start)),
}
