"""Reads numbers, strings and regular expressions."""

from __future__ import annotations

import re
from collections.abc import Callable

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.languages.starlang.decimals import parse_number
from fanfold.languages.starlang.syntax import InterpolatedString, Literal, Name, Syntax
from fanfold.languages.starlang.tokens import WORD, StarlangTokens
from fanfold.languages.starlang.values import regex_of

QUOTES = ('"', "'")
DOLLARS = re.compile(r"\${1,3}")

_CONSTANTS = {"null": None, "true": True, "false": False}
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,9})?")
_REGEX = re.compile(r"/(?:[^/\\\n]|\\.)++/")
_PLAIN = {quote: re.compile(rf"[^{quote}\\$]+") for quote in QUOTES}
_CODE_UNITS = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", **{same: same for same in "\"'\\$/"}}


def read_scalar(tokens: StarlangTokens) -> Literal | None:
    """A literal other than a string, if one is next."""
    start, word = tokens.position, tokens.next_word
    if word in _CONSTANTS and tokens.accept(word):
        return Literal(tokens.since(start), _CONSTANTS[word])
    try:
        if number := tokens.token(_NUMBER):
            if tokens.since(start).end == tokens.position and tokens.next_word:
                raise tokens.expected("a space or an operator after the number")
            return Literal(tokens.since(start), parse_number(number))
        if pattern := tokens.token(_REGEX):
            return Literal(tokens.since(start), regex_of(pattern[1:-1]))
    except ItemError as error:
        raise flow_error(error.message, tokens.since(start)) from None
    return None


def read_string(tokens: StarlangTokens, expression: Callable[[], Syntax]) -> Syntax:
    start, quote = tokens.position, tokens.text[tokens.position]
    tokens.take(quote)
    parts: list[Syntax] = []
    while not tokens.accept(quote):
        if tokens.at_end:
            raise flow_error("this string is never closed", tokens.source.span(start, start + 1), f"add a {quote}")
        parts.append(_interpolation(tokens, expression) if tokens.sees("$") else _characters(tokens, quote))
    texts = [part.value for part in parts if isinstance(part, Literal) and type(part.value) is str]
    span = tokens.since(start)
    return Literal(span, "".join(texts)) if len(texts) == len(parts) else InterpolatedString(span, tuple(parts))


def _interpolation(tokens: StarlangTokens, expression: Callable[[], Syntax]) -> Syntax:
    start = tokens.position
    if tokens.accept("$("):
        value = expression()
        tokens.expect(")")
        return value
    tokens.match(DOLLARS)
    word = tokens.match(WORD) if tokens.position == start + 1 else None
    return Name(tokens.span_from(start), word[0] if word else tokens.text[start : tokens.position])


def _characters(tokens: StarlangTokens, quote: str) -> Literal:
    start = tokens.position
    plain = tokens.match(_PLAIN[quote])
    text = plain[0] if plain else _escape(tokens)
    return Literal(tokens.span_from(start), text)


def _escape(tokens: StarlangTokens) -> str:
    start = tokens.position
    if units := tokens.match(_CODE_UNITS):
        try:
            return bytes.fromhex(units[0].replace("\\u", "")).decode("utf-16-be")
        except UnicodeDecodeError:
            raise flow_error("half of a surrogate pair is not a character", tokens.span_from(start)) from None
    letter = tokens.text[start + 1 : start + 2]
    tokens.position += 1 + len(letter)
    if letter not in _ESCAPES:
        raise flow_error(f"unknown escape `\\{letter}`", tokens.span_from(start), "write `\\\\` for a backslash")
    return _ESCAPES[letter]
