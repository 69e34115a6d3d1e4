"""Defines Kafka's connection settings and records, as plain data that every dialect uses."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.connectors.tls import Tls
from fanfold.runtime.effects import OnOutage

TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
TOPIC_RULE = "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores"

Patience = OnOutage | Literal["for ever"]
"""What a record does in an outage. Inside an unlimited `retry`, it waits for ever."""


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

    @property
    def name(self) -> str:
        return f"Kafka at {self.brokers}"


class Subscription(Struct, frozen=True, kw_only=True):
    cluster: KafkaCluster
    topics: tuple[str, ...]
    patterns: tuple[Any, ...] = ()
    """Compiled regular expressions for bytes. Each topic in which one is found is read too."""
    excluded: tuple[Any, ...] = ()
    """Unless one of these is found in it."""
    group: str
    is_cooperative: bool = False
    """The kind of rebalancing that it asks for first. It takes the other if the group's members use that."""
    instance: str = ""
    """Makes it a static member, which keeps its partitions over a restart."""
    reads_uncommitted: bool = False
    from_oldest: bool = True
    """Where to start in a topic for which the group has no offset."""
    most_unacknowledged: int = 1024
    """Records at work at once, unless a batch waits for more."""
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
    end: int = 0
    """The offset after the partition's last record, as it was lately."""


ReadRecord = Callable[[KafkaRecord], tuple[Any, dict[str, Any]]]
"""Gives a record's body and metadata. If it raises an ItemError, that record fails alone."""


class ProducerOptions(Struct, frozen=True, kw_only=True):
    cluster: KafkaCluster
    partitioner: Literal["fnv1a_hash", "murmur2_hash", "random", "round_robin"] = "murmur2_hash"
    """`murmur2_hash` agrees with the Java client, and `fnv1a_hash` with Sarama. Records without a key are spread."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    all_replicas: bool = True
    """Whether a record is confirmed only when all replicas in sync have it, and not the leader alone."""
    is_idempotent: bool = True
    """Whether the broker drops a repeat of what it already has. It needs `all_replicas`."""
    creates_topics: bool = True
    """Whether it asks for a missing topic to be created, which a broker may not allow."""
    max_message_bytes: int = 1_000_000
    timeout: float = 30
    """Seconds without a confirmation, after which a record that cannot wait fails."""


class KafkaMessage(Struct, frozen=True):
    topic: str
    value: bytes | None
    key: bytes | None = None
    headers: dict[str, str | bytes] = {}
    partition: int | None = None
    """In place of the partitioner's choice."""
    timestamp_ms: int = 0
    """0 for the time at which it is sent."""


class KafkaSend(Struct, frozen=True):
    """The request of the `produce` effect."""

    options: ProducerOptions
    message: KafkaMessage
    fixed_topic: str | None = None
    """The step's topic, unless it is computed."""

    @property
    def identity(self) -> list[Any]:
        """What the cluster would see, without the login."""
        *fields, timestamp = astuple(self.message)
        return [self.options.cluster.brokers, *fields, *filter(None, [timestamp])]
