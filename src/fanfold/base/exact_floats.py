"""Keeps the digits of a number that a float would round.

This module imports only the standard library, so that a script's child process can load it too.
"""

from __future__ import annotations

import math
import operator
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decimal import Decimal

SURE_DIGITS = 15
"""A float always gives back a decimal of this many digits, unless it is near the ends of its range."""
_MARK = os.urandom(16).hex()
_PARTS = r"([-+]?)0*(\d*)\.?(\d*)([eE][-+]?\d+)?"


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[ExactFloat, Any], bool]:
    as_floats = getattr(float, f"__{holds.__name__}__")

    def compare(self: ExactFloat, other: Any) -> bool:
        if isinstance(other, ExactFloat) and float(self) == float(other):
            try:
                return holds(self.decimal(), other.decimal())
            except ArithmeticError:
                return holds(self.text, other.text)
        if type(other) is int and float.is_integer(self):
            return holds(self.decimal(), other)
        return as_floats(self, other)  # type: ignore[no-any-return]

    return compare


class ExactFloat(float):
    """A float that remembers the number that it was read from, and is written as that number.

    Arithmetic uses the nearest float and gives a plain one. Two numbers that round to one float stay distinct.
    """

    __slots__ = ("text",)
    text: str
    """The number in JSON's syntax."""

    def __new__(cls, text: str) -> ExactFloat:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def decimal(self) -> Decimal:
        """Raises ArithmeticError if the exponent has more than 18 digits."""
        from decimal import Decimal

        return Decimal(self.text)

    def __repr__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        is_fixed = spec.endswith("f") and not {"_", "#"}.intersection(spec) and 1e-300 < abs(self) < 1e300
        return format(self.decimal(), spec) if is_fixed else super().__format__(spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExactFloat, (self.text,)

    def __neg__(self) -> ExactFloat:
        return ExactFloat(self.text[1:] if self.text[0] == "-" else f"-{self.text}")

    def __abs__(self) -> ExactFloat:
        return ExactFloat(self.text.removeprefix("-"))

    def __int__(self) -> int:
        return int(self.decimal()) if float.is_integer(self) and self else super().__int__()

    def __floor__(self) -> int:
        return math.floor(self.decimal()) if 0 < abs(self) < math.inf else super().__floor__()

    def __ceil__(self) -> int:
        return -math.floor(-self)

    def __hash__(self) -> int:
        """A whole number hashes as the int that it equals."""
        is_whole = float.is_integer(self) and self == int(self)
        return hash(int(self)) if is_whole else super().__hash__()

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


ExactFloat.__name__ = "float"  # Messages, and libraries such as jmespath, know a type by its name.


def read_float(text: str) -> float:
    """Reads a number as `float` does. The result is an ExactFloat if a plain one would be written as another number."""
    number = float(text)
    if (len(text) <= SURE_DIGITS and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    if not (parts := re.fullmatch(_PARTS, text.strip(), re.ASCII)):
        return number  # It is a word such as `inf`.
    sign, whole, fraction, exponent = parts.groups("")
    if not whole and not fraction.strip("0"):
        return number
    exact = ExactFloat(f"{sign.strip('+')}{whole or 0}{'.' * bool(fraction)}{fraction}{exponent}")
    is_in_range = 0 < abs(number) < math.inf
    return number if is_in_range and exact.decimal() == ExactFloat(repr(number)).decimal() else exact


def dump_json(value: Any, **options: Any) -> str:
    """As `json.dumps`, which by itself would write an ExactFloat as the nearest float."""
    import json

    def marked(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: marked(entry) for key, entry in part.items()}
        if isinstance(part, list | tuple):
            return list(map(marked, part))
        return _MARK + part.text if isinstance(part, ExactFloat) else part

    return re.sub(f'"{_MARK}([^"]*)"', r"\1", json.dumps(marked(value), **options))
