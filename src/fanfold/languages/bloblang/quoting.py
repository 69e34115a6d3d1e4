"""Strings in double quotes, with Go's escapes."""

from __future__ import annotations

import re

from fanfold.base.errors import ItemError

_CHARACTERS = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_ESCAPES = {character: "\\" + letter for letter, character in _CHARACTERS.items()}
_ESCAPE = rb"(?s)\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.?)"


def unescape(text: str) -> str:
    """`\\x` and octal escapes are bytes, so several may make up one character."""
    if "\\" not in text:
        return text
    return re.sub(_ESCAPE, _unescaped, text.encode(errors="replace")).decode(errors="replace")


def _unescaped(match: re.Match[bytes]) -> bytes:
    escape = match[1].decode(errors="replace")
    try:
        if len(escape) < 2:
            return _CHARACTERS[escape].encode()
        if escape[0] in "uU":
            return chr(int(escape[1:], 16)).encode()
        return bytes([int(escape[1:], 16) if escape[0] == "x" else int(escape, 8)])
    except (KeyError, ValueError, OverflowError):
        raise ItemError(f"unknown escape `\\{escape}`") from None


def quote(text: str) -> str:
    return '"' + "".join([_ESCAPES.get(character) or _printable(character) for character in text]) + '"'


def _printable(character: str) -> str:
    if character.isprintable():
        return character
    code = ord(character)
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
