"""What the operators other than arithmetic do. `OPERATORS` lists those that evaluate all of their operands."""

from __future__ import annotations

from collections.abc import Callable
from functools import cmp_to_key
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure, repeatable, returns
from fanfold.languages.starlang import decimals
from fanfold.languages.starlang.decimals import NUMBER_TYPES
from fanfold.languages.starlang.values import (
    SCALAR_TYPES,
    TYPES,
    Defaultable,
    describe,
    identity,
    mismatch,
    number_of,
    regex_of,
    text_of,
)


@pure
@inline("{0} + {1}", str, str, returns=str)
@inline("{0} + str({1})", str, int, when="-1e15 < {1} < 1e15", returns=str)
@inline("{0} | {1}", dict, dict, returns=dict)
def joined(left: Any, right: Any) -> Any:
    if type(left) is list and type(right) is list:
        return left + right
    if type(left) is dict and type(right) is dict:
        return left | right
    if type(left) in SCALAR_TYPES and type(right) in SCALAR_TYPES:
        return text_of(left) + text_of(right)
    raise ItemError(f"`++` cannot join {describe(left)} and {describe(right)}")


@repeatable
@returns(dict)
@inline("{0}.copy()", dict)
def copy_to_join(value: object) -> Any:
    """A new object, to which the entries of `value ++ {...}` are then added in place."""
    return joined(value, {})


@pure
@returns(dict)
@inline("{0}", dict)
def spread(value: Any) -> dict[str, Any]:
    """The entries that `{(value)}` adds."""
    entries: dict[str, Any] = {}
    for part in value if type(value) is list else (value,):
        if type(part) is dict:
            entries |= part
        elif part is not None:
            raise mismatch("an object or an array of objects", part)
    return entries


@pure
def without(left: Any, right: Any) -> Any:
    if type(left) is list and type(right) is list:
        unwanted = set(map(identity, right))
        return [element for element in left if identity(element) not in unwanted]
    if type(left) is dict and type(right) is list:
        kept = left.copy()
        for key in right:
            kept.pop(key if type(key) is str else text_of(key), None)
        return kept
    if type(left) is dict and type(right) is dict:
        return {key: value for key, value in left.items() if key not in right or not equal(value, right[key])}
    if left is None:
        return None
    raise ItemError(f"`--` cannot take {describe(right)} from {describe(left)}")


@pure
@returns(bool)
@inline("{0} == {1}", None, str)
@inline("{0} == {1}", int, int)
@inline("{0} == {1}", (int, float), (int, float), when="-9e15 < {1} < 9e15")
def equal(left: Any, right: Any) -> bool:
    return identity(left) == identity(right)


@pure
@returns(bool)
@inline("{0} == {1}", str, str)
@inline("{0} == {1}", int, int)
def similar(left: Any, right: Any) -> bool:
    if type(left) in SCALAR_TYPES and type(right) in SCALAR_TYPES:
        return text_of(left) == text_of(right)
    return equal(left, right)


def compare(left: Any, right: Any) -> int:
    """Negative, zero or positive, as the left is less than, equal to or greater than the right."""
    kinds = {type(left), type(right)}
    if kinds != {str} and kinds != {bool}:
        if not kinds <= NUMBER_TYPES | {str}:
            raise ItemError(f"cannot compare {describe(left)} with {describe(right)}")
        left, right = decimals.comparable(number_of(left)), decimals.comparable(number_of(right))
    return int(left > right) - int(left < right)


def sort_keys(values: list[Any]) -> list[Any]:
    """Stand-ins that Python orders as `<` orders the values."""
    kinds = set(map(type, values))
    if kinds in ({str}, {int}, {float}) or (kinds == {int, float} and max(map(abs, values)) < 2**53):
        return values
    return list(map(cmp_to_key(compare), values))


def _ordering(symbol: str, *outcomes: int) -> Callable[[Any, Any], bool]:
    # Past 2**53 a float's own value and its text may lie on different sides of an int.
    @pure
    @returns(bool)
    @inline(f"{{0}} {symbol} {{1}}", int, int)
    @inline(f"{{0}} {symbol} {{1}}", (int, float), (int, float), when="-9e15 < {1} < 9e15")
    @inline(f"{{0}} {symbol} {{1}}", str, str)
    def ordered(left: Any, right: Any) -> bool:
        return compare(left, right) in outcomes

    return ordered


@pure
@returns(bool)
def has_type(value: object, name: str) -> bool:
    return type(value) in TYPES[name]


@pure
@inline("int({0})", str, None, when=("{1} == 'Number'", "len({0}) < 19 and {0}.isdigit() and {0}.isascii()"))
def coerced(value: Any, name: str) -> Any:
    if name == "Number":
        return number_of(value, Defaultable)
    if type(value) in TYPES[name]:
        return value
    if name == "String" and type(value) in SCALAR_TYPES:
        return text_of(value)
    if name == "Regex" and type(value) is str:
        return regex_of(value)
    if name == "Boolean" and type(value) is str and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise mismatch(f"a value that converts to {name}", value, Defaultable)


def pass_unless_defaultable(error: ItemError) -> None:
    if not isinstance(error, Defaultable):
        raise error


@pure
def unmatched(subject: object) -> None:
    raise mismatch("a value that one of the cases matches", subject)


OPERATORS: dict[str, Callable[..., Any]] = {
    "++": joined,
    "--": without,
    "==": equal,
    "~=": similar,
    "<": _ordering("<", -1),
    "<=": _ordering("<=", -1, 0),
    ">": _ordering(">", 1),
    ">=": _ordering(">=", 0, 1),
    "is": has_type,
    "as": coerced,
}
