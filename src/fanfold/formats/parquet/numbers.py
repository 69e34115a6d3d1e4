"""Finds the narrowest of Parquet's types that holds some numbers exactly."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa
from msgspec import Struct

from fanfold.base.exact_floats import ExactFloat
from fanfold.formats.json import compact_json

NUMBERS = frozenset({int, float, ExactFloat, Decimal})
_WHOLE_IN_A_FLOAT = 2**53
_COMMON_DIGITS, _MOST_DIGITS = 38, 76
"""Few programs read a decimal of more than the first."""
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class NumberRange(Struct, frozen=True):
    """Sums up the numbers of a column."""

    least: int = 0
    greatest: int = 0
    """These two are of the integers."""
    whole: int = 0
    scale: int = 0
    """The most digits that any other number has before and after its point."""
    kinds: frozenset[type] = frozenset()
    is_finite: bool = True

    def widened(self, values: list[Any], kinds: set[type]) -> NumberRange:
        """The values hold no None."""
        integers = values if kinds == {int} else [n for n in values if type(n) is int] if int in kinds else []
        others = values if not integers else [n for n in values if type(n) is not int] if len(kinds) > 1 else []
        whole, scale, is_finite = _digits(others) if others else (0, 0, True)
        return NumberRange(
            min(self.least, min(integers, default=0)),
            max(self.greatest, max(integers, default=0)),
            max(self.whole, whole),
            max(self.scale, scale),
            self.kinds | kinds,
            self.is_finite and is_finite,
        )

    def arrow_type(self) -> Any:
        """Gives None if no type holds them all."""
        largest = max(-self.least, self.greatest)
        if self.kinds == {int} and self.least >= -(2**63) and self.greatest < 2**63:
            return pa.int64()
        if self.kinds <= {int, float} and largest <= _WHOLE_IN_A_FLOAT:
            return pa.float64()
        for digits, decimal in (_COMMON_DIGITS, pa.decimal128), (_MOST_DIGITS, pa.decimal256):
            if self.is_finite and self.whole + self.scale <= digits and largest < 10 ** (digits - self.scale):
                return decimal(digits, self.scale)
        return None


def _digits(numbers: list[Any]) -> tuple[int, int, bool]:
    """Numbers are spelled in few ways, such as `00.000`, so only those are measured, unless one has an exponent."""
    spellings = set(compact_json(numbers)[1:-1].translate(_AS_ZEROS, b"-").split(b","))
    if not any(spelling.strip(b"0.") for spelling in spellings):
        parts = [spelling.partition(b".") for spelling in spellings]
        return max(len(part[0]) for part in parts), max(len(part[2]) for part in parts), True
    try:
        finite = list(filter(Decimal.is_finite, map(as_decimal, numbers)))
    except InvalidOperation:  # Its exponent is beyond any type.
        return _MOST_DIGITS + 1, 0, True
    whole = max((number.adjusted() + 1 for number in finite), default=0)
    scale = max((-int(number.as_tuple().exponent) for number in finite), default=0)
    return whole, scale, len(finite) == len(numbers)


def as_decimal(number: Any) -> Decimal:
    """A float counts as the shortest digits that give it, which is how it was read and how JSON writes it."""
    return Decimal(repr(number) if isinstance(number, float) else number)
