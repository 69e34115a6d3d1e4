"""Defines Kafka's source, its sink, and the call that produces a record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.extras import require_extra
from fanfold.connectors.kafka.settings import (
    KafkaMessage,
    KafkaRecord,
    KafkaSend,
    Patience,
    ProducerOptions,
    ReadRecord,
    Subscription,
)
from fanfold.connectors.refusals import refused
from fanfold.runtime.block import BlockResult
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.ports import ORIGIN, Feed, Sink, Source
from fanfold.runtime.retries import PermanentError
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from asyncio import Future

    from fanfold.connectors.kafka.consumer import GroupMember
    from fanfold.connectors.kafka.producer import Errors, Producer


def _require_library(error: type[BaseException]) -> None:
    require_extra("kafka", "confluent_kafka", "Kafka", error)


class KafkaSource(Source):
    """A member of a consumer group. An offset is committed once all earlier records of its partition are done."""

    needs_loop = endless = True

    def __init__(self, subscription: Subscription, read: ReadRecord) -> None:
        self._subscription, self._read = subscription, read
        self._status = ConnectionStatus(subscription.cluster.name)
        self._member: GroupMember | None = None
        self._stopped = False

    def check(self) -> None:
        _require_library(UsageError)

    def connections(self) -> Sequence[ConnectionStatus]:
        return [self._status]

    def give_origins(self) -> None:
        self._read = partial(_read_with_origin, self._read, f"{self._status.name} {self._subscription.group}")

    async def run(self, feed: Feed, cursor: Any) -> None:
        self.check()
        from fanfold.connectors.kafka.consumer import GroupMember

        if not self._stopped:
            self._member = GroupMember(self._subscription, self._status, self._read, feed)
            await self._member.run()

    def stop(self) -> None:
        self._stopped = True
        if self._member is not None:
            self._member.stop()


def _read_with_origin(read: ReadRecord, consumer: str, record: KafkaRecord) -> tuple[Any, dict[str, Any]]:
    """The time tells it from the record that had its offset before the topic was made anew."""
    body, metadata = read(record)
    metadata[ORIGIN] = f"{consumer} {record.topic} {record.partition} {record.offset} {record.timestamp_ms}"
    return body, metadata


class KafkaSink(Sink):
    """A record for each item. One that the broker refuses is refused here, with an error of kind `output`."""

    needs_loop = True
    _producer: Producer | None = None

    def __init__(
        self,
        name: str,
        options: ProducerOptions,
        message: Callable[[Item], KafkaMessage],
        max_in_flight: int = 64,
        patience: Patience = "wait",
        fixed_topic: str | None = None,
    ) -> None:
        self._name, self._options, self._message = name, options, message
        self._max_in_flight, self._patience, self._fixed_topic = max_in_flight, patience, fixed_topic

    def connections(self) -> Sequence[ConnectionStatus]:
        return [] if self._producer is None else [self._producer.status]

    async def open(self, session: Session) -> None:
        import asyncio

        _require_library(UsageError)
        self._producer = producer_of(session, self._options, self._fixed_topic)
        self._slots, self._writes = asyncio.Semaphore(self._max_in_flight), session.open_writes

    def request_for(self, batch: Batch, index: int) -> KafkaSend:
        return KafkaSend(self._options, self._message(batch[index]))

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch | Future[Batch]:
        assert self._producer is not None
        items, messages, refusals = self._prepared(batches)
        if not messages:
            return refusals
        await self._slots.acquire()
        try:
            errors = self._producer.send(messages, self._patience, block.has_caller)
        except BaseException:
            self._slots.release()
            raise
        errors.add_done_callback(lambda _: self._slots.release())
        return self._writes.start(self._confirm(items, errors, refusals))

    def _prepared(self, batches: list[Batch]) -> tuple[Batch, list[KafkaMessage], Batch]:
        items, messages, refusals = [], [], []
        for batch in batches:
            for item in batch:
                try:
                    messages.append(self._message(item))
                    items.append(item)
                except Exception as error:
                    refusals.append(self._refused(item, error))
        return items, messages, refusals

    async def _confirm(self, items: Batch, errors: Future[Errors], refusals: Batch) -> Batch:
        return refusals + [self._refused(items[at], error) for at, error in sorted((await errors).items())]

    def _refused(self, item: Item, cause: Exception) -> Item:
        """It is written again only if the flow asks for that, since later records may be ahead of it by then."""
        return refused(item, self._name, PermanentError(str(cause)))


async def produce(call: Call, request: KafkaSend) -> None:
    """The function of an `Effect`: sends one record and waits for the broker. Fails as `target` or `timeout`."""
    producer = producer_of(call.session, request.options, request.fixed_topic)
    if errors := await producer.send([request.message], call.site.on_outage, call.block.has_caller):
        raise errors[0]


def producer_of(session: Session, options: ProducerOptions, fixed_topic: str | None) -> Producer:
    def connect() -> Producer:
        _require_library(Abort)
        from fanfold.connectors.kafka.producer import Producer

        return Producer(options, session)

    producer = session.resource(options, connect)
    producer.expect(fixed_topic)
    return producer
