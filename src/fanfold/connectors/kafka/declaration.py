"""Declares Kafka's source and sink, each under the field names of three clients."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal

from msgspec import field
from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings, read_as
from fanfold.connectors import kafka
from fanfold.connectors.catalog import SINKS, SOURCES, Connector, Interpolated, PerItem
from fanfold.connectors.fields import (
    Duration,
    Excluded,
    Ignored,
    Included,
    TlsSettings,
    Unsupported,
    bytes_pattern,
    listed_names,
)
from fanfold.connectors.kafka.settings import TOPIC, TOPIC_RULE, Patience
from fanfold.functions.encodings import text_if_it_is
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source
from fanfold.runtime.session import Session


def _split(entries: list[str]) -> tuple[str, ...]:
    """A comma in braces belongs to a pattern, as in `\\d{1,3}`."""
    return tuple(name for entry in entries for name in map(str.strip, re.split(r",(?![^{]*})", entry)) if name)


def _bytes(size: str) -> int:
    """Such as `1000`, `1MB` or `1MiB`."""
    number = size.rstrip("KMGIBkmgib ")
    units = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}
    if not number.isdecimal() or (unit := size[len(number) :].strip().upper()) not in units:
        raise ValueError(f"`{size}` is not a size such as 1000, 1MB or 1MiB")
    return int(number) * units[unit]


Brokers = Annotated[tuple[str, ...], Parsed(listed_names, list[str]), Doc("`host:port`. An entry may list several.")]
TopicPattern = Annotated[Any, Parsed(bytes_pattern)]
SessionTimeout = Annotated[Duration, Doc("How long a member may be silent before it loses its partitions.")]
CheckpointLimit = Annotated[int, Doc("The limit on records in flight, unless a batch needs more."), Range(1)]
Start = Annotated[Literal["", "earliest", "latest"], Doc("In place of `start_from_oldest`.")]
ConfirmationTimeout = Annotated[Duration, Doc("How long the broker may be silent before that is an outage.")]
Mechanism = Annotated[Literal["none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], Doc("How to log in.")]
KafkaCompression = Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], Doc("How records are compressed.")]


class SaslSettings(Settings, frozen=True, kw_only=True):
    mechanism: Mechanism = "none"
    user: Annotated[str, Doc("The user.")] = ""
    username: Annotated[str, Doc("Another name for `user`.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""
    access_token: Annotated[str, Secret, Doc("The token, for OAUTHBEARER.")] = ""
    token: Annotated[str, Secret, Doc("Another name for `access_token`.")] = ""
    token_cache: Unsupported = None
    token_key: Unsupported = None
    extensions: Unsupported = None

    def lower(self) -> kafka.Sasl | None:
        user, secret = str(self.user or self.username), str(self.password or self.access_token or self.token)
        if self.mechanism != "none":
            return kafka.Sasl(self.mechanism, user, secret)
        if (user or secret) and "mechanism" not in self.written:
            raise flow_error("this login would not be used", self.span(), "give a `mechanism`")
        return None


class ConnectionSettings(Connector, frozen=True, kw_only=True):
    client_id: Annotated[str, Doc("How the client names itself.")] = "fanfold"
    tls: Annotated[TlsSettings, Doc("Encryption.")] = TlsSettings()
    sasl: Annotated[
        SaslSettings | list[SaslSettings], Doc("The SASL login. If it is a list, the first entry is used.")
    ] = SaslSettings()
    target_version: Ignored = None
    rack_id: Ignored = None
    metadata_max_age: Ignored = None
    request_timeout_overhead: Ignored = None
    conn_idle_timeout: Ignored = None
    tcp: Ignored = None

    def cluster(self, brokers: tuple[str, ...]) -> kafka.KafkaCluster:
        sasl = self.sasl if isinstance(self.sasl, SaslSettings) else next(iter(self.sasl), SaslSettings())
        return kafka.KafkaCluster(",".join(brokers), str(self.client_id), self.tls.lower(), sasl.lower())


class GroupSettings(Settings, frozen=True, kw_only=True):
    session_timeout: SessionTimeout = 10.0
    heartbeat_interval: Ignored = None
    rebalance_timeout: Ignored = None


class ConsumerSettings(ConnectionSettings, frozen=True, kw_only=True):
    topics: Annotated[tuple[str, ...], Parsed(listed_names, list[str]), Doc("An entry may list several.")]
    consumer_group: Annotated[str, Doc("The group, which keeps the offsets.")]
    start_from_oldest: Annotated[bool, Doc("Where the group has no offset, start at the oldest record.")] = True
    checkpoint_limit: CheckpointLimit = 1024
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 1.0
    instance_id: Annotated[str, Doc("Makes it a static member, which keeps its partitions over a restart.")] = ""
    multi_header: Unsupported = None

    @property
    def subscription(self) -> kafka.Subscription:
        raise NotImplementedError

    def check(self) -> None:
        if not self.consumer_group:
            raise flow_error("give a consumer group", self.span("consumer_group"))
        subscription = self.subscription
        if not subscription.topics and not subscription.patterns:
            raise flow_error("give `topics` or `regexp_topics_include`", self.span())
        for topic in subscription.topics:
            if ":" in topic:
                hint = "name only the topic"
                raise flow_error("fanfold does not read particular partitions", self.span("topics"), hint)
            if not TOPIC.fullmatch(topic):
                hint = f"{TOPIC_RULE}; a pattern needs `regexp_topics: true`, or must start with ^"
                raise flow_error(f"`{topic}` is not a valid Kafka topic", self.span("topics"), hint)

    def source(self, accept: Callable[[bytes], Any]) -> Source:
        return kafka.KafkaSource(self.subscription, partial(_read, accept))

    def _subscribe(self, brokers: tuple[str, ...], *, are_patterns: bool = False) -> kafka.Subscription:
        patterns = [topic for topic in self.topics if are_patterns or topic.startswith("^")]
        return kafka.Subscription(
            cluster=self.cluster(brokers),
            topics=tuple(topic for topic in self.topics if topic not in patterns),
            patterns=tuple(read_as(TopicPattern, pattern, self.span("topics")) for pattern in patterns),
            group=str(self.consumer_group),
            instance=str(self.instance_id),
            from_oldest=self.start_from_oldest,
            most_unacknowledged=self.checkpoint_limit,
            commit_period=self.commit_period,
        )


def _read(accept: Callable[[bytes], Any], record: kafka.KafkaRecord) -> tuple[Any, dict[str, Any]]:
    return accept(record.value or b""), {
        **{name: text_if_it_is(value or b"") for name, value in record.headers},
        "kafka_key": text_if_it_is(record.key or b""),
        "kafka_topic": record.topic,
        "kafka_partition": record.partition,
        "kafka_offset": record.offset,
        "kafka_timestamp_unix": record.timestamp_ms // 1000,
        "kafka_tombstone_message": record.value is None,
    }


def _read_with_lag(accept: Callable[[bytes], Any], record: kafka.KafkaRecord) -> tuple[Any, dict[str, Any]]:
    body, metadata = _read(accept, record)
    metadata["kafka_lag"], metadata["kafka_timestamp_ms"] = max(record.end - record.offset - 1, 0), record.timestamp_ms
    return body, metadata


@SOURCES("kafka", path=("topics",), endless=True, unsimulated="it needs a real broker")
class KafkaInput(ConsumerSettings, frozen=True, kw_only=True):
    """Consumes topics in a group. An offset is committed once all earlier records of its partition are done.

    The metadata has the headers, and `kafka_key`, `kafka_topic`, `kafka_partition`, `kafka_offset`,
    `kafka_timestamp_unix` and `kafka_tombstone_message`.
    """

    addresses: Brokers
    group: Annotated[GroupSettings, Doc("How the group keeps in touch.")] = GroupSettings()
    max_processing_period: Ignored = None
    fetch_buffer_cap: Ignored = None

    @property
    def subscription(self) -> kafka.Subscription:
        return replace(self._subscribe(self.addresses), session_timeout=self.group.session_timeout)


class FranzConsumerSettings(ConsumerSettings, frozen=True, kw_only=True):
    seed_brokers: Brokers
    topics: Annotated[tuple[str, ...], Parsed(_split, list[str]), Doc("An entry may list several.")] = ()
    regexp_topics: Annotated[bool, Doc("The topics are regular expressions.")] = False
    regexp_topics_include: Annotated[list[TopicPattern], Doc("Read each topic that matches one of these.")] = []
    regexp_topics_exclude: Annotated[list[TopicPattern], Doc("Skip each topic that matches one of these.")] = []
    start_offset: Start = ""
    auto_offset_reset: Start = ""
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 5.0
    session_timeout: SessionTimeout = 10.0
    group_balancers: Annotated[
        list[Literal["cooperative_sticky", "sticky", "range", "round_robin"]],
        Doc("The first entry decides whether a new group rebalances cooperatively or eagerly."),
    ] = field(default_factory=lambda: ["cooperative_sticky"])
    transaction_isolation_level: Annotated[
        Literal["read_committed", "read_uncommitted"], Doc("Whether records of open or aborted transactions are read.")
    ] = "read_committed"
    rebalance_timeout: Ignored = None
    heartbeat_interval: Ignored = None
    fetch_max_bytes: Ignored = None
    fetch_max_partition_bytes: Ignored = None
    fetch_min_bytes: Ignored = None
    fetch_max_wait: Ignored = None
    topic_lag_refresh_period: Ignored = None

    @property
    def subscription(self) -> kafka.Subscription:
        shared = self._subscribe(self.seed_brokers, are_patterns=self.regexp_topics)
        start = self.start_offset or self.auto_offset_reset
        return replace(
            shared,
            patterns=(*shared.patterns, *self.regexp_topics_include),
            excluded=tuple(self.regexp_topics_exclude),
            from_oldest=start == "earliest" if start else shared.from_oldest,
            session_timeout=self.session_timeout,
            is_cooperative=self.group_balancers[:1] == ["cooperative_sticky"],
            reads_uncommitted=self.transaction_isolation_level == "read_uncommitted",
        )


@SOURCES("kafka_franz", path=("topics",), endless=True, unsimulated="it needs a real broker")
class FranzInput(FranzConsumerSettings, frozen=True, kw_only=True):
    """The `kafka` input, with different field names."""

    preferring_lag: Ignored = None
    rate_limit: Unsupported = None


class UnorderedProcessing(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether these settings apply.")] = False
    checkpoint_limit: CheckpointLimit = 1024
    batching: Annotated[Any, Doc("In a pipeline, in place of the input's own `batching`.")] = None


@SOURCES(
    "redpanda",
    path=("topics",),
    endless=True,
    batching_in="unordered_processing",
    unsimulated="it needs a real broker",
)
class RedpandaInput(FranzConsumerSettings, frozen=True, kw_only=True):
    """The `kafka` input, under Redpanda Connect's names. The metadata also has `kafka_lag` and `kafka_timestamp_ms`."""

    unordered_processing: Annotated[UnorderedProcessing, Doc("Even with this, results keep their order.")] = (
        UnorderedProcessing()
    )
    partition_buffer_bytes: Ignored = None
    max_yield_batch_bytes: Ignored = None
    timely_nacks_maximum_wait: Ignored = None
    extract_tracing_map: Ignored = None

    def source(self, accept: Callable[[bytes], Any]) -> Source:
        subscription, unordered = self.subscription, self.unordered_processing
        if unordered.enabled:
            subscription = replace(subscription, most_unacknowledged=unordered.checkpoint_limit)
        return kafka.KafkaSource(subscription, partial(_read_with_lag, accept))


