"""Groups of finished calls on their way into the database.

A group must outlive a crash at once. An SQLite commit for each would be the journal's largest cost, so they are
written to a file beside the database, and move into it with the next checkpoint.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from fanfold.journal import folder
from fanfold.journal.calls import Group
from fanfold.journal.database import Database

_Row = tuple[int, str, int, int, bytes]
_INSERT = "INSERT OR IGNORE INTO calls (rowid, seed, position, child, outcomes) VALUES (?, ?, ?, ?, ?)"
_FRAME = struct.Struct("<QQ")
"""The length and the checksum of a row, since a crash may cut the last one short."""


class Spool:
    def __init__(self, database: Database, seed: str) -> None:
        """Takes over what a crash left. Rows are numbered, so one that had already moved is not added twice."""
        self._database, self._seed, self._path = database, seed, database.path + folder.SPOOL
        with database.guarded():
            self._file = open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115
            self._rows = list(_rows_in(self._file.read()))
            self.move(None)
            database.commit(None)
            self._file.truncate()
        self._number: int = database.value("SELECT max(rowid) FROM calls") or 0

    def write(self, group: Group) -> None:
        row = msgpack.encode(self._add(group))
        try:
            self._file.write(_FRAME.pack(len(row), xxh3_64_intdigest(row)) + row)
            self._file.flush()
        except OSError as error:
            raise self._database.abort(error) from None

    def move(self, last: Group | None) -> None:
        """Adds all to the open transaction. That must be committed before the next write, which overwrites them."""
        if last is not None:
            self._add(last)
        if self._rows:
            self._database.execute_many(_INSERT, self._rows)
        self._rows = []
        self._file.seek(0)

    def close(self, *, moved: bool) -> None:
        with suppress(OSError):
            self._file.close()
            if moved:
                os.remove(self._path)

    def _add(self, group: Group) -> _Row:
        self._number += 1
        self._rows.append((self._number, self._seed, *group))
        return self._rows[-1]


def _rows_in(data: bytes) -> Iterator[_Row]:
    end = 0
    while (start := end + _FRAME.size) <= len(data):
        length, checksum = _FRAME.unpack_from(data, end)
        row, end = data[start : start + length], start + length
        if xxh3_64_intdigest(row) != checksum:
            return
        yield msgpack.decode(row, type=_Row)
