"""PostgreSQL, through psycopg.

Values are bound as text of no type, so the server reads each as the type that its place calls for. Nothing is left on
the server between two transactions, not even a prepared statement, since a pooler may give the next one to another.
"""

from __future__ import annotations

import logging
import os
import re
import selectors
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from datetime import datetime
from functools import cache
from itertools import chain, islice
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types.string import TextLoader

from fanfold.base.errors import ItemError
from fanfold.connectors.sql.connections import PAGE_ROWS, BoundValues, SqlConnection, SqlRows
from fanfold.connectors.sql.postgres_errors import explained, explained_connecting
from fanfold.formats.json import compact_json, plain_value
from fanfold.runtime.retries import ServiceRefusal

# It warns of what follows from an error that it also raises, and without a handler Python would print that.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

_DEFAULTS = {"sslmode": "require", "connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
"""The last two notice, within about a minute, a server that has vanished without closing the connection."""
_TRUSTED_IDLE_SECONDS = 0.5
_BYTEA = psycopg.postgres.types["bytea"].oid
_NOT_READ_AS_TEXT = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea"}
_PLAIN_INSERT = (
    r"(?i)(INSERT INTO [^$()]+\([^$()]+\) VALUES )\(([$\d, ]+)\)(\s+ON CONFLICT\s*(?:\([\w, ]+\))?\s*DO NOTHING)?[\s;]*"
)
_VALUES_IN_AN_INSERT = 250

Binder = Callable[[Any], str | None]


class _TimestampLoader(Loader):
    """Gives RFC 3339, in UTC if there is no zone. What that cannot express, such as `infinity`, stays as it is."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return text
        return moment.isoformat() if moment.utcoffset() else moment.replace(tzinfo=None).isoformat() + "Z"


class Postgres(SqlConnection):
    errors = (psycopg.Error,)

    def __init__(self, dsn: str) -> None:
        self._connection = _connect(dsn)
        self._binders: dict[str, list[Binder]] = {}
        self._checked_at, self._is_spoilt = time.monotonic(), False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._connection.fileno(), selectors.EVENT_READ)
        adapters = self._connection.adapters
        for kind in psycopg.postgres.types:
            for oid in [kind.array_oid] if kind.name in _NOT_READ_AS_TEXT else [kind.array_oid, kind.oid]:
                adapters.register_loader(oid, TextLoader)
        for name in ("timestamp", "timestamptz"):
            adapters.register_loader(name, _TimestampLoader)

    @property
    def is_usable(self) -> bool:
        return not self._is_spoilt and self._connection.info.transaction_status == TransactionStatus.IDLE

    def is_alive(self) -> bool:
        """A server that hangs up makes the socket readable. After a firewall's timeout, only a round trip tells."""
        if self._selector.select(0) or time.monotonic() - self._checked_at > _TRUSTED_IDLE_SECONDS:
            try:
                self._connection.execute("")
            except psycopg.Error:
                return False
            self._checked_at = time.monotonic()
        return True

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=1)

    def close(self) -> None:
        self._selector.close()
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
            with self._connection.transaction():  # It keeps both requests on one of a pooler's connections.
                link.send_prepare(b"", text.encode())
                self._reply()
                link.send_describe_prepared(b"")
                found = self._reply()
            self._binders[text] = [_binary if found.param_type(at) == _BYTEA else _text for at in range(found.nparams)]
        return self._binders[text]

    def _reply(self) -> PGresult:
        """The calls of libpq that wait by themselves would hold the GIL, for as long as a table is locked."""
        result: PGresult = self._connection.wait(generators.execute(self._connection.pgconn))[0]
        if result.status != ExecStatus.COMMAND_OK:
            error = psycopg.errors.error_from_result(result)
            raise explained(error, is_broken=self._connection.broken, has_values=False)
        return result

    def _explained(self, error: psycopg.Error) -> ItemError:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):  # After a failover, another server takes writes.
            self._is_spoilt = True
        return explained(error, is_broken=self._connection.broken)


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
        message = "the DSN is not like postgres://user:password@host:5432/database"
        raise ServiceRefusal(message, kind="target") from None
    options: Any = {name: value for name, value in _DEFAULTS.items() if f"PG{name.upper()}" not in os.environ} | given
    options["client_encoding"] = "utf8"
    try:
        connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options
        )
        if not (connection.info.parameter_status("DateStyle") or "ISO").startswith("ISO"):
            connection.execute("SET DateStyle = ISO")  # A pooler carries this setting along.
    except psycopg.Error as error:
        raise explained_connecting(error) from None
    return connection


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
