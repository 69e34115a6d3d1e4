"""Methods on numbers."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.traits import inline, returns
from fanfold.languages.bloblang.library.conversions import to_float
from fanfold.languages.bloblang.parameters import Number, as_number, function, method
from fanfold.languages.bloblang.values import NUMBERS, spelled, to_text

_INTEGER = r"[-+]?(?:0[xX][0-9a-fA-F_]+|0[bB][01_]+|0[oO][0-7_]+|(0[0-7_]*)|[1-9][0-9_]*)"


@method("abs", Example("(-3).abs()", 3))
@inline("abs({0})", None)
def abs_(subject: Number) -> Number:
    """The number without its sign."""
    return abs(subject)


@method("floor", Example("(-2.5).floor()", -3))
@inline("{0}.__floor__()", None)
def floor(subject: Number) -> int:
    """The nearest whole number at or below it."""
    return math.floor(subject)


@method("ceil", Example("2.1.ceil()", 3))
@inline("{0}.__ceil__()", None)
def ceil(subject: Number) -> int:
    """The nearest whole number at or above it."""
    return math.ceil(subject)


@method("round", Example("[2.5.round(), (-2.5).round()]", [3, -3]))
@inline("({0} + 0.5).__floor__()", None, when="0.5 <= {0} < 4e15")
def round_(subject: Number) -> int:
    """The nearest whole number. A half goes away from zero."""
    whole = int(subject)
    rest: Any = subject.decimal() - whole if isinstance(subject, ExactFloat) else subject - whole
    return whole + int(rest >= 0.5) - int(rest <= -0.5)


@method("pow", Example("2.pow(10)", 1024))
def pow_(subject: Number, exponent: Number) -> float:
    """The number raised to a power."""
    try:
        return math.pow(subject, exponent)
    except (ValueError, OverflowError):
        raise ItemError(f"{subject} to the power {exponent} is not a finite number") from None


def _declare_math(name: str, doc: str, example: Example) -> None:
    compute = getattr(math, name)

    @method(name, example, doc=doc)
    def of_number(subject: Number) -> float:
        try:
            return float(compute(subject))
        except ValueError:
            raise ItemError(f"`{name}` of {subject} is not a finite number") from None


_declare_math("log", "The natural logarithm.", Example("1.log()", 0))
_declare_math("log10", "The logarithm to base 10.", Example("100.log10()", 2))
_declare_math("sin", "The sine of an angle in radians.", Example("0.sin()", 0))
_declare_math("cos", "The cosine of an angle in radians.", Example("0.cos()", 1))
_declare_math("tan", "The tangent of an angle in radians.", Example("0.tan()", 0))


def _declare_bitwise(name: str, combine: Callable[[int, int], int], result: int) -> None:
    @method(f"bitwise_{name}", Example(f"12.bitwise_{name}(10)", result), doc=f"The bitwise {name} of two integers.")
    def bitwise(subject: int, value: int) -> int:
        return combine(subject, value)


_declare_bitwise("and", operator.and_, 8)
_declare_bitwise("or", operator.or_, 14)
_declare_bitwise("xor", operator.xor, 6)


def _whole(value: Any, what: str) -> int:
    if isinstance(value, str | bytes):
        if found := re.fullmatch(_INTEGER, to_text(value)):
            return int(found[0], 8 if found[1] else 0)
    elif as_number(value, what) % 1 == 0 and int(value) == value:
        return int(value)
    raise ItemError(f"{what} needs a whole number, found `{to_text(value)[:80]}`")


def _declare_integer(name: str, least: int, most: int) -> None:
    doc = f"A number or its text as a whole number from {least} to {most}. A fraction is an error."

    @method(name, Example(f'"0x1F".{name}()', 31), doc=doc)
    def convert(subject: Any) -> int:
        if not least <= (whole := _whole(subject, f"`{name}`")) <= most:
            raise ItemError(f"{whole} does not fit in {name}")
        return whole


for _bits in (8, 16, 32, 64):
    _declare_integer(f"int{_bits}", -(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)
    _declare_integer(f"uint{_bits}", 0, 2**_bits - 1)


@method("float64", Example('"0.5".float64()', 0.5))
def float64(subject: Any) -> float:
    """A number or its text as a float."""
    return float(to_float(subject, "`float64`"))


@method("float32", Example('"0.123456789".float32()', 0.12345679))
def float32(subject: Any) -> float:
    """A number or its text as a float of single precision."""
    packed = struct.pack("f", to_float(subject, "`float32`"))
    shortened = (float(f"{struct.unpack('f', packed)[0]:.{digits}g}") for digits in range(1, 10))
    return next(number for number in shortened if struct.pack("f", number) == packed)


@method("sum", Example("[1, 2.5].sum()", 3.5))
@returns(float)
def sum_(subject: Any) -> float:
    """The total of an array of numbers."""
    total = 0.0
    # The built-in `sum` rounds differently from one version of Python to the next.
    for number in subject if type(subject) is list else [subject]:
        total += number if type(number) in NUMBERS else as_number(number, "`sum`")
    return total


def _some_numbers(values: list[Any], what: str) -> list[Number]:
    if not values:
        raise ItemError(f"{what} needs at least one number, and the array is empty")
    return values if NUMBERS.issuperset(map(type, values)) else [as_number(value, what) for value in values]


@method("min", Example("[3, 1].min()", 1))
def min_(subject: list[Any]) -> float:
    """The least of an array of numbers."""
    return to_float(min(_some_numbers(subject, "`min`")), "`min`")


@method("max", Example("[3, 1].max()", 3))
def max_(subject: list[Any]) -> float:
    """The greatest of an array of numbers."""
    return to_float(max(_some_numbers(subject, "`max`")), "`max`")


@method("mean", Example("[1, 2].mean()", 1.5))
def mean(subject: list[Any]) -> float:
    """The average of an array of numbers."""
    return sum_(_some_numbers(subject, "`mean`")) / len(subject)


@method("vector", Example("[1, 0.123456789].vector()", [1, 0.12345679]))
def vector(subject: list[Any]) -> list[Any]:
    """An array of numbers in single precision, which an SQL statement can bind to a column of pgvector."""
    return [spelled(float32(as_number(number, "`vector`"))) for number in subject]


@function("cosine_similarity", Example("cosine_similarity([1, 2], [2, 4])", 1))
def cosine_similarity(a: list[Any], b: list[Any]) -> float:
    """The cosine of the angle between two arrays of numbers, which are equally long and not all zeros."""
    if len(a) != len(b):
        raise ItemError(f"`cosine_similarity` needs vectors of the same length, found {len(a)} and {len(b)}")
    left, right = (list(map(float, _some_numbers(values, "`cosine_similarity`"))) for values in (a, b))
    if not (any(left) and any(right)):
        raise ItemError("`cosine_similarity` cannot take a vector that is all zeros")
    return _dot(left, right) / math.sqrt(_dot(left, left) * _dot(right, right))


def _dot(left: list[float], right: list[float]) -> float:
    return math.fsum(map(operator.mul, left, right))
