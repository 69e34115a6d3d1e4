"""Turns bodies into the bytes that a file sink writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.json import BodyFormat

T = TypeVar("T")
Refusals = list[tuple[int, ItemError]]
UNWRITABLE = (ItemError, TypeError, ValueError, OverflowError, RecursionError)
"""How encoding a body can fail."""


class Codec(Struct, frozen=True):
    """Says how a flow wants its bodies separated in a file."""

    delimiter: bytes = b"\n"
    """Follows each body that does not end in it."""
    replace: bool = False
    """Each body replaces the file, atomically."""

    def frame(self, content: bytes) -> bytes:
        return content if content.endswith(self.delimiter) else content + self.delimiter


LINES = Codec()


class BodyEncoder:
    """Encodes and frames each body. A subclass may add a header, which depends on the bodies so far."""

    has_header = False

    def __init__(self, bodies: BodyFormat, codec: Codec = LINES) -> None:
        self.bodies, self.codec = bodies, codec

    def encode(self, bodies: list[Any]) -> tuple[bytes, Refusals]:
        if self.codec == LINES:
            try:
                return self.bodies.encode_lines(bodies), []
            except UNWRITABLE:
                pass  # The slow way finds which body it was.
        parts, refused = encode_each(bodies, self.frame)
        return b"".join(parts), refused

    def frame(self, body: Any) -> bytes:
        return self.codec.frame(self.bodies.encode(body))

    @property
    def details(self) -> Any:
        """Plain data that a resume needs to carry on with the file."""
        return None

    def carry_on(self, details: Any, content: Iterator[bytes]) -> None:
        """The file already has this content. `details` are those that were stored with it, if any."""

    def header(self) -> bytes:
        """What the file is to start with now."""
        return b""

    @property
    def header_is_stale(self) -> bool:
        """Whether bodies have changed the header since it was last asked for."""
        return False

    def converted(self, content: Iterator[bytes], starts_file: bool) -> Iterable[bytes]:
        """Earlier results as they are to stand under the present header."""
        return content


def encode_each(bodies: Iterable[Any], encode: Callable[[Any], T]) -> tuple[list[T], Refusals]:
    encoded, refused = [], []
    for position, body in enumerate(bodies):
        try:
            encoded.append(encode(body))
        except UNWRITABLE as error:
            refused.append((position, unwritable(error)))
    return encoded, refused


def encode_in_halves(bodies: list[Any], encode: Callable[[list[Any]], T]) -> tuple[list[T], Refusals]:
    """Encodes the bodies together. If one cannot be written, each half is tried by itself, until it stands alone."""
    try:
        return [encode(bodies)], []
    except UNWRITABLE as error:
        if not (half := len(bodies) // 2):
            return [], [(0, unwritable(error))]
    (first, refused), (second, more) = encode_in_halves(bodies[:half], encode), encode_in_halves(bodies[half:], encode)
    return first + second, refused + [(half + at, why) for at, why in more]


def unwritable(error: Exception) -> ItemError:
    if isinstance(error, ItemError):
        return error
    cause = "it is nested beyond the nesting depth limit" if isinstance(error, RecursionError) else error
    return ItemError(f"the body cannot be written: {cause}", kind="output")
