"""Caches of bytes by key: in the process, or in a folder."""

from __future__ import annotations

import os
from collections import OrderedDict
from contextlib import suppress
from threading import Lock
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.runtime.clock import Clock
from fanfold.runtime.effects import Call

Operation = Literal["get", "set", "add", "delete", "exists"]
_Entries = dict[str, tuple[bytes | None, float]]
"""Each value with the time at which it expires."""
_NEVER = float("inf")


class CacheRequest(Struct, frozen=True, gc=False):
    """`get` gives the value or None, `exists` a bool, and `add` whether the key was new."""

    operation: Operation
    key: str
    value: bytes | None = None
    ttl: float | None = None
    """Seconds for which to keep the value, in place of the cache's own."""
    is_claim: bool = False
    """An `add` whose value does not matter, so a cache may store what tells it who added the key."""
    record: str | None = None
    """For a claim: the name of the item's record, if it has one that outlasts the run."""


def signed(call: Call, request: CacheRequest) -> CacheRequest:
    """A lasting claim says who made it, so that an item that runs again is not its own duplicate."""
    if not request.is_claim or call.name is None:
        return replace(request, is_claim=False)
    _, position, below_record = call.name.split("/", 2)
    return replace(request, value=f"{request.record or call.session.recorder.run + position}/{below_record}".encode())


class MemoryCache:
    """Safe to use from many threads."""

    def __init__(
        self, initial: dict[str, bytes], *, capacity: int | None = None, ttl: float = _NEVER, sweep: float = 0
    ) -> None:
        """Expired values are freed every `sweep` seconds. With 0, none expires."""
        entries: _Entries = {key: (value, _NEVER) for key, value in initial.items()}
        self._entries = entries if capacity is None else OrderedDict(entries)
        self._capacity, self._ttl, self._sweep = capacity, ttl, sweep
        self._next_sweep = -_NEVER if sweep else _NEVER
        self._lock = Lock()

    def perform(self, request: CacheRequest, clock: Clock) -> Any:
        now, operation, key, entries = clock.now(), request.operation, request.key, self._entries
        self._lock.acquire()  # `with` takes twice as long.
        try:
            entry = entries.get(key)
            found = entry[0] if entry is not None and entry[1] > now else None
            if operation == "set" or (operation == "add" and found is None):
                ttl = self._ttl if request.ttl is None else request.ttl
                entries[key] = (request.value, now + ttl if self._sweep else _NEVER)
            elif operation == "delete":
                entries.pop(key, None)
            if self._capacity is not None or now >= self._next_sweep:
                self._tidy(key, now)
        finally:
            self._lock.release()
        if operation == "add":
            return found is None
        return found if operation == "get" else found is not None if operation == "exists" else None

    def _tidy(self, used: str, now: float) -> None:
        entries = self._entries
        if now >= self._next_sweep:
            self._next_sweep = now + self._sweep
            for key in [key for key, (_, expiry) in entries.items() if expiry <= now]:
                del entries[key]
        if self._capacity is not None and isinstance(entries, OrderedDict) and used in entries:
            if entries[used][1] > now:
                entries.move_to_end(used)
            while len(entries) > self._capacity:
                entries.popitem(last=False)


async def use_folder(folder: str, call: Call, request: CacheRequest) -> Any:
    """With its folder bound, the function of an `Effect`. A key is percent-encoded, so it names a file right there."""
    from urllib.parse import quote

    name = quote(request.key, safe=" @+=,")
    if not name.strip("."):
        raise ItemError(f"`{name}` cannot be the key of a file", kind="target")
    try:
        return _use_file(os.path.join(folder, name), signed(call, request))
    except OSError as error:
        raise ItemError(f"cannot use the cache in {folder}: {error.strerror}", kind="target") from None


def _use_file(path: str, request: CacheRequest) -> Any:
    if request.operation == "exists":
        return os.path.exists(path)
    if request.operation in ("set", "add"):
        written = _write_file(path, request.value or b"", replace=request.operation == "set")
        return written or (request.is_claim and _use_file(path, CacheRequest("get", request.key)) == request.value)
    with suppress(FileNotFoundError):
        if request.operation == "delete":
            return os.remove(path)
        with open(path, "rb") as file:
            return file.read()
    return None


def _write_file(path: str, value: bytes, *, replace: bool) -> bool:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with suppress(FileExistsError), open(path, "wb" if replace else "xb") as file:
        file.write(value)
        return True
    return False
