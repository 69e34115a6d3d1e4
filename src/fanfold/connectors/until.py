"""Defines the sources that end another source early, or start it again, as Benthos's `read_until` does.

The check is a step of the flow, since it sees a message as the input's own processors have left it. The source waits
for that step's verdict on each record before it reads the next.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from fanfold.base.errors import Interrupted, UsageError
from fanfold.connectors.combining import MappedFeed, without_cursor
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import Timer
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.driver import divisible, part_of
from fanfold.runtime.lineage import Lineage, index_path
from fanfold.runtime.ports import Combined, Feed, Receipt, Records, Source
from fanfold.runtime.session import Session
from fanfold.runtime.state import Entries

_RESTART_SECONDS = 0.1
_LAST = "last"

Checked = Literal["never", "at once", "after steps"]
"""When a record gets its verdict. Other steps come first if the input has processors."""


class _Verdicts(Entries):
    """Its one entry names the record that passed the check, so that a resume reads no further."""

    count = 0

    @property
    def has_passed(self) -> bool:
        return _LAST in self.entries

    def forget_uncommitted(self, session: Session) -> None:
        if self.has_passed:
            entry, position = self.entries[_LAST]
            if session.recorder.progress(entry).position <= position:
                self.set(_LAST, None)


def note_verdict(block: BlockResult, lineage: Lineage, name: str, passed: bool) -> None:
    """Is called by the flow for the first message of each batch that the `UntilSource` of this name gives."""
    verdicts = block.session.local((_Verdicts, name), _Verdicts)
    verdicts.count += 1
    if passed and not verdicts.has_passed:
        verdicts.set(_LAST, (block.entry, index_path(lineage)[0]))


class UntilSource(Combined):
    """Reads a source until a record passes the check, or until no message has come for `idle_seconds`."""

    def __init__(self, source: Source, name: str, checked: Checked, idle_seconds: float) -> None:
        super().__init__(source)
        self._name, self._checked, self._idle_seconds = name, checked, idle_seconds
        self.consumes |= source.endless and not source.resumable
        self.needs_loop, self.endless = True, False
        if checked != "never":
            source.give_singly()

    async def run(self, feed: Feed, cursor: Any) -> None:
        session, (source,) = feed.session, self.sources
        verdicts = session.local((_Verdicts, self._name), lambda: session.recorder.attach(self._name, _Verdicts()))
        verdicts.forget_uncommitted(session)
        if verdicts.has_passed:
            return
        if self.consumes:
            session.fsyncs.watch()
        watched = _WatchedFeed(feed, source, verdicts, self._checked, self._idle_seconds)
        await watched.read(cursor)
        if self.stopped and not watched.has_ended:
            raise Interrupted


class _WatchedFeed(MappedFeed):
    _reading: asyncio.Task[None]

    def __init__(self, feed: Feed, source: Source, verdicts: _Verdicts, checked: Checked, idle_seconds: float) -> None:
        super().__init__(feed)
        self.has_ended = False
        self._source, self._verdicts, self._checked, self._idle_seconds = source, verdicts, checked, idle_seconds
        self._timer: Timer | None = None
        self._is_idle = False
        self._at_work = 0

    async def read(self, cursor: Any) -> None:
        self._reading = asyncio.create_task(self._source.run(self, cursor))
        self._restart_timer()
        try:
            await self._reading
        except asyncio.CancelledError:
            owner = asyncio.current_task()
            if not self.has_ended or (owner is not None and owner.cancelling()):
                raise
        finally:
            if self._timer is not None:
                self._timer.cancel()

    async def push(self, records: Records) -> None:
        """A block that is acknowledged as a whole is given whole, or the rest of it would be lost."""
        for part in self._parts(records):
            if self.has_ended and not self._source.endless:
                raise asyncio.CancelledError  # A source that never waits would not notice that it is cancelled.
            if self.has_ended and part.acknowledge is None:
                return
            before = self._begin()
            try:
                await self.feed.push(part)
                if part.bodies and self._awaits_verdict(part, before):
                    await self.feed.wait_for_steps()
            finally:
                self._at_work -= 1
            self._judge(part, before)

    async def request(self, records: Records) -> Receipt:
        before = self._begin()
        try:
            return await self.feed.request(records)
        finally:
            self._at_work -= 1
            self._judge(records, before)

    def _parts(self, records: Records) -> Iterable[Records]:
        if self._checked == "never" or len(records.bodies) < 2 or not divisible(records):
            return [records]
        return (part_of(records, at, at + 1) for at in range(len(records.bodies)))

    def _begin(self) -> int:
        self._at_work += 1
        return self._verdicts.count

    def _awaits_verdict(self, records: Records, before: int) -> bool:
        """A check that comes first has usually run by now, and the next page is then read beside this one's work."""
        batches = 1 if records.one_batch else len(records.bodies)
        return self._checked == "after steps" or (self._checked != "never" and self._verdicts.count < before + batches)

    def _judge(self, records: Records, before: int) -> None:
        if self._verdicts.count > before or (self._checked == "never" and records.bodies):
            self._restart_timer()
        self._end_if_due()

    def _restart_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._is_idle = False
        if self._idle_seconds:
            self._timer = self.session.clock.call_later(self._idle_seconds, self._note_idle)

    def _note_idle(self) -> None:
        self._is_idle = True
        if not self._at_work:
            self._end_if_due()

    def _end_if_due(self) -> None:
        if not self.has_ended and (self._verdicts.has_passed or (self._is_idle and not self._at_work)):
            self.has_ended = True
            if self._source.endless:
                self._source.stop()
            else:
                self._reading.cancel()


class RestartingSource(Source):
    """Reads a source, and then a new one like it each time that the last has ended."""

    needs_loop = True

    def __init__(self, first: Source, make: Callable[[], Source]) -> None:
        self._current, self._make = first, make
        self.endless, self.consumes, self.wants_results = first.endless, first.consumes, first.wants_results
        self._stopped = False

    def check(self) -> None:
        self._current.check()

    def files(self) -> Sequence[str]:
        return self._current.files()

    def connections(self) -> Sequence[ConnectionStatus]:
        return self._current.connections()

    def stop(self) -> None:
        self._stopped = True
        self._current.stop()

    async def run(self, feed: Feed, cursor: Any) -> None:
        relay = MappedFeed(feed, without_cursor)
        await self._current.run(relay, None)
        while not self._stopped:
            await feed.session.sleep(_RESTART_SECONDS)
            self._current = self._make()
            try:
                self._current.check()
            except UsageError:  # Its files have gone, and others may come.
                continue
            await self._current.run(relay, None)
