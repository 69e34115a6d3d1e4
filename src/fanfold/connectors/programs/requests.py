"""What an item asks of a program. The journal, mocks and dry runs see these."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

FrameCodec = Literal["lines", "length_prefixed_uint32_be", "netstring"]


class ProgramRequest(Struct, frozen=True):
    arguments: tuple[str, ...]
    """The first is the program's name."""
    body: bytes
    """For its standard input."""
    timeout: float | None

    @property
    def identity(self) -> list[Any]:
        return [list(self.arguments), self.body]


class Framing(Struct, frozen=True):
    """How the messages to and from a program that keeps running are told apart."""

    sent: FrameCodec
    received: FrameCodec
    most_bytes: int
    """The size of the longest answer."""
