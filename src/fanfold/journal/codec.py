"""Values as they are stored: MessagePack, with extensions for what it could not hold exactly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.typed_values import PythonValue
from fanfold.formats.bad_values import BadValue
from fanfold.formats.json import plain_value
from fanfold.formats.lazy_array import LazyArray
from fanfold.journal.named_secrets import with_secrets

_INTEGER, _TEXT, _BYTES, _ERROR, _OMITTED, _PAIRS, _COMPRESSED, _EXACT_FLOAT, _BAD_VALUE, _PYTHON = range(1, 11)
"""MessagePack extension types. Text and bytes are lists of pieces, among which format 1 had the names of secrets."""
_WORTH_COMPRESSING = 2048
_ERROR_FIELDS = ("message", "kind", "status", "attempts", "index", "step")


class Omitted(LazyArray):
    """Stands where a streamed array, or anything else that cannot be stored, was."""

    def chunks(self) -> Iterator[list[Any]]:
        raise ItemError("this needs streamed input, which is not on record; run the flow on that input again")

    def __len__(self) -> int:
        return sum(map(len, self.chunks()))

    def __json__(self) -> Any:
        return "<streamed>"


def _encode_other(value: Any) -> Any:
    if type(value) is ExactFloat:
        return Ext(_EXACT_FLOAT, value.text.encode())
    if type(value) is BadValue:
        return Ext(_BAD_VALUE, encode([value.text, value.message]))
    if isinstance(value, ItemError):
        fields = {name: getattr(value, name) for name in _ERROR_FIELDS}
        if value.raised is not None:
            fields |= {"raised": PythonValue(value.raised), "traceback": value.traceback}
        return Ext(_ERROR, encode(fields))
    if type(value) is PythonValue:
        return _with_types(value)
    if isinstance(value, str):
        return str(value)
    return plain_value(value) if hasattr(value, "__json__") and not isinstance(value, LazyArray) else Ext(_OMITTED, b"")


@cache
def _python_values() -> Any:
    """It is imported late, and an `import` statement for each value would cost more than storing the value."""
    from fanfold.formats import python_values

    return python_values


def _with_types(typed: PythonValue) -> Any:
    if _python_values().is_plain(typed.value):
        return typed.value
    return Ext(_PYTHON, encode([_python_values().as_plain(typed.value, lenient=True), typed.is_replaceable]))


def _restored(plain: Any, is_replaceable: bool) -> Any:
    try:
        return _python_values().restored(plain, lenient=not is_replaceable)
    except ValueError:
        return Omitted()


def _decode_other(code: int, data: memoryview) -> Any:
    if code == _INTEGER:
        return int.from_bytes(data, signed=True)
    if code in (_TEXT, _BYTES):
        joined = with_secrets(decode(data))
        return joined if code == _BYTES else joined.decode(errors="surrogatepass")
    if code == _PAIRS:
        return dict(decode(data))
    if code == _COMPRESSED:
        return decode(_expanded(data))
    if code == _ERROR:
        error = ItemError("")
        error.__dict__.update(decode(data))
        return error
    if code == _EXACT_FLOAT:
        return ExactFloat(str(data, "ascii"))
    if code == _BAD_VALUE:
        return BadValue(*decode(data))
    if code == _PYTHON:
        return _restored(*decode(data))
    return Omitted()


def _expanded(data: memoryview) -> bytes:
    from lz4.block import LZ4BlockError, decompress

    try:
        return bytes(decompress(data))
    except (LZ4BlockError, ValueError) as error:
        raise msgspec.DecodeError(str(error)) from None


_encode = msgspec.msgpack.Encoder(enc_hook=_encode_other).encode
decode = msgspec.msgpack.Decoder(ext_hook=_decode_other).decode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except (OverflowError, UnicodeError, RecursionError):
        return _encode(_storable(value, depth=0))


def compressed(encoded: bytes) -> bytes:
    """It decodes to the same. A service's replies repeat themselves, so LZ4 costs less than storing what it saves."""
    if len(encoded) < _WORTH_COMPRESSING:
        return encoded
    from lz4.block import compress

    return _encode(Ext(_COMPRESSED, compress(encoded)))


def expanded(stored: bytes) -> bytes:
    """The reverse of `compressed`."""
    value = msgspec.msgpack.decode(stored)
    return _expanded(memoryview(value.data)) if isinstance(value, Ext) and value.code == _COMPRESSED else stored


def _storable(value: Any, depth: int) -> Any:
    if depth > 300:
        return Ext(_OMITTED, b"")
    if type(value) is PythonValue:
        return _storable(_with_types(value), depth)
    if isinstance(value, msgspec.Struct) and not hasattr(value, "__json__"):
        config = value.__struct_config__
        fields = msgspec.structs.astuple(value) if config.array_like else msgspec.structs.asdict(value)
        return _storable({config.tag_field: config.tag, **fields} if config.tag else fields, depth)  # type: ignore[dict-item]
    if isinstance(value, dict):
        pairs: list[Any] = [_storable(pair, depth) for pair in value.items()]
        return Ext(_PAIRS, _encode(pairs)) if any(type(key) is Ext for key, _ in pairs) else dict(pairs)
    if isinstance(value, list | tuple):
        return [_storable(entry, depth + 1) for entry in value]
    if isinstance(value, str) and not value.isascii():  # It may hold half of a surrogate pair.
        return Ext(_TEXT, _encode([value.encode(errors="surrogatepass")]))
    if type(value) is int and not -(2**63) <= value < 2**64:
        return Ext(_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    return value
