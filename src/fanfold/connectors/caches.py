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
_NEVER = float("inf")


class CacheRequest(Struct, frozen=True):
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
        self._entries = OrderedDict[str, tuple[bytes | None, float]]((key, (initial[key], _NEVER)) for key in initial)
        self._capacity, self._ttl, self._sweep = capacity, ttl, sweep
        self._next_sweep = -_NEVER
        self._lock = Lock()

    def perform(self, request: CacheRequest, clock: Clock) -> Any:
        now, operation = clock.now(), request.operation
        with self._lock:
            found = self._find(request.key, now)
            if operation == "delete":
                self._entries.pop(request.key, None)
            elif operation == "set" or (operation == "add" and found is None):
                self._store(request, now)
        return {"get": found, "exists": found is not None, "add": found is None}.get(operation)

    def _find(self, key: str, now: float) -> bytes | None:
        value, expiry = self._entries.get(key, (None, now))
        if expiry <= now:
            return None
        self._entries.move_to_end(key)
        return value

    def _store(self, request: CacheRequest, now: float) -> None:
        entries, ttl = self._entries, self._ttl if request.ttl is None else request.ttl
        if self._sweep and now >= self._next_sweep:
            self._next_sweep = now + self._sweep
            for key in [key for key, (_, expiry) in entries.items() if expiry <= now]:
                del entries[key]
        entries[request.key] = (request.value, now + ttl if self._sweep else _NEVER)
        entries.move_to_end(request.key)
        while self._capacity is not None and len(entries) > self._capacity:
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
