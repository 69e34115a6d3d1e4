"""Finds errors that an earlier one hides, by replacing each misspelt name with a guess and loading again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fanfold.base.diagnostics import Diagnostic, FlowError
from fanfold.base.located_yaml import Map, read_yaml, span_of
from fanfold.base.spans import SourceText, Span

_RESPELT = ("field", "action", "action ref")
_NAMING = ("ref", "action", "id", "label")
"""Other lines depend on the values of these fields, so no guess will do."""
_NEAREST = re.compile(r"did you mean `(.+)`\?")
_ANY_VALUE = "1"
"""It is a number, a text, and an expression in each language."""
_MOST_ROUNDS = 8

Diagnose = Callable[[SourceText], Sequence[Diagnostic]]
_Guess = tuple[Span, str]


def with_hidden_errors(source: SourceText, diagnose: Diagnose) -> list[Diagnostic]:
    latest = diagnose(source)
    diagnostics, guessed = {_identity(found): found for found in latest}, list[Span]()
    for _ in range(_MOST_ROUNDS):
        guesses = [guess for found in latest if (guess := _guess(found, source.name))]
        if not guesses:
            break
        guessed += [span for span, _ in guesses]
        latest = diagnose(_changed(guesses))
        diagnostics |= {_identity(found): found for found in latest if not _may_come_of(guessed, found)}
    return list(diagnostics.values())


def _may_come_of(guessed: list[Span], found: Diagnostic) -> bool:
    """Whether it is on the line of a guess, or names a field that was left out, or is about a whole map."""
    if found.span is None or _is_of_a_map(found.span.in_file()):
        return True
    return any(
        found.span.line in _lines(span) or f"`{_text(span).partition(':')[0]}`" in found.message for span in guessed
    )


def _identity(found: Diagnostic) -> tuple[str, str]:
    return str(found.span), found.message


def _guess(found: Diagnostic, file: str) -> _Guess | None:
    """The nearest name; or any value for a wrong one; or, if that is wrong too, the field left out."""
    span = found.span and found.span.in_file()
    if span is None or span.source.name != file:
        return None
    kind, name = found.unknown or ("", "")
    if kind in _RESPELT and (nearest := _NEAREST.fullmatch(found.hint or "")):
        at = span.source.text.find(name, span.start, span.end)
        return (span.source.span(at, at + len(name)), nearest[1]) if at >= 0 else None
    for key, value, written in _fields(span.source):
        whole = span.source.span(key.start, written.end)
        if kind == "field" and key == span:
            return whole, ""
        is_scalar = not isinstance(value, dict | list) and "expected a list" not in found.message
        if written.contains(span) and is_scalar and _text(key) not in _NAMING:
            return (whole, "") if _text(written) == _ANY_VALUE else (written, _ANY_VALUE)
    return None


def _is_of_a_map(span: Span) -> bool:
    return any(isinstance(value, Map) and value.span == span for value in _values(_document(span.source)))


def _fields(source: SourceText) -> Iterator[tuple[Span, Any, Span]]:
    """Where each key is, its value, and where that is."""
    for value in _values(_document(source)):
        if isinstance(value, Map):
            yield from ((span_of(key, value.span), value[key], value.spans[key]) for key in value)


def _document(source: SourceText) -> Any:
    with suppress(FlowError):
        return read_yaml(source)


def _values(value: Any) -> Iterator[Any]:
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values(inner)


def _text(span: Span) -> str:
    return span.source.text[span.start : span.end]


def _lines(span: Span) -> range:
    return range(span.line, span.line + _text(span).rstrip().count("\n") + 1)


def _changed(guesses: list[_Guess]) -> SourceText:
    """Every other line stays where and as it was."""
    source = guesses[0][0].source
    text, untouched = source.text, len(source.text)
    for span, guess in sorted(guesses, key=lambda guess: -guess[0].start):
        end = span.start + len(_text(span).rstrip())
        if end <= untouched and span.source is source:
            breaks = "\n" * text.count("\n", span.start, end)
            text, untouched = text[: span.start] + guess + breaks + text[end:], span.start
    return SourceText(source.name, text)
