"""The words and literals that expressions and paths share."""

from __future__ import annotations

import re

from fanfold.base.diagnostics import flow_error
from fanfold.base.exact_floats import read_float
from fanfold.languages.scanner import TextScanner

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SPACE = re.compile(r"\s*")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)


class TracecatTokens(TextScanner):
    def skip_space(self) -> int:
        """Gives the position after it."""
        self.match(_SPACE)
        return self.position

    def symbol(self, literal: str) -> bool:
        self.skip_space()
        return self.take(literal)

    def require(self, literal: str, hint: str | None = None) -> None:
        self.skip_space()
        self.expect(literal, hint)

    def word(self, word: str) -> bool:
        found = NAME.match(self.text, self.skip_space())
        return found is not None and found[0] == word and self.take(word)

    def name(self, what: str, pattern: re.Pattern[str] = NAME) -> str:
        if found := self.match(pattern):
            return found[0]
        raise self.expected(what)

    def string(self) -> str | None:
        """There are no escapes: a backslash keeps the next quote from closing the string, and both stay."""
        if not self.sees(("'", '"')):
            return None
        if found := self.match(_STRING):
            return found[0][1:-1]
        raise flow_error("this string is never closed", self.source.span(self.position))

    def number(self, pattern: re.Pattern[str]) -> int | float | None:
        if not (found := self.match(pattern)):
            return None
        try:
            return read_float(found[0]) if "." in found[0] else int(found[0])
        except ValueError:
            raise flow_error("this number has too many digits", self.span_from(found.start())) from None
