"""Regular expressions with RE2's syntax and meaning, which no text can make run away.

Python's `re` is several times faster to call, but it backtracks. It is used only for a pattern that means the same
in both, and only on text so short that its worst case is small.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.functions.backtracking import IGNORE_CASE, Bound, bound_of, tokens_of

_STEP_BUDGET = 1_000_000
_SPACE = r"\t\n\f\r "
_SPELLINGS = {"$": r"\Z", r"\z": r"\Z", r"\s": f"[{_SPACE}]", r"\S": f"[^{_SPACE}]"}


def _for_re(pattern: str) -> tuple[Any, Bound]:
    """The pattern as `re` spells it, if there is a bound."""
    ignores_case, pattern = pattern.startswith(IGNORE_CASE), pattern.removeprefix(IGNORE_CASE)
    tokens = [(kind, _respelled(kind, text)) for kind, text in tokens_of(pattern)]
    flags = re.ASCII | re.IGNORECASE * ignores_case
    if (pattern.isascii() or not ignores_case) and (bound := bound_of(tokens, flags, _STEP_BUDGET)).longest >= 0:
        with suppress(re.error):
            return re.compile("".join(text for _, text in tokens), flags), bound
    return None, Bound()


def _respelled(kind: str, token: str) -> str:
    if kind == "set":
        return re.sub(r"\\.", lambda escape: _SPACE if escape[0] == r"\s" else escape[0], token)
    return _SPELLINGS.get(token, token)


class Regex:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._heeds_case = IGNORE_CASE not in pattern  # Beyond ASCII, the two pair other letters.
        quick, bound = _for_re(pattern)
        self._quick: re.Pattern[str] = quick
        self._longest_quick, self._can_be_empty = bound.longest, bound.can_be_empty
        self.group_names: dict[str, int] = dict((quick or self._linear).groupindex)

    @cached_property
    def _linear(self) -> Any:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(self._pattern, options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise ItemError(f"not a valid RE2 regular expression: {cause}") from None

    @cached_property
    def group_keys(self) -> list[str]:
        """The name, or else the number, of the whole match and of each group."""
        names = {number: name for name, number in self.group_names.items()}
        count = (self._quick or self._linear).groups
        return [names.get(number, str(number)) for number in range(count + 1)]

    def search(self, text: str) -> re.Match[str] | None:
        return self.engine(text).search(text)

    def groups(self, text: str) -> Sequence[str | None] | None:
        """Gives the groups of the first match, if there is one. RE2's binding is faster on bytes."""
        engine: Any = self.engine(text)
        if engine is self._quick or not text.isascii():
            return found.groups() if (found := engine.search(text)) else None
        if (found := engine.search(text.encode())) is None:
            return None
        spans = map(found.span, range(1, len(self.group_keys)))
        return [text[start:end] if start >= 0 else None for start, end in spans]

    def engine(self, text: str) -> re.Pattern[str]:
        is_quick = len(text) <= self._longest_quick and (self._heeds_case or text.isascii())
        return self._quick if is_quick else self._linear

    def matches(self, text: str) -> Iterator[re.Match[str]]:
        """An empty match that touches the match before it does not count."""
        engine = self.engine(text)
        if self._can_be_empty:
            return _apart(self._quick_matches(text) if type(engine) is re.Pattern else engine.finditer(text))
        return engine.finditer(text)

    def _quick_matches(self, text: str) -> Iterator[re.Match[str]]:
        """`finditer` would look for a longer match where it has just found an empty one."""
        position = 0
        while position <= len(text) and (found := self._quick.search(text, position)):
            yield found
            position = found.end() + (not found[0])

    def replace(self, text: str, template: str) -> str:
        """In the template, `$1`, `$name` and `${name}` stand for groups and `$$` for a dollar."""
        is_literal = "$" not in template and "\\" not in template
        if is_literal and len(text) <= self._longest_quick and self._heeds_case and not self._can_be_empty:
            return self._quick.sub(template, text)
        pieces, position, parts = [], 0, _template_parts(template)
        for found in self.matches(text):
            pieces.append(text[position : found.start()])
            pieces += [literal or self._group(found, name) for literal, name in parts]
            position = found.end()
        return "".join(pieces) + text[position:]

    def _group(self, found: re.Match[str], name: str) -> str:
        number = int(name) if name.isdigit() else self.group_names.get(name)
        return "" if number is None or number > len(found.groups()) else found[number] or ""


def _apart(matches: Iterator[re.Match[str]]) -> Iterator[re.Match[str]]:
    end = -1
    for found in matches:
        if found.end() != end:
            yield found
        end = found.end()


@lru_cache(256)
def _template_parts(template: str) -> list[tuple[str, str]]:
    """Pairs of literal text and a group's name, of which one is empty."""
    found = re.findall(r"\$(\$)|\$\{(\w+)\}|\$(\w+)|([^$]+|\$)", template, re.ASCII)
    return [(dollar or text, braced or name) for dollar, braced, name, text in found]


@lru_cache(512)
def compile_regex(pattern: str) -> Regex:
    return Regex(pattern)
