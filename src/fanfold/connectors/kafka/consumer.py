"""Feeds fetched records to the flow, and turns its receipts into offsets that may be committed."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.kafka.fetcher import Fetcher
from fanfold.connectors.kafka.settings import KafkaRecord, ReadRecord, Subscription
from fanfold.connectors.kafka.topics import Offsets
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.lineage import ancestry
from fanfold.runtime.log import RepeatedLog
from fanfold.runtime.ports import Feed, Receipt, Records
from fanfold.runtime.tally import cause_of

_LEAVE_SECONDS = 5


class GroupMember:
    """Connects one member of a consumer group to a running flow."""

    def __init__(self, subscription: Subscription, status: ConnectionStatus, read: ReadRecord, feed: Feed) -> None:
        self._read, self._feed, session = read, feed, feed.session
        self._loop = asyncio.get_running_loop()
        sync = session.fsyncs.watch().sync
        self._fetcher = Fetcher(subscription, status, self._from_thread, sync, session.has_open_batch)
        self._blocks: asyncio.Queue[list[Any]] = asyncio.Queue()
        self._left = asyncio.Event()
        self._stopped = self._stuck = False
        self._abort: BaseException | None = None

    async def run(self) -> None:
        self._fetcher.start()
        try:
            while not self._stopped:
                for records in self._records(await self._blocks.get()):
                    if not self._stopped:
                        await self._feed.push(records)
                self._fetcher.note_taken()
            await self._feed.drain()
        finally:
            self._fetcher.leave()
            with suppress(TimeoutError):  # With the broker gone, the last records are repeated.
                await asyncio.wait_for(self._left.wait(), _LEAVE_SECONDS)
        if self._abort is not None:
            raise self._abort

    def stop(self, abort: BaseException | None = None) -> None:
        self._stopped, self._abort = True, self._abort or abort
        self._blocks.put_nowait([])

    def _from_thread(self, news: list[Any] | BaseException | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._receive, news)

    def _receive(self, news: list[Any] | BaseException | None) -> None:
        if news is None:
            self._left.set()
        elif isinstance(news, list):
            self._blocks.put_nowait(news)
        else:
            self.stop(news)

    def _records(self, messages: list[Any]) -> Iterator[Records]:
        """One block, cut where a record cannot be read."""
        taken: list[KafkaRecord] = []
        bodies: list[Any] = []
        metadata: list[dict[str, Any]] = []
        for record in map(partial(_record_of, self._fetcher.lag.ends), messages):
            try:
                body, fields = self._read(record)
            except (ItemError, ValueError) as cause:
                if taken:
                    yield self._block(taken, bodies, metadata)
                    taken, bodies, metadata = [], [], []
                error = cause if isinstance(cause, ItemError) else ItemError(str(cause), kind="input")
                yield self._block([record], [record.value], [_coordinates(record)], error)
            else:
                taken.append(record)
                bodies.append(body)
                metadata.append(fields)
        if taken:
            yield self._block(taken, bodies, metadata)

    def _block(
        self,
        taken: list[KafkaRecord],
        bodies: list[Any],
        metadata: list[dict[str, Any]],
        error: ItemError | None = None,
    ) -> Records:
        return Records(bodies, metadata, error=error, acknowledge=partial(self._acknowledge, taken, metadata))

    def _acknowledge(self, taken: list[KafkaRecord], metadata: list[dict[str, Any]], receipt: Receipt) -> None:
        if receipt.error is not None:
            _log_failures(self._feed.session.failure_log, taken, metadata, receipt)
            if not self._feed.session.recorder.keeps_failures:
                self._stuck = True
                self.stop(Abort("a Kafka record failed and no journal keeps it, so its offset is not committed"))
        offsets = {} if self._stuck else {(record.topic, record.partition): record.offset + 1 for record in taken}
        self._fetcher.acknowledge(len(taken), offsets)


def _record_of(ends: Offsets, message: Any) -> KafkaRecord:
    topic, partition = place = message.topic(), message.partition()
    key, value, headers, time = message.key(), message.value(), message.headers() or [], message.timestamp()[1]
    return KafkaRecord(topic, partition, message.offset(), key, value, headers, time, ends.get(place, 0))


def _coordinates(record: KafkaRecord) -> dict[str, Any]:
    return {"topic": record.topic, "partition": record.partition, "offset": record.offset}


def _log_failures(log: RepeatedLog, taken: list[KafkaRecord], metadata: list[dict[str, Any]], receipt: Receipt) -> None:
    """A failure's place leads up to its record's metadata. Its position would not do: sources can be merged."""
    records = {id(fields): record for fields, record in zip(metadata, taken, strict=True)}
    logged = set()
    for error in receipt.failures:
        *_, top = ancestry(error.lineage) if error.lineage else [()]
        record = records.get(id(top[-1])) if top else None
        if record is None:
            message = f"a Kafka record in the block that starts here failed: {error}"
            log(cause_of(error), "error", message, _coordinates(taken[0]))
        elif id(record) not in logged:
            logged.add(id(record))
            log(cause_of(error), "error", f"a Kafka record failed: {error}", _coordinates(record))
