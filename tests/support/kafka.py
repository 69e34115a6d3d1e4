"""librdkafka's mock cluster, which speaks the wire protocol on loopback. Import the `kafka` fixture to use it."""

import ctypes
import time
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

PARTITIONS = 4  # Of every topic, which the mock creates on first use.
_BROKER = 1
PRODUCE, OFFSET_COMMIT, JOIN_GROUP, INIT_PRODUCER_ID = 0, 8, 11, 22


def _librdkafka():
    """The library inside the wheel. Its Python binding does not expose the mock's faults."""
    package = Path(confluent_kafka.__file__).parent
    folders = [package.with_name("confluent_kafka.libs"), package / ".dylibs"]
    library = ctypes.CDLL(str(next(path for folder in folders for path in folder.glob("librdkafka*"))))
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockKafka:
    def __init__(self):
        self._library = library = _librdkafka()
        settings, errors = ctypes.c_void_p(library.rd_kafka_conf_new()), (None, ctypes.c_size_t(0))
        library.rd_kafka_conf_set(settings, b"log_level", b"0", *errors)
        self._handle = ctypes.c_void_p(library.rd_kafka_new(0, settings, *errors))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._handle, 1))
        self._control("group_initial_rebalance_delay_ms", 100)
        self.brokers = self._control("cluster_bootstraps").decode()
        self.port = int(self.brokers.rpartition(":")[2])
        self._owner = Producer({"bootstrap.servers": self.brokers, "linger.ms": 5000, "log_level": 0})

    def go_down(self):
        self._control("broker_set_down", _BROKER)

    def come_up(self):
        self._control("broker_set_up", _BROKER)

    def delay_replies(self, seconds):
        self._control("broker_set_rtt", _BROKER, int(seconds * 1000))

    def refuse_next(self, request, *error_codes):
        codes = (ctypes.c_int * len(error_codes))(*error_codes)
        self._control("push_request_errors_array", request, ctypes.c_size_t(len(codes)), codes)

    def refuse_next_produce(self, error_code):
        self.refuse_next(PRODUCE, error_code)

    def create_topic(self, topic, partitions=PARTITIONS):
        self._control("topic_create", topic.encode(), partitions, 1)

    def describe_with_error(self, topic, error_code):
        """As a broker describes a topic that is missing or denied. 0 ends that."""
        self._control("topic_set_error", topic.encode(), error_code)

    def limit_version(self, request, newest):
        self._control("set_apiversion", ctypes.c_int16(request), ctypes.c_int16(0), ctypes.c_int16(newest))

    def advertise(self, port):
        """Sends clients to another port on loopback, where the test has put something in front of the broker."""
        self._control("broker_set_host_port", _BROKER, b"127.0.0.1", port)

    def _control(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def produce(self, topic, values, **fields):
        """`fields` (key, headers, partition) apply to every value. Those for one partition are one batch."""
        self._owner.list_topics(topic, timeout=10)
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

    def commit(self, group, topic, offsets):
        """`offsets` is by partition."""
        consumer = self._consumer(group)
        try:
            consumer.commit(offsets=[TopicPartition(topic, *each) for each in offsets.items()], asynchronous=False)
        finally:
            consumer.close()

    def close(self):
        self._owner.close()
        self._control("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)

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
