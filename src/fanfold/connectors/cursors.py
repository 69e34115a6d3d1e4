"""Holds back a flow's own cursor, which is a value that it sets under a fixed key of a cache that outlives the run.

The flow reads back at once what it has set. The store gets the value only when the items are safe: at the end of an
input that ends, and otherwise when the record that set it is committed. So the next run never starts beyond an item
that a crash has lost. Until then the value is in the journal, with the position of its record.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.caches import CacheRequest
from fanfold.runtime.lineage import Lineage, index_path
from fanfold.runtime.log import log
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.ports import Combined, Feed, Source
from fanfold.runtime.session import Session
from fanfold.runtime.state import Entries

Ask = Callable[[Session, CacheRequest], Awaitable[Any]]
"""Carries out a request on a store."""

HELD = "held"
"""The answer to a `CursorWrite` that has not reached the store."""
_EVERY_SECONDS = 0.05
_SLACK = 64
_END = float("inf")


class CursorWrite(CacheRequest, frozen=True, gc=False):
    """A `set` of a fixed key, without a `ttl`."""

    is_output: bool = False
    """Its record is acknowledged for it, so only a run that acknowledges nothing can hold it back."""


class HeldCursors:
    """The cursors of one cache in one run. Without `begin`, as in a call of the library, it holds none."""

    def __init__(self, session: Session, ask: Ask) -> None:
        self._session, self._ask = session, ask
        self._committed: Callable[[], float] | None = None
        """Gives the position of the first record that is not committed."""
        self._stored = Entries()
        self._values: dict[str, dict[int, bytes]] = {}
        """For each key, its values by the positions of the records that set them."""
        self._latest: dict[str, bytes] = {}
        self._read: set[str] = set()
        self._prune_at = _SLACK

    def begin(self, name: str, committed: Callable[[], float]) -> None:
        """A resume keeps only what committed records have set, since the others run again."""
        self._committed = committed
        if self._session.recorder.replayable and not self._session.recorder.retries:
            self._session.recorder.attach(f"cursors of {name}", self._stored)
        for position, key, value in sorted(self._stored.entries.values()):
            if position < committed():
                self._values.setdefault(key, {})[position] = self._latest[key] = value
            else:
                self._stored.set(f"{position} {key}", None)

    async def perform(self, request: CacheRequest, ask: Callable[[], Awaitable[Any]]) -> Any:
        """Answers a request from what is held, or else with `ask`."""
        session, key, operation = self._session, request.key, request.operation
        if isinstance(request, CursorWrite):
            if session.recorder.retries and key not in self._read:  # A later item or run may have moved it on.
                await self._ask(session, CacheRequest("add", key, request.value))
                self._latest[key] = request.value or b""
                return None
            if self._committed is not None and (session.may_deliver_at_end or not request.is_output):
                return HELD
        if operation == "get" and session.recorder.retries and key not in self._latest:
            self._read.add(key)
        if key in self._latest:
            if operation not in ("set", "delete"):
                return self._latest[key] if operation == "get" else operation == "exists"
            self._forget(key, _END)
            del self._latest[key]
        return await ask()

    def hold(self, request: CacheRequest, lineage: Lineage) -> None:
        """Follows a request that was answered with HELD, now or from the journal."""
        key, value, position = request.key, request.value or b"", index_path(lineage)[0]
        self._values.setdefault(key, {})[position] = self._latest[key] = value
        self._stored.set(f"{position} {key}", (position, key, value))
        if len(self._stored) > self._prune_at:
            for each, last in self._last_committed().items():
                self._forget(each, last)
            self._prune_at = 2 * len(self._stored) + _SLACK

    async def write_committed(self) -> None:
        """Raises ItemError if the store fails."""
        for key, position in self._last_committed().items():
            if (value := self._values.get(key, {}).get(position)) is not None:
                self._session.fsyncs.sync()
                await self._ask(self._session, CacheRequest("set", key, value))
                self._forget(key, position + 1)
                if key not in self._values:
                    self._latest.pop(key, None)

    def _last_committed(self) -> dict[str, int]:
        end = 0 if self._committed is None else self._committed()
        return {key: max(done) for key, values in self._values.items() if (done := [at for at in values if at < end])}

    def _forget(self, key: str, before: float) -> None:
        values = self._values.get(key, {})
        for position in [position for position in values if position < before]:
            del values[position]
            self._stored.set(f"{position} {key}", None)
        if not values:
            self._values.pop(key, None)


def cursors_of(session: Session, name: str, ask: Ask) -> HeldCursors:
    return session.local((HeldCursors, name), lambda: HeldCursors(session, ask))


class WithCursors(Combined):
    """Wraps the source of a flow that sets cursors, and writes them to their caches when they are due."""

    def __init__(self, source: Source, entry: str, caches: dict[str, Ask]) -> None:
        super().__init__(source)
        self._entry, self._caches = entry, caches

    async def run(self, feed: Feed, cursor: Any) -> None:
        session = feed.session
        held = [cursors_of(session, name, ask) for name, ask in self._caches.items()]
        for name, cursors in zip(self._caches, held, strict=True):
            cursors.begin(name, partial(self._committed, session))
        session.fsyncs.watch()
        if not session.may_deliver_at_end:
            writer = session.local(self, OwnedTasks)
            writer.start(_write_as_committed(session, held))
            session.on_finish(writer.aclose)
        session.on_finish(partial(_write_at_end, session, held), last=True)
        await self.sources[0].run(feed, cursor)

    def _committed(self, session: Session) -> float:
        if session.recorder.retries:
            return _END
        if session.recorder.replayable:
            return session.recorder.progress(self._entry).position
        return _END if session.tally is None else session.tally.records


async def _write_at_end(session: Session, held: Sequence[HeldCursors]) -> None:
    has_lost_items = session.tally is not None and session.tally.counts.failed and not session.recorder.keeps_failures
    if has_lost_items and session.may_deliver_at_end:
        log("warning", "the cursors in the caches are left as they were, since no journal keeps the failed items")
        return
    session.fsyncs.sync()
    session.recorder.commit(durable=True)
    try:
        for cursors in held:
            await cursors.write_committed()
    except ItemError as error:
        raise Abort(f"cannot store the cursor: {error.message}") from None


async def _write_as_committed(session: Session, held: Sequence[HeldCursors]) -> None:
    while True:
        await session.sleep(_EVERY_SECONDS)
        try:
            for cursors in held:
                await cursors.write_committed()
        except ItemError as error:
            session.failure_log("cursor", "warning", f"cannot store the cursor, and will try again: {error.message}")