class ProducerSettings(ConnectionSettings, frozen=True, kw_only=True):
    topic: Interpolated
    key: Annotated[str, PerItem("bytes"), Doc("Interpolated. Empty for none.")] = ""
    partition: Annotated[Interpolated, Doc("For the `manual` partitioner. Interpolated.")] = ""
    partitioner: str
    compression: KafkaCompression = "none"
    timestamp_ms: Annotated[Interpolated, Doc("The record's time. By default the current time. Interpolated.")] = ""
    timeout: ConfirmationTimeout = 5.0
    idempotent_write: Annotated[bool, Doc("Have the broker drop a repeat of what it already has.")] = True

    @cached_property
    def options(self) -> kafka.ProducerOptions:
        chosen: Any = {"manual": "random", "least_backup": "round_robin"}.get(self.partitioner, self.partitioner)
        return self._options(
            partitioner=chosen,
            compression=self.compression,
            timeout=self.timeout or 5,
            is_idempotent=self.idempotent_write,
        )

    @cached_property
    def _fixed_topic(self) -> str | None:
        """Every dialect writes a computed value in braces, which no topic's name has."""
        return None if "{" in self.topic else str(self.topic)

    def _options(self, **shared: Any) -> kafka.ProducerOptions:
        raise NotImplementedError

    def check(self) -> None:
        _ = self.options
        if self._fixed_topic is not None and not TOPIC.fullmatch(self._fixed_topic):
            raise flow_error(f"`{self.topic}` is not a valid Kafka topic", self.span("topic"), TOPIC_RULE)
        if (self.partitioner == "manual") != bool(self.partition):
            raise flow_error("`partition` and `partitioner: manual` go together", self.span("partition"))

    def request(
        self,
        content: bytes,
        is_null: bool,
        headers: dict[str, Any],
        topic: str,
        key: bytes,
        partition: str,
        timestamp_ms: str = "",
    ) -> kafka.KafkaSend:
        number = _number(partition, "the number of a partition", 2**31) if self.partition else None
        time = _number(timestamp_ms, "a time in milliseconds", 2**63) if timestamp_ms else 0
        return self.sending(kafka.KafkaMessage(topic, None if is_null else content, key or None, headers, number, time))

    def sending(self, message: kafka.KafkaMessage) -> kafka.KafkaSend:
        if message.topic != self._fixed_topic and not TOPIC.fullmatch(message.topic):
            raise ItemError(f"`{message.topic[:100]}` is not a Kafka topic: {TOPIC_RULE}", kind="target")
        return kafka.KafkaSend(self.options, message, self._fixed_topic)

    def perform(self, call: Call, request: kafka.KafkaSend) -> Awaitable[None]:
        return kafka.produce(call, request)

    def connect(self, session: Session) -> Sequence[ConnectionStatus]:
        return [kafka.producer_of(session, self.options, self._fixed_topic).status]

    def sink(
        self,
        name: str,
        request_of: Callable[[Item], kafka.KafkaSend],
        max_in_flight: int,
        on_outage: OnOutage = "wait",
        is_retried_for_ever: bool = False,
    ) -> Sink:
        """A record that was refused for an outage and written again could land behind later ones, so it waits."""
        patience: Patience = "for ever" if is_retried_for_ever else on_outage
        return kafka.KafkaSink(
            name, self.options, lambda item: request_of(item).message, max_in_flight, patience, self._fixed_topic
        )


