"""Keeps dedupe keys in a store that outlives the run, and that several runs may use at once.

The store's value for a key says who has it. While the item is at work the key is *pending*, and the value also names
the run and the process. A pending key whose process has gone is free for any other run, so a crash loses no item.
Once the item has got through, the key is *kept*. Where the flow adds a value of its own, a second key beside that one
is pending in its place, and is removed once the item has got through.
"""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.base.locks import FileLock
from fanfold.connectors.caches import CacheRequest
from fanfold.connectors.cursors import HeldCursors, cursors_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim, KeyStore
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import Lineage, key_of
from fanfold.runtime.session import Session

_PENDING = b"pending "
_BESIDE = ".fanfold-pending-"
TAKEN_OVER = "taken over"
"""The answer to a claim on a key that was pending for the same item, or for a process that has gone."""


class Holder(Struct, frozen=True):
    """Identifies the item, run and process that hold a key."""

    owner: bytes
    run: bytes = b""
    process: bytes = b""
    """Empty once the key is kept."""

    @classmethod
    def read(cls, value: bytes) -> Holder:
        if value.startswith(_PENDING) and value.count(b" ") >= 3:
            _, process, run, owner = value.split(b" ", 3)
            return cls(owner, run, process)
        return cls(value)

    @classmethod
    def pending(cls, owner: str, session: Session, process: str) -> Holder:
        return cls(as_bytes(owner), session.run_name.encode(), process.encode())

    def value(self) -> bytes:
        return b"%s%s %s %s" % (_PENDING, self.process, self.run, self.owner) if self.process else self.owner

    def is_released_by(self, claim: Claim) -> bool:
        return bool(self.process) and self.owner == as_bytes(claim.owner)

    def yields_to(self, other: Holder) -> bool | None:
        """Whether the other may have the key. None if that depends on whether this one's process has gone."""
        if self.owner == other.owner:
            return True
        return None if self.process and self.run != other.run else False


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def owner_of(block: BlockResult, lineage: Lineage, step: str, record: str | None = None) -> str:
    """`record` names the item's record, if it has a name that outlasts the run."""
    _, position, below_record = f"{key_of(lineage)}/{step}".split("/", 2)
    return f"{record or (block.seed or block.session.run_name) + position}/{below_record}"


class Presence:
    """Shows other processes on this machine that this one is alive, by a lock on a file in a folder that they share."""

    def __init__(self, folder: str) -> None:
        self._folder, self.name = folder, os.urandom(8).hex()
        self._lock = FileLock(self._path(self.name))
        self._lock.acquire()

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, f".fanfold-{name}")

    def is_alive(self, name: bytes) -> bool:
        with self.after(name) as has_gone:
            return not has_gone

    @contextmanager
    def after(self, name: bytes) -> Iterator[bool]:
        """Says whether that process has gone. If so, nobody else takes over its keys during the block."""
        path = self._path(name.hex() if not name.isalnum() else name.decode())
        lock = FileLock(path)
        has_gone = lock.acquire(timeout=0.01)
        try:
            yield has_gone
        finally:
            if has_gone:
                with suppress(OSError):
                    os.remove(path)
            lock.release()

    async def aclose(self) -> None:
        self._lock.release()
        with suppress(OSError):
            os.remove(self._path(self.name))


