"""librdkafka's mock cluster, in this process. It keeps only the last 5 MiB of each partition."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from harness.processes import Failed, Skipped

_PARTITIONS = range(4)  # Of every topic, which the mock creates on first use.


class MockCluster:
    def __init__(self) -> None:
        try:
            import confluent_kafka
        except ImportError:
            raise Skipped("confluent-kafka is not installed") from None
        self._library = confluent_kafka
        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=30).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"
        self._reader = confluent_kafka.Consumer(
            {"bootstrap.servers": self.brokers, "group.id": "reader", "enable.auto.commit": False, "log_level": 0}
        )

    def produce(self, topic: str, values: Iterable[bytes]) -> None:
        for number, value in enumerate(values):
            self._owner.produce(topic, value, partition=number % len(_PARTITIONS))
        self._owner.flush()

    def count(self, topic: str) -> int:
        self._owner.list_topics(topic, timeout=30)
        return sum(self._reader.get_watermark_offsets(partition, 30)[1] for partition in self._starts(topic))

    def values(self, topic: str) -> Iterator[bytes]:
        count = self.count(topic)
        self._reader.assign(self._starts(topic))
        for _ in range(count):
            if (record := self._reader.poll(30)) is None:
                raise Failed("the mock cluster has lost records; use a smaller scale")
            yield record.value() or b""

    def close(self) -> None:
        with closing(self._owner):
            self._reader.close()

    def _starts(self, topic: str) -> list[Any]:
        return [self._library.TopicPartition(topic, number, self._library.OFFSET_BEGINNING) for number in _PARTITIONS]
