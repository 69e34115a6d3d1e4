"""Repeatable randomness: a step's random values derive from the run's seed and from which item it is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from fanfold.functions.randomness import SEEDED


class _Stream:
    __slots__ = ("_drawn", "_seed")

    def __init__(self, seed: str) -> None:
        self._seed, self._drawn = seed, 0

    def getrandbits(self, count: int) -> int:
        from hashlib import shake_128

        self._drawn += 1
        data = shake_128(f"{self._seed}.{self._drawn}".encode(errors="replace")).digest((count + 7) // 8)
        return int.from_bytes(data) >> (-count % 8)


@contextmanager
def seeded(seed: str) -> Iterator[None]:
    """Inside the block, random values derive from this text."""
    before = SEEDED.set(cast(Any, _Stream(seed)))
    try:
        yield
    finally:
        SEEDED.reset(before)
