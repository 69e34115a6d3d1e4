"""Defines databases, statements and transactions as plain data. A statement's text comes from the flow alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, Literal
from urllib.parse import unquote

from msgspec import Struct

from fanfold.base.secrets import keep_secret

SqlDriver = Literal["sqlite", "postgres"]
SqlText = str | tuple[str, ...]
"""What is run for a row: one statement, or a transaction, in which case the row has the values of each statement."""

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
_ADDRESS = r"\b(?:host|hostaddr|port|dbname|service)=\S+"


class SqlDatabase(Struct, frozen=True):
    driver: SqlDriver
    dsn: str
    setup: tuple[str, ...] = ()
    """Scripts to run before its first use. One that fails draws a warning."""
    most_open: int = MOST_CONNECTIONS

    @property
    def identity(self) -> list[str]:
        """Which database it is, without the password."""
        dsn = self.dsn
        for pattern in _PASSWORDS:
            dsn = re.sub(pattern, _without_password, dsn)
        return [self.driver, dsn]

    @property
    def name(self) -> str:
        """What messages call it."""
        dsn = self.identity[1]
        if self.driver == "sqlite":
            return f"SQLite at {dsn.partition('?')[0].removeprefix('file:')}"
        if "://" in dsn:
            return f"PostgreSQL at {dsn.partition('://')[2].rpartition('@')[2].partition('?')[0]}"
        return f"PostgreSQL at {' '.join(re.findall(_ADDRESS, dsn)) or 'its default address'}"


class Statement(Struct, frozen=True):
    database: SqlDatabase
    text: str
    values: Sequence[Any] = ()

    @property
    def is_read(self) -> bool:
        return _only_selects(self.text)

    @property
    def identity(self) -> list[Any]:
        return [*self.database.identity, self.text, list(self.values)]


class Transaction(Struct, frozen=True):
    database: SqlDatabase
    statements: Sequence[Sequence[Any]]
    """Each is a text and its values."""

    @property
    def values(self) -> Sequence[Any]:
        return [values for _, values in self.statements]

    @property
    def is_read(self) -> bool:
        return all(_only_selects(text) for text, _ in self.statements)

    @property
    def identity(self) -> list[Any]:
        return [*self.database.identity, [[text, list(values)] for text, values in self.statements]]


@cache
def _only_selects(text: str) -> bool:
    """`WITH ... INSERT` and `SELECT ... INTO` write, and `SELECT ... FOR UPDATE` does not."""
    code = re.sub(_NOT_CODE, " ", text, flags=re.DOTALL).upper()
    statements = filter(str.strip, re.sub(r"\bFOR\s+(NO\s+KEY\s+)?UPDATE\b", " ", code).split(";"))
    return all(
        re.match(r"[\s(]*(SELECT|WITH|VALUES|TABLE|SHOW)\b", each) and not re.search(r"\b(INTO|UPDATE|DELETE)\b", each)
        for each in statements
    )


def _without_password(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + match.string[end : match.end()]


def keep_dsn_secret(dsn: str) -> str:
    """Masks the password of a URL or of `key=value` pairs from now on."""
    for match in (match for pattern in _PASSWORDS for match in re.finditer(pattern, dsn)):
        password = match[match.lastindex or 0]
        keep_secret(password)
        keep_secret(unquote(password))
    return str(dsn)


def _placeholder(driver: SqlDriver, number: int) -> str:
    return f"${number}" if driver == "postgres" else "?"


def with_positional_values(driver: SqlDriver, text: str) -> str:
    """Each `?` becomes the driver's placeholder, and `??` a question mark."""
    numbers = count(1)

    def replaced(match: re.Match[str]) -> str:
        return _placeholder(driver, next(numbers)) if match[0] == "?" else "?" if match[0] == "??" else match[0]

    return re.sub(rf"{_NOT_CODE}|\?\??", replaced, text, flags=re.DOTALL)


def with_named_values(driver: SqlDriver, text: str) -> tuple[str, tuple[str, ...]]:
    """Each `:name` becomes the driver's placeholder. Also gives the names, in order."""
    names: list[str] = []

    def replaced(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        names.append(match["name"])
        return _placeholder(driver, len(names))

    return re.sub(rf"{_NOT_CODE}|(?<![:\w]):(?P<name>[A-Za-z_]\w*)", replaced, text, flags=re.DOTALL), tuple(names)


@cache
def with_sqlite_numbers(text: str) -> str:
    """Writes each placeholder as `?N`. SQLite itself takes `$2` for a name, and numbers names as they first appear."""
    numbers: dict[str, int] = {}

    def replaced(match: re.Match[str]) -> str:
        mark = match["mark"]
        if mark is None:
            return match[0]
        key = str(match.start()) if mark == "?" else mark
        following = max(numbers.values(), default=0) + 1
        return f"?{numbers.setdefault(key, int(mark[1:]) if mark[1:].isdecimal() else following)}"

    pattern = rf"{_NOT_CODE}|`[^`]*`|\[[^\]]*\]|(?P<mark>\?\d*|(?<![\w$])[$:@]\w+)"
    return re.sub(pattern, replaced, text, flags=re.DOTALL)
