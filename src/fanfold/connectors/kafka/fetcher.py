"""Runs the thread that fetches records, answers rebalances and commits the offsets that were acknowledged.

Records are acknowledged in the order in which they were fetched, so such an offset vouches for all before it in its
partition. That holds even if the partition was taken away and given back in between.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from fanfold.base.errors import Abort
from fanfold.connectors.kafka.connection import ErrorLog, connect
from fanfold.connectors.kafka.settings import Subscription
from fanfold.runtime.log import log

Offsets = dict[tuple[str, int], int]
"""The next offset to read, by topic and partition."""

_BLOCK_RECORDS = 256
_POLL_SECONDS = 0.1
_STALL_SECONDS = 1
"""Pausing throws away what was fetched ahead, so a short wait for room does without it."""
_HAND_OVER_SECONDS = 5
_REQUEST_SECONDS = 10


class Fetcher(threading.Thread):
    def __init__(
        self,
        subscription: Subscription,
        deliver: Callable[[list[Message] | BaseException | None], object],
        sync: Callable[[], None],
    ) -> None:
        """`deliver` gets each block, any error that ends the fetching, and None when the group has been left.

        `sync` waits until what the flow has written is on the disk.
        """
        super().__init__(name="fanfold-kafka", daemon=True)
        self._subscription, self._deliver, self._trouble = subscription, deliver, ErrorLog(subscription.cluster)
        self._client = connect(Consumer, subscription.cluster, self._trouble, consumer_settings(subscription))
        self._changed = threading.Condition()
        self._unacknowledged = 0
        self._acknowledged: Offsets = {}
        self._leaving = self._paused = False
        self._sync, self._next_store = sync, 0.0

    def acknowledge(self, count: int, offsets: Offsets) -> None:
        with self._changed:
            self._unacknowledged -= count
            self._acknowledged.update(offsets)
            self._changed.notify()

    def leave(self) -> None:
        with self._changed:
            self._leaving = True
            self._changed.notify()

    def run(self) -> None:
        try:
            topics = list(self._subscription.topics)
            self._client.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)
            while not self._leaving:
                self._fetch(self._make_room())
                if time.monotonic() >= self._next_store:
                    self._store_acknowledged()
        except KafkaException as error:
            self._deliver(Abort(f"the Kafka consumer cannot go on: {error.args[0].str()}"))
        except BaseException as error:
            self._deliver(error)
        finally:
            self._close()

    def _close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._leaving)
        try:
            self._store_acknowledged()
        except Abort as abort:
            self._deliver(abort)
        with suppress(KafkaException):
            self._client.close()
        self._deliver(None)

    def _make_room(self) -> int:
        """While the flow is behind, partitions are paused and polling goes on, so the group keeps this member."""
        most = self._subscription.most_unacknowledged
        with self._changed:
            self._changed.wait_for(
                lambda: self._unacknowledged < most or self._leaving, 0 if self._paused else _STALL_SECONDS
            )
            room = most - self._unacknowledged
        if room <= 0:
            self._client.pause(self._client.assignment())
        elif self._paused:
            self._client.resume(self._client.assignment())
        self._paused = room <= 0
        return min(room, _BLOCK_RECORDS)

    def _fetch(self, room: int) -> None:
        first = self._client.poll(_POLL_SECONDS)
        messages = [] if first is None else [first, *(self._client.consume(room - 1, 0) if room > 1 else ())]
        block = []
        for message in messages:
            if (error := message.error()) is None:
                block.append(message)
            else:
                self._trouble.note(error)
        if block:
            with self._changed:
                self._unacknowledged += len(block)
            self._deliver(block)
        if self._trouble.denial is not None:
            raise Abort(f"the Kafka consumer cannot go on: {self._trouble.denial}")

    def _store_acknowledged(self) -> None:
        """librdkafka commits stored offsets each period, before it gives up a partition, and when it closes."""
        with self._changed:
            acknowledged, self._acknowledged = self._acknowledged, {}
        self._sync()
        self._next_store = time.monotonic() + self._subscription.commit_period / 4
        for (topic, partition), offset in acknowledged.items():
            with suppress(KafkaException):  # The partition is another member's now, which repeats these records.
                self._client.store_offsets(offsets=[TopicPartition(topic, partition, offset)])

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        if partitions and not self._subscription.from_oldest:
            try:
                self._commit_starts(partitions)
            except KafkaException as error:
                self._trouble.note(error.args[0])
        names = ", ".join(f"{partition.topic}[{partition.partition}]" for partition in partitions)
        log("info", f"Kafka: group {self._subscription.group} assigned {names or 'no partition'}")

    def _commit_starts(self, partitions: list[TopicPartition]) -> None:
        """Fixes where "the latest" was. After a crash before its first commit, the group would skip ahead again."""
        new = [found for found in self._client.committed(partitions, _REQUEST_SECONDS) if found.offset < 0]
        for partition in new:
            partition.offset = self._client.get_watermark_offsets(partition, _REQUEST_SECONDS)[1]
        if new:
            self._client.commit(offsets=new, asynchronous=False)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        """Lets work under way finish, so that the next owner repeats little."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unacknowledged or self._leaving, _HAND_OVER_SECONDS)
        self._store_acknowledged()
        if self._paused:
            self._client.resume(partitions)


def consumer_settings(subscription: Subscription) -> dict[str, Any]:
    session_ms = round(subscription.session_timeout * 1000)
    return {
        "group.id": subscription.group,
        "auto.offset.reset": "earliest" if subscription.from_oldest else "latest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": max(round(subscription.commit_period * 1000), 1),
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": session_ms // 10,
        "queued.max.messages.kbytes": 16 * 1024,
        "fetch.queue.backoff.ms": 20,
        "topic.metadata.refresh.interval.ms": 30_000,
    }
