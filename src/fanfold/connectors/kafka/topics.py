"""Chooses the topics that a consumer reads, and where it starts in a partition for which its group has no offset."""

from __future__ import annotations

from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaException, TopicPartition

from fanfold.connectors.kafka.settings import Subscription
from fanfold.runtime.log import log

Offsets = dict[tuple[str, int], int]
"""By topic and partition."""

REQUEST_SECONDS = 4
_INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state")
_OLDEST, _LATEST = -2, -1  # In place of a time, in a request for offsets.


def existing_topics(client: Consumer) -> set[str]:
    listed = client.list_topics(timeout=REQUEST_SECONDS).topics
    return {name for name, topic in listed.items() if topic.partitions}


def topics_to_read(subscription: Subscription, existing: Iterable[str]) -> list[str]:
    """Patterns are matched here, since librdkafka's are POSIX ones, in which `\\d` is a letter."""
    matching = {
        topic
        for topic in existing
        if any(pattern.search(topic.encode()) for pattern in subscription.patterns)
        and not any(pattern.search(topic.encode()) for pattern in subscription.excluded)
        and topic not in _INTERNAL_TOPICS
    }
    return sorted(matching.union(subscription.topics))


def committed_offsets(client: Consumer, partitions: Iterable[tuple[str, int]]) -> Offsets:
    return _as_offsets(client.committed([TopicPartition(*each) for each in partitions], REQUEST_SECONDS))


def end_offsets(client: Consumer, partitions: Iterable[tuple[str, int]], seconds: float = REQUEST_SECONDS) -> Offsets:
    return _as_offsets(client.offsets_for_times([TopicPartition(*each, _LATEST) for each in partitions], seconds))


def first_offsets(client: Consumer, topic: str, group: str, is_old: bool) -> Offsets:
    """For a group that starts from the latest: the start of each partition of the topic that has no offset.

    Only what a topic held before the group came to it is passed over. A partition that was added since, or a topic that
    `is_old` denies was there when the consumer started, is read whole.
    """
    partitions = [(topic, number) for number in client.list_topics(topic, REQUEST_SECONDS).topics[topic].partitions]
    committed = committed_offsets(client, partitions)
    new = [partition for partition in partitions if partition not in committed]
    if not new:
        return {}
    oldest = _as_offsets(client.offsets_for_times([TopicPartition(*each, _OLDEST) for each in new], REQUEST_SECONDS))
    if committed or not is_old:
        return oldest
    latest = end_offsets(client, new)
    if skipped := sum(latest.values()) - sum(oldest.values()):
        start = f"group {group} has no offset in {topic}, so it starts at the latest"
        log("warning", f"Kafka: {start} and does not read the {skipped:,} records before that")
    return latest


def as_partitions(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(topic, number, offset) for (topic, number), offset in offsets.items()]


def _as_offsets(partitions: list[TopicPartition]) -> Offsets:
    """A partition's own error is raised, since leaving it out would say that it has no offset."""
    for partition in partitions:
        if partition.error is not None:
            raise KafkaException(partition.error)
    return {(each.topic, each.partition): each.offset for each in partitions if each.offset >= 0}
