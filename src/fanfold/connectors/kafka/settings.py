"""Defines Kafka's connection settings and records, as plain data that every dialect uses."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.connectors.tls import Tls


class Sasl(Struct, frozen=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str = ""
    password: str = ""
    """For OAUTHBEARER, the token."""


class KafkaCluster(Struct, frozen=True):
    brokers: str
    """`host:port`, separated by commas."""
    client_id: str = "fanfold"
    tls: Tls | None = None
    """None for plain text."""
    sasl: Sasl | None = None


class Subscription(Struct, frozen=True, kw_only=True):
    cluster: KafkaCluster
    topics: tuple[str, ...]
    """A name that starts with `^` is a pattern."""
    group: str
    from_oldest: bool = True
    """Where to start in a partition for which the group has no offset."""
    most_unacknowledged: int = 1024
    """Records at work at once."""
    commit_period: float = 1
    session_timeout: float = 10
    """Seconds until the group gives a silent member's partitions to the others."""


class KafkaRecord(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    """None for a tombstone."""
    headers: list[tuple[str, bytes | None]]
    timestamp_ms: int


class ProducerOptions(Struct, frozen=True, kw_only=True):
    cluster: KafkaCluster
    partitioner: Literal["fnv1a_hash", "murmur2_hash", "random", "round_robin"] = "murmur2_hash"
    """`murmur2_hash` agrees with the Java client, and `fnv1a_hash` with Sarama. Records without a key are spread."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    all_replicas: bool = True
    """Whether a record is confirmed only when all replicas in sync have it, and not the leader alone."""
    max_message_bytes: int = 1_000_000
    timeout: float = 30
    """Seconds, retries included, after which an unconfirmed record fails."""


class KafkaMessage(Struct, frozen=True):
    topic: str
    value: bytes | None
    key: bytes | None = None
    headers: dict[str, str | bytes] = {}
    partition: int | None = None
    """In place of the partitioner's choice."""


class KafkaSend(Struct, frozen=True):
    """The request of the `produce` effect."""

    options: ProducerOptions
    message: KafkaMessage

    @property
    def identity(self) -> list[Any]:
        """What the cluster would see, without the login."""
        return [self.options.cluster.brokers, *astuple(self.message)]
