"""A cache for the hottest paths, where `lru_cache` would cost twice as much for each hit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")

_MOST_ENTRIES = 16_384


class Memo(dict[KeyT, ValueT]):
    """`memo[key]` is what the function gives for the key. When it is full it starts again."""

    def __init__(self, function: Callable[[KeyT], ValueT]) -> None:
        self._function = function

    def __missing__(self, key: KeyT) -> ValueT:
        if len(self) >= _MOST_ENTRIES:
            self.clear()
        value = self[key] = self._function(key)
        return value
