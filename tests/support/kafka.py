"""librdkafka's mock cluster, which speaks the wire protocol on loopback. Import the `kafka` fixture to use it."""

import time
import uuid

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

PARTITIONS = 4  # Of every topic, which the mock creates on first use.


class MockKafka:
    def __init__(self):
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self.port = broker.port
        self.brokers = f"{broker.host}:{broker.port}"

    def produce(self, topic, values, **fields):
        """`fields` (key, headers, partition) apply to every value."""
        for value in values:
            self._owner.produce(topic, value, **fields)
        assert self._owner.flush(10) == 0

    def records(self, topic):
        """All that the topic holds, a partition at a time, as confluent_kafka Messages."""
        self._owner.list_topics(topic, timeout=10)
        consumer = self._consumer(uuid.uuid4().hex)
        try:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
            found, ended = [], set()
            while len(ended) < PARTITIONS:
                message = consumer.poll(10)
                assert message is not None, "the mock cluster went silent"
                if message.error():
                    ended.add(message.partition())
                else:
                    found.append(message)
            return sorted(found, key=lambda message: (message.partition(), message.offset()))
        finally:
            consumer.close()

    def wait_for(self, topic, count, timeout=30):
        """The topic's records, once there are at least that many."""
        deadline = time.monotonic() + timeout
        while len(found := self.records(topic)) < count:
            assert time.monotonic() < deadline, f"{topic} has {len(found)} records, not {count}"
            time.sleep(0.1)
        return found

    def committed(self, group, topic):
        """The group's offset in each partition, or 0."""
        consumer = self._consumer(group)
        try:
            partitions = consumer.committed([TopicPartition(topic, number) for number in range(PARTITIONS)], 10)
            return [max(partition.offset, 0) for partition in partitions]
        finally:
            consumer.close()

    def close(self):
        self._owner.close()

    def _consumer(self, group):
        return Consumer(
            {
                "bootstrap.servers": self.brokers,
                "group.id": group,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
                "log_level": 0,
            }
        )


@pytest.fixture
def kafka():
    cluster = MockKafka()
    yield cluster
    cluster.close()
