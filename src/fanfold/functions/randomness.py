"""Random values and identifiers. All draw from `random_bits`, so that a run can make them repeatable."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from random import Random

SEEDED: ContextVar[Random | None] = ContextVar("seeded", default=None)
"""While this holds a generator, it replaces the operating system's randomness."""

NANOID_ALPHABET = "_-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_BASE62 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_KSUID_EPOCH = 1_400_000_000


def random_bits(count: int) -> int:
    seeded = SEEDED.get()
    if seeded is not None:
        return seeded.getrandbits(count)
    return int.from_bytes(os.urandom((count + 7) // 8)) >> (-count % 8)


def random_below(limit: int) -> int:
    """From 0 up to, and without, the limit. The spare bits make the bias too small to measure."""
    return random_bits(limit.bit_length() + 64) % limit


def _uuid(bits: int, version: int) -> str:
    digits = f"{bits & ~(0xF << 76 | 3 << 62) | version << 76 | 2 << 62:032x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def uuid4() -> str:
    return _uuid(random_bits(128), 4)


def uuid7(unix_milliseconds: int) -> str:
    return _uuid(unix_milliseconds % 2**48 << 80 | random_bits(80), 7)


def nanoid(length: int = 21, alphabet: str = NANOID_ALPHABET) -> str:
    return "".join([alphabet[random_below(len(alphabet))] for _ in range(length)])


def ksuid(unix_seconds: int) -> str:
    number = (unix_seconds - _KSUID_EPOCH) << 128 | random_bits(128)
    return "".join(_BASE62[number // 62**place % 62] for place in reversed(range(27)))
