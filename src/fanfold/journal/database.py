"""One SQLite file for each run, so that runs never wait for each other and a damaged one harms no other."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.errors import Abort, UsageError
from fanfold.base.locks import FileLock
from fanfold.journal import codec, encryption
from fanfold.journal.state import RunState
from fanfold.runtime.fsync import sync_path

FORMAT_VERSION = 2
MANIFEST, INPUTS, OUTPUTS, DATA = "manifest", "inputs", "outputs", "data"
"""The parts of a run's description, which are stored once and not with each commit."""
ENCRYPTED_COLUMNS = {
    "description": "value",
    "state": "changes",
    "call_groups": "calls",
    "units": "work",
    "contexts": "slots",
    "failures": "details",
    "results": "value",
}
"""By table, the column that holds a run's data."""
_TABLES_OF_FORMAT_2 = (
    f"PRAGMA user_version = {FORMAT_VERSION}",
    """CREATE TABLE call_groups (
        id INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, first INTEGER NOT NULL, position INTEGER NOT NULL,
        child INTEGER NOT NULL, has_writes INTEGER NOT NULL, kept INTEGER NOT NULL, calls BLOB NOT NULL
    )""",
    "CREATE INDEX call_groups_to_prune ON call_groups (entry, position) WHERE NOT kept",
    "CREATE TABLE description (part TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE state (name TEXT NOT NULL, changes BLOB NOT NULL)",
    "CREATE TABLE live_failures (id INTEGER PRIMARY KEY)",
)
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE run (state BLOB NOT NULL);
CREATE TABLE versions (
    digest TEXT PRIMARY KEY, path TEXT NOT NULL, text BLOB NOT NULL, outline BLOB NOT NULL, splits BLOB
);
CREATE TABLE contexts (id INTEGER PRIMARY KEY, slots BLOB NOT NULL);
CREATE TABLE units (
    id INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, position INTEGER NOT NULL, version TEXT NOT NULL,
    work BLOB NOT NULL, failed INTEGER NOT NULL, pending INTEGER NOT NULL
);
CREATE TABLE failures (
    id INTEGER PRIMARY KEY, unit INTEGER, cause TEXT NOT NULL, version TEXT NOT NULL, retried_by TEXT,
    details BLOB, context INTEGER, step TEXT
);
CREATE INDEX failures_by_unit ON failures (unit);
CREATE INDEX failures_by_cause ON failures (retried_by, step, cause);
{";".join(_TABLES_OF_FORMAT_2)};
COMMIT;
"""


class Database:
    def __init__(self, path: str, *, create: bool = False) -> None:
        self.path = path
        encryption.forget_key()
        with self.guarded():
            if create:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            uri = path if create else _only_if_there(path)
            self._connection = sqlite3.connect(
                uri, timeout=30, isolation_level=None, check_same_thread=False, uri=not create
            )
            if create:
                self._connection.executescript("PRAGMA synchronous = OFF;" + _SCHEMA)
            self._connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
            version = self.format = self._connection.execute("PRAGMA user_version").fetchone()[0]
        self._is_synced = False
        if version > FORMAT_VERSION:
            self.close()
            raise UsageError(f"{path} has journal format {version}, which is newer than this fanfold; upgrade it")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise self._abort(error) from None

    def _abort(self, error: Exception) -> Abort:
        if type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError) or "no such" in str(error):
            return Abort(f"the journal {self.path} is damaged: {error}")
        hint = "; is the disk full?" if "I/O error" in str(error) else ""
        return Abort(f"the journal {self.path} cannot be used: {error}{hint}")

    def others_version(self, *, locked: bool = False) -> int:
        """A number that changes when another process commits. If `locked`, none can until this one has."""
        query = "PRAGMA data_version"
        return int(self.execute(query).fetchone()[0] if locked else self.value(query))

    def add_tables_of_format_2(self) -> None:
        for statement in _TABLES_OF_FORMAT_2:
            self.execute(statement)

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        """A change opens a transaction, which lasts until `commit`."""
        with self.guarded():
            if not statement.startswith("SELECT") and not self._connection.in_transaction:
                self._connection.execute("BEGIN IMMEDIATE")
            return self._connection.execute(statement, values)

    def execute_many(self, statement: str, rows: list[tuple[Any, ...]]) -> None:
        self.execute(statement, *rows[0])
        with self.guarded():
            self._connection.executemany(statement, rows[1:])

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        with self.guarded():
            yield from self._connection.execute(query, values)

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(query, *values)), None)

    def decode(self, blob: bytes) -> Any:
        """Raises UsageError if it takes another key."""
        with self.guarded():
            return encryption.load(blob)

    def columns_of_data(self) -> Iterator[tuple[str, str]]:
        """Gives those of `ENCRYPTED_COLUMNS` that this journal has."""
        tables = {name for (name,) in self.rows("SELECT name FROM sqlite_schema")}
        return ((table, column) for table, column in ENCRYPTED_COLUMNS.items() if table in tables)

    def check_key(self) -> None:
        """Raises UsageError unless the user's key opens what the run has stored."""
        encryption.check_key()
        for table, column in self.columns_of_data():
            query = f"SELECT substr({column}, 1, 32) FROM {table} WHERE substr({column}, 1, 1) = ? LIMIT 1"
            if start := self.value(query, encryption.MARK):
                encryption.check_key(start)

    def read_state(self) -> RunState:
        """It needs no key, so that any run can be listed."""
        with self.guarded():
            fields = codec.decode(self.value("SELECT state FROM run") or b"")
            if isinstance(fields, dict) and isinstance(fields.get("reason"), bytes):
                try:
                    fields["reason"] = encryption.load(fields["reason"])
                except UsageError:
                    fields["reason"] = "its reason cannot be read without its key"
            return msgspec.convert(fields, RunState)

    def read_part(self, part: str) -> Any:
        """Of the run's description."""
        return self.decode(self.value("SELECT value FROM description WHERE part = ?", part) or b"")

    def write_part(self, part: str, value: Any, *, holds_data: bool = False) -> None:
        stored = encryption.dump(value) if holds_data else codec.encode(value)
        self.execute("INSERT OR REPLACE INTO description VALUES (?, ?)", part, stored)

    def context(self, number: int) -> Any:
        return self.decode(self.value("SELECT slots FROM contexts WHERE id = ?", number))

    def has_groups_of_format_1(self) -> bool:
        return self.format == 1 and self.value("SELECT 1 FROM memory WHERE key != 'opened'") is not None

    def commit(self, state: RunState | None, *, durable: bool = False) -> None:
        """It survives the death of the process; with `durable`, a power cut too."""
        if state is not None:
            if state.reason:  # An error may quote an item.
                state = replace(state, reason=encryption.dump(state.reason))
            self.execute("INSERT OR REPLACE INTO run (rowid, state) VALUES (1, ?)", codec.encode(state))
        with self.guarded():
            self._connection.commit()
        if not os.path.exists(self.path):
            raise Abort(f"the journal {self.path} was deleted while the run was using it")
        if durable:
            self._sync()

    def _sync(self) -> None:
        """Once the database itself is on disk, it is enough that its log is."""
        paths = [f"{self.path}-wal"]
        if not self._is_synced:
            with self.guarded():
                self._connection.execute("PRAGMA wal_checkpoint")
            paths.append(os.path.dirname(self.path))
        for path in paths:
            if failure := sync_path(path):
                raise failure
        self._is_synced = True

    def shrink(self) -> None:
        with self.guarded():
            if self._connection.execute("PRAGMA freelist_count").fetchone()[0]:
                self._connection.execute("VACUUM")
            # The file is about to move without its log, which closing would leave unmerged if anyone else has it open.
            self._connection.execute("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        """What was not committed is rolled back."""
        with suppress(sqlite3.Error):
            self._connection.close()

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _only_if_there(path: str) -> str:
    """A run that ends moves its file, and whoever was about to read it must not leave an empty one in its place."""
    from pathlib import Path

    return f"{Path(path).absolute().as_uri()}?mode=rw"


def run_lock(path: str) -> FileLock:
    """Held by the one process that runs a run."""
    return FileLock(path + ".lock")


def retry_lock(path: str) -> FileLock:
    """Held by the one process that retries a run. Beside a service it does so without the `run_lock`."""
    return FileLock(path + ".retry")
