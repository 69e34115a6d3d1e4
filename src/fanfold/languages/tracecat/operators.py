"""Operators and casts. They are Python's, with errors in a workflow's terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import isfinite
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat, read_float
from fanfold.base.traits import inline, pure, returns
from fanfold.functions.arrays import checked_size
from fanfold.languages.tracecat.values import describe

_NUMBER = (int, float)
Binary = Callable[[Any, Any], Any]


def _mismatch(symbol: str, *operands: object) -> ItemError:
    return ItemError(f"cannot apply `{symbol}` to {' and '.join(map(describe, operands))}")


def _apply(symbol: str, operation: Callable[..., Any], *operands: Any) -> Any:
    try:
        result = operation(*operands)
    except ZeroDivisionError:
        raise ItemError("division by zero") from None
    except TypeError as error:
        if "naive" in str(error):
            raise ItemError(f"cannot apply `{symbol}` to times of which only one has a zone") from None
        raise _mismatch(symbol, *operands) from None
    if type(result) is float and not isfinite(result) and ExactFloat in map(type, operands):
        raise ItemError(f"the result of `{symbol}` is beyond the range of a decimal number")
    return result


@pure
@inline("{0} + {1}", _NUMBER, _NUMBER)
@inline("{0} + {1}", str, str, returns=str)
def add(left: Any, right: Any) -> Any:
    return _apply("+", operator.add, left, right)


@pure
@inline("{0} - {1}", _NUMBER, _NUMBER)
def subtract(left: Any, right: Any) -> Any:
    return _apply("-", operator.sub, left, right)


@pure
@inline("{0} * {1}", _NUMBER, _NUMBER)
def multiply(left: Any, right: Any) -> Any:
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, str | list | tuple) and isinstance(times, int):
            checked_size(len(repeated) * times)
    return _apply("*", operator.mul, left, right)


@pure
@inline("{0} / {1}", _NUMBER, _NUMBER, when="{1}", returns=float)
def divide(left: Any, right: Any) -> Any:
    return _apply("/", operator.truediv, left, right)


@pure
@inline("{0} % {1}", _NUMBER, _NUMBER, when="{1}")
def remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):  # Python would format it.
        raise _mismatch("%", left, right)
    return _apply("%", operator.mod, left, right)


@pure
@inline("-{0}", _NUMBER)
def negative(value: Any) -> Any:
    return _apply("-", operator.neg, value)


@pure
@inline("{0}", _NUMBER)
def positive(value: Any) -> Any:
    return _apply("+", operator.pos, value)


@pure
@returns(bool)
@inline("{0} == {1}", None, None)
def equal(left: Any, right: Any) -> Any:
    return left == right


@pure
@returns(bool)
@inline("{0} != {1}", None, None)
def unequal(left: Any, right: Any) -> Any:
    return left != right


def _ordering(symbol: str, operation: Binary) -> Binary:
    @pure
    @returns(bool)
    @inline(f"{{0}} {symbol} {{1}}", _NUMBER, _NUMBER)
    @inline(f"{{0}} {symbol} {{1}}", str, str)
    def compare(left: Any, right: Any) -> Any:
        return _apply(symbol, operation, left, right)

    return compare


less = _ordering("<", operator.lt)
at_most = _ordering("<=", operator.le)
greater = _ordering(">", operator.gt)
at_least = _ordering(">=", operator.ge)


@pure
@returns(bool)
@inline("{0} in {1}", None, list)
@inline("{0} in {1}", str, (str, dict))
def is_in(item: Any, container: Any) -> Any:
    return _apply("in", lambda item, container: item in container, item, container)


@pure
@returns(bool)
@inline("{0} not in {1}", None, list)
@inline("{0} not in {1}", str, (str, dict))
def not_in(item: Any, container: Any) -> Any:
    return not is_in(item, container)


@pure
@returns(bool)
def same(left: Any, right: Any) -> Any:
    return type(left).__name__ == type(right).__name__ and left == right


@pure
@returns(bool)
def not_same(left: Any, right: Any) -> Any:
    return not same(left, right)


@pure
@inline("{0}[{1}]", dict, str, when="{1} in {0}")
@inline("{0}[{1}]", list, int, when=("{1} >= 0", "{1} < len({0})"))
def index(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except KeyError:
        raise ItemError(f"the object has no key `{key}`") from None
    except IndexError:
        raise ItemError(f"index {key} is out of range for a length of {len(container)}") from None
    except TypeError:
        raise ItemError(f"cannot index {describe(container)} with {describe(key)}") from None


def _number(kind: type, value: Any) -> Any:
    try:
        return kind(value)
    except (TypeError, ValueError, OverflowError):
        # A part of the text could be a part of a secret, which masking would miss.
        shown = repr(value) if isinstance(value, str | float) and len(repr(value)) < 60 else describe(value)
        raise ItemError(f"cannot cast {shown} to {kind.__name__}") from None


@pure
@returns(int)
@inline("{0}", int)
@inline("int({0})", str, when="len({0}) < 19 and {0}.isdecimal()")
def to_int(value: Any) -> Any:
    return _number(int, value)


@pure
@returns((float, ExactFloat))
@inline("{0}", float)
def to_float(value: Any) -> Any:
    """The float keeps the digits that it cannot hold."""
    number = _number(float, value)
    return read_float(str(value)) if type(value) in (str, int, ExactFloat) else number


@pure
@returns(str)
@inline("{0}", str)
@inline("str({0})", None)
def to_str(value: Any) -> str:
    return str(value)


@pure
@returns(bool)
@inline("{0}", bool)
def to_bool(value: Any) -> bool:
    return value.lower() in ("true", "1") if isinstance(value, str) else bool(value)


BINARY: dict[str, Binary] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "%": remainder,
    "==": equal,
    "!=": unequal,
    "<": less,
    "<=": at_most,
    ">": greater,
    ">=": at_least,
    "in": is_in,
    "not in": not_in,
    "is": same,
    "is not": not_same,
    "[]": index,
}
CASTS: dict[str, Callable[[Any], Any]] = {"int": to_int, "float": to_float, "str": to_str, "bool": to_bool}
