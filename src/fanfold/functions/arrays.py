"""What several languages do to arrays in the same way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def flattened(elements: Iterable[Any]) -> list[Any]:
    """Each array among the elements is replaced by its own elements, one level deep."""
    flat: list[Any] = []
    for element in elements:
        flat += element if type(element) is list else (element,)
    return flat
