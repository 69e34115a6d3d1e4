"""The record of a `fanfold.map`: one run for each name, which every pass of the script carries on.

A result is stored under a digest of its item, so it cannot answer for another, wherever in the input the item now
stands. Each stored result answers once in a pass, so an item that occurs twice is also called twice.
"""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from hashlib import blake2b
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.base.locks import FileLock
from fanfold.journal import encryption, folder
from fanfold.journal.database import Database, run_lock
from fanfold.journal.failures import stored_failure
from fanfold.journal.state import MAP, RunState
from fanfold.runtime.tally import Counts, Status

_STATE_SECONDS = 0.1
_TABLES = (
    "CREATE TABLE IF NOT EXISTS results (digest BLOB NOT NULL, pass INTEGER NOT NULL, value BLOB NOT NULL)",
    "CREATE INDEX IF NOT EXISTS results_by_item ON results (digest, pass)",
)


class MapLog:
    """Every method raises Abort if the journal cannot be used."""

    def __init__(self, name: str, counts: Counts) -> None:
        """The counts are kept up by the caller."""
        self.uncommitted = 0
        self.latencies = defaultdict[str, list[float]](list)
        """The times of the calls that have ended since the last commit, by the function's name."""
        with ExitStack() as undo:
            path, self._database, self._lock = _take(name, undo)
            known = self._database.value("SELECT 1 FROM run")
            self._state = state = self._database.read_state() if known else _new_state(name, path)
            if (state.dialect, state.flow) != (MAP, name):
                raise Abort(f"the journal `{name}` would have the id of run {state.id}; choose another name")
            self._database.check_key()
            self._begin_pass(counts)
            undo.pop_all()

    def _begin_pass(self, counts: Counts) -> None:
        """Counts, times and failures are those of the latest pass."""
        state, script = self._state, os.path.abspath(sys.argv[0]) if os.path.isfile(sys.argv[0]) else None
        self._pass = state.extra[MAP] = state.extra.get(MAP, 0) + 1
        state.status, state.reason, state.complete = "running", None, False
        state.counts = state.committed = counts
        self._execution = state.begin_execution("run")
        state.started, state.unresumable = time.time(), f"run {script or 'the script'} again"
        state.idle, state.samples, state.calls, state.call_times = 0, [], {}, {}
        for statement in (*_TABLES, "DELETE FROM failures"):
            self._database.execute(statement)
        self._save_state()

    @property
    def id(self) -> str:
        return self._state.id

    def note_function(self, version: str) -> bool:
        """Tells whether the pass before had another."""
        earlier, self._state.extra["function"] = self._state.extra.get("function", version), version
        return bool(earlier != version)

    def recall(self, digest: bytes) -> tuple[int, Any] | None:
        """The row and plain value of a result from an earlier pass, which has not answered in this one."""
        query = "SELECT rowid, value FROM results WHERE digest = ? AND pass < ? LIMIT 1"
        found = self._database.execute(query, self._keyed(digest), self._pass).fetchone() if self._pass > 1 else None
        if found is None:
            return None
        self._database.execute("UPDATE results SET pass = ? WHERE rowid = ?", self._pass, found[0])
        self.uncommitted += 1
        return found[0], self._database.decode(found[1])

    def _keyed(self, digest: bytes) -> bytes:
        """Without the key, a guess at an item cannot be tried against it. Format 1 had no key."""
        return digest if self._database.format == 1 else bytes.fromhex(encryption.digest(digest.hex()))

    def forget(self, row: int) -> None:
        self._database.execute("DELETE FROM results WHERE rowid = ?", row)

    def add_result(self, digest: bytes, value: Any) -> None:
        self._database.execute(
            "INSERT INTO results VALUES (?, ?, ?)", self._keyed(digest), self._pass, encryption.dump(value)
        )
        self.uncommitted += 1

    def add_failure(self, index: int, item: Any, error: ItemError, location: str | None) -> None:
        cause, stored = stored_failure(error, {"path": [index], "location": location, "item": item})
        statement = "INSERT INTO failures (cause, version, details, step) VALUES (?, '', ?, ?)"
        self._database.execute(statement, cause, stored, error.step)
        self.uncommitted += 1

    def commit(self) -> None:
        if self.uncommitted and time.time() - self._state.updated > _STATE_SECONDS:
            self._save_state()
        elif self.uncommitted:
            self._database.commit(None)
            self.uncommitted = 0

    def _save_state(self, *, durable: bool = False) -> None:
        while self.latencies:
            self._state.add_calls(*self.latencies.popitem())
        self._state.note_progress(self._execution)
        self.uncommitted = 0
        self._database.commit(self._state, durable=durable)

    def close(self, status: Status, reason: str | None) -> None:
        """It stays among the open runs even if nothing failed, since its results answer the next pass."""
        self._state.status, self._state.reason, self._state.complete = status, reason, reason is None
        self._execution.status = status
        try:
            self._save_state(durable=True)
        finally:
            self._database.close()
            self._lock.release()


def _take(name: str, undo: ExitStack) -> tuple[str, Database, FileLock]:
    """The run's id comes from the name. One lock for all names keeps two processes from each creating it."""
    run_id = blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
    try:
        fresh = f"{folder.new_run_path().rpartition('-')[0]}-{run_id}.db"
    except OSError as error:
        raise Abort(f"{folder.why_unusable(error)}; set FANFOLD_HOME") from None
    naming = run_lock(os.path.join(folder.home(), "names"))
    naming.acquire(timeout=30)
    try:
        path = next((path for path in folder.run_paths("open") if folder.id_of(path) == run_id), fresh)
        if not (lock := run_lock(path)).acquire():
            raise Abort(f"the journal `{name}` is in use by another map")
        undo.callback(lock.release)
        return path, undo.enter_context(Database(path, create=path == fresh)), lock
    finally:
        naming.release()


def _new_state(name: str, path: str) -> RunState:
    return RunState(
        id=folder.id_of(path), flow=name, dialect=MAP, version="", started=0, folder=os.getcwd(), request={}, seed=""
    )
