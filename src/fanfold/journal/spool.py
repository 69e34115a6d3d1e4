"""Groups of finished calls on their way into the database.

A group must outlive a crash at once. An SQLite commit for each would be the journal's largest cost, so they are
copied into a mapped file beside the database, and move into it with the next checkpoint.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from mmap import mmap

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from fanfold.journal import folder
from fanfold.journal.calls import Group
from fanfold.journal.database import Database

_Row = tuple[int, str, int, int, bytes]
_INSERT = "INSERT OR IGNORE INTO calls (rowid, seed, position, child, outcomes) VALUES (?, ?, ?, ?, ?)"
_BYTES = 512 * 1024
_FRAME = struct.Struct("<QQ")
"""The length and the checksum of a row, since a crash may cut the last one short."""


class Spool:
    def __init__(self, database: Database, seed: str) -> None:
        """Takes over what a crash left. Rows are numbered, so one that had already moved is not added twice."""
        self._database, self._seed, self._path = database, seed, database.path + folder.SPOOL
        with database.guarded(), open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            for row in _rows_in(file.read()):
                database.execute(_INSERT, *row)
            database.commit(None)
            file.seek(0)
            file.write(bytes(_BYTES))  # A disk that is full says so here, as it could not through the map.
            file.flush()
            self._map = mmap(file.fileno(), _BYTES)
        self._rows: list[_Row] = []
        self._number: int = database.value("SELECT max(rowid) FROM calls") or 0

    def write(self, group: Group) -> bool:
        """False if there is no room, so that the group is safe only once it has moved."""
        row = msgpack.encode(self._add(group))
        try:
            self._map.write(_FRAME.pack(len(row), xxh3_64_intdigest(row)))
            self._map.write(row)
        except ValueError:
            return False
        return True

    def move(self, more: Iterable[Group]) -> None:
        """Adds all to the open transaction. That must be committed before the next write, which overwrites them."""
        for group in more:
            self._add(group)
        if self._rows:
            self._database.execute_many(_INSERT, self._rows)
        self._rows = []
        self._map.seek(0)

    def close(self, *, moved: bool) -> None:
        self._map.close()
        if moved:
            with suppress(OSError):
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
