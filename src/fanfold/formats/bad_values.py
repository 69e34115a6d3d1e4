"""Finds the values of a JSON document that cannot be read, so that each costs only the element that it is in.

A bad value is a word such as `NaN`, a broken string, or a value that is nested too deeply. The brackets, commas and
colons around it must be sound, since nothing else tells where an element ends.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from math import inf
from typing import Any, NoReturn

import msgspec

from fanfold.base.errors import ItemError

_SOUND_STRING = rb'"[ !#-\[\]-~]*+"'
_SOUND_WORD = rb"(?:true|false|null|-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?)(?![-+.\w])"
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_DOUBTFUL = rb'(?P<opener>[\[{])|(?P<closer>[\]}])|(?P<word>[-+.\w]++)|(?P<string>%s)|(?P<cut>".*)' % _STRING
_TOKEN = rb"(?s)(?:[\s,:]++|%s|%s)*+(?:%s)" % (_SOUND_STRING, _SOUND_WORD, _DOUBTFUL)
"""Passes over what is plainly sound, and takes the next bracket or doubtful value."""
_ESCAPE = rb'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_COLON = rb"\s*:"
_CUT = "a string that does not end"
_TOO_DEEP = "a value beyond the nesting depth limit"
_SHOWN_BYTES = 1000
SAFE_DEPTH = 250
"""Where a value is nested too deeply to be read, what lies deeper than this is one bad value."""

existing: set[int] = set()
"""The ids of this process's bad values. While there are none, a split need not look into its elements."""


