"""Comparisons, logic and arithmetic."""

from __future__ import annotations

from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline
from fanfold.functions.arrays import checked_size
from fanfold.languages.tracecat import operators
from fanfold.languages.tracecat.library.calling import function


def _operator(name: str, symbol: str, example: Example, *aliases: str) -> None:
    doc = f"The value of `left {symbol} right`."
    function(name, example, aliases=aliases, doc=doc)(operators.BINARY[symbol])


_operator("is_equal", "==", Example("FN.is_equal(2, 2.0)", True))
_operator("not_equal", "!=", Example("FN.not_equal(2, '2')", True), "is_not_equal")
_operator("less_than", "<", Example("FN.less_than(1, 2)", True))
_operator("less_than_or_equal", "<=", Example("FN.less_than_or_equal(2, 2)", True))
_operator("greater_than", ">", Example("FN.greater_than('elm', 'oak')", False))
_operator("greater_than_or_equal", ">=", Example("FN.greater_than_or_equal(2, 2)", True))
_operator("add", "+", Example("FN.add.map([1, 2], 10)", [11, 12]))
_operator("sub", "-", Example("FN.sub(5, 3)", 2))
_operator("mul", "*", Example("FN.mul(4, 2.5)", 10.0))
_operator("div", "/", Example("FN.div(7, 2)", 3.5))
_operator("mod", "%", Example("FN.mod(-7, 3)", 2))


@function("and", Example("FN.and(1, 'next')", "next"))
@inline("{0} and {1}", None, None)
def both(left: Any, right: Any) -> Any:
    """As `left && right`, but both are always evaluated."""
    return left and right


@function("or", Example("FN.or('', 'default')", "default"))
@inline("{0} or {1}", None, None)
def either(left: Any, right: Any) -> Any:
    """As `left || right`, but both are always evaluated."""
    return left or right


@function("not", Example("FN.not([])", True))
@inline("not {0}", None)
def negation(value: Any) -> bool:
    """Whether the value is null, false, zero or empty."""
    return not value


@function("is_null", Example("FN.is_null('')", False))
@inline("{0} is None", None)
def is_null(value: Any) -> bool:
    """Whether the value is null."""
    return value is None


@function("not_null", Example("FN.not_null(0)", True), aliases=("is_not_null",))
@inline("{0} is not None", None)
def not_null(value: Any) -> bool:
    """Whether the value is anything but null."""
    return value is not None


@function("pow", Example("FN.pow(2, 10)", 1024))
def power(base: float, exponent: float) -> Any:
    """The base raised to the exponent."""
    if isinstance(base, int) and isinstance(exponent, int):
        checked_size((base.bit_length() - 1) * max(exponent, 0) if base else 0)
    try:
        result = base**exponent
    except OverflowError:
        raise ItemError("the result is too large") from None
    if isinstance(result, complex):
        raise ItemError("a negative number has no fractional power")
    return result


@function("min", Example("FN.min(3, 2.5)", 2.5))
@inline("{1} if {1} < {0} else {0}", (int, float), (int, float))
def smaller(left: Any, right: Any) -> Any:
    """The smaller of two values."""
    return right if operators.less(right, left) else left


@function("max", Example("FN.max('elm', 'oak')", "oak"))
@inline("{1} if {1} > {0} else {0}", (int, float), (int, float))
def larger(left: Any, right: Any) -> Any:
    """The larger of two values."""
    return right if operators.greater(right, left) else left


@function("sum", Example("FN.sum([1, 2, 3])", 6))
def total(items: list[Any], start: Any = 0) -> Any:
    """The total of the items and `start`."""
    return sum(items, start)


@function("get_interaction", Example("FN.get_interaction()", None))
def get_interaction() -> None:
    """Always null, since there are no interactions."""
