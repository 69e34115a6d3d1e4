"""Keeps dedupe keys in a store that outlives the run, and that several runs may use at once.

The store's value for a key says who has it. While the item is at work the key is *pending*, and the value also names
the run and the process. A pending key whose process has gone is free for any other run, so a crash loses no item.
Once the item has got through, the key is *kept*.
"""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError
from fanfold.base.locks import FileLock
from fanfold.connectors.caches import CacheRequest
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim, KeyStore
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import Lineage, key_of
from fanfold.runtime.session import Session

_PENDING = b"pending "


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
        """A key that was added with a value of the flow's own has no owner in the store."""
        return not claim.owner or (bool(self.process) and self.owner == as_bytes(claim.owner))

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
        """Carries out the request. One with an owner gives None if another process has the key pending."""

    @abstractmethod
    async def keep(self, session: Session, claims: list[Claim]) -> None: ...

    @abstractmethod
    async def free(self, session: Session, claims: list[Claim]) -> None:
        """Removes each key whose holder `is_released_by` its claim."""

    async def perform(self, call: Call, request: CacheRequest) -> Any:
        """The function of an `Effect`."""
        earlier = self.open.get(request.key) if request.owner else None
        if earlier is not None and not earlier.yields_to(request.owner):
            return False
        return await self.ask(call.session, request)

    def note(self, block: BlockResult, lineage: Lineage, request: CacheRequest, answer: Any) -> bool:
        """Follows the effect of an `add`, whether it was made now or answered from the journal."""
        if answer:
            block.claim(Claim(self, request.key, lineage, request.ttl, request.owner or ""))
        elif answer is None or request.key in self.open:
            block.duplicated.append(self.open.get(request.key))
        return bool(answer)

    async def reclaim(self, session: Session, claim: Claim) -> bool:
        if claim.owner.startswith("/"):  # It was added with a value of the flow's own, which is not recorded.
            return True
        request = CacheRequest("add", claim.key, None, claim.seconds, claim.owner)
        return bool(await self._or_abort(self.ask(session, request)))

    async def resolve(self, session: Session, kept: list[Claim], released: list[Claim], *, holds: bool) -> None:
        kept = [claim for claim in kept if claim.owner and not claim.owner.startswith("/")]
        held = [claim for claim in released if holds and claim.owner]
        if held:
            session.local((_Held, self), lambda: _Held(session, self._freeing)).extend(held)
        if kept:
            await self._or_abort(self.keep(session, kept))
        if len(held) < len(released):
            await self._freeing(session, [claim for claim in released if not (holds and claim.owner)])

    async def _freeing(self, session: Session, claims: list[Claim]) -> None:
        await self._or_abort(self.free(session, claims))

    async def _or_abort(self, work: Awaitable[Any]) -> Any:
        try:
            return await work
        except ItemError as error:
            raise Abort(str(error)) from None


class _Held(list[Claim]):
    """Keys of failed items, which stay pending until the input has ended."""

    def __init__(self, session: Session, free: Callable[[Session, list[Claim]], Awaitable[None]]) -> None:
        session.on_finish(lambda: free(session, self))
