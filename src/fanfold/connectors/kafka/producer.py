"""Sends records and gathers the broker's confirmations.

These are collected on the event loop: a thread would have to win the GIL back for each one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, Generic, TypeVar

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.kafka.connection import ErrorLog, connect
from fanfold.connectors.kafka.settings import KafkaMessage, ProducerOptions
from fanfold.runtime.retries import PermanentError

T = TypeVar("T")
Refusal = TypeVar("Refusal")

_POLL_SECONDS = 0.001
_QUEUE_BYTES = 64 * limits.MIB
_TROUBLE_SECONDS = 30
"""An error of the connection is given as the cause of a timeout if it came at most this long before the record."""
_ANY_PARTITION = -1
_ERRORS_OF_ONE_RECORD = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError._INVALID_ARG,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)
"""A topic can come from the data, so a missing one must not hold up the records behind it."""
_PARTITIONERS = {"fnv1a_hash": "fnv1a_random", "murmur2_hash": "murmur2_random"}


class _Delivery(Generic[T, Refusal]):
    """Records that are confirmed together."""

    def __init__(
        self,
        sources: Sequence[T],
        refuse: Callable[[T, Exception], Refusal],
        explain: Callable[[str, KafkaError], Exception],
    ) -> None:
        self.confirmed: asyncio.Future[list[Refusal]] = asyncio.get_running_loop().create_future()
        self._sources, self._refuse, self._explain, self._open = sources, refuse, explain, len(sources)
        self._errors: dict[int, Exception] = {}
        if not sources:
            self.confirmed.set_result([])

    def report(self, index: int, error: KafkaError | Exception | None, message: Any = None) -> None:
        """With its index bound, this is librdkafka's report of a delivery."""
        if error is not None:
            self._errors[index] = self._explain(message.topic(), error) if isinstance(error, KafkaError) else error
        self._open -= 1
        if not self._open and not self.confirmed.done():
            errors = sorted(self._errors.items())
            self.confirmed.set_result([self._refuse(self._sources[at], error) for at, error in errors])


class Producer:
    def __init__(self, options: ProducerOptions) -> None:
        self._options, self._trouble = options, ErrorLog(options.cluster)
        self._client = connect(confluent_kafka.Producer, options.cluster, self._trouble, producer_settings(options))
        self._timer: asyncio.TimerHandle | None = None
        self._rotations: dict[str, Iterator[int]] = {}
        self._fatal: str | None = None

    async def send(
        self, sources: Sequence[T], message: Callable[[T], KafkaMessage], refuse: Callable[[T, Exception], Refusal]
    ) -> asyncio.Future[list[Refusal]]:
        """Queues a record for each source, in order, waiting while the queue is full. The future gives the refusals."""
        delivery, rotates = _Delivery(sources, refuse, self._failure), self._options.partitioner == "round_robin"
        for index, source in enumerate(sources):
            try:
                record = message(source)
                if (partition := record.partition) is None:
                    partition = await self._next_partition(record.topic) if rotates else _ANY_PARTITION
                while not self._queue(record, partition, partial(delivery.report, index)):
                    await asyncio.sleep(10 * _POLL_SECONDS)
            except KafkaException as error:
                delivery.report(index, self._failure(record.topic, error.args[0]))
            except Exception as error:
                delivery.report(index, PermanentError(str(error), kind="target"))
            if self._fatal is not None:
                raise Abort(f"the Kafka producer cannot go on: {self._fatal}")
        return delivery.confirmed

    async def aclose(self) -> None:
        """Whoever still waited for a confirmation has given up, so what is queued is not sent."""
        if self._timer is not None:
            self._timer.cancel()
        self._client.purge()
        self._collect()
        del self._client

    def _queue(self, record: KafkaMessage, partition: int, on_delivery: Callable[[Any, Any], None]) -> bool:
        try:
            if record.headers:
                headers: Any = record.headers
                self._client.produce(record.topic, record.value, record.key, partition, on_delivery, headers=headers)
            else:  # A keyword makes the binding look up every other by its name.
                self._client.produce(record.topic, record.value, record.key, partition, on_delivery)
        except BufferError:
            return False
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)
        return True

    def _poll(self) -> None:
        self._collect()
        self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll) if len(self._client) else None

    def _collect(self) -> None:
        try:
            self._client.poll(0)
        except KafkaException as error:  # A fatal error is raised and not reported.
            self._fatal = error.args[0].str()

    def _failure(self, topic: str, error: KafkaError) -> ItemError:
        if error.code() == KafkaError._FATAL:
            self._fatal = error.str()
        if error.code() != KafkaError._MSG_TIMED_OUT:
            failure = PermanentError if error.code() in _ERRORS_OF_ONE_RECORD else ItemError
            return failure(f"Kafka refused a record for {topic}: {error.str()}", kind="target")
        seconds = self._options.timeout
        cause = f": {found}" if (found := self._trouble.within(seconds + _TROUBLE_SECONDS)) else ""
        return ItemError(f"Kafka did not confirm a record for {topic} within {seconds:g} s{cause}", kind="timeout")

    async def _next_partition(self, topic: str) -> int:
        """librdkafka has no such partitioner."""
        if topic not in self._rotations:
            cluster = await asyncio.to_thread(self._client.list_topics, topic, self._options.timeout)
            if not (partitions := sorted(cluster.topics[topic].partitions)):
                return _ANY_PARTITION
            self._rotations.setdefault(topic, cycle(partitions))
        return next(self._rotations[topic])


def producer_settings(options: ProducerOptions) -> dict[str, Any]:
    # Either of these keeps a partition in order through retries.
    ordering: dict[str, Any] = {"enable.idempotence": True} if options.all_replicas else {"acks": 1, "max.in.flight": 1}
    return ordering | {
        "partitioner": _PARTITIONERS.get(options.partitioner, "random"),
        "compression.type": options.compression,
        "message.max.bytes": max(options.max_message_bytes, 1000),
        "message.timeout.ms": max(round(options.timeout * 1000), 2),
        "linger.ms": 1,
        "queue.buffering.max.kbytes": max(_QUEUE_BYTES, 2 * options.max_message_bytes) // 1024,
    }
