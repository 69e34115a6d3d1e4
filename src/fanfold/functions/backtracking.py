"""Estimates the length of text up to which Python's backtracking `re` is sure to be quick on a pattern.

Only plain patterns are judged, whose syntax `re` and RE2 share.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import reduce
from itertools import dropwhile, islice, pairwise
from math import inf
from sys import maxsize, maxunicode

from msgspec import Struct

RegexTokens = list[tuple[str, str]]
"""The kind and the text of each part of a pattern."""

IGNORE_CASE = "(?i)"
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
_IN_UNICODE_CLASSES = "\N{NO-BREAK SPACE}\N{ARABIC-INDIC DIGIT ONE}é€"
"""A space, a digit, a letter and a character that is none of those."""


class Bound(Struct, frozen=True):
    longest: float = -1
    """The length of the longest text that can be searched within the budget."""
    can_be_empty: bool = True


def tokens_of(pattern: str) -> RegexTokens:
    return [(found.lastgroup or "", found[0]) for found in re.finditer(_TOKEN, pattern, re.ASCII)]


def bound_of(tokens: RegexTokens, flags: int, steps: int) -> Bound:
    """For a search that may take that many steps. One that is linear may take any number."""
    try:
        shape = _alternatives((tokens if flags & re.IGNORECASE else _with_runs(tokens, flags))[::-1])
    except (_NotSimple, re.error, RecursionError):
        return Bound()
    anchored = tokens[:1] == [("anchor", "^")] and all(kind != "or" for kind, _ in _outside_groups(tokens))
    work = shape.work + (not anchored)
    if work <= 1 and shape.choices <= 100:
        return Bound(inf, shape.can_be_empty)
    return Bound((steps / shape.choices) ** (1 / max(work, 1)) if shape.choices < steps else -1, shape.can_be_empty)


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
    """No bound is known."""


def _alternatives(tokens: RegexTokens) -> _Shape:
    """Consumes tokens from the end of the reversed list, up to a closing bracket."""
    options = [_sequence(tokens)]
    while tokens and tokens.pop()[0] == "or":
        options.append(_sequence(tokens))
    degree, work = max(shape.degree for shape in options), max(shape.work for shape in options)
    return _Shape(sum(shape.choices for shape in options), degree, work, any(shape.can_be_empty for shape in options))


def _sequence(tokens: RegexTokens) -> _Shape:
    whole = _Shape()
    while tokens and tokens[-1][0] not in ("or", "close"):
        kind = tokens.pop()[0]
        if kind in ("other", "repeat", "run"):
            raise _NotSimple
        shape = _alternatives(tokens) if kind == "open" else _Shape(can_be_empty=kind == "anchor")
        if tokens and tokens[-1][0] in ("repeat", "run"):
            shape = _repeated(shape, *tokens.pop(), is_last=not tokens)
        if shape.choices > maxsize:
            raise _NotSimple
        whole = whole.then(shape)
    return whole


def _repeated(shape: _Shape, kind: str, repeat: str, *, is_last: bool) -> _Shape:
    if repeat[0] == "?" and not shape.can_be_empty:
        return _Shape(shape.choices + 1, shape.degree, shape.work)
    counts = [int(count) for count in re.findall(r"\d+", repeat)]
    can_be_empty = repeat[0] == "*" or counts[:1] == [0]
    if counts and ",}" not in repeat and not shape.can_be_empty:
        most = reduce(_Shape.then, [shape] * counts[-1], _Shape())
        return _Shape(most.choices * (abs(counts[-1] - counts[0]) + 1), most.degree, most.work, can_be_empty)
    if shape != _Shape(can_be_empty=False):
        raise _NotSimple
    if is_last:  # Nothing after it can fail, so it never backtracks.
        return _Shape(can_be_empty=can_be_empty)
    return _Shape(1, 0 if kind == "run" else 1, 1, can_be_empty)


def _with_runs(tokens: RegexTokens, flags: int) -> RegexTokens:
    """A run is a repeat that cannot match what must follow it, as in `\\S+ `: only its longest match leads anywhere."""
    kinds, marked = [kind for kind, _ in tokens], [*tokens]
    every_group_is_required = "or" not in kinds and ("close", "repeat") not in pairwise(kinds)
    skipped = ("close", "open") if every_group_is_required else ("close",)
    for at, (before, kind) in enumerate(pairwise(kinds), 1):
        if kind == "repeat" and before in _ONE_CHARACTER:
            following = list(islice(dropwhile(lambda token: token[0] in skipped, tokens[at + 1 :]), 2))
            if following and _stops_before(flags, tokens[at - 1][1], *following):
                marked[at] = ("run", tokens[at][1])
    return marked


def _stops_before(flags: int, repeated: str, following: tuple[str, str], after: tuple[str, str] = ("", "")) -> bool:
    kind, text = following
    is_optional = after[0] == "repeat" and after[1].startswith(("*", "?", "{0"))
    if is_optional or kind not in _ONE_CHARACTER:
        return text in (r"\Z", "$") and not is_optional
    if not (flags & re.ASCII or (repeated + text).isascii()):
        return False
    # If two classes overlap, the overlap starts at or just after a character that one of them names, or in ASCII.
    edges = {*range(129), *(min(ord(named) + step, maxunicode) for named in repeated + text for step in (0, 1))}
    return not re.search(f"(?={repeated}){text}", "".join(map(chr, edges)) + _IN_UNICODE_CLASSES, flags)


def _outside_groups(tokens: RegexTokens) -> Iterator[tuple[str, str]]:
    depth = 0
    for token in tokens:
        depth += (token[0] == "open") - (token[0] == "close")
        if not depth:
            yield token
