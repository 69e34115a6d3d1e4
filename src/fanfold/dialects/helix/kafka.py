"""Helix's own spelling of Kafka: `kafka://topic`, with the key in the header `HelixKafkaKey`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import field

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, fields_of
from fanfold.connectors.kafka import KafkaMessage, KafkaRecord, KafkaSend, KafkaSource
from fanfold.connectors.kafka.declaration import ConnectionSettings, KafkaInput, KafkaOutput
from fanfold.connectors.options import read_options
from fanfold.dialects.helix import exchange
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import TARGETS, Destination, TargetStep
from fanfold.dialects.helix.triggers import TRIGGERS, Trigger
from fanfold.dialects.helix.uris import PLACEHOLDER, Uri, decoded, filled
from fanfold.functions.encodings import text_if_it_is
from fanfold.languages.starlang import header_value
from fanfold.plan.nodes import METADATA, Const, Effect, Expr, Slot
from fanfold.runtime.ports import Source

_KEY = "HelixKafkaKey"
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_TOPIC_RULE = "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores"
_BROKERS = Doc("`host:port`, separated by commas. By default `$KAFKA_BROKERS`, else `localhost:9092`.")


@TRIGGERS("kafka", unsimulated="it needs a real broker")
class KafkaTrigger(Trigger, frozen=True, kw_only=True):
    """An exchange for each record, in order. Its offset is committed after the unit of work."""

    brokers: Annotated[str | None, _BROKERS] = None
    group: Annotated[str | None, Doc("The consumer group. By default the workflow's id.")] = None
    start: Annotated[Literal["latest", "earliest"], Doc("Where a new group starts.")] = field(
        default="latest", name="from"
    )

    @classmethod
    def ignores(cls, key: str) -> bool:
        return _is_about_connection(key)

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        _check_topic(topic := uri.name("a topic"), uri)
        own = {
            "topics": topic,
            "consumer_group": self.group or at.workflow,
            "start_from_oldest": self.start == "earliest",
        }
        consumer = read_options(KafkaInput, [*_connection(at, uri, self.brokers), *own.items()], uri.span)
        return partial(KafkaSource, consumer.subscription, partial(_read_record, at.accept))


@TARGETS("kafka", unsimulated="it needs a real broker")
class KafkaTarget(Destination, frozen=True, kw_only=True):
    """Produces the body and the headers, and waits for the broker. The header `HelixKafkaKey` is the key.

    A null body is a null value, which is a tombstone.
    """

    brokers: Annotated[str | None, _BROKERS] = None

    @classmethod
    def ignores(cls, key: str) -> bool:
        return _is_about_connection(key)

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        _check_topic(decoded(re.sub(PLACEHOLDER, "_", uri.path)), uri)
        for name, text in uri.pairs():
            uri.check_fixed(name, text)
        at.writes_results = True
        return [filled(at, uri.path), at.body(), at.media_type(), Slot(METADATA)]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        own = {"topic": uri.path, "partitioner": "murmur2_hash", "timeout": "30s"}
        producer = read_options(KafkaOutput, [*_connection(at, uri, self.brokers), *own.items()], uri.span)
        at.emit(Effect(None, producer.perform, at.call(_request, Const(producer), *parts), at.name, at.span))


def _is_about_connection(option: str) -> bool:
    """Such as `tls.enabled` or `sasl.user`, which the connector reads."""
    return option.partition(".")[0].replace("-", "_") in fields_of(ConnectionSettings)


def _connection(at: HelixLowering, uri: Uri, brokers: str | None) -> list[tuple[str, Any]]:
    options = [(name, decoded(text)) for name, text in uri.pairs() if _is_about_connection(name)]
    return [("addresses", brokers or at.environment.get("KAFKA_BROKERS") or "localhost:9092"), *options]


def _check_topic(topic: str, uri: Uri) -> None:
    if not _TOPIC.fullmatch(topic):
        hint = f"{_TOPIC_RULE}; name the broker with `?brokers=host:port`"
        raise flow_error("not a valid Kafka topic", uri.span, hint)


def _request(
    producer: KafkaOutput, topic: str, body: Any, media_type: str | None, headers: dict[str, Any]
) -> KafkaSend:
    if not _TOPIC.fullmatch(topic):
        raise ItemError(f"`{topic[:100]}` is not a Kafka topic: {_TOPIC_RULE}", kind="target")
    key, content = header_value(headers, _KEY), None if body is None else exchange.serialised(body, media_type)
    sent_key = None if key is None else exchange.BODIES.encode(key)
    return KafkaSend(producer.options, KafkaMessage(topic, content, sent_key, exchange.sent_headers_and_bytes(headers)))


def _read_record(accept: Callable[[Any], Any], record: KafkaRecord) -> tuple[Any, dict[str, Any]]:
    given = [(name, value) for name, value in record.headers if not exchange.is_own_header(name)]
    headers = {name: text_if_it_is(value) for name, value in [*given, (_KEY, record.key)] if value is not None}
    return accept(record.value), headers
