"""Defines Kafka's source, its sink, and the call that produces a record."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.extras import require_extra
from fanfold.connectors.kafka.settings import KafkaMessage, KafkaRecord, KafkaSend, ProducerOptions, Subscription
from fanfold.connectors.refusals import refused
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.ports import Feed, Sink, Source
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from asyncio import Future

    from fanfold.connectors.kafka.consumer import GroupMember
    from fanfold.connectors.kafka.producer import Producer


def _require_library(error: type[BaseException]) -> None:
    require_extra("kafka", "confluent_kafka", "Kafka", error)


class KafkaSource(Source):
    """A member of a consumer group. An offset is committed once all earlier records of its partition are done."""

    needs_loop = endless = True

    def __init__(self, subscription: Subscription, read: Callable[[KafkaRecord], tuple[Any, dict[str, Any]]]) -> None:
        """`read` gives a record's body and metadata. If it raises an ItemError, that record fails alone."""
        self._subscription, self._read = subscription, read
        self._member: GroupMember | None = None
        self._stopped = False

    def check(self) -> None:
        _require_library(UsageError)

    async def run(self, feed: Feed, cursor: Any) -> None:
        self.check()
        from fanfold.connectors.kafka.consumer import GroupMember

        if not self._stopped:
            self._member = GroupMember(self._subscription, self._read, feed)
            await self._member.run()

    def stop(self) -> None:
        self._stopped = True
        if self._member is not None:
            self._member.stop()


class KafkaSink(Sink):
    """A record for each item. One that the broker does not confirm is refused with an error of kind `output`."""

    needs_loop = True

    def __init__(
        self, name: str, options: ProducerOptions, message: Callable[[Item], KafkaMessage], max_in_flight: int = 64
    ) -> None:
        self._name, self._options, self._message = name, options, message
        self._max_in_flight = max_in_flight

    async def open(self, session: Session) -> None:
        import asyncio

        _require_library(UsageError)
        self._producer = _producer_of(session, self._options)
        self._slots = asyncio.Semaphore(self._max_in_flight)

    def request_for(self, batch: Batch, index: int) -> KafkaSend:
        return KafkaSend(self._options, self._message(batch[index]))

    async def write(self, block: BlockResult, batches: list[Batch]) -> Future[Batch]:
        items = [item for batch in batches for item in batch]
        await self._slots.acquire()
        try:
            confirmed = await self._producer.send(
                items, self._message, lambda item, error: refused(item, self._name, error)
            )
        except BaseException:
            self._slots.release()
            raise
        confirmed.add_done_callback(lambda _: self._slots.release())
        return confirmed


async def produce(call: Call, request: KafkaSend) -> None:
    """The function of an `Effect`: sends one record and waits for the broker. Fails as `target` or `timeout`."""
    producer = _producer_of(call.session, request.options)
    errors = await (await producer.send([request], lambda _: request.message, lambda _, error: error))
    if errors:
        raise errors[0]


def _producer_of(session: Session, options: ProducerOptions) -> Producer:
    def connect() -> Producer:
        _require_library(Abort)
        from fanfold.connectors.kafka.producer import Producer

        return Producer(options)

    return session.resource(options, connect)
