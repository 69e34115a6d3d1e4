"""JSON in and out, with every digit of every number kept."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from typing import Any, Literal

import msgspec

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import SURE_DIGITS, ExactFloat, read_float
from fanfold.base.traits import inline, pure
from fanfold.formats.bad_values import BadValue, decode_around_flaws
from fanfold.formats.text import decode_text, marked_encoding

FieldPath = tuple[str, ...]
"""The keys that lead from the top of a value to one of its fields."""

KeyOrder = Literal["sorted", "as given"]

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What decoding raises."""

_LONGEST_INTEGER = 4300
_INTEGER_MARK = ".0e+000000"
"""Makes a float of an integer that is longer than Python converts, so that msgspec hands over its text."""
_encode_float = msgspec.json.Encoder().encode


def _read_float(text: str) -> float:
    """As `read_float`, but quicker for the 17 digits that programs write, since msgspec is quicker than `repr`."""
    number = float(text)
    if (len(text) <= SURE_DIGITS and 1e-300 < number < 1e300) or _encode_float(number) == text.encode():
        return number
    return read_float(text.removesuffix(_INTEGER_MARK))


_decode_rounding = msgspec.json.Decoder().decode
_decode_exactly = msgspec.json.Decoder(float_hook=_read_float).decode

_SHAPES = bytes(dict(zip(b"0123456789.eE-", b"00000000000ee-", strict=True)).get(byte, ord(" ")) for byte in range(256))
_LONG_NUMBER, _TINY_NUMBER = b"0" * (SURE_DIGITS + 1), b"0e-000"
_BYTES_FOR_A_FLOAT = 150
"""Searching this many bytes for long numbers takes as long as checking one float."""
_SAMPLE_BYTES = 8 * _BYTES_FOR_A_FLOAT


def fits_floats(text: bytes | bytearray) -> bool:
    """Whether a search shows that no number in the text would be rounded. With few floats, none is made.

    Quick tests come before the precise ones: a long run of digits also shows in every eighth byte, and in every
    fourth. `rfind` is twice as fast as `find`.
    """
    if not _has_many_floats(text[:_SAMPLE_BYTES]):
        return False
    if all(text[::step].translate(_SHAPES).rfind(_LONG_NUMBER[::step]) >= 0 for step in (8, 4, 1)):
        return False
    may_be_tiny = b"-" in text and text.replace(b"E", b"e").rfind(b"e-") >= 0
    return not (may_be_tiny and text.translate(_SHAPES).rfind(_TINY_NUMBER) >= 0)


def _has_many_floats(sample: bytes | bytearray) -> bool:
    """A guess, by the points outside quotes, which decides only between two exact ways to decode."""
    least = _SAMPLE_BYTES / _BYTES_FOR_A_FLOAT
    return sample.count(b".") >= least and b"".join(sample.split(b'"')[::2]).count(b".") >= least


def decoder_for(text: bytes | bytearray) -> Callable[[Any], Any]:
    """The quickest function that decodes any part of the text exactly. It refuses a few numbers that are valid."""
    return _decode_rounding if fits_floats(text) else _decode_exactly


def typed_decoder(kind: Any, *, fits_floats: bool) -> Callable[[bytes], Any]:
    """Decodes as a msgspec type. Numbers where that has `Any` are exact, or else refused."""
    return msgspec.json.Decoder(kind, float_hook=None if fits_floats else _read_float).decode


@inline("{0}.isascii() or {0}.decode()", None)
def check_utf8(text: bytes) -> object:
    """Raises UnicodeError. A typed decoder does not look into the strings that it skips."""
    return text.isascii() or text.decode()


def decode_json(text: bytes | bytearray) -> Any:
    """Keeps the digits of every number. Raises one of `UNREADABLE`."""
    try:
        return (_decode_exactly if len(text) < _SAMPLE_BYTES else decoder_for(text))(text)
    except msgspec.ValidationError:  # A number is beyond a float's range, or an integer is too long for Python.
        with suppress(msgspec.ValidationError):
            return _decode_exactly(text)
        return _decode_exactly(_with_long_integers_as_floats(text))


