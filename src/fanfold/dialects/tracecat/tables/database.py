"""Stores the tables in one SQLite file beside the journal, or else in the process.

Definitions and rows are encrypted as the journal's data is. So rows are found through `cells`, which has a keyed digest
of each cell. `receipts` is explained in `calls.py`.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from msgspec import DecodeError

from fanfold.base.errors import Abort, UsageError
from fanfold.base.locks import set_up_shared
from fanfold.formats.json import compact_json, parse_json
from fanfold.runtime.recorder import Cipher
from fanfold.runtime.session import Session

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS tables (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, definition BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS rows_by_owner ON rows (owner);
CREATE TABLE IF NOT EXISTS cells (digest TEXT, row INTEGER, PRIMARY KEY (digest, row)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS receipts (key TEXT PRIMARY KEY, run TEXT NOT NULL, result BLOB NOT NULL);
"""


class TableDatabase:
    """It is safe to use from several threads and processes."""

    def __init__(self, folder: str | None, cipher: Cipher) -> None:
        self._cipher, self._lock = cipher, Lock()
        self.path = os.path.join(folder, "tables.sqlite") if folder else ":memory:"
        with self._guarded():
            self._connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            set_up_shared(self._connection, self.path, _SCHEMA)
        self.execute = self._connection.execute
        self.execute_many = self._connection.executemany

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        """An exception undoes all of it."""
        with self._guarded(), self._lock, self._connection:
            self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def dump(self, value: Any) -> bytes:
        return self._cipher.seal(compact_json(value))

    def load(self, stored: bytes) -> Any:
        return parse_json(self._cipher.unseal(stored))

    def digest(self, text: str) -> str:
        return self._cipher.digest(text)

    async def aclose(self) -> None:
        self._connection.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, DecodeError, UsageError) as error:
            raise Abort(f"cannot use the tables in {self.path}: {error}") from None


@cache
def _database_of_process() -> TableDatabase:
    return TableDatabase(None, Cipher())


def database_of(session: Session) -> TableDatabase:
    folder, cipher = session.recorder.folder, session.recorder.cipher
    return session.resource(TableDatabase, lambda: TableDatabase(folder, cipher)) if folder else _database_of_process()
