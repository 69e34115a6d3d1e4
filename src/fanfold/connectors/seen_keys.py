"""Keys that were seen within their expiry, in a folder or else for the life of the process.

A key is first only claimed, in memory. It is stored once its item is settled, so a crash forgets it.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from weakref import WeakValueDictionary

from fanfold.base.errors import Abort
from fanfold.runtime.session import Session

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS seen (key BLOB PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS seen_by_expiry ON seen (until);
"""


class Claim:
    """Its keys count as seen until it is settled, or until nothing refers to it any more."""

    def __init__(self, store: SeenKeys, until: float) -> None:
        self.store, self.until = store, until
        self.keys: set[bytes] = set()


class SeenKeys:
    """Safe to use from several threads."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, Lock()
        self._claimed: WeakValueDictionary[bytes, Claim] = WeakValueDictionary()
        with self._guarded():
            self._database = sqlite3.connect(path, timeout=30, check_same_thread=False)
            self._database.executescript(_SCHEMA)

    def claim(self, keys: Iterable[bytes], seconds: float) -> Claim:
        """Claims those of the keys that are new."""
        now = time.time()
        claim = Claim(self, now + seconds)
        with self._guarded():
            for key in keys:
                if not self._is_seen(key, now):
                    claim.keys.add(key)
                    self._claimed[key] = claim
        return claim

    def settle(self, claims: Iterable[tuple[Claim, set[bytes]]]) -> None:
        """Stores the given keys of each claim, and releases its others."""
        with self._guarded(), self._database:
            self._database.execute("DELETE FROM seen WHERE until <= ?", (time.time(),))
            for claim, kept in claims:
                self._database.executemany("REPLACE INTO seen VALUES (?, ?)", [(key, claim.until) for key in kept])
                for key in claim.keys:
                    if self._claimed.get(key) is claim:
                        del self._claimed[key]

    async def aclose(self) -> None:
        self._database.close()

    def _is_seen(self, key: bytes, now: float) -> bool:
        if (claim := self._claimed.get(key)) and claim.until > now:
            return True
        return bool(self._database.execute("SELECT 1 FROM seen WHERE key = ? AND until > ?", (key, now)).fetchone())

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise Abort(f"cannot use the keys for deduplication in {self._path}: {error}") from None


@cache
def _keys_of_process() -> SeenKeys:
    return SeenKeys(":memory:")


def seen_keys(session: Session) -> SeenKeys:
    folder = session.recorder.folder
    if folder is None:
        return _keys_of_process()
    return session.resource("seen keys", lambda: SeenKeys(os.path.join(folder, "seen-keys.sqlite")))
