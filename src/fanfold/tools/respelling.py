"""A misspelt field or ref can keep a dialect from reading on. With the nearest name in its place, it can."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from fanfold.base.diagnostics import Diagnostic
from fanfold.base.spans import Source, Span

_HIDES_OTHERS = re.compile(r"unknown (?:field|action|action ref) `(.+)`")
_NEAREST = re.compile(r"did you mean `(.+)`\?")
_MOST_ROUNDS = 5

FaultsOf = Callable[[Source], Sequence[Diagnostic]]


def with_hidden_faults(source: Source, faults_of: FaultsOf, rounds: int = _MOST_ROUNDS) -> list[Diagnostic]:
    """Nothing new is reported on a respelt line: there the guess may be at fault, and columns have moved."""
    faults = list(faults_of(source))
    lines = source.text.split("\n")
    respelt = {number: line for found in faults for number, line in _respelt(found, source.name, lines)}
    if not (respelt and rounds):
        return faults
    guess = Source(source.name, "\n".join(respelt.get(number, line) for number, line in enumerate(lines, 1)))
    known = {(*_place(found.span), found.message) for found in faults if found.span}
    for found in with_hidden_faults(guess, faults_of, rounds - 1):
        if found.span and found.span.line not in respelt and (*_place(found.span), found.message) not in known:
            faults.append(found)
    return faults


def _place(span: Span) -> tuple[int, int]:
    return span.line, span.column


def _respelt(found: Diagnostic, name: str, lines: list[str]) -> list[tuple[int, str]]:
    written, nearest = _HIDES_OTHERS.fullmatch(found.message), _NEAREST.fullmatch(found.cure or "")
    if not (written and nearest and found.span) or found.span.in_file().source.name != name:
        return []
    number, column = _place(found.span)
    before, rest = lines[number - 1][: column - 1], lines[number - 1][column - 1 :]
    return [(number, before + rest.replace(written[1], nearest[1], 1))] if written[1] in rest else []
