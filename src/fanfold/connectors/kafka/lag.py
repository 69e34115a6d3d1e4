"""Measures how many records a consumer has yet to finish in each of its partitions."""

from __future__ import annotations

import time
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from fanfold.connectors.kafka import topics
from fanfold.connectors.kafka.topics import Offsets
from fanfold.runtime.connections import ConnectionStatus

_PERIOD_SECONDS = 1


class Lag:
    """Only the fetcher's thread changes it."""

    def __init__(self, status: ConnectionStatus) -> None:
        self._status = status
        self._next: dict[tuple[str, int], int] = {}
        """The first unfinished offset of each partition that the consumer has. It is negative until it is known."""
        self.ends: Offsets = {}
        self._due, self._awaits_first_block = 0.0, True

    def follow(self, partitions: list[TopicPartition]) -> None:
        self._next |= {(each.topic, each.partition): each.offset for each in partitions}
        self._awaits_first_block = True

    def forget(self, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._next.pop((each.topic, each.partition), None)

    def note_finished(self, offsets: Offsets) -> None:
        self._next |= {partition: offset for partition, offset in offsets.items() if partition in self._next}

    def measure(self, client: Consumer, *, is_idle: bool, is_paused: bool, has_records: bool) -> None:
        """Each fetch tells the client where its partitions end. While they are paused, it has to ask."""
        if time.monotonic() < self._due and not (has_records and self._awaits_first_block):
            return
        self._awaits_first_block &= not has_records
        with suppress(KafkaException):
            if unknown := [partition for partition, offset in self._next.items() if offset < 0]:
                self._next |= dict.fromkeys(unknown, 0) | topics.committed_offsets(client, unknown)
            partitions = topics.as_partitions(self._next)
            for partition, asked in zip(self._next, partitions, strict=True):
                oldest, self.ends[partition] = client.get_watermark_offsets(asked, cached=True)
                self._next[partition] = max(self._next[partition], oldest)
            if is_paused and partitions:
                self.ends |= topics.end_offsets(client, self._next, _PERIOD_SECONDS)
            if is_idle:  # The position is past the markers of transactions too, which no record follows.
                reached = client.position(partitions)
                self.note_finished({(each.topic, each.partition): each.offset for each in reached if each.offset >= 0})
            self._status.lag = {
                (topic, str(number)): max(self.ends[topic, number] - offset, 0)
                for (topic, number), offset in self._next.items()
            }
        self._due = time.monotonic() + _PERIOD_SECONDS
