"""Stores each `runtime.state.State` as a log of its changes, which is rewritten once most of it is out of date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fanfold.journal import codec, encryption
from fanfold.journal.database import Database
from fanfold.runtime.state import State

_SLACK = 10_000
_ENTRIES_IN_A_ROW = 50_000


class StateLog:
    def __init__(self, database: Database, *, compacts: bool = True) -> None:
        """Of two processes with one journal, only one `compacts`."""
        self._database, self._compacts = database, compacts
        self._last_row: dict[str, int] = {}
        """The last row of each one's log that this process has read or written."""
        self.attached: dict[str, State] = {}
        self._taken: dict[str, dict[Any, Any]] = {}
        self._logged: Counter[str] = Counter()
        """How many entries each one's log has."""

    def attach(self, name: str, state: State) -> None:
        state.restore(self._read(name))
        self.attached[name], state.recorded = state, True

    def restore_only(self, name: str, state: State) -> None:
        state.restore(self._read(name))

    def adopt(self) -> None:
        """Gives each state the changes that another process has stored."""
        for name, state in list(self.attached.items()):
            if state.is_adopted:
                for changes in self._rows(name, self._last_row[name]):
                    state.adopt(changes)

    def take(self, *, checkpointed_only: bool = False) -> None:
        """Takes the changes for the next commit."""
        for name, state in self.attached.items():
            if (state.is_checkpointed or not checkpointed_only) and (changes := state.changes()):
                if name in self._taken:
                    _merge(self._taken[name], changes)
                else:
                    self._taken[name] = changes

    @property
    def has_changes(self) -> bool:
        return bool(self._taken)

    @property
    def has_shared_changes(self) -> bool:
        """Whether a counter or a cache is among them."""
        return any(not (self.attached[name].is_checkpointed or self.attached[name].holds_items) for name in self._taken)

    @property
    def releases_items(self) -> bool:
        return any(self.attached[name].holds_items for name in self._taken)

    def write(self) -> None:
        for name, changes in self._taken.items():
            self.append(name, changes)
            if self._compacts and self._logged[name] > 2 * len(self.attached[name]) + _SLACK:
                entries = self._read(name)
                self._database.execute("DELETE FROM state WHERE name = ?", name)
                self._logged[name] = 0
                self.append(name, entries)
        self._taken = {}

    def append(self, name: str, changes: dict[Any, Any]) -> None:
        pairs = list(changes.items()) if len(changes) > _ENTRIES_IN_A_ROW else None
        rows = (
            [dict(pairs[at : at + _ENTRIES_IN_A_ROW]) for at in range(0, len(pairs), _ENTRIES_IN_A_ROW)]
            if pairs
            else [changes]
        )
        only_positions = name in self.attached and self.attached[name].is_checkpointed
        for row in rows:
            stored = codec.encode(row) if only_positions else encryption.dump(row)
            inserted = self._database.execute("INSERT INTO state VALUES (?, ?)", name, stored)
            self._last_row[name] = inserted.lastrowid or 0
        self._logged[name] += len(changes)

    def _read(self, name: str) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        self._logged[name] = self._last_row[name] = 0
        for changes in self._rows(name, 0):
            _merge(entries, changes)
        return {key: value for key, value in entries.items() if value is not None}

    def _rows(self, name: str, after: int) -> Iterator[dict[Any, Any]]:
        query = "SELECT rowid, changes FROM state WHERE name = ? AND rowid > ? ORDER BY rowid"
        for row, stored in self._database.rows(query, name, after):
            changes, self._last_row[name] = self._database.decode(stored), row
            self._logged[name] += len(changes)
            yield changes


def _merge(entries: dict[Any, Any], changes: dict[Any, Any]) -> None:
    """An entry that changes moves to the end, so that a cache still knows which it used last."""
    for key in entries.keys() & changes.keys():
        del entries[key]
    entries.update(changes)
