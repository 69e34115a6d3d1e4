"""Exchanges as Kafka records, in both directions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.connectors.kafka import Cluster, KafkaMessage, KafkaRecord, KafkaSend, ProducerOptions
from fanfold.dialects.helix import exchange
from fanfold.functions.encodings import text_if_it_is
from fanfold.languages.starlang import header_value

_KEY = "HelixKafkaKey"
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_TOPIC_RULE = "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores"


def cluster_of(brokers: str | None, environment: Mapping[str, str]) -> Cluster:
    return Cluster(str(brokers or environment.get("KAFKA_BROKERS") or "localhost:9092"))


def check_topic(topic: str, span: Span) -> None:
    if not _TOPIC.fullmatch(topic):
        raise flow_error("not a valid Kafka topic", span, f"{_TOPIC_RULE}; name the broker with `?brokers=host:port`")


def send_of(
    options: ProducerOptions, topic: str, body: Any, media_type: str | None, headers: dict[str, Any]
) -> KafkaSend:
    if not _TOPIC.fullmatch(topic):
        raise ItemError(f"`{topic[:100]}` is not a Kafka topic: {_TOPIC_RULE}", kind="target")
    key = header_value(headers, _KEY)
    message = KafkaMessage(
        topic,
        exchange.serialised(body, media_type),
        None if key is None else exchange.BODIES.encode(key),
        exchange.sent_headers(headers) | {name: value for name, value in headers.items() if _is_binary(name, value)},
    )
    return KafkaSend(options, message)


def _is_binary(name: str, value: Any) -> bool:
    return type(value) is bytes and not exchange.is_own_header(name)


def read_record(record: KafkaRecord) -> tuple[Any, dict[str, Any]]:
    given = [(name, value) for name, value in record.headers if not exchange.is_own_header(name)]
    headers = {name: text_if_it_is(value) for name, value in [*given, (_KEY, record.key)] if value is not None}
    return exchange.accept(record.value), headers
