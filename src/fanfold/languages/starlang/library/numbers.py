"""Functions on numbers. Numeric text is converted."""

from __future__ import annotations

import math
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, returns
from fanfold.languages.starlang import decimals
from fanfold.languages.starlang.arithmetic import over, total_of
from fanfold.languages.starlang.decimals import Number
from fanfold.languages.starlang.library.catalog import builtin
from fanfold.languages.starlang.values import array_of, number_of


@builtin("sum", "sum([0.1, 0.2])", 0.3, computes=True)
def total(array: Any) -> Number:
    """The exact sum of the elements; 0 if there are none."""
    return total_of(array_of(array))


@builtin("avg", "avg([1, 2])", 1.5, computes=True)
def average(array: Any) -> Number:
    """The mean of the elements. Fails if there are none."""
    if not array_of(array):
        raise ItemError("an empty array has no average")
    mean: Number = over(total(array), len(array))
    return mean


@builtin("abs", "abs(-1.5)", 1.5, computes=True)
def absolute(number: Any) -> Number:
    """The number without its sign."""
    value = number_of(number)
    return decimals.negate(value) if value < 0 else value


@builtin("ceil", "ceil(1.1)", 2)
@returns(int)
@inline("{0}.__ceil__()", (float, int), when="-1e15 < {0} < 1e15")
def ceil(number: Any) -> int:
    """The nearest whole number that is not less."""
    return math.ceil(decimals.comparable(number_of(number)))


@builtin("floor", "floor(-1.1)", -2)
@returns(int)
@inline("{0}.__floor__()", (float, int), when="-1e15 < {0} < 1e15")
def floor(number: Any) -> int:
    """The nearest whole number that is not greater."""
    return math.floor(decimals.comparable(number_of(number)))


@builtin("round", "round(-2.5)", -3)
@returns(int)
@inline("({0} + 0.5).__floor__()", (float, int), when="0.5 <= {0} < 1e15")
def round_(number: Any) -> int:
    """The nearest whole number. Halves round away from zero."""
    return decimals.round_half_away(number_of(number))


@builtin("mod", "-7 mod 3", -1, computes=True)
@inline("{0} % {1}", int, int, when="{0} >= 0 < {1}", returns=int)
def mod(dividend: Any, divisor: Any) -> Number:
    """The remainder, with the sign of the left."""
    return decimals.remainder(number_of(dividend), number_of(divisor))


@builtin("pow", "1.1 pow 2", 1.21, computes=True)
def power(base: Any, exponent: Any) -> Number:
    """The power, which is exact for a whole exponent."""
    return decimals.power(number_of(base), number_of(exponent))


@builtin("sqrt", "sqrt(2.25)", 1.5, computes=True)
def square_root(number: Any) -> Number:
    """The square root, to 34 digits."""
    return decimals.square_root(number_of(number))


@builtin("isEven", "isEven(4)", True)
@returns(bool)
@inline("not {0} & 1", int)
def is_even(number: Any) -> bool:
    """Whether it divides by two."""
    return mod(number, 2) == 0


@builtin("isOdd", "isOdd(4)", False)
@returns(bool)
@inline("{0} & 1 == 1", int)
def is_odd(number: Any) -> bool:
    """Whether it does not divide by two."""
    return not is_even(number)


@builtin("isInteger", "isInteger(2.0)", True)
@returns(bool)
def is_integer(number: Any) -> bool:
    """Whether it is whole."""
    return decimals.is_whole(number_of(number))


@builtin("isDecimal", "isDecimal(2.5)", True)
@returns(bool)
def is_decimal(number: Any) -> bool:
    """Whether it has a fraction."""
    return not is_integer(number)
