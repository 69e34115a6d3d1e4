"""Regular expressions with RE2's syntax and meaning, which no text can make run away.

Python's `re` is several times faster to call, but it backtracks. It is used only for a pattern that means the same
in both, and only on text so short that its worst case is small.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import dropwhile, islice, pairwise
from math import inf
from sys import maxunicode
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError

_STEP_BUDGET = 1_000_000
_PUNCTUATION = r"\\[ -/:-@\[-`{-~]"
_TOKEN = rf"""(?sx)
    (?P<repeat>(?:[*+?]|\{{(?:0|[1-9]\d?)(?:,(?:[1-9]\d?)?)?\}})\??)
  | (?P<open>\((?:\?:|\?P<[A-Za-z_]\w*>|(?!\?)))
  | (?P<close>\)) | (?P<or>\|) | (?P<anchor>[$^]|\\[Azb])
  | (?P<set>\[\^?+(?:\\[dwnrtf]|(?<!-)\\s(?!-[^\]])|{_PUNCTUATION}|(?!--|&&|~~|\|\|)[^\[\]\\])++\])
  | (?P<character>\\[dDwWsSnrtf]|{_PUNCTUATION}|[^\\\[{{(])
  | (?P<other>.)
"""
_ONE_CHARACTER = ("character", "set")
_IGNORE_CASE = "(?i)"
_SPACE = r"\t\n\f\r "
_SPELLINGS = {"$": r"\Z", r"\z": r"\Z", r"\s": f"[{_SPACE}]", r"\S": f"[^{_SPACE}]"}


class _Shape(Struct):
    """Bounds on the backtracking of a pattern from one position, in text of length n.

    It matches in at most `choices * n**degree` ways that are worth going on from, and takes about
    `choices * n**work` steps to try them all.
    """

    choices: int = 1
    degree: int = 0
    work: int = 0
    can_be_empty: bool = True

    def then(self, other: _Shape) -> _Shape:
        work, can_be_empty = max(self.work, self.degree + other.work), self.can_be_empty and other.can_be_empty
        return _Shape(self.choices * other.choices, self.degree + other.degree, work, can_be_empty)


class _NotSimple(Exception):
    """The pattern is left to RE2."""


def _alternatives(tokens: list[tuple[str, str]]) -> _Shape:
    """Consumes tokens from the end of the reversed list, up to a closing bracket."""
    options = [_sequence(tokens)]
    while tokens and tokens.pop()[0] == "or":
        options.append(_sequence(tokens))
    degree, work = max(shape.degree for shape in options), max(shape.work for shape in options)
    return _Shape(sum(shape.choices for shape in options), degree, work, any(shape.can_be_empty for shape in options))


def _sequence(tokens: list[tuple[str, str]]) -> _Shape:
    whole = _Shape()
    while tokens and tokens[-1][0] not in ("or", "close"):
        kind = tokens.pop()[0]
        if kind in ("other", "repeat", "run"):
            raise _NotSimple
        shape = _alternatives(tokens) if kind == "open" else _Shape(can_be_empty=kind == "anchor")
        if tokens and tokens[-1][0] in ("repeat", "run"):
            shape = _repeated(shape, *tokens.pop(), is_last=not tokens)
        whole = whole.then(shape)
    return whole


def _repeated(shape: _Shape, kind: str, repeat: str, *, is_last: bool) -> _Shape:
    if repeat[0] == "?" and not shape.can_be_empty:
        return _Shape(shape.choices + 1, shape.degree, shape.work)
    if shape != _Shape(can_be_empty=False):
        raise _NotSimple
    counts = [int(count) for count in re.findall(r"\d+", repeat)]
    can_be_empty = repeat[0] == "*" or counts[:1] == [0]
    if counts and ",}" not in repeat:
        return _Shape(abs(counts[-1] - counts[0]) + 1, can_be_empty=can_be_empty)
    if is_last:  # Nothing after it can fail, so it never backtracks.
        return _Shape(can_be_empty=can_be_empty)
    return _Shape(1, 0 if kind == "run" else 1, 1, can_be_empty)


def _mark_runs(tokens: list[tuple[str, str]]) -> None:
    """A run is a repeat that cannot match what must follow it, as in `\\S+ `: only its longest match leads anywhere."""
    kinds = [kind for kind, _ in tokens]
    every_group_is_required = "or" not in kinds and ("close", "repeat") not in pairwise(kinds)
    skipped = ("close", "open") if every_group_is_required else ("close",)
    for at, (before, kind) in enumerate(pairwise(kinds), 1):
        if kind == "repeat" and before in _ONE_CHARACTER:
            following = list(islice(dropwhile(lambda token: token[0] in skipped, tokens[at + 1 :]), 2))
            if following and _stops_before(tokens[at - 1][1], *following):
                tokens[at] = ("run", tokens[at][1])


def _stops_before(repeated: str, following: tuple[str, str], after: tuple[str, str] = ("", "")) -> bool:
    kind, text = following
    is_optional = after[0] == "repeat" and after[1].startswith(("*", "?", "{0"))
    if is_optional or kind not in _ONE_CHARACTER:
        return text == r"\Z" and not is_optional
    # If two classes overlap, the overlap starts at or just after a character that one of them names, or in ASCII.
    edges = {*range(129), *(min(ord(named) + step, maxunicode) for named in repeated + text for step in (0, 1))}
    return not re.search(f"(?={repeated}){text}", "".join(map(chr, edges)), re.ASCII)


def _for_re(pattern: str) -> tuple[re.Pattern[str], _Shape]:
    ignores_case, pattern = pattern.startswith(_IGNORE_CASE), pattern.removeprefix(_IGNORE_CASE)
    if ignores_case and not pattern.isascii():
        raise _NotSimple
    written = [(found.lastgroup or "", found[0]) for found in re.finditer(_TOKEN, pattern, re.ASCII)]
    tokens = [(kind, _respelled(kind, text)) for kind, text in written]
    if not ignores_case:
        _mark_runs(tokens)
    shape = _alternatives(tokens[::-1])
    anchored = pattern.startswith("^") and all(kind != "or" for kind, _ in _outside_groups(tokens))
    shape.work += not anchored
    return re.compile("".join(text for _, text in tokens), re.ASCII | re.IGNORECASE * ignores_case), shape


def _outside_groups(tokens: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    depth = 0
    for token in tokens:
        depth += (token[0] == "open") - (token[0] == "close")
        if not depth:
            yield token


def _respelled(kind: str, token: str) -> str:
    if kind == "set":
        return re.sub(r"\\.", lambda escape: _SPACE if escape[0] == r"\s" else escape[0], token)
    return _SPELLINGS.get(token, token)


class Regex:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._longest_quick: float = -1
        self._can_be_empty = True
        self._heeds_case = _IGNORE_CASE not in pattern  # Beyond ASCII, the two pair other letters.
        try:
            self._quick, shape = _for_re(pattern)
        except (_NotSimple, re.error, RecursionError):
            self.group_names: dict[str, int] = dict(self._linear.groupindex)
            return
        self.group_names, self._can_be_empty = dict(self._quick.groupindex), shape.can_be_empty
        if shape.work <= 1 and shape.choices <= 100:
            self._longest_quick = inf
        elif shape.choices < _STEP_BUDGET:
            self._longest_quick = (_STEP_BUDGET / shape.choices) ** (1 / max(shape.work, 1))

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
        count = (self._linear if self._longest_quick < 0 else self._quick).groups
        return [names.get(number, str(number)) for number in range(count + 1)]

    def search(self, text: str) -> re.Match[str] | None:
        return self.engine(text).search(text)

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
