"""Dedupe keys in a database beside the journal, or else in the process. `shared_keys` says how runs share them."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from threading import Lock

from fanfold.base.errors import Abort
from fanfold.base.locks import set_up_shared
from fanfold.connectors.shared_keys import Holder, Presence, as_bytes
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim, KeyStore
from fanfold.runtime.session import Session

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS keys (key BLOB PRIMARY KEY, until REAL NOT NULL, holder BLOB NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS keys_by_expiry ON keys (until);
CREATE TABLE IF NOT EXISTS seen (key BLOB PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID;
"""
"""`seen` has the keys of journal format 1, which hold for every scope until they expire."""
_HOLDER = """
SELECT holder FROM keys WHERE key = ?1 AND until > ?3 UNION ALL SELECT x'' FROM seen WHERE key = ?2 AND until > ?3
"""


class SeenKeys(KeyStore):
    """The keys of one scope, such as a workflow."""

    def __init__(self, name: str, scope: str) -> None:
        self.name, self.open, self._scope = name, {}, sha256(as_bytes(scope)).digest()[:12]

    def claim(self, block: BlockResult, claims: list[Claim]) -> set[bytes]:
        """Gives the keys that are new, whose claims are now the block's."""
        database, new = _database_of(block.session), set()
        with database.transaction():
            for claim in claims:
                earlier = self.open.get(claim.key) if claim.seconds else None
                if earlier is not None and not earlier.yields_to(claim.owner):
                    block.duplicated.append(earlier)
                elif (is_new := database.claim(block.session, self._scope, claim)) is None:
                    block.duplicated.append(None)
                elif is_new:
                    block.claim(claim)
                    new.add(claim.key)
        return new

    async def reclaim(self, session: Session, claim: Claim) -> bool:
        with (database := _database_of(session)).transaction():
            return bool(database.claim(session, self._scope, claim))

    async def resolve(self, session: Session, kept: list[Claim], released: list[Claim], *, holds: bool) -> None:
        """A key that this run holds stays pending, which frees it for all others once the process has ended."""
        with (database := _database_of(session)).transaction() as connection:
            update = "UPDATE keys SET holder = ? WHERE key = ?"
            connection.executemany(update, [(as_bytes(claim.owner), self._scope + claim.key) for claim in kept])
            for claim in () if holds else released:
                database.free(self._scope, claim)
            for table in ("keys", "seen"):
                connection.execute(f"DELETE FROM {table} WHERE until <= ?", (time.time(),))


class _Database:
    """It is safe to use from several threads."""

    def __init__(self, folder: str | None) -> None:
        self._path, self._lock = os.path.join(folder, "seen-keys.sqlite") if folder else ":memory:", Lock()
        with self._guarded():
            self._connection = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
            self._presence = Presence(folder) if folder else None
            set_up_shared(self._connection, self._path, _SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guarded(), self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def claim(self, session: Session, scope: bytes, claim: Claim) -> bool | None:
        """None if another run has the key pending."""
        now, presence = time.time(), self._presence
        claimant = Holder.pending(claim.owner, session, presence.name if presence else "here")
        if (holder := self._holder(scope, claim, now)) is not None:
            yields = holder.yields_to(claimant)
            if yields is False or (yields and not holder.process):
                return yields
            if yields is None and (presence is None or presence.is_alive(holder.process)):
                return None
        row = scope + claim.key, now + (claim.seconds or 0), claimant.value()
        self._connection.execute("REPLACE INTO keys VALUES (?, ?, ?)", row)
        return True

    def free(self, scope: bytes, claim: Claim) -> None:
        if (holder := self._holder(scope, claim, 0)) is not None and holder.is_released_by(claim):
            self._connection.execute("DELETE FROM keys WHERE key = ?", (scope + claim.key,))

    def _holder(self, scope: bytes, claim: Claim, now: float) -> Holder | None:
        row = self._connection.execute(_HOLDER, (scope + claim.key, claim.key, now)).fetchone()
        return row and Holder.read(row[0])

    async def aclose(self) -> None:
        self._connection.close()
        if self._presence is not None:
            await self._presence.aclose()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise Abort(f"cannot use the keys for deduplication in {self._path}: {error}") from None


@cache
def _database_of_process() -> _Database:
    return _Database(None)


def _database_of(session: Session) -> _Database:
    folder = session.recorder.folder
    return _database_of_process() if folder is None else session.resource(_Database, lambda: _Database(folder))
