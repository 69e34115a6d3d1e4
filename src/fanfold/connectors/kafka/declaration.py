"""Declares Kafka's source and sink, each under the field names of two clients."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Annotated, Any, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings
from fanfold.connectors import kafka
from fanfold.connectors.catalog import SINKS, SOURCES, Connector, Interpolated, PerItem
from fanfold.connectors.fields import Duration, Excluded, Ignored, Included, TlsSettings, Unsupported
from fanfold.functions.encodings import text_if_it_is
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source


def _names(entries: list[str]) -> tuple[str, ...]:
    names = tuple(name for entry in entries for name in map(str.strip, entry.split(",")) if name)
    if not names:
        raise ValueError("give at least one")
    return names


def _bytes(size: str) -> int:
    """Such as `1000`, `1MB` or `1MiB`."""
    number = size.rstrip("KMGkiB ")
    units = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}
    if not number.isdecimal() or (unit := size[len(number) :].strip().upper()) not in units:
        raise ValueError(f"`{size}` is not a size such as 1000, 1MB or 1MiB")
    return int(number) * units[unit]


Brokers = Annotated[tuple[str, ...], Parsed(_names, list[str]), Doc("`host:port`. An entry may list several.")]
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
    sasl: Annotated[SaslSettings | list[SaslSettings], Doc("The login. Of a list, the first is used.")] = SaslSettings()
    target_version: Ignored = None
    rack_id: Ignored = None
    metadata_max_age: Ignored = None

    def cluster(self, brokers: tuple[str, ...]) -> kafka.KafkaCluster:
        sasl = self.sasl if isinstance(self.sasl, SaslSettings) else next(iter(self.sasl), SaslSettings())
        return kafka.KafkaCluster(",".join(brokers), str(self.client_id), self.tls.lower(), sasl.lower())


class GroupSettings(Settings, frozen=True, kw_only=True):
    session_timeout: Annotated[Duration, Doc("After this, a silent member's partitions go to the others.")] = 10.0
    heartbeat_interval: Ignored = None
    rebalance_timeout: Ignored = None


class ConsumerSettings(ConnectionSettings, frozen=True, kw_only=True):
    topics: Annotated[tuple[str, ...], Parsed(_names, list[str]), Doc("An entry may list several.")]
    consumer_group: Annotated[str, Doc("The group, which keeps the offsets.")]
    start_from_oldest: Annotated[bool, Doc("Where the group has no offset, start at the oldest record.")] = True
    checkpoint_limit: Annotated[int, Doc("Most records at work at once."), Range(1)] = 1024
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 1.0
    multi_header: Unsupported = None

    @property
    def subscription(self) -> kafka.Subscription:
        raise NotImplementedError

    def check(self) -> None:
        if not self.consumer_group:
            raise flow_error("give a consumer group", self.span("consumer_group"))
        if any(":" in topic and not topic.startswith("^") for topic in self.subscription.topics):
            raise flow_error("fanfold does not read particular partitions", self.span("topics"), "name only the topic")

    def source(self, accept: Callable[[bytes], Any]) -> Source:
        return kafka.KafkaSource(self.subscription, partial(_read, accept))

    def _subscribe(self, brokers: tuple[str, ...], topics: tuple[str, ...], **more: Any) -> kafka.Subscription:
        return kafka.Subscription(
            cluster=self.cluster(brokers),
            topics=topics,
            group=str(self.consumer_group),
            from_oldest=self.start_from_oldest,
            most_unacknowledged=self.checkpoint_limit,
            commit_period=self.commit_period,
            **more,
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
        return self._subscribe(self.addresses, self.topics, session_timeout=self.group.session_timeout)


@SOURCES("kafka_franz", path=("topics",), endless=True, unsimulated="it needs a real broker")
class FranzInput(ConsumerSettings, frozen=True, kw_only=True):
    """The `kafka` input, under other names."""

    seed_brokers: Brokers
    regexp_topics: Annotated[bool, Doc("The topics are regular expressions.")] = False
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 5.0

    @property
    def subscription(self) -> kafka.Subscription:
        patterns = tuple(topic if topic.startswith("^") else f"^.*({topic})" for topic in self.topics)
        return self._subscribe(self.seed_brokers, patterns if self.regexp_topics else self.topics)


class ProducerSettings(ConnectionSettings, frozen=True, kw_only=True):
    topic: Interpolated
    key: Annotated[str, PerItem("bytes"), Doc("Interpolated. Empty for none.")] = ""
    partition: Annotated[Interpolated, Doc("For the `manual` partitioner. Interpolated.")] = ""
    partitioner: str
    compression: KafkaCompression = "none"
    timeout: Annotated[Duration, Doc("How long to wait for the broker to confirm a record.")] = 5.0
    idempotent_write: Ignored = None

    @cached_property
    def options(self) -> kafka.ProducerOptions:
        chosen: Any = {"manual": "random", "least_backup": "round_robin"}.get(self.partitioner, self.partitioner)
        return self._options(partitioner=chosen, compression=self.compression, timeout=self.timeout or 5)

    def _options(self, **shared: Any) -> kafka.ProducerOptions:
        raise NotImplementedError

    def check(self) -> None:
        _ = self.options
        if (self.partitioner == "manual") != bool(self.partition):
            raise flow_error("`partition` and `partitioner: manual` go together", self.span("partition"))

    def request(
        self, content: bytes, is_null: bool, headers: dict[str, Any], topic: str, key: bytes, partition: str
    ) -> kafka.KafkaSend:
        number = _partition(partition) if self.partition else None
        value = None if is_null else content
        return kafka.KafkaSend(self.options, kafka.KafkaMessage(topic, value, key or None, headers, number))

    def perform(self, call: Call, request: kafka.KafkaSend) -> Awaitable[None]:
        return kafka.produce(call, request)

    def sink(self, name: str, request_of: Callable[[Item], kafka.KafkaSend], max_in_flight: int) -> Sink:
        return kafka.KafkaSink(name, self.options, lambda item: request_of(item).message, max_in_flight)


def _partition(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ItemError(f"`{text[:100]}` is not the number of a partition")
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
    """The `kafka` output, under other names. Only the metadata that is asked for becomes headers."""

    seed_brokers: Brokers
    partitioner: Annotated[
        Literal["murmur2_hash", "round_robin", "least_backup", "manual"],
        Doc("How a partition is chosen. `least_backup` is `round_robin` here."),
    ] = "murmur2_hash"
    timeout: Annotated[Duration, Doc("How long to wait for the broker to confirm a record.")] = 10.0
    max_message_bytes: Annotated[int, Parsed(_bytes), Doc("The largest record, such as `1MB`.")] = 1_000_000
    metadata: Annotated[Included, Doc("The metadata to send as headers.")] = Included()

    def _options(self, **shared: Any) -> kafka.ProducerOptions:
        cluster = self.cluster(self.seed_brokers)
        return kafka.ProducerOptions(cluster=cluster, max_message_bytes=self.max_message_bytes, **shared)

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)
