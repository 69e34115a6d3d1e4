"""Exact decimal arithmetic on ordinary Python numbers.

A float stands for its `repr`. A result is an int if it is whole, a float if one stands for it exactly, and
only otherwise a Decimal.
"""

from __future__ import annotations

import decimal
import re
from collections.abc import Callable
from decimal import Decimal

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat, read_float

Number = int | float | Decimal
NUMBER_TYPES = frozenset({int, float, ExactFloat, Decimal})
MOST_DIGITS = 100_000
"""Bounds what a short text or power can ask for, such as 1e999999999."""

_SHORT = 10**15
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_ROUNDED = decimal.Context(prec=34, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_NUMERIC = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,9})?")


def exact(number: Number) -> Decimal:
    if isinstance(number, ExactFloat):
        if not _NUMERIC.fullmatch(number.text) or abs((result := number.decimal()).adjusted()) >= MOST_DIGITS:
            raise _too_long()
        return result
    result = Decimal(repr(number)) if type(number) is float else Decimal(number)
    if not result.is_finite():
        raise ItemError(f"{number} is not a finite number")
    return result


def simplest(number: Decimal) -> Number:
    if number and abs(number.adjusted()) >= MOST_DIGITS:
        raise _too_long()
    if number == number.to_integral_value():
        return int(number)
    near = float(number)
    return near if Decimal(repr(near)) == number else number


def _too_long() -> ItemError:
    return ItemError(f"the number would have more than {MOST_DIGITS:,} digits")


def nearest(number: Number) -> int | float:
    """An int if the number is whole, else the nearest float."""
    if isinstance(number, int) or (isinstance(number, float) and not number.is_integer()):
        return number
    if type(number) is float and -1e15 < number < 1e15:
        return int(number)
    if is_whole(number):
        return int(exact(number))
    return float(number) if -1e308 < number < 1e308 else round_half_away(number)


def is_whole(number: Number) -> bool:
    if isinstance(number, Decimal | ExactFloat):
        return exact(number) == exact(number).to_integral_value()
    return isinstance(number, int) or number.is_integer()


def parse_number(text: str) -> Number | None:
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    if len(text) < 16 and text.isascii() and text.replace(".", "", 1).isdigit():
        return int(number) if (number := float(text)).is_integer() else number
    if not _NUMERIC.fullmatch(text):
        return None
    simple = simplest(Decimal(text))
    return read_float(text) if isinstance(simple, Decimal) else simple  # It is not computed, so it keeps its digits.


def number_text(number: Number) -> str:
    """With no exponent and no trailing zeros."""
    if type(number) is int and -_SHORT < number < _SHORT:
        return str(number)
    if type(number) is float and 1e-4 <= abs(number) < 1e15:
        return repr(number).removesuffix(".0")
    return format(_EXACT.normalize(exact(number)), "f") if exact(number) else "0"


def add(left: Number, right: Number) -> Number:
    return left + right if type(left) is int and type(right) is int else simplest(_EXACT.add(exact(left), exact(right)))


def negate(number: Number) -> Number:
    return number.copy_negate() if isinstance(number, Decimal) else -number


def multiply(left: Number, right: Number) -> Number:
    if type(left) is int and type(right) is int:
        return left * right
    return simplest(_EXACT.multiply(exact(left), exact(right)))


def divide(left: Number, right: Number) -> Number:
    """Keeps 34 digits, rounding half to even."""
    return _divided(_ROUNDED.divide, left, right)


def remainder(left: Number, right: Number) -> Number:
    """Has the sign of the left."""
    return _divided(_EXACT.remainder, left, right)


def _divided(operation: Callable[[Decimal, Decimal], Decimal], left: Number, right: Number) -> Number:
    if not exact(right):
        raise ItemError("division by zero")
    return simplest(operation(exact(left), exact(right)))


def power(base: Number, exponent: Number) -> Number:
    """Exact for a whole exponent, as far as division is; otherwise to 34 digits."""
    if not exponent:
        return 1
    if not base:
        return 0 if exponent > 0 else divide(1, 0)
    size, times = _EXACT.normalize(exact(base)), exact(exponent)
    digits = max(len(size.as_tuple().digits), abs(size.adjusted()))
    if size.copy_abs() != 1 and times.copy_abs() > MOST_DIGITS // digits:
        raise _too_long()
    if is_whole(exponent):
        result = simplest(_EXACT.power(size, int(times.copy_abs())))
        return result if exponent > 0 else divide(1, result)
    if base < 0:
        raise ItemError("a negative number has no fractional power")
    return simplest(_ROUNDED.power(size, times))


def square_root(number: Number) -> Number:
    if number < 0:
        raise ItemError("a negative number has no square root")
    return simplest(_ROUNDED.sqrt(exact(number)))


def to_places(number: Number, places: int) -> Decimal:
    """Halves round away from zero."""
    return exact(number).quantize(Decimal((0, (1,), -places)), decimal.ROUND_HALF_UP, _EXACT)


def fixed_text(size: Number, places: int) -> str:
    """A number that is not negative, with exactly that many places."""
    if type(size) in (int, float) and size < 1e9 and places <= 6 and float(text := f"{size:.{places}f}") == size:
        return text
    return format(to_places(size, places), "f")


def round_half_away(number: Number) -> int:
    if type(number) is float and 0.5 <= abs(number) < 1e15:  # A float and its text are on the same side of a half.
        return int(number + 0.5 if number > 0 else number - 0.5)
    return number if isinstance(number, int) else int(to_places(number, 0))


def comparable(number: Number) -> Number:
    """A number that compares and hashes by its decimal value, among others that this function gave."""
    return number if type(number) is int else exact(number)