def _number(text: str, what: str, bound: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < bound):
        raise ItemError(f"`{text[:100]}` is not {what}")
    return int(text)


@SINKS("kafka", path=("topic",), unsimulated="it needs a real broker")
class KafkaOutput(ProducerSettings, frozen=True, kw_only=True):
    """Produces a record for each item, with its metadata as headers."""

    addresses: Brokers
    partitioner: Annotated[
        Literal["fnv1a_hash", "murmur2_hash", "random", "round_robin", "manual"], Doc("How a partition is chosen.")
    ] = "fnv1a_hash"
    ack_replicas: Annotated[bool, Doc("Wait for all replicas in sync, and not only for the leader.")] = True
    max_msg_bytes: Annotated[int, Doc("The largest record."), Range(1000)] = 1_000_000
    metadata: Annotated[Excluded, Doc("The metadata to leave out of the headers.")] = Excluded()
    static_headers: Annotated[dict[str, str], Doc("Further headers.")] = {}
    retry_as_batch: Ignored = None

    def _options(self, **shared: Any) -> kafka.ProducerOptions:
        cluster, largest = self.cluster(self.addresses), self.max_msg_bytes
        return kafka.ProducerOptions(
            cluster=cluster, all_replicas=self.ack_replicas, max_message_bytes=largest, **shared
        )

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        selected = self.metadata.select(metadata)
        return selected | plain(self.static_headers) if self.static_headers else selected