class OutsideCache(KeyStore):
    """A cache whose operations are effects."""

    def __init__(self, name: str) -> None:
        self.name, self.open = name, {}

    @abstractmethod
    async def ask(self, session: Session, request: CacheRequest) -> Any:
        """Carries out the request. One with an owner may give TAKEN_OVER, or None if the key is pending elsewhere."""

    @abstractmethod
    async def keep(self, session: Session, claims: list[Claim]) -> None: ...

    @abstractmethod
    async def free(self, session: Session, claims: list[Claim]) -> None:
        """Removes each key whose holder `is_released_by` its claim."""

    async def perform(self, call: Call, request: CacheRequest) -> Any:
        """The function of an `Effect`."""
        return await self.cursors(call.session).perform(request, lambda: self._perform(call, request))

    def cursors(self, session: Session) -> HeldCursors:
        return cursors_of(session, self.name, self.ask)

    async def _perform(self, call: Call, request: CacheRequest) -> Any:
        if request.operation == "add":
            return await self._add(call.session, request, _claim_of(call.block, call.lineage, call.site.name, request))
        if request.operation == "delete":
            self.open.pop(request.key, None)
            if self.open.pop(_BESIDE + request.key, None):
                await self.ask(call.session, CacheRequest("delete", _BESIDE + request.key))
        return await self.ask(call.session, request)

    async def _add(self, session: Session, request: CacheRequest, claim: CacheRequest) -> bool | None:
        earlier = self.open.get(claim.key)
        if earlier is not None and not earlier.yields_to(claim.owner):
            return False
        answer = await self.ask(session, claim)
        if not answer or claim is request:
            return None if answer is None else bool(answer)
        if answer == TAKEN_OVER:
            await self.ask(session, replace(request, operation="set"))
        elif not await self.ask(session, request):
            await self.ask(session, CacheRequest("delete", claim.key))
            return False
        return True

    def note(self, block: BlockResult, lineage: Lineage, step: str, request: CacheRequest, answer: Any) -> bool:
        """Follows the effect of an `add`, whether it was made now or answered from the journal."""
        claim = _claim_of(block, lineage, step, request)
        if answer:
            block.claim(Claim(self, claim.key, lineage, claim.ttl, claim.owner or ""))
        elif answer is None or claim.key in self.open:
            block.duplicated.append(self.open.get(claim.key))
        return bool(answer)

    async def reclaim(self, session: Session, claim: Claim) -> bool:
        request = CacheRequest("add", claim.key, None, claim.seconds, claim.owner)
        return bool(await self._or_abort(self.ask(session, request)))

    async def resolve(self, session: Session, kept: list[Claim], released: list[Claim], *, holds: bool) -> None:
        if kept:
            await self._or_abort(self._keep(session, kept))
        if released and holds:
            session.local((_Held, self), lambda: _Held(session, self._freeing)).extend(released)
        elif released:
            await self._freeing(session, released)

    async def _keep(self, session: Session, claims: list[Claim]) -> None:
        if own := [claim for claim in claims if not claim.key.startswith(_BESIDE)]:
            await self.keep(session, own)
        if beside := [claim for claim in claims if claim.key.startswith(_BESIDE)]:
            if session.recorder.replayable:
                session.recorder.commit()  # From now on only the journal can tell a resumed item that it has the key.
            await self.free(session, beside)

    async def _freeing(self, session: Session, claims: list[Claim]) -> None:
        await self._or_abort(self._free_values(session, claims))
        await self._or_abort(self.free(session, claims))

    async def _free_values(self, session: Session, claims: list[Claim]) -> None:
        for claim in (claim for claim in claims if claim.key.startswith(_BESIDE)):
            if Holder.read(await self.ask(session, CacheRequest("get", claim.key)) or b"").is_released_by(claim):
                await self.ask(session, CacheRequest("delete", claim.key.removeprefix(_BESIDE)))

    async def _or_abort(self, work: Awaitable[Any]) -> Any:
        try:
            return await work
        except ItemError as error:
            raise Abort(str(error)) from None


def _claim_of(block: Any, lineage: Lineage, step: str, request: CacheRequest) -> CacheRequest:
    if request.owner:
        return request
    return CacheRequest("add", _BESIDE + request.key, None, request.ttl, owner_of(block, lineage, step))


class _Held(list[Claim]):
    """Keys of failed items, which stay pending until the input has ended."""

    def __init__(self, session: Session, free: Callable[[Session, list[Claim]], Awaitable[None]]) -> None:
        session.on_finish(lambda: free(session, self))
