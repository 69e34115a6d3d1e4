"""JSON in and out, with every digit of a long integer kept."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from typing import Any

import msgspec

from fanfold.base.errors import ItemError
from fanfold.formats.text import decode_text, marked_encoding

FieldPath = tuple[str, ...]
"""The keys that lead from the top of a value to one of its fields."""

_decode = msgspec.json.Decoder().decode


def parse_json(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        if isinstance(text, bytes) and marked_encoding(text):
            return parse_json(decode_text(text))
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ItemError(f"not valid JSON: {cause}", kind="input") from None
    except RecursionError:
        raise ItemError("the JSON is nested beyond the nesting depth limit", kind="input") from None


def parse_if_raw(body: Any) -> Any:
    return parse_json(body) if isinstance(body, bytes) else body


def _plain(value: Any) -> Any:
    """A value of our own (a timestamp, a lazy array) says how it is written with a `__json__` method."""
    if hasattr(value, "__json__"):
        return value.__json__()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def plain_value(value: Any) -> Any:
    """A float of our own differs from a plain one only in how it is spelled."""
    return float(value) if isinstance(value, float) else _plain(value)


class BodyFormat:
    """How a dialect's bodies become bytes. `bytes` are raw content and leave as they are."""

    def __init__(self, *, sorted_keys: bool = False, raw_text: bool = False) -> None:
        """With `raw_text` a string is written without quotes."""
        order: Any = "deterministic" if sorted_keys else None
        self._encoder = msgspec.json.Encoder(enc_hook=_plain, order=order, decimal_format="number")
        self._raw_types = frozenset({bytes, str} if raw_text else {bytes})
        self.json: Callable[[Any], bytes] = self._encoder.encode

    def encode(self, body: Any) -> bytes:
        if type(body) not in self._raw_types:
            return self.json(body)
        return body if isinstance(body, bytes) else str.encode(body)

    def encode_lines(self, bodies: list[Any]) -> bytes:
        """A line for each body. Raw content that already ends its line gets no second newline."""
        if self._raw_types.isdisjoint(map(type, bodies)):
            return self._encoder.encode_lines(bodies)
        lines = [body if type(body) is bytes else self.encode(body) for body in bodies]
        return b"\n".join([*map(bytes.removesuffix, lines, repeat(b"\n")), b""])


compact_json = BodyFormat().json
sorted_json = BodyFormat(sorted_keys=True).json


def copy_plain(value: Any) -> Any:
    """A deep copy made of plain Python values, which its receiver may change."""
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=plain_value)
