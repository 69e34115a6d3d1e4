"""PostgreSQL, through psycopg.

Values are bound as text of no type, so the server reads each as the type that its place calls for.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import cache
from itertools import chain, islice
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.types.string import TextLoader

from fanfold.base.errors import ItemError
from fanfold.connectors.sql.connections import PAGE_ROWS, BoundValues, SqlConnection, SqlRows
from fanfold.formats.json import compact_json, plain_value

_CONNECT_SECONDS = 10
_BYTEA = psycopg.postgres.types["bytea"].oid
_NOT_READ_AS_TEXT = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea", "timestamp", "timestamptz"}
_ERRORS_OF_ANY_ROW = ("08", "25", "28", "3D", "3F", "40", "42501", "42P01", "53", "55P03", "57", "58")
"""How the SQLSTATEs start that tell of the connection, rights, a missing table, a lock or the server itself."""
_PLAIN_INSERT = (
    r"(?i)(INSERT INTO [^$()]+\([^$()]+\) VALUES )\(([$\d, ]+)\)(\s+ON CONFLICT\s*(?:\([\w, ]+\))?\s*DO NOTHING)?[\s;]*"
)
_VALUES_IN_AN_INSERT = 250

Binder = Callable[[Any], str | None]


class Postgres(SqlConnection):
    errors = (psycopg.Error,)

    def __init__(self, dsn: str) -> None:
        self._connection = _connect(dsn)
        self._binders: dict[str, list[Binder]] = {}
        for kind in psycopg.postgres.types:
            for oid in [kind.array_oid] if kind.name in _NOT_READ_AS_TEXT else [kind.array_oid, kind.oid]:
                self._connection.adapters.register_loader(oid, TextLoader)

    @property
    def is_usable(self) -> bool:
        return self._connection.info.transaction_status == TransactionStatus.IDLE

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=1)

    def close(self) -> None:
        self._connection.close()

    def _run_script(self, script: str) -> None:
        self._connection.execute(script)

    def _execute(self, text: str, values: BoundValues) -> Any:
        cursor = self._connection.execute(text, self._bound(text, [values])[0] if values else None)
        while cursor.description is None and cursor.nextset():  # Of several statements, the first that gives rows.
            pass
        return cursor

    def _execute_many(self, text: str, rows: Sequence[BoundValues]) -> None:
        bound, cursor = self._bound(text, rows), self._connection.cursor()
        size, many = _for_many_rows(text)
        whole = len(bound) - len(bound) % size
        if whole:
            cursor.executemany(many, [[*chain.from_iterable(bound[at : at + size])] for at in range(0, whole, size)])
        if whole < len(bound):
            cursor.executemany(text, bound[whole:])

    def _pages(self, text: str, values: BoundValues) -> Iterator[SqlRows]:
        cursor, size = self._connection.cursor(), PAGE_ROWS if psycopg.capabilities.has_stream_chunked() else 1
        rows: Any = cursor.stream(text, self._bound(text, [values])[0], size=size)
        description = None
        with closing(rows):
            for first in rows:
                description = description or cursor.description  # It is gone once the last row is read.
                yield self._rows(description, [first, *islice(rows, PAGE_ROWS - 1)])

    def _transaction(self) -> AbstractContextManager[Any]:
        return self._connection.transaction()

    def _bound(self, text: str, rows: Sequence[BoundValues]) -> list[list[str | None]]:
        binders = self._binders_for(text) if any(rows) else []
        for values in rows:
            if len(values) != len(binders):
                raise ItemError(f"the statement takes {len(binders)} values, and got {len(values)}", kind="output")
        return [[bind(value) for bind, value in zip(binders, values, strict=True)] for values in rows]

    def _binders_for(self, text: str) -> list[Binder]:
        """Only the server knows where bytes are wanted as they are, and where they stand for text."""
        if text not in self._binders:
            link = self._connection.pgconn
            prepared = link.prepare(b"", text.encode())
            if prepared.status != ExecStatus.COMMAND_OK:
                raise ItemError(self._explained(psycopg.errors.error_from_result(prepared)).message, kind="target")
            found = link.describe_prepared(b"")
            self._binders[text] = [_binary if found.param_type(at) == _BYTEA else _text for at in range(found.nparams)]
        return self._binders[text]

    def _explained(self, error: psycopg.Error) -> ItemError:
        said = filter(None, (error.diag.message_primary or _one_line(error), error.diag.message_detail))
        general = self._connection.broken or (error.sqlstate or "").startswith(_ERRORS_OF_ANY_ROW)
        return ItemError(f"PostgreSQL: {'. '.join(said)}", kind="target" if general else "output")


@cache
def _for_many_rows(text: str) -> tuple[int, str]:
    """A number of rows, and a statement that does for them all what this does for one. It costs half as much."""
    match = re.fullmatch(_PLAIN_INSERT, text)
    width = text.count("$")
    if match is None or match[2] != _placeholders(0, width):
        return 1, text
    size = max(1, _VALUES_IN_AN_INSERT // width)
    return size, match[1] + ", ".join(f"({_placeholders(row * width, width)})" for row in range(size)) + (
        match[3] or ""
    )


def _placeholders(after: int, count: int) -> str:
    return ", ".join(f"${after + number + 1}" for number in range(count))


def _connect(dsn: str) -> psycopg.Connection[Any]:
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.Error, ValueError):  # Its message would quote the DSN.
        raise ItemError("the DSN is not like postgres://user:password@host:5432/database", kind="target") from None
    defaults = {"sslmode": "require", "connect_timeout": _CONNECT_SECONDS}
    options: Any = {name: value for name, value in defaults.items() if f"PG{name.upper()}" not in os.environ} | given
    try:
        return psycopg.connect(
            autocommit=True, cursor_factory=psycopg.RawCursor, **options | {"client_encoding": "utf8"}
        )
    except psycopg.Error as error:
        hint = "; to do without, add `sslmode=disable` to the DSN" if "SSL was required" in str(error) else ""
        raise ItemError(f"cannot connect to PostgreSQL: {_one_line(error)}{hint}", kind="target") from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _text(value: Any) -> str | None:
    kind = type(value)
    if kind is str or value is None:
        return value  # type: ignore[no-any-return]
    if kind is int:
        return str(value)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")  # A whole one then fits an integer column.
    if isinstance(value, dict | list | tuple | bool):
        return compact_json(value).decode()
    if isinstance(value, bytes):
        return value.decode()
    return _text(plain_value(value)) if hasattr(value, "__json__") else str(value)


def _binary(value: Any) -> str | None:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    text = _text(value)
    return None if text is None else _binary(text.encode())
