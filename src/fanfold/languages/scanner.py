"""A cursor over an expression's text, which the three recursive-descent parsers share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.spans import Span, source_of

_DEEPEST_NESTING = 48  # Parsing, lowering and compiling all recurse.
_NEXT_WORD = re.compile(r"\w+|\S")


class TextScanner:
    def __init__(self, text: str) -> None:
        self.source = source_of(text)
        self.text = self.source.text
        self.position = 0
        self._depth = 0

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def sees(self, literal: str | tuple[str, ...]) -> bool:
        return self.text.startswith(literal, self.position)

    def take(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.position)
        if found:
            self.position += len(literal)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Takes what the pattern matches here."""
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def expect(self, literal: str, hint: str | None = None) -> None:
        if not self.take(literal):
            raise self.expected(f"`{literal}`", hint)

    def span_from(self, start: int) -> Span:
        return Span(self.source, start, self.position)

    def expected(self, what: str, hint: str | None = None) -> FlowError:
        word = _NEXT_WORD.match(self.text, self.position)
        if word:
            found = f"`{word[0]}`"
        elif not self.text[self.position :].strip():
            found = "the end"
        else:
            found = "the end of the line" if self.sees(("\n", "\r")) else "a space"
        span = Span(self.source, self.position, word.end() if word else self.position + 1)
        return flow_error(f"expected {what}, found {found}", span, hint)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Wraps each recursion of the grammar."""
        if self._depth >= _DEEPEST_NESTING:
            raise flow_error(f"nested more than {_DEEPEST_NESTING} levels deep", self.span_from(self.position))
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
