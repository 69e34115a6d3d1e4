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

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from fanfold.base.errors import Abort
from fanfold.connectors.kafka import topics
from fanfold.connectors.kafka.connection import connect
from fanfold.connectors.kafka.lag import Lag
from fanfold.connectors.kafka.monitor import Monitor
from fanfold.connectors.kafka.settings import Subscription
from fanfold.connectors.kafka.topics import Offsets
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.log import log

_BLOCK_RECORDS = 256
_POLL_SECONDS, _ROOM_POLL_SECONDS = 0.1, 0.01
_STALL_SECONDS = 1
"""Pausing throws away what was fetched ahead, so a short wait for room does without it."""
_HAND_OVER_SECONDS = 5
LISTING_SECONDS = 10
"""Between two looks for new topics and partitions."""
_HINTS = {
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "the group's members use none of range, roundrobin and cooperative-sticky",
    KafkaError.INVALID_SESSION_TIMEOUT: "give a `session_timeout` that the broker allows, by default 6s to 30m",
}


class Fetcher(threading.Thread):
    def __init__(
        self,
        subscription: Subscription,
        status: ConnectionStatus,
        deliver: Callable[[list[Message] | BaseException | None], object],
        sync: Callable[[], None],
        awaits_more: Callable[[], bool],
    ) -> None:
        """`deliver` gets each block, any error that ends the fetching, and None when the group has been left.

        `sync` waits until what the flow has written is on the disk. `awaits_more` says whether the flow holds records
        back until it has more of them.
        """
        super().__init__(name="fanfold-kafka", daemon=True)
        self._subscription, self._deliver, self._sync, self._awaits_more = subscription, deliver, sync, awaits_more
        self._monitor, self.lag = Monitor(status, is_admitted=False), Lag(status)
        self._changed = threading.Condition()
        self._unacknowledged = self._untaken = 0
        self._acknowledged: Offsets = {}
        self._leaving = self._has_switched = self._is_broken = False
        self._old_topics: set[str] | None = None
        """Those that were there when the consumer started."""
        self._next_store = 0.0
        self._connect(subscription.is_cooperative)

    def _connect(self, is_cooperative: bool) -> None:
        self._is_cooperative, settings = is_cooperative, consumer_settings(self._subscription, is_cooperative)
        self._client = connect(Consumer, self._subscription.cluster, self._monitor, settings)
        self._topics: list[str] = []
        self._paused, self._next_listing = False, 0.0

    def note_taken(self) -> None:
        """The flow has taken a block."""
        with self._changed:
            self._untaken -= 1
            self._changed.notify()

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
            while not self._leaving:
                if time.monotonic() >= self._next_listing:
                    self._subscribe()
                self._fetch(self._make_room())
                if time.monotonic() >= self._next_store:
                    self._store_acknowledged()
                if (refusal := self._monitor.take_refusal()) is not None:
                    self._answer_refusal(refusal)
        except KafkaException as error:
            self._is_broken = error.args[0].fatal() or error.args[0].code() == KafkaError._FATAL
            self._deliver(_cannot_go_on(error.args[0]))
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
        if not self._is_broken:  # After a fatal error, closing never returns.
            with suppress(KafkaException, RuntimeError):  # It is closed already if another could not be opened.
                self._client.close()
        self._deliver(None)

    def _answer_refusal(self, refusal: KafkaError) -> None:
        """A client can offer eager or cooperative rebalancing, but not both, so it has to find the group's by trial."""
        if refusal.code() != KafkaError.INCONSISTENT_GROUP_PROTOCOL or self._has_switched:
            raise _cannot_go_on(refusal)
        kind = "eager" if self._is_cooperative else "cooperative"
        log("info", f"Kafka: group {self._subscription.group} has other members, so this one tries {kind} rebalancing")
        self._client.close()
        self._monitor.take_refusal()  # The client that has just closed may have met it again.
        self._has_switched = True
        self._connect(not self._is_cooperative)

    def _subscribe(self) -> None:
        subscription, existing = self._subscription, set[str]()
        if subscription.patterns or not subscription.from_oldest:
            try:
                existing = topics.existing_topics(self._client)
            except KafkaException:  # The monitor hears why.
                self._next_listing = time.monotonic() + (LISTING_SECONDS if self._topics else _STALL_SECONDS)
                return
            self._old_topics = existing if self._old_topics is None else self._old_topics
        wanted = topics.topics_to_read(subscription, existing)
        if not wanted:
            patterns = ", ".join(pattern.pattern.decode() for pattern in subscription.patterns)
            self._monitor.warn("patterns", f"no topic matches {patterns} yet")
        elif wanted != self._topics:
            self._topics = wanted
            self._client.subscribe(wanted, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost)
        wait = LISTING_SECONDS if wanted else _STALL_SECONDS
        self._next_listing = time.monotonic() + wait if subscription.patterns else float("inf")

    def _room(self) -> int:
        """A batch that waits to be filled acknowledges nothing until it is, so the limit must not starve it."""
        room = self._subscription.most_unacknowledged - self._unacknowledged
        if room <= 0 and not self._untaken and self._awaits_more():
            room = self._subscription.most_unacknowledged
        return min(room, _BLOCK_RECORDS)

    def _make_room(self) -> int:
        """While the flow is behind, partitions are paused and polling goes on, so the group keeps this member."""
        until = time.monotonic() + (0 if self._paused else _STALL_SECONDS)
        with self._changed:
            while (room := self._room()) <= 0 and not self._leaving and time.monotonic() < until:
                self._changed.wait(_ROOM_POLL_SECONDS)
        if room <= 0:
            self._client.pause(self._client.assignment())
        elif self._paused:
            self._client.resume(self._client.assignment())
        self._paused = room <= 0
        return room

    def _fetch(self, room: int) -> None:
        first = self._client.poll(_POLL_SECONDS)
        messages = [] if first is None else [first, *(self._client.consume(room - 1, 0) if room > 1 else ())]
        block = []
        for message in messages:
            if (error := message.error()) is None:
                block.append(message)
            elif error.fatal() or error.code() == KafkaError._FATAL:
                raise KafkaException(error)
            else:
                self._monitor.note_error(error)
        with self._changed:
            self._unacknowledged += len(block)
            self._untaken += bool(block)
            self.lag.note_finished(self._acknowledged)
        self.lag.measure(
            self._client, is_idle=not self._unacknowledged, is_paused=self._paused, has_records=bool(block)
        )
        if block:
            self._deliver(block)

    def _store_acknowledged(self) -> None:
        """librdkafka commits stored offsets each period, before it gives up a partition, and when it closes."""
        with self._changed:
            acknowledged, self._acknowledged = self._acknowledged, {}
        self._sync()
        self._next_store = time.monotonic() + self._subscription.commit_period / 4
        self.lag.note_finished(acknowledged)
        for partition in topics.as_partitions(acknowledged):
            with suppress(KafkaException, RuntimeError):  # It is another member's now, which repeats these records.
                self._client.store_offsets(offsets=[partition])

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        if (starts := self._starts(partitions)) is None:
            partitions, starts = [], {}
        for partition in partitions:
            partition.offset = starts.get((partition.topic, partition.partition), partition.offset)
        self._client.incremental_assign(partitions) if self._is_cooperative else self._client.assign(partitions)
        self.lag.follow(partitions)
        if partitions or not self._monitor.is_admitted:
            names = ", ".join(f"{partition.topic}[{partition.partition}]" for partition in partitions)
            log("info", f"Kafka: group {self._subscription.group} assigned {names or 'no partition'}")
        self._monitor.is_admitted, self._has_switched = True, False
        self._monitor.note_answer()

    def _starts(self, partitions: list[TopicPartition]) -> Offsets | None:
        """Gives the offsets that librdkafka would not find by itself, or None if the consumer ends before it knows."""
        while not self._subscription.from_oldest:
            try:
                return self._commit_starts({partition.topic for partition in partitions})
            except KafkaException as error:
                self._monitor.note_error(error.args[0])
            if self._leaving or self._monitor.refusal is not None:
                return None
            time.sleep(_STALL_SECONDS)
        return {}

    def _commit_starts(self, names: set[str]) -> Offsets:
        """Fixes where "the latest" was, for all members. Else a crash before the first commit would skip ahead."""
        starts: Offsets = {}
        for name in sorted(names):
            is_old = name in (self._old_topics or ())
            starts |= topics.first_offsets(self._client, name, self._subscription.group, is_old)
        try:
            if starts:
                self._client.commit(offsets=topics.as_partitions(starts), asynchronous=False)
        except KafkaException as error:  # Another rebalance has begun, after which this is done again.
            self._monitor.note_error(error.args[0])
        return starts

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        """Lets work under way finish, so that the next owner repeats little."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unacknowledged or self._leaving, _HAND_OVER_SECONDS)
        self._store_acknowledged()
        self._give_up(partitions)

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._monitor.note_expelled()
        self._give_up(partitions)

    def _give_up(self, partitions: list[TopicPartition]) -> None:
        self.lag.forget(partitions)
        if self._paused:
            self._client.resume(partitions)


def _cannot_go_on(error: KafkaError) -> Abort:
    hint = f"; {_HINTS[error.code()]}" if error.code() in _HINTS else ""
    return Abort(f"the Kafka consumer cannot go on: {error.str()}{hint}")


def consumer_settings(subscription: Subscription, is_cooperative: bool) -> dict[str, Any]:
    session_ms = max(round(subscription.session_timeout * 1000), 10)
    return {
        "group.id": subscription.group,
        **({"group.instance.id": subscription.instance} if subscription.instance else {}),
        "partition.assignment.strategy": "cooperative-sticky" if is_cooperative else "range,roundrobin",
        "isolation.level": "read_uncommitted" if subscription.reads_uncommitted else "read_committed",
        # Also for a group that starts from the latest, which would otherwise skip all that follows an expired offset.
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": max(round(subscription.commit_period * 1000), 1),
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": min(session_ms // 10, 3000),
        "max.poll.interval.ms": max(session_ms, 300_000),
        "queued.max.messages.kbytes": 16 * 1024,
        "fetch.queue.backoff.ms": 20,
        "topic.metadata.refresh.interval.ms": LISTING_SECONDS * 1000,
        "metadata.max.age.ms": 900_000,
    }
