"""What several languages do to arrays in the same way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fanfold.base.traits import pure, returns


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
