"""Cuts a text into chunks of a limited size.

Each chunk is an exact part of the text, with its separators, so that without an overlap the chunks join up to the text.
Only a chunk that would be nothing but white space is left out.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise

from msgspec import Struct

SEPARATORS = ("\n\n", "\n", " ", "")
MARKDOWN_SEPARATORS = ("\n\n```", *SEPARATORS)

_NOT_SPACE = re.compile(r"\S")
_FENCE_OR_HEADING = r"(?m)^ {0,3}(?:(`{3,}|~{3,})(.*)|#{1,6}(?:[ \t].*|\r?)$)"


def count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def count_graphemes(text: str) -> int:
    import regex

    return len(regex.findall(r"\X", text))


class Chunker(Struct, frozen=True):
    size: int
    overlap: int = 0
    separators: tuple[str, ...] = SEPARATORS
    """The strongest first. Where none of them lets a chunk fit, it ends wherever it is full."""
    measure: Callable[[str], int] | None = None
    """Without one, the length is in code points."""
    at_headings: bool = False
    """Whether each section of Markdown is cut by itself."""

    def chunks(self, text: str) -> list[str]:
        separators = [each for each in self.separators if each]
        if "\r\n" in text:
            separators = [form for each in separators for form in dict.fromkeys((each.replace("\n", "\r\n"), each))]
        sections = _sections(text) if self.at_headings else [text]
        return [chunk for section in sections for chunk in self._cut(section, separators)]

    def _cut(self, text: str, separators: list[str]) -> Iterator[str]:
        start = covered = 0
        while fresh := _NOT_SPACE.search(text, covered):
            end = self._end(text, start, fresh.end(), separators)
            if end is None and start < covered:  # No word is broken for the sake of the overlap.
                end = self._end(text, covered, fresh.end(), separators)
                start = start if end is None else covered
            end = end or self._furthest(text, start)
            if end < fresh.end():  # There is no room for anything new.
                start = covered = fresh.start() if start == covered else covered
                continue
            yield text[start:end]
            start, covered = self._start_of_overlap(text, start, end, separators), end

    def _end(self, text: str, start: int, least: int, separators: list[str]) -> int | None:
        """Gives the last place that fits, at the strongest separator that has one from `least` on."""
        furthest = self._furthest(text, start)
        if furthest == len(text):
            return furthest
        for separator in separators:
            kept = _kept_of(separator)
            needed = len(separator[:kept].rstrip())  # White space that does not fit opens the next chunk.
            found = text.rfind(separator, start, furthest - needed + len(separator))
            if found >= 0 and (end := min(found + kept, furthest)) >= least:
                return end
        return None

    def _furthest(self, text: str, start: int) -> int:
        """A chunk has at least one character, even if that alone is too long."""
        if (measure := self.measure) is None:
            return min(start + self.size, len(text))
        fits, reach = 1, self.size
        while measure(text[start : start + reach]) <= self.size:
            if start + reach >= len(text):
                return len(text)
            fits, reach = reach, 2 * reach
        ends = range(start + fits + 1, start + reach)
        return start + fits + bisect_left(ends, True, key=lambda end: measure(text[start:end]) > self.size)

    def _start_of_overlap(self, text: str, start: int, end: int, separators: list[str]) -> int:
        """It is at a separator, unless the chunk has none."""
        if not self.overlap:
            return end
        if (measure := self.measure) is None:
            earliest = max(end - self.overlap, start + 1)
        else:
            starts = range(start + 1, end)
            earliest = start + 1 + bisect_left(starts, True, key=lambda at: measure(text[at:end]) <= self.overlap)
        if not any(text.find(separator, start, end) >= 0 for separator in separators):
            return earliest
        places = [end]
        for separator in separators:
            kept = _kept_of(separator)
            if (found := text.find(separator, max(earliest - kept, start), end)) >= 0:
                places.append(found + kept)
        return min(places)


def _kept_of(separator: str) -> int:
    """How much of it ends the chunk before. One such as a line break and `#` marks the start of what follows."""
    opens = separator[0] in "\r\n" and not separator.isspace()
    return len(separator) - len(separator.lstrip()) if opens else len(separator)


def _sections(text: str) -> list[str]:
    """A heading that has no text of its own stays with the next. A `#` in a code block starts nothing."""
    starts, fence, heading_end = [0], "", 0
    for found in re.finditer(_FENCE_OR_HEADING, text):
        if found[1] and not fence:
            fence = "" if "`" in found[2] else found[1]
        elif found[1]:
            fence = "" if found[1].startswith(fence) and not found[2].strip() else fence
        elif not fence:
            if _NOT_SPACE.search(text, heading_end, found.start()):
                starts.append(found.start())
            heading_end = found.end()
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]