class BadValue:
    """Stands in a document for a value that could not be read. Whatever uses or writes it fails with the cause."""

    def __init__(self, text: str, message: str) -> None:
        self.text, self.message = text, message
        existing.add(id(self))

    def __del__(self, forget: Any = existing.discard) -> None:
        forget(id(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return BadValue, (self.text, self.message)

    def error(self) -> ItemError:
        return ItemError(self.message, kind="input")

    def refuse(self) -> NoReturn:
        raise self.error()

    def __eq__(self, other: object) -> NoReturn:
        self.refuse()

    __hash__ = object.__hash__
    # The text of a list or an object is made of the `repr` of its parts.
    __json__ = __bool__ = __str__ = __repr__ = __float__ = __int__ = __len__ = refuse


def bad_value_in(value: Any) -> BadValue | None:
    """The first one at any depth."""
    unseen = [value] if existing else []
    while unseen:
        value = unseen.pop()
        if type(value) is BadValue:
            return value
        if type(value) in (dict, list, tuple):
            unseen += reversed(value.values() if type(value) is dict else value)
    return None


def bad_values_as_text(value: Any) -> Any:
    """Gives the value for a report, with the text of each bad value in its place."""
    if bad_value_in(value) is None:
        return value
    copies: list[Any] = [top := [value]]
    while copies:
        container = copies.pop()
        for key, entry in container.items() if type(container) is dict else enumerate(container):
            if type(entry) is BadValue:
                container[key] = entry.text
            elif type(entry) in (dict, list, tuple):
                container[key] = dict(entry) if type(entry) is dict else list(entry)
                copies.append(container[key])
    return top[0]


def refuse_bad_element(element: Any) -> None:
    if (found := bad_value_in(element)) is not None:
        error = found.error()
        error.is_unreadable = True
        raise error


class Flaw(msgspec.Struct, frozen=True):
    """The place of a bad value in a text, and what is wrong with it."""

    start: int
    end: int
    cause: str


def find_flaws(text: bytes, deepest: float = inf) -> Iterator[Flaw]:
    """They come in order. The text may stop anywhere, and nothing is found after the end of its first value."""
    depth, deep_start = 0, 0
    for token in iter(re.compile(_TOKEN).scanner(text).match, None):  # type: ignore[attr-defined]
        kind, end = token.lastgroup, token.end()
        if kind == "opener":
            depth += 1
            deep_start = end - 1 if depth == deepest + 1 else deep_start
        elif kind == "closer":
            depth -= 1
            if depth == deepest:
                yield Flaw(deep_start, end, _TOO_DEEP)
        elif kind == "cut" and depth <= deepest:
            yield Flaw(token.start(kind), end, _CUT)
        elif depth <= deepest and (cause := _cause(token[kind])):
            yield Flaw(token.start(kind), end, cause)
        if depth <= 0:
            return
    if depth > deepest and text.find(b"\n", deep_start) < 0:  # Brackets that stay open must not take in other lines.
        yield Flaw(deep_start, len(text), _TOO_DEEP)


def _cause(token: bytes) -> str | None:
    if not token.startswith(b'"'):
        return f"`{token[:40].decode()}`"
    try:
        msgspec.json.decode(token)
    except (msgspec.DecodeError, UnicodeError):
        return f"{_fault_in_string(token)}, in the string"
    return None


def _fault_in_string(token: bytes) -> str:
    if token.decode(errors="ignore").encode() != token:
        return "bytes that are not UTF-8"
    if min(token) < ord(" "):
        return "a control character"
    return "a bad escape" if b"\\" in re.sub(_ESCAPE, b"", token) else "half of a surrogate pair"


def masked(text: bytes) -> bytes:
    """The text with a sound value of the same length in place of each flaw, so that its structure can be checked."""
    result = bytearray(text)
    for flaw in find_flaws(text, SAFE_DEPTH):
        quote = b'"' * text.startswith(b'"', flaw.start)
        closing = b"" if flaw.cause == _CUT else quote
        result[flaw.start : flaw.end] = quote.ljust(flaw.end - flaw.start - len(closing), b"1") + closing
    return bytes(result)


def decode_around_flaws(text: bytes, decode: Callable[[bytes], Any], offset: int, name: str) -> Any:
    """Gives the value with a BadValue for each flaw. `offset` is where the text starts in the input of that name."""
    try:
        return _decode_around(text, find_flaws(text), decode, offset, name)
    except RecursionError:
        return _decode_around(text, find_flaws(text, SAFE_DEPTH), decode, offset, name)


def _decode_around(text: bytes, flaws: Iterator[Flaw], decode: Callable[[bytes], Any], offset: int, name: str) -> Any:
    """Each flaw is decoded as a string that nothing else in the text equals, which is then replaced."""
    prefix, pieces, position = os.urandom(16).hex(), [], 0
    bad_values: dict[str, BadValue] = {}
    for flaw in flaws:
        found = text[flaw.start : flaw.end]
        is_string = found.startswith(b'"')
        shown = (found[1:-1] if is_string else found)[:_SHOWN_BYTES].decode(errors="backslashreplace")
        message = f"{name}{': ' * bool(name)}not valid JSON: {flaw.cause} at byte {offset + flaw.start:,}"
        bad_values[placeholder := f"{prefix}{flaw.start}"] = BadValue(shown, message)
        if is_string or not re.compile(_COLON).match(text, flaw.end):  # A key without quotes is broken structure.
            pieces += [text[position : flaw.start], f'"{placeholder}"'.encode()]
            position = flaw.end
    holder = [decode(b"".join([*pieces, text[position:]]))]
    _put_in_place(holder, bad_values)
    return holder[0]


def _put_in_place(top: list[Any], bad_values: dict[str, BadValue]) -> None:
    """An entry with a bad key gets the key's text as its key, and the BadValue as its value."""
    containers: list[Any] = [top]
    while containers:
        container = containers.pop()
        if type(container) is dict and not bad_values.keys().isdisjoint(container):
            entries = [(bad_values[key].text, key) if key in bad_values else (key, container[key]) for key in container]
            container.clear()
            container.update(entries)
        for key, value in container.items() if type(container) is dict else enumerate(container):
            if type(value) is str:
                container[key] = bad_values.get(value, value)
            elif type(value) in (dict, list):
                containers.append(value)
