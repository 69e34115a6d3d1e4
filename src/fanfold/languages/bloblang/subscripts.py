"""What `value[index]` and `value[start:end:step]` give."""

from __future__ import annotations

from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import pure
from fanfold.languages.bloblang.parameters import as_integer
from fanfold.languages.bloblang.values import mismatch, to_text


def _sequence(value: Any) -> str | bytes | list[Any]:
    if not isinstance(value, str | bytes | list):
        raise mismatch("`[ ]`", "a string or an array", value)
    return value


@pure
def element_at(value: Any, index: Any) -> Any:
    sequence, position = _sequence(value), as_integer(index, "an index")
    if not -len(sequence) <= position < len(sequence):
        raise ItemError(f"index {position} is out of range for {len(sequence)} elements")
    return sequence[position]


@pure
def sliced(value: Any, *bounds: Any) -> Any:
    """Without a step, positions in text count bytes, as `length` and `index_of` do."""
    part = slice(*(None if bound is None else as_integer(bound, "a bound of a slice") for bound in bounds))
    if part.step == 0:
        raise ItemError("the step of a slice cannot be zero")
    if isinstance(value, str) and part.step in (None, 1):
        return to_text(value.encode()[part])
    return _sequence(value)[part]
