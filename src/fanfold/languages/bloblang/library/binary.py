"""Methods that read and write binary formats."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import bytewise
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.languages.bloblang.parameters import method
from fanfold.languages.bloblang.values import spelled, to_text

_LARGEST_SCALE = 16_383
_LONGEST_DECIMAL_BYTES = 64 * 1024
"""That is more than the 147,455 digits which PostgreSQL allows. The time to write a number grows with its square."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_TIMESTAMP_EXTENSION = -1


@method("format_msgpack", Example('{"a": 1}.format_msgpack().encode("hex")', "81a16101"))
def format_msgpack(subject: Any) -> bytes:
    """Writes MessagePack with sorted keys."""
    try:
        return msgspec.msgpack.encode(subject, enc_hook=_for_msgpack, order="deterministic")
    except OverflowError:
        raise ItemError("MessagePack cannot hold an integer of more than 64 bits") from None


def _for_msgpack(value: Any) -> Any:
    if isinstance(value, Timestamp):
        seconds, nanoseconds = divmod(value.nanoseconds, SECOND)
        return msgspec.msgpack.Ext(_TIMESTAMP_EXTENSION, nanoseconds.to_bytes(4) + seconds.to_bytes(8, signed=True))
    return float(value) if isinstance(value, float) else bytes(value)


@method("parse_msgpack", Example('"81a16101".decode("hex").parse_msgpack()', {"a": 1}))
@bytewise
def parse_msgpack(subject: bytes) -> Any:
    """Reads MessagePack. Every key becomes text."""
    try:
        return _from_msgpack(msgspec.msgpack.decode(subject))
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise ItemError(f"not valid MessagePack: {error}") from None


def _from_msgpack(value: Any) -> Any:
    if isinstance(value, dict):
        return {to_text(_from_msgpack(key)): _from_msgpack(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_from_msgpack, value))
    if isinstance(value, datetime):
        return Timestamp((value - _EPOCH) // timedelta(microseconds=1) * 1000)
    if isinstance(value, msgspec.msgpack.Ext):
        raise ItemError(f"the MessagePack holds the unknown extension type {value.code}")
    return spelled(value)


@method("parse_big_decimal", Example('"3039".decode("hex").parse_big_decimal(2)', "123.45"))
@bytewise
def parse_big_decimal(subject: bytes, scale: int) -> str:
    """A decimal of Kafka Connect or Debezium as text. `scale` is the number of digits after the point."""
    if not 0 <= scale <= _LARGEST_SCALE:
        raise ItemError(f"scale must be between 0 and {_LARGEST_SCALE}, got {scale}")
    if not 0 < len(subject) <= _LONGEST_DECIMAL_BYTES:
        raise ItemError(f"`parse_big_decimal` needs from 1 to {_LONGEST_DECIMAL_BYTES:,} bytes, found {len(subject):,}")
    sign, digits, _ = Decimal(int.from_bytes(subject, signed=True)).as_tuple()
    return f"{Decimal((sign, digits, -scale)):f}"
