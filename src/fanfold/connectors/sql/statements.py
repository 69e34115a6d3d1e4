"""What is asked of a database, as plain data. A statement's text comes from the flow alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal
from urllib.parse import unquote

from msgspec import Struct

from fanfold.base.secrets import keep_secret

Driver = Literal["sqlite", "postgres"]

MOST_CONNECTIONS = 8
_NOT_CODE = (
    r"""(?<!\w)[eE]'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
    r"|(?P<quote>\$(?:[A-Za-z_]\w*)?\$).*?(?P=quote)"
)
"""Literals, quoted names and comments, in which nothing is a placeholder."""
_PASSWORDS = (
    r"://[^/:@]*:([^/]+)@",
    r"[?&]\w*password=([^&]+)",
    r"(?:^|\s)\w*password\s*=\s*(?:'((?:\\.|[^'\\])*)'|(\S+))",
)


class Database(Struct, frozen=True):
    driver: Driver
    dsn: str
    setup: tuple[str, ...] = ()
    """Scripts to run before its first use. One that fails draws a warning."""
    most_open: int = MOST_CONNECTIONS


class Statement(Struct, frozen=True):
    database: Database
    text: str
    values: Sequence[Any] = ()


class Transaction(Struct, frozen=True):
    database: Database
    statements: Sequence[Sequence[Any]]
    """Each is a text and its values."""


def keep_dsn_secret(dsn: str) -> str:
    """Masks the password of a URL or of `key=value` pairs from now on."""
    for match in (match for pattern in _PASSWORDS for match in re.finditer(pattern, dsn)):
        password = match[match.lastindex or 0]
        keep_secret(password)
        keep_secret(unquote(password))
    return str(dsn)


def _placeholder(driver: Driver, number: int) -> str:
    return f"${number}" if driver == "postgres" else "?"


def with_positional_values(driver: Driver, text: str) -> str:
    """Each `?` becomes the driver's placeholder, and `??` a question mark."""
    numbers = count(1)

    def replaced(match: re.Match[str]) -> str:
        return _placeholder(driver, next(numbers)) if match[0] == "?" else "?" if match[0] == "??" else match[0]

    return re.sub(rf"{_NOT_CODE}|\?\??", replaced, text, flags=re.DOTALL)


def with_named_values(driver: Driver, text: str) -> tuple[str, tuple[str, ...]]:
    """Each `:name` becomes the driver's placeholder. Also gives the names, in order."""
    names: list[str] = []

    def replaced(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        names.append(match["name"])
        return _placeholder(driver, len(names))

    return re.sub(rf"{_NOT_CODE}|(?<![:\w]):(?P<name>[A-Za-z_]\w*)", replaced, text, flags=re.DOTALL), tuple(names)
