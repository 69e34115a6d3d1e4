"""Defines the request that every cache answers, and the in-memory cache."""

from __future__ import annotations

from collections import OrderedDict
from threading import Lock
from typing import Any, Literal

from msgspec import Struct

from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim, KeyStore
from fanfold.runtime.lineage import Lineage, key_of
from fanfold.runtime.session import Session
from fanfold.runtime.state import State

CacheOperation = Literal["get", "set", "add", "delete", "exists"]
_Entry = tuple[bytes | None, float, str | None]
"""A value, the time at which it expires, and its owner if that has failed, or a retry may run it again."""
_NEVER = float("inf")
_FAILED = ""
_NOW = 0
"""The key under which the journal has the cache's time. No key of the cache's own is a number."""


class CacheRequest(Struct, frozen=True, gc=False):
    """One operation on a cache. `get` gives the value or None, `exists` a bool, and `add` whether the key was new."""

    operation: CacheOperation
    key: str
    value: bytes | None = None
    ttl: float | None = None
    """Seconds for which to keep the value, in place of the cache's own."""
    owner: str | None = None
    """Set for an `add` whose value does not matter, so that a cache may store who has claimed the key."""

    @property
    def is_read(self) -> bool:
        """A retry uses a cache as it is then."""
        return True


def _is_free(owner: str, block: BlockResult, item: Lineage) -> bool:
    """An item that a retry runs again is not its own duplicate, though a fix may have moved it within its split."""
    if not block.session.recorder.retries:
        return False
    scope = block.scope_run_afresh(item)
    return owner in (_FAILED, key_of(item)) or (scope is not None and f"{owner}/".startswith(scope))


class MemoryCache(State, KeyStore):
    """A thread-safe cache in the process. Its entries do not age between a stop and a resume."""

    is_adopted = True

    def __init__(
        self,
        name: str,
        initial: dict[str, bytes],
        *,
        capacity: int | None = None,
        ttl: float = _NEVER,
        sweep: float = 0,
    ) -> None:
        """Expired values are freed every `sweep` seconds. With 0, none expires."""
        entries: dict[str, _Entry] = {key: (value, _NEVER, None) for key, value in initial.items()}
        self.name, self.open = name, {}
        self._entries = entries if capacity is None else OrderedDict(entries)
        self._capacity, self._ttl, self._sweep = capacity, ttl, sweep
        self._next_sweep = -_NEVER if sweep else _NEVER
        self._changed: dict[Any, Any] = {}
        self._now = 0.0
        self._clock_offset: float | None = None
        self._lock = Lock()

    def perform(self, request: CacheRequest, block: BlockResult, lineage: Lineage) -> Any:
        """A key that an item adds is only claimed, until the item has ended."""
        answer = self.ask(lineage, self._perform, request, block, lineage)
        if request.operation == "add":
            if answer:
                block.claim(Claim(self, request.key, lineage, request.ttl))
            elif request.key in self.open:
                block.duplicated.append(self.open[request.key])
        return answer

    def _perform(self, request: CacheRequest, block: BlockResult, item: Lineage) -> Any:
        operation, key, entries = request.operation, request.key, self._entries
        self._lock.acquire()  # `with` takes twice as long.
        try:
            now, entry = self._time(block.session), entries.get(key)
            if entry is None or entry[1] <= now or (entry[2] is not None and _is_free(entry[2], block, item)):
                found = None
            else:
                found = entry[0]
            if operation == "set" or (operation == "add" and found is None):
                ttl = self._ttl if request.ttl is None else request.ttl
                entries[key] = entry = (request.value, now + ttl if self._sweep else _NEVER, None)
                if self.recorded and (operation == "set" or self.answers is not None):
                    self._changed[key] = entry
            elif operation == "delete":
                self._set(key, None)
            if self._capacity is not None or now >= self._next_sweep:
                self._tidy(key, now, was_there=found is not None)
        finally:
            self._lock.release()
        if operation == "add":
            return found is None
        return found if operation == "get" else found is not None if operation == "exists" else None

    def _time(self, session: Session) -> float:
        if self._clock_offset is None:
            self._clock_offset = self._now - session.clock.now()
        self._now = now = session.clock.now() + self._clock_offset
        return now

    def _set(self, key: str, entry: _Entry | None) -> None:
        if entry is None:
            self._entries.pop(key, None)
        else:
            self._entries[key] = entry
        if self.recorded:
            self._changed.pop(key, None)  # The order of the changes is the order of use.
            self._changed[key] = entry

    def _tidy(self, used: str, now: float, *, was_there: bool) -> None:
        entries = self._entries
        if now >= self._next_sweep:
            self._next_sweep = now + self._sweep
            for key in [key for key, entry in entries.items() if entry[1] <= now]:
                self._set(key, None)
        if self._capacity is not None and isinstance(entries, OrderedDict) and used in entries:
            if entries[used][1] > now:
                entries.move_to_end(used)
                if was_there and used not in self.open:
                    self._set(used, entries[used])
            while len(entries) > self._capacity:
                self._set(next(iter(entries)), None)

    async def reclaim(self, session: Session, claim: Claim) -> bool:
        with self._lock:
            now, entry = self._time(session), self._entries.get(claim.key)
            if entry is not None and entry[1] > now and entry[2] not in (_FAILED, claim.owner):
                return False
            expiry = now + (self._ttl if claim.seconds is None else claim.seconds) if self._sweep else _NEVER
            self._set(claim.key, (b"t" if entry is None else entry[0], expiry, claim.owner))
            return True

    async def resolve(self, session: Session, kept: list[Claim], released: list[Claim], *, holds: bool) -> None:
        with self._lock:
            if self.recorded and self.answers is None:
                entries = self._entries
                self._changed.update({claim.key: entries.get(claim.key) for claim in kept})
            for claim in kept:
                if claim.may_run_again and (entry := self._entries.get(claim.key)) is not None:
                    self._set(claim.key, (entry[0], entry[1], key_of(claim.item)))
            for claim in released:
                if (entry := self._entries.get(claim.key)) is not None:
                    self._set(claim.key, (entry[0], entry[1], _FAILED) if holds else None)

    def withdraw(self, claim: Claim) -> None:
        with self._lock:
            self._set(claim.key, None)
        super().withdraw(claim)

    def __len__(self) -> int:
        return len(self._entries)

    def changes(self) -> dict[Any, Any]:
        changed, self._changed = self._changed, {}
        if changed:
            changed[_NOW] = self._now
        return changed

    def adopt(self, changes: dict[Any, Any]) -> None:
        """A value that it has itself may be the newer, so it takes only the keys that it lacks."""
        with self._lock:
            ahead = self._now - changes.pop(_NOW, self._now)
            for key, theirs in changes.items():
                entry = self._entries.get(key)
                if (entry is None or entry[1] <= self._now) and theirs is not None and theirs[2] != _FAILED:
                    entry = theirs[0], theirs[1] + ahead, None
                self._set(key, entry)

    def restore(self, entries: dict[Any, Any]) -> None:
        self._now = entries.pop(_NOW, 0.0)
        for key, entry in entries.items():
            self._entries.pop(key, None)
            self._entries[key] = tuple(entry)
