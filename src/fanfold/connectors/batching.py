"""Gathers items into batches by count, size, time or a test, in front of a sink or behind a source."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from itertools import repeat
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted
from fanfold.connectors.batcher import Batcher, BatchPolicy
from fanfold.connectors.combining import MappedFeed
from fanfold.connectors.routing.composite import Composite, Outcome
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.owned import fail_quietly
from fanfold.runtime.ports import Combined, Feed, Receipt, Records, Sink, Source
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths


class _Write:
    """A write whose items may leave in several batches."""

    def __init__(self, block: BlockResult, count: int) -> None:
        self.block, self._left, self._refused = block, count, list[Item]()
        self.confirmed: asyncio.Future[Batch] = asyncio.get_running_loop().create_future()

    def acknowledge(self, refusal: Item | None) -> None:
        self._left -= 1
        self._refused += filter(None, [refusal])
        if not self._left and not self.confirmed.done():
            self.confirmed.set_result(self._refused)


class BatchingSink(Composite):
    """Wraps a sink, and writes to it in batches. An item is confirmed when its batch is."""

    def __init__(self, sink: Sink, policy: BatchPolicy) -> None:
        super().__init__(sink)
        self._policy, self.needs_loop = policy, True
        self._batcher: Batcher[Item, _Write] | None = None
        self._seed: str | None = None

    async def open(self, session: Session) -> None:
        # The writes that a failed batch holds are told of it, and they tell the run.
        self._session, self._batcher = session, Batcher(self._policy, session.clock, self._send)
        session.batches.add(self._batcher)
        await super().open(session)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        assert self._batcher is not None
        if block.seed != self._seed:  # A retry has the items of several starts of a server, whose positions repeat.
            await self._batcher.flush()
            self._seed = block.seed
        write = _Write(block, sum(map(len, batches)))
        for batch in batches:
            await self._batcher.add(batch, write)
        return write.confirmed

    async def flush(self) -> None:
        assert self._batcher is not None
        if _will_be_resumed(self._session):
            _fail(self._batcher.give_up(), Interrupted())
        await self._batcher.flush()
        await super().flush()

    async def aclose(self) -> None:
        if self._batcher is not None:
            await self._batcher.aclose()
        await super().aclose()

    async def _send(self, batch: Batch, writes: list[_Write]) -> None:
        side = writes[-1].block.side_block()
        try:
            outcome = await self.children[0].write(side, [batch])
        except (Abort, Exception) as error:
            _fail(writes, error)
            raise
        if isinstance(outcome, list):
            _acknowledge(batch, writes, outcome, side)
        else:
            self.tasks.start(_acknowledge_later(batch, writes, outcome, side))


async def _acknowledge_later(
    batch: Batch, writes: list[_Write], outcome: asyncio.Future[Batch], side: BlockResult
) -> None:
    try:
        _acknowledge(batch, writes, await outcome, side)
    except (Abort, Exception) as error:
        _fail(writes, error)


def _acknowledge(batch: Batch, writes: list[_Write], refusals: Batch, side: BlockResult) -> None:
    _hand_back(side, batch, writes)
    refused = {id(item.lineage): item for item in refusals}
    for item, write in zip(batch, writes, strict=True):
        write.acknowledge(refused.get(id(item.lineage)))


def _hand_back(side: BlockResult, batch: Batch, writes: list[_Write]) -> None:
    """Gives the items' blocks what the sink has left in the batch's own: replies, dedupe keys and drops."""
    for write in set(writes) if side.reply or side.duplicated else ():
        if side.reply:
            write.block.add_to_reply(*side.reply)
        write.block.duplicated += side.duplicated
    if side.claims:
        blocks = {id(item.lineage): write.block for item, write in zip(batch, writes, strict=True)}
        for claim in side.claims:
            blocks.get(id(claim.item), writes[-1].block).claims.append(claim)
    writes[-1].block.discard(side.dropped)


def _will_be_resumed(session: Session) -> bool:
    """A batch that is half full is then left for the resume to fill, as an unbroken run would."""
    return session.stopping and session.recorder.replayable


def _fail(writes: list[_Write], error: BaseException) -> None:
    for write in writes:
        fail_quietly(write.confirmed, error)


class BatchingSource(Combined):
    """Wraps a source, and regroups its records into batches.

    A cursor is passed on only where no batch is open. A resume reads from there and skips what is committed.
    """

    def __init__(self, source: Source, policy: BatchPolicy, streams: bool = False) -> None:
        """If it `streams`, a huge document is a batch by itself. Otherwise it is held whole, as any record is."""
        super().__init__(source)
        self._policy, self._streams, self.needs_loop = policy, streams, True
        self._error: BaseException | None = None

    async def run(self, feed: Feed, cursor: Any) -> None:
        batching = _BatchingFeed(feed, self._policy, self._give_up, self._streams)
        try:
            try:
                await self.sources[0].run(batching, cursor)
            except Abort:
                if not _will_be_resumed(feed.session):  # What was read before the input broke off still counts.
                    await batching.batcher.flush()
                raise
            if self._error is not None:
                raise self._error
            await batching.batcher.flush()
        finally:
            feed.session.batches.discard(batching.batcher)
            await batching.batcher.aclose()

    def _give_up(self, error: BaseException) -> None:
        self._error = error
        self.stop()


class _Block:
    """A source's block, which is acknowledged with its last record, and with the worst receipt of any."""

    def __init__(self, records: Records) -> None:
        self.acknowledge, self._left = records.acknowledge, len(records.bodies)
        self.next_cursor = records.next_cursor
        self._worst: Receipt | None = None

    def note_receipt(self, receipt: Receipt) -> None:
        self._left -= 1
        if self._worst is None or receipt.failed > self._worst.failed:
            self._worst = receipt
        if not self._left and self.acknowledge is not None:
            self.acknowledge(self._worst)


class _BatchingFeed(MappedFeed):
    def __init__(
        self, feed: Feed, policy: BatchPolicy, on_error: Callable[[BaseException], None], streams: bool
    ) -> None:
        super().__init__(feed)
        self._streams = streams
        self.batcher = Batcher(policy, feed.session.clock, self._send, on_error)
        feed.session.batches.add(self.batcher)

    @property
    def streamed_paths(self) -> StreamedPaths:
        return self.feed.streamed_paths if self._streams else StreamedPaths()

    async def push(self, records: Records) -> None:
        if records.error is not None or records.lazy or not records.bodies:
            await self.batcher.flush()
            await self.feed.push(records)
            return
        block, metadata = _Block(records), records.metadata
        each = zip(records.bodies, metadata if isinstance(metadata, list) else repeat(metadata), strict=False)
        items = [Item(body, metadata, None, ()) for body, metadata in each]
        for together in [items] if records.one_batch else ([item] for item in items):
            await self.batcher.add(together, block)

    async def wait_for_steps(self) -> None:
        await self.batcher.flush()
        await self.feed.wait_for_steps()

    async def drain(self) -> None:
        await self.batcher.flush()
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
                block.note_receipt(receipt)

        awaited = any(block.acknowledge for block in blocks)
        bodies, metadata = [item.body for item in batch], [item.metadata for item in batch]
        records = Records(bodies, metadata, one_batch=True, next_cursor=blocks[-1].next_cursor)
        await self.feed.push(replace(records, acknowledge=acknowledge) if awaited else records)
