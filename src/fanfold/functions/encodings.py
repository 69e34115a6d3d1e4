"""Bytes as text and back: `base64`, `base64url`, `base64rawurl` (no padding), `hex`, `ascii85` and `z85`."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Callable

from fanfold.base.errors import ItemError

_ALPHANUMERIC = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_Z85 = _ALPHANUMERIC + b".-:+=^!/*?&<>()[]{}@%$#"
_ASCII85 = bytes(range(33, 118))


def _encode_z85(data: bytes) -> bytes:
    if len(data) % 4:
        raise ItemError("z85 encodes a multiple of 4 bytes")
    return base64.a85encode(data).replace(b"z", b"!!!!!").translate(bytes.maketrans(_ASCII85, _Z85))


def _decode_z85(text: bytes) -> bytes:
    if len(text) % 5 or text.translate(None, _Z85):
        raise ValueError("expected groups of 5 characters from its alphabet")
    return base64.a85decode(text.translate(bytes.maketrans(_Z85, _ASCII85)))


def _decode_base64(text: bytes, last_two: bytes | None = None) -> bytes:
    return base64.b64decode(text.translate(None, b"\r\n"), last_two, validate=True)


SCHEMES: dict[str, tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]] = {
    "base64": (base64.b64encode, _decode_base64),
    "base64url": (base64.urlsafe_b64encode, lambda text: _decode_base64(text, b"-_")),
    "base64rawurl": (
        lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
        lambda text: _decode_base64(text + b"=" * (-len(text) % 4), b"-_"),
    ),
    "hex": (binascii.hexlify, binascii.unhexlify),
    "ascii85": (base64.a85encode, base64.a85decode),
    "z85": (_encode_z85, _decode_z85),
}


def encode(scheme: str, data: bytes) -> str:
    return SCHEMES[scheme][0](data).decode()


def decode(scheme: str, text: bytes) -> bytes:
    try:
        return SCHEMES[scheme][1](text)
    except ValueError as error:
        raise ItemError(f"not valid {scheme}: {error}") from None


def text_if_it_is(data: bytes) -> str | bytes:
    """What is not UTF-8 stays bytes, so that it can be written again unchanged."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