@SINKS("kafka_franz", path=("topic",), unsimulated="it needs a real broker")
class FranzOutput(ProducerSettings, frozen=True, kw_only=True):
    """The `kafka` output, with different field names. Only the metadata that is asked for becomes headers."""

    seed_brokers: Brokers
    partitioner: Annotated[
        Literal["murmur2_hash", "round_robin", "least_backup", "manual"],
        Doc("How a partition is chosen. `least_backup` is `round_robin` here."),
    ] = "murmur2_hash"
    timeout: ConfirmationTimeout = 10.0
    max_message_bytes: Annotated[int, Parsed(_bytes), Doc("The largest record, such as `1MB`.")] = 1_000_000
    metadata: Annotated[Included, Doc("The metadata to send as headers.")] = Included()
    max_buffered_records: Ignored = None
    broker_write_max_bytes: Ignored = None
    allow_auto_topic_creation: Annotated[bool, Doc("Ask for a missing topic to be created.")] = True

    def _options(self, **shared: Any) -> kafka.ProducerOptions:
        cluster = self.cluster(self.seed_brokers)
        return kafka.ProducerOptions(
            cluster=cluster,
            max_message_bytes=self.max_message_bytes,
            creates_topics=self.allow_auto_topic_creation,
            **shared,
        )

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)


@SINKS("redpanda", path=("topic",), unsimulated="it needs a real broker")
class RedpandaOutput(FranzOutput, frozen=True, kw_only=True):
    """The `kafka_franz` output, under Redpanda Connect's name."""
