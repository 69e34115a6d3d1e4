"""`+`, `-`, `*` and `/`, which are exact.

Short numbers are computed as whole multiples of a power of ten: a decimal of at most 15 digits is always the shortest
text of the float nearest to it. `decimals` has the general rule, which also takes an int that overflows a float.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import nan
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure
from fanfold.languages.starlang import decimals
from fanfold.languages.starlang.decimals import Number
from fanfold.languages.starlang.operators import without
from fanfold.languages.starlang.values import Defaultable, number_of

_PLAIN = frozenset({int, float})
_ROUNDER = 1.5 * 2**52
"""Adding it to a smaller float and taking it off again rounds to a whole number, much quicker than `round`."""


def _operand(value: Any) -> Number:
    return number_of(value, Defaultable if value is None else ItemError)


@pure
@inline("{0} + {1}", int, int, returns=int)
def plus(left: Any, right: Any) -> Any:
    try:
        if type(left) in _PLAIN and type(right) in _PLAIN:
            first, second = left * 1e6 + _ROUNDER - _ROUNDER, right * 1e6 + _ROUNDER - _ROUNDER
            if first / 1e6 == left and second / 1e6 == right and -4e14 < first < 4e14 and -4e14 < second < 4e14:
                total = (first + second) / 1e6
                return total.__trunc__() if total.is_integer() else total
    except OverflowError:
        pass
    if type(left) is list:
        return [*left, right]
    if type(left) is str and type(right) is str and decimals.parse_number(left) is None:
        raise ItemError("`+` adds numbers; join strings with `++`")
    return decimals.add(_operand(left), _operand(right))


@pure
@inline("{0} - {1}", int, int, returns=int)
def minus(left: Any, right: Any) -> Any:
    if type(left) in _PLAIN and type(right) in _PLAIN:
        return plus(left, -right)
    if type(left) is list or type(left) is dict:
        return without(left, [right])
    return plus(_operand(left), negative(right))


@pure
@inline("{0} * {1}", int, int, returns=int)
def times(left: Any, right: Any) -> Any:
    try:
        if type(left) in _PLAIN and (first := left * 1e4 + _ROUNDER - _ROUNDER) / 1e4 == left:
            scaled, scale = nan, 1e4
            if type(right) is int:
                scaled = first * right
            elif type(right) is float and (second := right * 1e4 + _ROUNDER - _ROUNDER) / 1e4 == right:
                scaled, scale = first * second, 1e8
            if -1e15 < scaled < 1e15:
                product = scaled / scale
                return product.__trunc__() if product.is_integer() else product
    except OverflowError:
        pass
    return decimals.multiply(_operand(left), _operand(right))


@pure
def over(left: Any, right: Any) -> Any:
    try:
        if type(left) in _PLAIN and type(right) is int:
            scaled = left * 1e8 + _ROUNDER - _ROUNDER
            if -1e15 < scaled < 1e15 and scaled / 1e8 == left and (part := scaled / right).is_integer():
                quotient = part / 1e8
                return quotient.__trunc__() if quotient.is_integer() else quotient
    except ArithmeticError:
        pass
    return decimals.divide(_operand(left), _operand(right))


@pure
@inline("-{0}", (int, float))
def negative(value: Any) -> Number:
    return decimals.negate(_operand(value))


def total_of(numbers: list[Any]) -> Number:
    """Each may be numeric text."""
    kinds = set(map(type, numbers))
    if kinds <= {int}:
        return int(sum(numbers))
    if kinds <= _PLAIN and max(map(abs, numbers)) * len(numbers) < 10**9:
        scaled = 0.0
        for number in numbers:
            part = number * 1e6 + _ROUNDER - _ROUNDER
            if part / 1e6 != number:
                break
            scaled += part
        else:
            return decimals.nearest(scaled / 1e6)
    total: Number = reduce(plus, map(number_of, numbers), 0)
    return total


ARITHMETIC: dict[str, Callable[..., Any]] = {"+": plus, "-": minus, "*": times, "/": over, "negative": negative}
