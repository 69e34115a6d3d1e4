"""SQLite, through the standard library."""

from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import ne
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import parse_qs

from fanfold.base.errors import ItemError
from fanfold.connectors.sql.connections import PAGE_ROWS, BoundValues, SqlConnection, SqlRows
from fanfold.connectors.sql.errors import FaultyStatement
from fanfold.connectors.sql.statements import with_sqlite_numbers
from fanfold.formats.json import compact_json, plain_value
from fanfold.runtime.retries import ServiceRefusal

_LOCK_WAIT_SECONDS = 10
_NATIVE = frozenset({str, int, bool, bytes, type(None)})
_ERRORS_OF_A_ROW = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
_ERRORS_OF_THE_FILE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


class Sqlite(SqlConnection):
    errors = (sqlite3.Error,)

    def __init__(self, dsn: str) -> None:
        """A path, or a `file:` URI whose query may hold `_pragma=name(value)`."""
        path, _, options = dsn.partition("?")
        try:
            self._connection = sqlite3.connect(
                dsn if dsn.startswith("file:") else path,
                timeout=_LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            self._connection.text_factory = bytes  # SQLite stores text that is not UTF-8, and `str` would raise.
            for pragma in parse_qs(options).get("_pragma", ()):
                self._connection.execute(f"PRAGMA {pragma}")
        except (sqlite3.Error, ValueError) as error:
            error_type = ItemError if _code_of(error) == sqlite3.SQLITE_BUSY else ServiceRefusal
            raise error_type(f"cannot open the SQLite database {path}: {error}", kind="target") from None

    def interrupt(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _run_script(self, script: str) -> None:
        self._connection.executescript(script)

    def _execute(self, text: str, values: BoundValues) -> sqlite3.Cursor:
        with self._blaming(text):
            return self._connection.execute(with_sqlite_numbers(text), _bound(values))

    def _execute_many(self, text: str, rows: Sequence[BoundValues]) -> None:
        with self._blaming(text):
            self._connection.executemany(with_sqlite_numbers(text), rows if _are_native(rows) else map(_bound, rows))

    def _pages(self, text: str, values: BoundValues) -> Iterator[SqlRows]:
        """The result waits on disk, since an open cursor would lock the flow's own writes out of the database."""
        cursor, count = self._execute(text, values), 0
        with TemporaryFile() as spool:
            while found := cursor.fetchmany(PAGE_ROWS):
                marshal.dump(found, spool)
                count += 1
            spool.seek(0)
            for _ in range(count):
                yield self._rows(cursor.description, marshal.load(spool))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    @contextmanager
    def _blaming(self, text: str) -> Iterator[None]:
        """A faulty statement and a faulty value have one error code, but only the first fails to compile."""
        try:
            yield
        except sqlite3.OperationalError as failure:
            if _code_of(failure) != sqlite3.SQLITE_ERROR:
                raise
            try:
                with suppress(sqlite3.ProgrammingError):  # It compiled, and lacks only its values.
                    self._connection.execute(f"EXPLAIN {text}")
            except sqlite3.OperationalError as error:
                raise FaultyStatement(f"SQLite: {error}", kind="target") from None
            raise

    def _explained(self, error: sqlite3.Error) -> ItemError:
        code = _code_of(error)
        error_type = ServiceRefusal if code in _ERRORS_OF_THE_FILE else ItemError
        return error_type(f"SQLite: {error}", kind="output" if code in _ERRORS_OF_A_ROW else "target")


def _code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _are_native(rows: Sequence[BoundValues]) -> bool:
    """Tells whether SQLite takes every value as it is. Only NaN differs from itself."""
    values = list(chain.from_iterable(rows))
    return set(map(type, values)) - _NATIVE <= {float} and not any(map(ne, values, values))


def _bound(values: BoundValues) -> list[Any]:
    return [value if type(value) in _NATIVE else _as_native(value) for value in values]


def _as_native(value: Any) -> Any:
    """A number that a float would round is bound as its text. So is NaN, which SQLite would store as null."""
    if type(value) is float:
        return value if value == value else "NaN"
    if isinstance(value, dict | list | tuple):
        return compact_json(value).decode()
    if isinstance(value, bytes):
        return bytes(value)
    return plain_value(value) if hasattr(value, "__json__") else str(value)
