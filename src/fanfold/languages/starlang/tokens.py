"""Words, symbols and type annotations. Whatever takes a token also takes the blanks and comments after it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import Span
from fanfold.languages.scanner import TextScanner

T = TypeVar("T")

WORD = re.compile(r"[^\W\d]\w*")
EQUALS = re.compile("=(?!=)")
DECLARING = frozenset({"var", "fun", "input", "output", "import"})
RESERVED = DECLARING | {"if", "else", "case", "do", "default", "as", "is", "and", "or", "not", "true", "false", "null"}

_BLANKS = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_TYPE_NAME = re.compile(r"""\w+(?:::\w+)*|"[^"]*"|'[^']*'""")
_TYPE_BRACKET = re.compile(r"->|[<({\[>)}\]]")


class StarlangTokens(TextScanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._token_end = 0
        self.skip_blanks()

    def skip_blanks(self) -> None:
        self._token_end = self.position
        self.match(_BLANKS)
        if self.sees("/*"):
            raise flow_error(
                "this comment is never closed", self.source.span(self.position, self.position + 2), "add `*/`"
            )

    def since(self, start: int) -> Span:
        """From there to the end of the last token."""
        return self.source.span(start, max(self._token_end, start + 1))

    @property
    def on_same_line(self) -> bool:
        """Whether a token follows the last one on its line."""
        return not self.at_end and "\n" not in self.text[self._token_end : self.position]

    def token(self, pattern: re.Pattern[str]) -> str | None:
        found = self.match(pattern)
        if found:
            self.skip_blanks()
        return found[0] if found else None

    def accept(self, symbol: str) -> bool:
        found = self.take(symbol)
        if found:
            self.skip_blanks()
        return found

    def require(self, symbol: str, hint: str | None = None) -> None:
        self.expect(symbol, hint)
        self.skip_blanks()

    @property
    def next_word(self) -> str | None:
        found = WORD.match(self.text, self.position)
        return found[0] if found else None

    def keyword(self, word: str) -> bool:
        return self.next_word == word and self.accept(word)

    def name(self, what: str = "a name") -> str:
        word = self.next_word
        if word is None or word in RESERVED:
            raise self.expected(what, f"`{word}` is a reserved word" if word else None)
        self.accept(word)
        return word

    def listed(self, item: Callable[[], T], closing: str) -> tuple[T, ...]:
        """Items with commas between them, and maybe after the last."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if not self.accept(",") and not self.sees(closing):
                raise self.expected(f"`,` or `{closing}`")
        return tuple(items)

    def looks_like(self, read: Callable[[], bool]) -> bool:
        """Reads ahead, and comes back."""
        saved = self.position, self._token_end
        found = read()
        self.position, self._token_end = saved
        return found

    def skip_annotation(self) -> bool:
        """Passes over `: Type`, if it is there. False if no type follows the colon."""
        if not self.accept(":"):
            return True
        while True:
            callable_type = self.sees("(")
            if not (self.token(_TYPE_NAME) or self.skip_brackets("({[")):
                return False
            self.skip_brackets("<")
            self.accept("?")
            if not (self.accept("|") or self.accept("&") or (callable_type and self.accept("->"))):
                return True

    def skip_brackets(self, openings: str) -> bool:
        if not self.sees(tuple(openings)):
            return False
        depth = 0
        for bracket in _TYPE_BRACKET.finditer(self.text, self.position):
            depth += (bracket[0] in "<({[") - (bracket[0] in ">)}]")
            if not depth:
                self.position = bracket.end()
                self.skip_blanks()
                return True
        return False
