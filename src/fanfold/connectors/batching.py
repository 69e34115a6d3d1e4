"""Gathers items into batches by count, size, time or a test, in front of a sink or behind a source."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from itertools import repeat
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort
from fanfold.connectors.combining import Relay
from fanfold.connectors.routing.composite import Composite, Expression, Outcome, pass_reply, side_block
from fanfold.formats.json import BodyFormat
from fanfold.runtime.clock import Clock, Timer
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.owned import OwnedTasks, fail_quietly
from fanfold.runtime.ports import Combined, Feed, Receipt, Records, Sink, Source
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths

Owner = TypeVar("Owner")


class BatchPolicy(Struct, frozen=True):
    """The first limit that is reached closes the batch. 0 is no limit. Items that came together stay together."""

    bodies: BodyFormat
    count: int = 0
    byte_size: int = 0
    period: float = 0
    """Seconds from the first item."""
    check: Expression | None = None
    """True closes the batch, with that item in it."""


class _Collector(Generic[Owner]):
    """Holds the open batch, and for each of its items whoever waits to hear how it went."""

    def __init__(
        self,
        policy: BatchPolicy,
        clock: Clock,
        send: Callable[[Batch, list[Owner]], Awaitable[None]],
        on_error: Callable[[BaseException], None],
    ) -> None:
        """`on_error` is told if a batch that the period closed cannot be sent."""
        self._policy, self._clock, self._send, self._on_error = policy, clock, send, on_error
        self._items: Batch = []
        self._owners: list[Owner] = []
        self._bytes = 0
        self._turn = asyncio.Lock()
        self._timer: Timer | None = None
        self._overdue = OwnedTasks()

    async def add(self, items: Batch, owner: Owner) -> None:
        closes = [self._take(item, owner) for item in items]
        if any(closes):
            await self.flush()
        elif self._policy.period and self._timer is None:
            self._timer = self._clock.call_later(self._policy.period, self._on_period)

    def _take(self, item: Item, owner: Owner) -> bool:
        policy, items = self._policy, self._items
        items.append(item)
        self._owners.append(owner)
        if policy.byte_size:
            self._bytes += len(policy.bodies.encode(item.body))
        if 0 < policy.count <= len(items) or 0 < policy.byte_size <= self._bytes:
            return True
        return policy.check is not None and bool(policy.check(item, items, len(items) - 1))

    async def flush(self) -> None:
        items, owners, self._items, self._owners, self._bytes = self._items, self._owners, [], [], 0
        self._stop_timer()
        async with self._turn:
            if items:
                await self._send(items, owners)

    async def aclose(self) -> None:
        self._stop_timer()
        await self._overdue.aclose()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _on_period(self) -> None:
        self._overdue.start(self._flush_overdue())

    async def _flush_overdue(self) -> None:
        try:
            await self.flush()
        except (Abort, Exception) as error:
            self._on_error(error)


class _Write:
    """A write whose items may leave in several batches."""

    def __init__(self, block: BlockResult, count: int) -> None:
        self.block, self._left, self._refused = block, count, list[Item]()
        self.confirmed: asyncio.Future[Batch] = asyncio.get_running_loop().create_future()

    def settle(self, refusal: Item | None) -> None:
        self._left -= 1
        self._refused += filter(None, [refusal])
        if not self._left and not self.confirmed.done():
            self.confirmed.set_result(self._refused)


class BatchingSink(Composite):
    def __init__(self, sink: Sink, policy: BatchPolicy) -> None:
        super().__init__(sink)
        self._policy, self.needs_loop = policy, True
        self._collector: _Collector[_Write] | None = None

    async def open(self, session: Session) -> None:
        # The writes that a failed batch holds are told of it, and they tell the run.
        self._collector = _Collector(self._policy, session.clock, self._send, lambda _: None)
        await super().open(session)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        assert self._collector is not None
        write = _Write(block, sum(map(len, batches)))
        for batch in batches:
            await self._collector.add(batch, write)
        return write.confirmed

    async def flush(self) -> None:
        assert self._collector is not None
        await self._collector.flush()
        await super().flush()

    async def aclose(self) -> None:
        if self._collector is not None:
            await self._collector.aclose()
        await super().aclose()

    async def _send(self, batch: Batch, writes: list[_Write]) -> None:
        side = side_block(writes[-1].block)
        try:
            outcome = await self.children[0].write(side, [batch])
        except (Abort, Exception) as error:
            _fail(writes, error)
            raise
        if isinstance(outcome, list):
            _settle(batch, writes, outcome, side)
        else:
            self.tasks.start(_settle_later(batch, writes, outcome, side))


async def _settle_later(batch: Batch, writes: list[_Write], outcome: asyncio.Future[Batch], side: BlockResult) -> None:
    try:
        _settle(batch, writes, await outcome, side)
    except (Abort, Exception) as error:
        _fail(writes, error)


def _settle(batch: Batch, writes: list[_Write], refusals: Batch, side: BlockResult) -> None:
    for write in set(writes) if side.reply else ():
        pass_reply(side, write.block)
    refused = {id(item.lineage): item for item in refusals}
    for item, write in zip(batch, writes, strict=True):
        write.settle(refused.get(id(item.lineage)))


def _fail(writes: list[_Write], error: BaseException) -> None:
    for write in writes:
        fail_quietly(write.confirmed, error)


class BatchingSource(Combined):
    """It has no cursor, so a resume reads from the start and skips what is settled."""

    def __init__(self, source: Source, policy: BatchPolicy) -> None:
        super().__init__(source)
        self._policy, self.needs_loop = policy, True
        self._error: BaseException | None = None

    async def run(self, feed: Feed, cursor: Any) -> None:
        batching = _BatchingFeed(feed, self._policy, self._give_up)
        try:
            try:
                await self.sources[0].run(batching, None)
            except Abort:
                await batching.collector.flush()  # What was read before the input broke off still counts.
                raise
            if self._error is not None:
                raise self._error
            await batching.collector.flush()
        finally:
            await batching.collector.aclose()

    def _give_up(self, error: BaseException) -> None:
        self._error = error
        self.stop()


class _Block:
    """A source's block, which is acknowledged with its last record, and with the worst receipt of any."""

    def __init__(self, records: Records) -> None:
        self.acknowledge, self._left = records.acknowledge, len(records.bodies)
        self._worst: Receipt | None = None

    def settle(self, receipt: Receipt) -> None:
        self._left -= 1
        if self._worst is None or receipt.failed > self._worst.failed:
            self._worst = receipt
        if not self._left and self.acknowledge is not None:
            self.acknowledge(self._worst)


