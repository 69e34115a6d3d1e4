"""What several languages do to arrays in the same way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.traits import pure, returns

_MOST_ELEMENTS = limits.RECORD_BYTES // 64  # At about 64 bytes each, no more than one record may take.


def checked_size(elements: int) -> int:
    """Refuses a result that a few small operands would blow up."""
    if elements > _MOST_ELEMENTS:
        raise ItemError(f"the result would have more than {_MOST_ELEMENTS:,} elements")
    return elements


def flattened(elements: Iterable[Any]) -> list[Any]:
    """Each array among the elements is replaced by its own elements, one level deep."""
    flat: list[Any] = []
    for element in elements:
        flat += element if type(element) is list else (element,)
    return flat


def in_runs(elements: list[Any], size: int) -> list[list[Any]]:
    """The last may be short."""
    return [elements[start : start + size] for start in range(0, len(elements), size)]


@pure
@returns(list)
def without_nulls(elements: list[Any]) -> list[Any]:
    return [element for element in elements if element is not None]


def sorted_by(elements: list[Any], keys: list[Any]) -> list[Any]:
    """There is a key for each element. Those with equal keys keep their order."""
    return [elements[position] for position in sorted(range(len(elements)), key=keys.__getitem__)]
