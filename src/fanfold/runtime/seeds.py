"""Repeatable randomness: in a journalled run each item draws from a stream of its own, whatever runs beside it."""

from __future__ import annotations

from typing import Any, cast

from fanfold.functions.randomness import SEEDED


class Stream:
    __slots__ = ("drawn", "number", "seed")

    def __init__(self, seed: str, number: int) -> None:
        self.seed, self.number, self.drawn = seed, number, 0

    def next_seed(self) -> str:
        self.drawn += 1
        return f"{self.seed}/{self.number}.{self.drawn}"

    def getrandbits(self, count: int) -> int:
        from hashlib import shake_128

        return int.from_bytes(shake_128(self.next_seed().encode()).digest((count + 7) // 8)) >> (-count % 8)


def seed_for_children() -> str | None:
    """None where randomness comes from the operating system."""
    stream = SEEDED.get()
    return stream.next_seed() if isinstance(stream, Stream) else None


def draw_from(seed: str, number: int) -> Stream:
    """From here on, the current task draws the values of the item with that number."""
    stream = Stream(seed, number)
    SEEDED.set(cast(Any, stream))
    return stream