class _BatchingFeed(Relay):
    def __init__(self, feed: Feed, policy: BatchPolicy, on_error: Callable[[BaseException], None]) -> None:
        super().__init__(feed)
        self.collector = _Collector(policy, feed.session.clock, self._send, on_error)

    @property
    def streamed_paths(self) -> StreamedPaths:
        return StreamedPaths()  # A record in a batch is held whole.

    async def push(self, records: Records) -> None:
        if records.error is not None or not records.bodies:
            await self.collector.flush()
            await self.feed.push(replace(records, cursor=None))
            return
        block, metadata = _Block(records), records.metadata
        each = zip(records.bodies, metadata if isinstance(metadata, list) else repeat(metadata), strict=False)
        items = [Item(body, metadata, None, ()) for body, metadata in each]
        for together in [items] if records.one_batch else ([item] for item in items):
            await self.collector.add(together, block)

    async def drain(self) -> None:
        await self.collector.flush()
        await self.feed.drain()

    async def request(self, records: Records) -> Receipt:
        """The caller is told how the whole batch went."""
        answer: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        await self.push(
            replace(records, acknowledge=lambda receipt: None if answer.done() else answer.set_result(receipt))
        )
        return await answer

    async def _send(self, batch: Batch, blocks: list[_Block]) -> None:
        def acknowledge(receipt: Receipt) -> None:
            for block in blocks:
                block.settle(receipt)

        awaited = any(block.acknowledge for block in blocks)
        bodies, metadata = [item.body for item in batch], [item.metadata for item in batch]
        await self.feed.push(Records(bodies, metadata, one_batch=True, acknowledge=acknowledge if awaited else None))
