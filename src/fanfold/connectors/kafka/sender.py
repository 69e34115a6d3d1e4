"""Runs the thread that sends records in order, and finds the one to blame when the broker refuses a batch.

Records go in rounds. A round is small enough to be one batch for each partition, and the next begins only when every
record of it is confirmed or refused. librdkafka never gives up on a record. So whatever has to be sent again is sent
before any later record of its partition.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from fanfold.connectors.kafka.connection import connect
from fanfold.connectors.kafka.monitor import Monitor
from fanfold.connectors.kafka.settings import KafkaMessage, ProducerOptions

_POLL_SECONDS = 0.1
_MOST_REQUEST_SECONDS = 10
_CREATION_SECONDS = 3
"""A broker that creates a topic on its first use says for a moment that there is none."""
_TOPICS_SECONDS = 60
_ROUND_BYTES = 1_000_000
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 40, 10
_ATTEMPTS = 3
"""For an error of which it is not known whose fault it is."""
_ANY_PARTITION = -1
_PARTITIONERS = {"fnv1a_hash": "fnv1a_random", "murmur2_hash": "murmur2_random"}

_UNSENT = KafkaError(KafkaError._PURGE_QUEUE)
_INTERRUPTIONS = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)
NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_ID)
_FINAL_ERRORS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._INVALID_ARG,
)
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_ERRORS_OF_BATCH = (*_TOO_LARGE, KafkaError.INVALID_RECORD, KafkaError.INVALID_MSG, KafkaError.INVALID_TIMESTAMP)
"""Every record of a batch gets these, though one may be the cause."""


class Write:
    """Records that are confirmed together."""

    def __init__(self, messages: list[KafkaMessage]) -> None:
        self.messages = messages
        self.errors: dict[int, KafkaError] = {}
        """Those of the records that were refused, by index."""
        self.is_withdrawn = False
        """Nobody waits for it any more, so what is left of it need not be sent."""
        self.taken = 0


_Record = tuple[KafkaMessage, Write, int]
_Failures = list[tuple[_Record, KafkaError]]


class Sender(threading.Thread):
    def __init__(
        self, options: ProducerOptions, monitor: Monitor, report: Callable[[list[Write] | BaseException], None]
    ) -> None:
        """`report` gets the writes that have ended, in order, or else the error that ends the thread."""
        super().__init__(name="fanfold-kafka-sender", daemon=True)
        self._options, self._monitor, self._report = options, monitor, report
        self._client = self._connect()
        self._writes: deque[Write] = deque()
        self._wake, self._closing = threading.Event(), threading.Event()
        self._round_bytes = min(_ROUND_BYTES, options.max_message_bytes) * 9 // 10
        self._partitions: dict[str, Iterator[int]] = {}
        """Of each topic that is known to exist, round and round."""
        self._missing: set[str] = set()
        self._forget_at = 0.0
        self.answered_at = 0.0
        """When the broker last confirmed or refused a record."""

    def submit(self, write: Write) -> None:
        self._writes.append(write)
        if not self._wake.is_set():
            self._wake.set()

    def close(self) -> None:
        """What is not yet confirmed is given up."""
        self._closing.set()
        self._wake.set()

    def run(self) -> None:
        try:
            while not self._closing.is_set():
                self._wake.clear()
                if self._writes:
                    records, ended = self._next_round()
                    self._deliver(records, _ATTEMPTS)
                    self._report(ended)
                else:
                    self._wake.wait(_POLL_SECONDS)
                    self._poll()
        except BaseException as error:
            self._report(error)
        finally:
            self._discard_client()

    def _next_round(self) -> tuple[list[_Record], list[Write]]:
        """Gives its records, and the writes that end with it."""
        records: list[_Record] = []
        ended: list[Write] = []
        room = self._round_bytes
        while self._writes:
            write = self._writes[0]
            for index in range(write.taken, len(write.messages)):
                room -= _size_of(message := write.messages[index])
                if room < 0 and records:
                    write.taken = index
                    return records, ended
                records.append((message, write, index))
            ended.append(self._writes.popleft())
        return records, ended

    def _deliver(self, records: list[_Record], attempts: int) -> None:
        """Returns when each record is confirmed, refused or withdrawn."""
        while records := self._with_topic(records):
            again, suspects = [], []
            for record, error in self._send_together(records):
                if error.code() in _FINAL_ERRORS:
                    _refuse(record, error)
                elif error.code() in NO_TOPIC:
                    self._partitions.pop(record[0].topic, None)
                    again.append(record)
                elif error.code() in _INTERRUPTIONS or (attempts > 1 and error.code() not in _ERRORS_OF_BATCH):
                    again.append(record)
                else:
                    suspects.append((record, error))
            if len(again) < len(records):
                self.answered_at = time.monotonic()
                self._monitor.note_answer()
            if suspects and len(records) == 1:
                _refuse(*suspects[0])
            elif suspects:
                self._bisect(suspects)
            if again:
                self._closing.wait(_POLL_SECONDS)
            records, attempts = again, attempts - 1

    def _bisect(self, suspects: _Failures) -> None:
        records = [record for record, _ in suspects]
        self._deliver(records[: len(records) // 2], 1)
        self._deliver(records[len(records) // 2 :], 1)
        if suspects[0][1].code() in _TOO_LARGE and not any(index in write.errors for _, write, index in records):
            # No record was too large by itself, so the topic's limit is below the size of a round.
            self._round_bytes = min(self._round_bytes, sum(_size_of(message) for message, _, _ in records) // 2)

    def _send_together(self, records: list[_Record]) -> _Failures:
        outcomes: list[KafkaError | None] = [_UNSENT] * len(records)

        def note(position: int, error: KafkaError | None, _: object) -> None:
            outcomes[position] = error

        for position, (message, _, _) in enumerate(records):
            try:
                self._queue(message, partial(note, position))
            except KafkaException as error:
                outcomes[position] = error.args[0]
            except (BufferError, OverflowError, ValueError) as error:  # A round is far smaller than the client's queue.
                outcomes[position] = KafkaError(KafkaError._INVALID_ARG, str(error))
        try:
            while self._client.flush(_POLL_SECONDS):
                if not any(map(self._is_wanted, records)):
                    self._client.purge()
        except KafkaException as error:
            self._reconnect(error.args[0])
        return [(record, error) for record, error in zip(records, outcomes, strict=True) if error is not None]

    def _queue(self, message: KafkaMessage, on_delivery: Callable[[Any, Any], None]) -> None:
        if (partition := message.partition) is None:
            rotates = self._options.partitioner == "round_robin"
            partition = next(self._partitions[message.topic]) if rotates else _ANY_PARTITION
        if message.headers or message.timestamp_ms:
            more: Any = {"timestamp": message.timestamp_ms, "headers": message.headers}
            self._client.produce(message.topic, message.value, message.key, partition, on_delivery, **more)
        else:  # A keyword makes the binding look up every other by its name.
            self._client.produce(message.topic, message.value, message.key, partition, on_delivery)

    def _is_wanted(self, record: _Record) -> bool:
        return not record[1].is_withdrawn and not self._closing.is_set()

    def _with_topic(self, records: list[_Record]) -> list[_Record]:
        """Refuses the records whose topic is missing or denied, and gives the others that are still wanted."""
        if time.monotonic() > self._forget_at:  # A topic may have gained partitions.
            self._partitions, self._forget_at = {}, time.monotonic() + _TOPICS_SECONDS
        unknown = dict.fromkeys({message.topic for message, _, _ in records} - self._partitions.keys(), 0.0)
        refused: dict[str, KafkaError] = {}
        seconds = 2 * _POLL_SECONDS  # The monitor hears nothing while a request is open.
        while unknown and any(map(self._is_wanted, records)):
            try:
                self._look_up(unknown, refused, seconds)
            except KafkaException as failure:
                if failure.args[0].code() == KafkaError._TIMED_OUT:
                    seconds = min(2 * seconds, _MOST_REQUEST_SECONDS)
            self._poll()
            if unknown:
                self._closing.wait(_POLL_SECONDS)
        for record in records if refused else ():
            if error := refused.get(record[0].topic):
                _refuse(record, error)
        if unknown or self._closing.is_set():
            return []
        return [record for record in records if not record[1].is_withdrawn and record[0].topic not in refused]

    def _look_up(self, unknown: dict[str, float], refused: dict[str, KafkaError], seconds: float) -> None:
        """Takes each topic out of `unknown` once it is settled. Until then its value is when it was first missed."""
        for topic in list(unknown):
            found, now = self._client.list_topics(topic, seconds).topics[topic], time.monotonic()
            code = found.error and found.error.code()
            if found.partitions and not code:
                self._partitions[topic] = cycle(sorted(found.partitions))
                self._missing.discard(topic)
            elif found.error is None or code == KafkaError.LEADER_NOT_AVAILABLE:
                continue
            else:
                unknown[topic], self.answered_at = unknown[topic] or now, now
                may_appear = code not in _FINAL_ERRORS and topic not in self._missing
                if may_appear and now - unknown[topic] < _CREATION_SECONDS:
                    continue
                refused[topic] = found.error
                self._missing.add(topic)
            del unknown[topic]
            self._monitor.note_answer()

    def _poll(self) -> None:
        try:
            self._client.poll(0)
        except KafkaException as error:
            self._reconnect(error.args[0])

    def _reconnect(self, fatal: KafkaError) -> None:
        """A client is of no use after a fatal error, such as when the broker has lost track of its sequence numbers."""
        self._monitor.note_error(fatal)
        self._discard_client()
        self._closing.wait(1)
        self._client, self._partitions = self._connect(), {}

    def _connect(self) -> confluent_kafka.Producer:
        return connect(confluent_kafka.Producer, self._options.cluster, self._monitor, producer_settings(self._options))

    def _discard_client(self) -> None:
        with suppress(AttributeError, KafkaException):
            client = self._client
            del self._client  # It refers to the monitor and not to this, so it closes as soon as it is let go.
            client.purge()
            client.poll(0)


def _refuse(record: _Record, error: KafkaError) -> None:
    _, write, index = record
    write.errors[index] = error


def _size_of(message: KafkaMessage) -> int:
    size = _RECORD_OVERHEAD + len(message.value or b"") + len(message.key or b"")
    if headers := message.headers:
        size += _HEADER_OVERHEAD * len(headers) + sum(map(len, headers)) + sum(map(len, headers.values()))
    return size


def producer_settings(options: ProducerOptions) -> dict[str, Any]:
    largest = max(options.max_message_bytes, 1000)
    return {
        "acks": "all" if options.all_replicas else 1,
        "enable.idempotence": options.all_replicas and options.is_idempotent,
        "partitioner": _PARTITIONERS.get(options.partitioner, "random"),
        "allow.auto.create.topics": options.creates_topics,
        "compression.type": options.compression,
        "message.max.bytes": largest,
        "message.timeout.ms": 0,
        # Nothing leaves until the whole round is queued and flushed.
        "linger.ms": 60_000,
        "batch.size": largest,
        "batch.num.messages": _ROUND_BYTES // _RECORD_OVERHEAD,
        # These requests are what shows an idle producer that its broker hangs.
        "topic.metadata.refresh.interval.ms": 5000,
        "metadata.max.age.ms": 900_000,
        "topic.metadata.propagation.max.ms": _CREATION_SECONDS * 1000,
    }