@pure
@inline("{0}", None, None, when="not {1}")
def parsed_if_plain(body: Any, is_plain: bool) -> Any:
    """`is_plain` says that the body is part of a text that `fits_floats`. What is not JSON is given back as it is."""
    try:
        return _decode_rounding(body) if is_plain else body
    except UNREADABLE:
        return body


def _with_long_integers_as_floats(text: bytes | bytearray) -> bytes:
    pattern = rb'(?s)"(?:[^"\\]++|\\.)*+"|(?<![-+.\w])(-?\d{%d,}+)(?![.eE])' % _LONGEST_INTEGER
    return re.sub(pattern, lambda found: found[0] + _INTEGER_MARK.encode() * bool(found[1]), text)


def parse_json(text: bytes | str) -> Any:
    try:
        return decode_json(text.encode() if isinstance(text, str) else text)
    except (msgspec.DecodeError, UnicodeError) as error:
        if isinstance(text, bytes) and marked_encoding(text):
            return parse_json(decode_text(text))
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ItemError(f"not valid JSON: {cause}", kind="input") from None
    except RecursionError:
        raise ItemError("the JSON is nested beyond the nesting depth limit", kind="input") from None


def parse_leniently(text: bytes, offset: int = 0, name: str = "") -> Any:
    """Parses an array or object that is to be split, with a `BadValue` for each value in it that cannot be read.

    `offset` is where the text starts in the input of that name.
    """
    try:
        return parse_json(text)
    except ItemError:
        if text.lstrip().startswith((b"[", b"{")):
            with suppress(*UNREADABLE):
                return decode_around_flaws(text, decode_json, offset, name)
        raise


def parse_if_raw(body: Any) -> Any:
    return parse_json(body) if isinstance(body, bytes) else body


def parse_leniently_if_raw(body: Any) -> Any:
    return parse_leniently(body) if isinstance(body, bytes) else body


def _plain(value: Any) -> Any:
    """A value of our own (a timestamp, a lazy array) says how it is written with a `__json__` method."""
    if type(value) is ExactFloat:
        return msgspec.Raw(value.text)
    if hasattr(value, "__json__"):
        return value.__json__()
    return _users_value(value)


def _users_value(value: Any) -> Any:
    from collections import deque
    from collections.abc import Mapping, MappingView
    from os import PathLike

    from fanfold.formats.library_values import as_builtin

    if (converted := as_builtin(value)) is not NotImplemented:
        return converted
    if isinstance(value, str | PathLike) or type(value).__module__ == "ipaddress":
        return str(value)
    if isinstance(value, Exception):  # As in an `Outcome`.
        return f"{type(value).__name__}: {value}"
    if isinstance(value, deque | range | MappingView | Mapping):
        return dict(value) if isinstance(value, Mapping) else list(value)  # type: ignore[arg-type]
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def plain_value(value: Any) -> Any:
    """Converts a value of our own, other than an ExactFloat. A float differs from a plain one only in its spelling."""
    return float(value) if isinstance(value, float) else _plain(value)


class BodyFormat:
    """How a dialect's bodies become bytes. `bytes` are raw content and leave as they are."""

    def __init__(self, *, sorted_keys: bool = False, raw_text: bool = False) -> None:
        """With `raw_text` a string is written without quotes."""
        order: Any = "deterministic" if sorted_keys else None
        self._encoder = msgspec.json.Encoder(enc_hook=_plain, order=order, decimal_format="number")
        self.key_order: KeyOrder = "sorted" if sorted_keys else "as given"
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


def _shown(value: Any) -> Any:
    return value.text if type(value) is BadValue else _plain(value)


shown_json = msgspec.json.Encoder(enc_hook=_shown, decimal_format="number").encode
"""For reports, where a value that could not be read is shown as its text."""
compact_json = BodyFormat().json
sorted_json = BodyFormat(sorted_keys=True).json


def copy_plain(value: Any) -> Any:
    """A deep copy made of plain Python values, which its receiver may change."""
    return msgspec.to_builtins(value, builtin_types=(bytes, ExactFloat), enc_hook=plain_value)
