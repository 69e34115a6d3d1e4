"""A buffer that holds messages in open groups, and gives each complete group to the flow as one batch.

    input -> the input's processors -> open groups -> the flow's processors -> output

The two halves are runs of their own, each with a driver. To the first the buffer is the output, so a message is
acknowledged once the journal holds it, and one that the buffer refuses fails as it would at any output. To the second
it is the input. A batch has a number from when it is complete, and that is the second half's cursor.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.base.typed_values import PythonValue
from fanfold.connectors.gathering.redeliveries import Redeliveries
from fanfold.runtime.block import BlockResult
from fanfold.runtime.committer import Committer
from fanfold.runtime.driver import Driver
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import leaves_in
from fanfold.runtime.log import log
from fanfold.runtime.open_groups import OpenGroups
from fanfold.runtime.pool import run_together
from fanfold.runtime.ports import Combined, Feed, Records, Sink, Source
from fanfold.runtime.program import Program
from fanfold.runtime.session import Session
from fanfold.runtime.state import Entries

STEP = "buffer"
PLACE = "#place"
"""The metadata that tells the buffer where a message belongs."""
GATHERED = "#gathered"
"""The metadata that tells the flow that a message comes out of the buffer."""
QUIET_SECONDS = 1.0
"""An input that has sent nothing for this long is taken to have nothing more at hand."""
_LONGEST_CONNECT_SECONDS = 30
_TIMER_SECONDS = 0.001
_BATCHES = "batches"

Message = tuple[Any, dict[str, Any]]
"""A body and its metadata."""


class Gatherer(ABC):
    """Decides which group a message joins, and when a group is complete. It does no I/O."""

    def __init__(self, session: Session, name: str) -> None:
        """The journal has its groups under that name: the buffer's kind, after the id of its stream if it has one."""
        self.session, self.groups = session, OpenGroups(session.recorder, name)
        self.outbox = session.recorder.attach(f"batches of {name}", Entries())
        """The complete batches that are not delivered, by number, each as the plain data that `messages` takes."""
        self.redeliveries = Redeliveries(session, name)
        self.keeps_types = False
        """The bodies are any Python values, and not a flow file's plain data."""
        self.stalled = 0.0
        """The seconds for which the input was kept waiting."""

    @property
    def now(self) -> float:
        """Seconds on a clock that stands still while the input is kept waiting, so that it is not taken for quiet."""
        return self.session.clock.now() - self.stalled

    def body_to_hold(self, item: Item) -> Any:
        return PythonValue(item.body) if self.keeps_types else item.body

    def count_waiting(self, change: int) -> None:
        """The messages in open groups show as pending."""
        if self.session.tally is not None:
            self.session.tally.live.pending += change

    def complete(self, batch: Any) -> None:
        number = self.groups.numbering.entries.get(_BATCHES, 0) + 1
        self.groups.numbering.set(_BATCHES, number)
        self.outbox.set(number, batch)

    @abstractmethod
    def add(self, block: BlockResult, items: Batch) -> Batch:
        """Gives the items that it refuses."""

    @abstractmethod
    def close_due(self) -> float | None:
        """Completes the groups whose time has come. Gives the seconds until the next one's may."""

    @abstractmethod
    def close_all(self) -> None:
        """The input has ended."""

    @abstractmethod
    def messages(self, batch: Any) -> list[Message]:
        """Those of a batch in the outbox."""

    @abstractmethod
    def release(self, batch: Any) -> None:
        """The batch has been committed."""


def place_of(item: Item) -> tuple[Any, dict[str, Any]]:
    """Gives where the message belongs, and its own metadata."""
    metadata = dict(item.metadata)
    return metadata.pop(PLACE), metadata


def refusal(item: Item, cause: str) -> Item:
    error = ItemError(cause)
    error.step, error.lineage = STEP, item.lineage
    return replace(item, error=error)


