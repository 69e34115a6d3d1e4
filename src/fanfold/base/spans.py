"""Describes locations in a flow file, including those inside an expression that the file embeds."""

from __future__ import annotations

from functools import lru_cache

from msgspec import Struct


class SourceText(Struct, frozen=True, eq=False):
    """A file's text, or a YAML scalar's value together with the span where it is written."""

    name: str
    text: str
    within: Span | None = None
    is_argument: bool = False
    """It is one value from the command line, where nobody puts brackets round a list of one or quotes round text."""

    def span(self, start: int = 0, end: int | None = None) -> Span:
        return Span(self, start, len(self.text) if end is None else end)

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Span(Struct, frozen=True):
    """A stretch of source text: the characters from `start` up to `end`."""

    source: SourceText
    start: int
    end: int

    def in_file(self) -> Span:
        """The same characters, counted in the outermost file."""
        return self if self.source.within is None else _in_file(self, self.source.within)

    @property
    def line(self) -> int:
        span = self.in_file()
        return span.source.text.count("\n", 0, span.start) + 1

    @property
    def column(self) -> int:
        span = self.in_file()
        return span.start - span.source.text.rfind("\n", 0, span.start)

    def contains(self, other: Span) -> bool:
        outer, inner = self.in_file(), other.in_file()
        return outer.source is inner.source and outer.start <= inner.start < outer.end

    def overlaps(self, other: Span) -> bool:
        return self.contains(other) or other.contains(self)

    def __str__(self) -> str:
        return _location(self)


# Every item that fails at one place asks for the same answers.
@lru_cache(256)
def _location(span: Span) -> str:
    return f"{span.in_file().source.name}:{span.line}:{span.column}"


@lru_cache(256)
def _in_file(span: Span, outer: Span) -> Span:
    start = _align(span.source.text, span.start, outer)
    end = _align(span.source.text, span.end - 1, outer) + 1 if span.end > span.start else start
    return Span(outer.source, start, end).in_file()


def _align(value: str, offset: int, written: Span) -> int:
    """Where `value[offset]` is written. Quotes, indentation and escapes are in the file but not in the value."""
    text, position = written.source.text, written.start
    if text.startswith(("|", ">"), position):
        position = text.find("\n", position, written.end) + 1 or position
    elif text.startswith(("'", '"'), position):
        position += 1
    found = position
    for character in value[: offset + 1]:
        if not character.isspace() and (at := text.find(character, position, written.end)) >= 0:
            position = at + 1
        found = max(position - 1, written.start) if not character.isspace() else position
    return min(found if offset < len(value) else position, written.end)


class Text(str):
    """A string from a flow file that knows where it is written."""

    span: Span

    @classmethod
    def at(cls, value: str, span: Span) -> Text:
        text = cls(value)
        text.span = span
        return text


def source_of(text: str) -> SourceText:
    """The source that a parser reads. Its spans point into the flow file if the text came from one."""
    if isinstance(text, Text):
        return SourceText(text.span.source.name, str(text), text.span)
    return SourceText("<expression>", text)
