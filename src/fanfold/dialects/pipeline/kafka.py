"""The `kafka` and `kafka_franz` inputs and outputs: two spellings of one connector."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings
from fanfold.connectors import kafka, routing
from fanfold.dialects.pipeline.batching import Batching, Policy
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, Duration, Ignored, MaxInFlight, Unsupported
from fanfold.dialects.pipeline.inputs import Inlet, Replays, arrives
from fanfold.dialects.pipeline.network import Excluded, Included, TlsSettings
from fanfold.dialects.pipeline.outputs import WriteWaits, prepared
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.functions.encodings import text_if_it_is
from fanfold.plan.build import NULL, call, or_
from fanfold.plan.nodes import METADATA, Const, DictOf, Expr, Slot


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
Compression = Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], Doc("How records are compressed.")]


class Sasl(Settings, frozen=True, kw_only=True):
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


class Connection(Settings, frozen=True, kw_only=True):
    client_id: Annotated[str, Doc("How the client names itself.")] = "fanfold"
    tls: Annotated[TlsSettings, Doc("Encryption.")] = TlsSettings()
    sasl: Annotated[Sasl | list[Sasl], Doc("The login. Of a list, the first is used.")] = Sasl()
    batching: Batching = Policy()
    target_version: Ignored = None
    rack_id: Ignored = None
    metadata_max_age: Ignored = None

    def cluster(self, brokers: tuple[str, ...]) -> kafka.Cluster:
        sasl = self.sasl if isinstance(self.sasl, Sasl) else next(iter(self.sasl), Sasl())
        return kafka.Cluster(",".join(brokers), str(self.client_id), self.tls.lower(), sasl.lower())


class Group(Settings, frozen=True, kw_only=True):
    session_timeout: Annotated[Duration, Doc("After this, a silent member's partitions go to the others.")] = 10.0
    heartbeat_interval: Ignored = None
    rebalance_timeout: Ignored = None


class Consumer(Connection, frozen=True, kw_only=True):
    topics: Annotated[tuple[str, ...], Parsed(_names, list[str]), Doc("An entry may list several.")]
    consumer_group: Annotated[str, Doc("The group, which keeps the offsets.")]
    start_from_oldest: Annotated[bool, Doc("Where the group has no offset, start at the oldest record.")] = True
    checkpoint_limit: Annotated[int, Doc("Most records at work at once."), Range(1)] = 1024
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 1.0
    auto_replay_nacks: Replays = True
    multi_header: Unsupported = None

    def consuming(self, component: Component, brokers: tuple[str, ...], **settings: Any) -> Inlet:
        if not self.consumer_group:
            raise flow_error("give a consumer group", self.span("consumer_group"))
        if "topics" not in settings and any(":" in topic for topic in self.topics):
            raise flow_error("fanfold does not read particular partitions", self.span("topics"), "name only the topic")
        arrives(component, "endless", replays=self.auto_replay_nacks)
        subscription = kafka.Subscription(
            cluster=self.cluster(brokers),
            topics=self.topics,
            group=str(self.consumer_group),
            from_oldest=self.start_from_oldest,
            most_unsettled=self.checkpoint_limit,
            commit_period=self.commit_period,
        )
        return Inlet(call(kafka.KafkaSource, Const(replace(subscription, **settings)), Const(_message_of)))


def _message_of(record: kafka.KafkaRecord) -> tuple[bytes, dict[str, Any]]:
    return record.value or b"", {
        **{name: text_if_it_is(value or b"") for name, value in record.headers},
        "kafka_key": text_if_it_is(record.key or b""),
        "kafka_topic": record.topic,
        "kafka_partition": record.partition,
        "kafka_offset": record.offset,
        "kafka_timestamp_unix": record.timestamp_ms // 1000,
        "kafka_tombstone_message": record.value is None,
    }


def _headers(selection: Excluded | Included) -> Expr:
    return call(_with_bytes_kept, call(selection.select, Slot(METADATA)), Slot(METADATA))


def _with_bytes_kept(texts: dict[str, str], metadata: dict[str, Any]) -> dict[str, Any]:
    return texts and {name: metadata[name] if type(metadata[name]) is bytes else text for name, text in texts.items()}


@INPUTS("kafka")
class KafkaInput(Consumer, frozen=True, kw_only=True):
    """Consumes topics in a group. An offset is committed once all earlier records of its partition are settled.

    The metadata has the headers, and `kafka_key`, `kafka_topic`, `kafka_partition`, `kafka_offset`,
    `kafka_timestamp_unix` and `kafka_tombstone_message`.
    """

    addresses: Brokers
    group: Annotated[Group, Doc("How the group keeps in touch.")] = Group()
    max_processing_period: Ignored = None
    fetch_buffer_cap: Ignored = None

    def lower(self, component: Component) -> Inlet:
        return self.consuming(component, self.addresses, session_timeout=self.group.session_timeout)


@INPUTS("kafka_franz")
class FranzInput(Consumer, frozen=True, kw_only=True):
    """The `kafka` input, under other names."""

    seed_brokers: Brokers
    regexp_topics: Annotated[bool, Doc("The topics are regular expressions.")] = False
    commit_period: Annotated[Duration, Doc("How often offsets are committed.")] = 5.0

    def lower(self, component: Component) -> Inlet:
        patterns = tuple(topic if topic.startswith("^") else f"^.*({topic})" for topic in self.topics)
        return self.consuming(component, self.seed_brokers, **({"topics": patterns} if self.regexp_topics else {}))


class Producer(Connection, frozen=True, kw_only=True):
    topic: Annotated[str, Doc("Interpolated.")]
    key: Annotated[str, Doc("Interpolated. Empty for none.")] = ""
    partition: Annotated[str, Doc("For the `manual` partitioner. Interpolated.")] = ""
    compression: Compression = "none"
    timeout: Annotated[Duration, Doc("How long to wait for the broker to confirm a record.")] = 5.0
    max_in_flight: MaxInFlight = 64
    idempotent_write: Ignored = None

    def producing(self, component: Component, options: kafka.ProducerOptions, partitioner: str, headers: Expr) -> Expr:
        if (partitioner == "manual") != bool(self.partition):
            raise flow_error("`partition` and `partitioner: manual` go together", self.span("partition"))
        chosen: Any = {"manual": "random", "least_backup": "round_robin"}.get(partitioner, partitioner)
        options = replace(options, partitioner=chosen, compression=self.compression, timeout=self.timeout or 5)
        key = or_(component.interpolation(self.key).data, NULL)
        partition = call(_partition, component.text(self.partition)) if self.partition else NULL
        message = call(kafka.KafkaMessage, component.text(self.topic), CONTENT, key, headers, partition)
        name, most = Const(component.name), Const(self.max_in_flight)
        return prepared(component, message, lambda make: call(kafka.KafkaSink, name, Const(options), make, most))


def _partition(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ItemError(f"`{text[:100]}` is not the number of a partition")
    return int(text)


@OUTPUTS("kafka")
class KafkaOutput(Producer, frozen=True, kw_only=True):
    """Produces a record for each message, with its metadata as headers."""

    addresses: Brokers
    partitioner: Annotated[
        Literal["fnv1a_hash", "murmur2_hash", "random", "round_robin", "manual"], Doc("How a partition is chosen.")
    ] = "fnv1a_hash"
    ack_replicas: Annotated[bool, Doc("Wait for all replicas in sync, and not only for the leader.")] = True
    max_msg_bytes: Annotated[int, Doc("The largest record."), Range(1000)] = 1_000_000
    metadata: Annotated[Excluded, Doc("The metadata to leave out of the headers.")] = Excluded()
    static_headers: Annotated[dict[str, str], Doc("Further headers.")] = {}
    max_retries: Annotated[int, Doc("Attempts after the first; 0 for as long as the input can wait."), Range(0)] = 0
    backoff: Annotated[WriteWaits, Doc("With `max_retries`, the waits between attempts.")] = WriteWaits()
    retry_as_batch: Ignored = None

    def lower(self, component: Component) -> Expr:
        cluster = self.cluster(self.addresses)
        options = kafka.ProducerOptions(
            cluster=cluster, all_replicas=self.ack_replicas, max_message_bytes=self.max_msg_bytes
        )
        headers = _headers(self.metadata)
        if self.static_headers:
            headers = DictOf(
                ((None, headers), (None, Const({str(name): str(value) for name, value in self.static_headers.items()})))
            )
        if not self.max_retries:
            return self.producing(component, options, self.partitioner, headers)
        sink = self.producing(replace(component, output_retries="none"), options, self.partitioner, headers)
        return call(routing.Retrying, Const(component.name), sink, Const(self.backoff.policy(self.max_retries)))


@OUTPUTS("kafka_franz")
class FranzOutput(Producer, frozen=True, kw_only=True):
    """The `kafka` output, under other names. Only the metadata that is asked for becomes headers."""

    seed_brokers: Brokers
    partitioner: Annotated[
        Literal["murmur2_hash", "round_robin", "least_backup", "manual"],
        Doc("How a partition is chosen. `least_backup` is `round_robin` here."),
    ] = "murmur2_hash"
    timeout: Annotated[Duration, Doc("How long to wait for the broker to confirm a record.")] = 10.0
    max_message_bytes: Annotated[int, Parsed(_bytes), Doc("The largest record, such as `1MB`.")] = 1_000_000
    metadata: Annotated[Included, Doc("The metadata to send as headers.")] = Included()

    def lower(self, component: Component) -> Expr:
        options = kafka.ProducerOptions(
            cluster=self.cluster(self.seed_brokers), max_message_bytes=self.max_message_bytes
        )
        return self.producing(component, options, self.partitioner, _headers(self.metadata))