class GatheringSource(Combined):
    """Wraps an input. `intake` is the steps that its messages go through before they are held."""

    def __init__(self, source: Source, intake: Program, gatherer: Callable[[Session], Gatherer]) -> None:
        super().__init__(source)
        self._intake, self._make_gatherer = intake, gatherer
        self.needs_loop, self.wants_results = True, False
        source.give_origins()

    async def run(self, feed: Feed, cursor: Any) -> None:
        session, gatherer = feed.session, self._make_gatherer(feed.session)
        buffer = _Buffer(feed, gatherer, cursor or 0)
        broken: list[Abort] = []
        # The clock says nothing about files, which must give the same batches however fast they are read.
        is_timed = self.sources[0].needs_loop or not self.resumable

        async def fill() -> None:
            try:
                await Driver(self._intake, Committer(buffer, session), session).run(self.sources[0], on_loop=True)
            except Abort as abort:
                if session.stopping or session.recorder.replayable or session.recorder.takes_over:
                    raise
                broken.append(abort)  # No later run will deliver what was read before.
            buffer.end(closes_groups=not session.will_restart)

        async def empty() -> None:
            if cursor:  # The output learns that the input has begun, though no batch may be left for it.
                await feed.push(Records([]))
            if gatherer.groups.open and is_timed:
                await self._wait_for_input(session)
            await buffer.deliver(is_timed=is_timed)

        await run_together(fill(), empty())
        if broken:
            raise broken[0]
        if gatherer.groups.open:
            log("info", "the buffer's open batches stay in the journal; the same command carries them on")
        else:
            gatherer.redeliveries.forget()  # The input has ended in good order, and so has acknowledged them.

    async def _wait_for_input(self, session: Session) -> None:
        """After a restart, the input may have more for the groups whose time came meanwhile."""
        give_up = session.clock.now() + _LONGEST_CONNECT_SECONDS
        while not (self.stopped or session.clock.now() > give_up or all(each.is_up for each in self.connections())):
            await session.sleep(QUIET_SECONDS / 10)
        await session.sleep(QUIET_SECONDS)


class _Buffer(Sink):
    needs_loop = True

    def __init__(self, feed: Feed, gatherer: Gatherer, delivered: int) -> None:
        self._feed, self._gatherer, self._session = feed, gatherer, feed.session
        self._turn, self._changed = asyncio.Lock(), asyncio.Event()
        self._has_ended = False
        self._release([number for number in gatherer.outbox.entries if number <= delivered])
        self._pushed = min(gatherer.outbox.entries, default=gatherer.groups.numbering.entries.get(_BATCHES, 0) + 1) - 1

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        items = [item for batch in batches for item in batch]
        refused = [item for item in items if item.error is not None and PLACE not in item.metadata]
        placed, gatherer = [item for item in items if PLACE in item.metadata], self._gatherer
        async with self._turn:  # The input waits while the flow is behind.
            late, repeated = gatherer.redeliveries.take_in(placed, partial(gatherer.add, block))
        refused += late
        block.drop(leaves_in(repeated))
        block.not_own += leaves_in(items) - leaves_in(refused)  # They count when their batches end.
        self._changed.set()
        return refused

    def end(self, *, closes_groups: bool) -> None:
        if closes_groups:
            self._gatherer.close_all()
        self._has_ended = True
        self._changed.set()

    async def deliver(self, *, is_timed: bool) -> None:
        while True:
            self._changed.clear()
            is_last, seconds = self._has_ended, self._gatherer.close_due() if is_timed else None
            if self._pushed + 1 in self._gatherer.outbox.entries:
                await self._push_complete()
            elif is_last:
                return
            else:
                await self._wait_for_change(seconds)

    async def _wait_for_change(self, seconds: float | None) -> None:
        timer = (
            None if seconds is None else self._session.clock.call_later(max(seconds, _TIMER_SECONDS), self._changed.set)
        )
        try:
            await self._changed.wait()
        finally:
            if timer is not None:
                timer.cancel()

    async def _push_complete(self) -> None:
        gatherer, clock = self._gatherer, self._session.clock
        async with self._turn:
            began, numbers = clock.now(), [number for number in gatherer.outbox.entries if number > self._pushed]
            if self._session.recorder.replayable:
                self._session.recorder.commit()  # Or a resume could form other batches, whose calls have the same keys.
            for number in sorted(numbers):
                messages = gatherer.messages(gatherer.outbox.entries[number])
                metadata = [own | {GATHERED: True} for _, own in messages]
                bodies = [body.value if type(body) is PythonValue else body for body, _ in messages]
                records = Records(bodies, metadata, one_batch=True, next_cursor=number)
                records.acknowledge = (
                    partial(self._on_commit, numbers) if number + 1 not in gatherer.outbox.entries else None
                )
                self._pushed = number
                await self._feed.push(records)
            gatherer.stalled += clock.now() - began

    def _on_commit(self, numbers: list[int], _: object) -> None:
        self._release(numbers)
        self._session.recorder.commit()

    def _release(self, numbers: list[int]) -> None:
        for number in sorted(numbers):
            self._gatherer.release(self._gatherer.outbox.entries[number])
            self._gatherer.outbox.set(number, None)
