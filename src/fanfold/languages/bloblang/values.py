"""Bloblang's values: their types, their text, and how they become a message's body."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from math import isfinite
from typing import Any

from msgspec import Raw

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.traits import forwards, inline, lenient_form_of, parses, pure, returns
from fanfold.formats.bad_values import BadValue
from fanfold.formats.json import BodyFormat, parse_json, parse_leniently, sorted_json
from fanfold.functions.timestamps import Timestamp


class Absence(Enum):
    """Results that are no value. They never enter an array, an object or a message."""

    DELETED = "delete"
    NOTHING = "nothing"


DELETED, NOTHING = Absence.DELETED, Absence.NOTHING
BODIES = BodyFormat(sorted_keys=True)


class SpelledFloat(float):
    """A very large or small float, which Go spells otherwise than our JSON encoder does."""

    def __json__(self) -> Raw:
        return Raw(json_number(self))


class NoBytes(bytes):
    """What trimming leaves of bytes when it leaves none. Like Go's nil slice it is empty, but null in JSON."""

    def __json__(self) -> None:
        return None


NO_BYTES = NoBytes()
NUMBERS = frozenset({int, float, SpelledFloat, ExactFloat})
PLAIN_NUMBER = (int, float)
_TYPE_NAMES: dict[type, str] = {
    **dict.fromkeys(NUMBERS, "number"),
    type(None): "null",
    bool: "bool",
    str: "string",
    bytes: "bytes",
    NoBytes: "bytes",
    list: "array",
    dict: "object",
    Timestamp: "timestamp",
}


def type_name(value: object) -> str:
    if type(value) is BadValue:
        value.refuse()
    return value.value if isinstance(value, Absence) else _TYPE_NAMES.get(type(value), "unknown")


def mismatch(what: str, expected: str, value: object) -> ItemError:
    return ItemError(f"{what} needs {expected}, found {type_name(value)}")


def check_size(size: int) -> None:
    """Before a value of about that many bytes is made."""
    if size < 0:
        raise ItemError("a count or length cannot be negative")
    if size > limits.RECORD_BYTES:
        raise ItemError(f"the result would be over {limits.named('record size', limits.RECORD_BYTES)}")


def _digits(number: float) -> tuple[str, str, int]:
    """The sign, the shortest digits, and the power of ten of the first of them."""
    mantissa, _, exponent = float.__repr__(abs(number)).partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).lstrip("0")
    power = int(exponent or 0) + len(digits) - len(fraction) - 1
    return "-" * (number < 0), digits.rstrip("0") or "0", power if digits else 0


def float_text(number: float, least: int = -4, beyond: int = 6, exponent_width: int = 2) -> str:
    """The shortest digits, with an exponent unless the power of ten is from `least` up to `beyond`."""
    if type(number) is ExactFloat:
        return number.text
    if 1e-4 <= abs(number) < 1e6:  # No caller wants an exponent here, and Python writes none.
        return float.__repr__(number).removesuffix(".0")
    if not isfinite(number):
        return "NaN" if number != number else "+Inf" if number > 0 else "-Inf"
    sign, digits, power = _digits(number)
    if not least <= power < beyond:
        return f"{sign}{(digits[0] + '.' + digits[1:]).rstrip('.')}e{power:+0{exponent_width + 1}}"
    if power < 0:
        return f"{sign}0.{'0' * (-power - 1)}{digits}"
    return f"{sign}{digits[: power + 1].ljust(power + 1, '0')}.{digits[power + 1 :]}".rstrip(".")


def json_number(number: float) -> str:
    return float_text(number, -6, 21, 1)


@pure
@inline("{0}.__trunc__()", float, when="{0}.is_integer() and -1e15 < {0} < 1e15")
@inline("{0}", float, when="1e-5 <= abs({0}) < 1e15 and not {0}.is_integer()")
@inline("{0}", (int, str))
def spelled(value: Any) -> Any:
    """A computed number as it is stored, so that encoding needs no walk over the document: 10.0 becomes 10."""
    if type(value) is not float:
        return value
    if value.is_integer() and -1e15 < value < 1e15:
        return int(value)
    if not isfinite(value):
        raise ItemError(f"the result is {float_text(value)}, which JSON cannot hold")
    if abs(value) >= 1e21 or 1e-6 <= abs(value) < 1e-5:
        return SpelledFloat(value)
    return int(json_number(value)) if value.is_integer() else value


def escaped_json(value: Any, characters: str = "<>&") -> bytes:
    """Compact JSON with sorted keys, in which those characters and Unicode's line breaks are escaped."""
    text = sorted_json(value)
    for character in characters + "\u2028\u2029":
        text = text.replace(character.encode(), b"\\u%04x" % ord(character))
    return text


@pure
@returns(str)
@inline("{0}", str)
@inline("str({0})", int)
def to_text(value: Any) -> str:
    """As `.string()`. A float that came in a document keeps the form that it has in JSON."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return json_number(value)
    if type(value) is Timestamp:
        return value.__json__()
    return "null" if isinstance(value, Absence) else escaped_json(value).decode()


@pure
@returns(str)
@inline("{0}", str)
@inline("str({0}.__trunc__())", float, when="{0}.is_integer() and -1e6 < {0} < 1e6")
@inline("str({0})", int)
def computed_text(value: Any) -> str:
    return float_text(value) if isinstance(value, float) else to_text(value)


def metadata_text(value: Any) -> str:
    """As `to_text`, but JSON keeps its `<`, `>` and `&`."""
    return sorted_json(value).decode() if isinstance(value, list | dict) else to_text(value)


@pure
@returns(bytes)
@inline("{0}", bytes)
@inline("{0}.encode()", str)
def to_bytes(value: Any) -> bytes:
    return value if type(value) is bytes else to_text(value).encode()


@pure
@inline("{0}", (dict, str))
def or_null(value: Any) -> Any:
    return None if type(value) is Absence else value


@parses
@forwards
@inline("{0}", None, when="type({0}) is not bytes")
def body_value(body: Any) -> Any:
    """Raises ItemError if raw content is not JSON."""
    return parse_json(body) if type(body) is bytes else body


@lenient_form_of(body_value)
def _lenient_body_value(body: Any) -> Any:
    return parse_leniently(body) if type(body) is bytes else body


@parses
@forwards
@inline("{0}", dict)
@inline("{0}", None, when="type({0}) is not bytes")
def document(body: Any, parse: Callable[[bytes], Any] = parse_json) -> Any:
    """What `this` is."""
    try:
        return parse(body) if type(body) is bytes else body
    except ItemError as error:
        message = f"`this` needs a JSON message, but it is {error.message}; content() reads a message as it is"
        raise ItemError(message, kind=error.kind) from None


@lenient_form_of(document)
def _lenient_document(body: Any) -> Any:
    return document(body, parse_leniently)


@parses
@forwards
@inline("{0}", dict)
@inline("{0}", None, when="type({0}) is not bytes")
def document_or_nothing(body: Any, parse: Callable[[bytes], Any] = parse_json) -> Any:
    try:
        return document(body, parse)
    except ItemError:
        return NOTHING


@lenient_form_of(document_or_nothing)
def _lenient_document_or_nothing(body: Any) -> Any:
    return document_or_nothing(body, parse_leniently)


@pure
@returns(bytes)
@inline("{0}", bytes)
def body_bytes(body: Any) -> bytes:
    return BODIES.encode(body)


@forwards
@inline("{0}", (list, dict))
@inline("{0}.encode()", str)
def as_body(root: Any) -> Any:
    """A string that is assigned to root is raw text."""
    return root.encode() if type(root) is str else b"" if type(root) is NoBytes else root
