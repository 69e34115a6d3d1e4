"""Digests and checksums. Algorithms have hashlib's names: `md5`, `sha1`, `sha256`, `sha512`, `sha3_256`."""

from __future__ import annotations

from functools import cache
from typing import Any

CRC32_POLYNOMIALS = {"IEEE": 0xEDB88320, "Castagnoli": 0x82F63B78, "Koopman": 0xEB31D82E}


def digest(algorithm: str, data: bytes) -> bytes:
    state = _blank(algorithm).copy()
    state.update(data)
    result: bytes = state.digest()
    return result


@cache
def _blank(algorithm: str) -> Any:
    """Copying it is quicker than finding the algorithm again."""
    import hashlib

    return hashlib.new(algorithm, usedforsecurity=False)


def hmac_digest(algorithm: str, key: bytes, data: bytes) -> bytes:
    import hmac

    return hmac.digest(key, data, algorithm)


def crc32(data: bytes, polynomial: str = "IEEE") -> int:
    if polynomial == "IEEE":
        import zlib

        return zlib.crc32(data)
    table, checksum = _crc32_table(CRC32_POLYNOMIALS[polynomial]), 0xFFFFFFFF
    for byte in data:
        checksum = table[(checksum ^ byte) & 0xFF] ^ checksum >> 8
    return checksum ^ 0xFFFFFFFF


@cache
def _crc32_table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (polynomial if entry & 1 else 0) for entry in table]
    return table


def fnv32(data: bytes) -> int:
    """FNV-1, which multiplies before it mixes in each byte."""
    state = 0x811C9DC5
    for byte in data:
        state = (state * 0x01000193 & 0xFFFFFFFF) ^ byte
    return state


def xxhash64(data: bytes) -> int:
    import xxhash

    return xxhash.xxh64_intdigest(data)
