"""Helix's own spelling of Kafka: `kafka://topic`, with the key in the header `HelixKafkaKey`.

Only `brokers`, `group`, `from` and that header are defined here. Any other option is a field of the connector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import field

from fanfold.base.settings import Doc, fields_of
from fanfold.connectors.kafka import KafkaMessage, KafkaRecord, KafkaSend, KafkaSource
from fanfold.connectors.kafka.declaration import KafkaInput, KafkaOutput
from fanfold.connectors.options import C, read_options
from fanfold.dialects.helix import exchange
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import TARGETS, Destination, TargetStep
from fanfold.dialects.helix.triggers import TRIGGERS, Trigger
from fanfold.dialects.helix.uris import Uri, decoded, filled
from fanfold.functions.encodings import text_if_it_is
from fanfold.languages.starlang import header_value
from fanfold.plan.nodes import METADATA, Const, Effect, Expr, Slot
from fanfold.runtime.ports import Source

_KEY = "HelixKafkaKey"
_BROKERS = Doc("`host:port`, separated by commas. By default `$KAFKA_BROKERS`, else `localhost:9092`.")
_NOT_PASSED_ON = {
    *("addresses", "topics", "consumer_group", "start_from_oldest"),
    *("topic", "key", "partition", "timestamp_ms", "metadata"),
}
"""The fields that Helix spells in its own way, or that would have to be computed for each exchange."""


@TRIGGERS("kafka", unsimulated="it needs a real broker")
class KafkaTrigger(Trigger, frozen=True, kw_only=True):
    """An exchange for each record, in order. Its offset is committed after the unit of work.

    It also takes the other fields of a pipeline's `kafka` input, such as `tls.enabled` or `commit-period`.
    """

    brokers: Annotated[str | None, _BROKERS] = None
    group: Annotated[str | None, Doc("The consumer group. By default the workflow's id.")] = None
    start: Annotated[Literal["latest", "earliest"], Doc("Where a new group starts.")] = field(
        default="latest", name="from"
    )

    @classmethod
    def ignores(cls, key: str) -> bool:
        return _is_passed_on(KafkaInput, key)

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        own = {
            "topics": uri.name("a topic"),
            "consumer_group": self.group or at.workflow,
            "start_from_oldest": self.start == "earliest",
        }
        consumer = _connector(KafkaInput, at, uri, self.brokers, own)
        return partial(KafkaSource, consumer.subscription, partial(_read_record, at.accept))


@TARGETS("kafka", unsimulated="it needs a real broker")
class KafkaTarget(Destination, frozen=True, kw_only=True):
    """Produces the body and the headers, and waits for the broker. The header `HelixKafkaKey` is the key.

    A null body is a null value, which is a tombstone. It also takes the other fields of a pipeline's `kafka` output,
    such as `tls.enabled` or `compression`.
    """

    brokers: Annotated[str | None, _BROKERS] = None

    @classmethod
    def ignores(cls, key: str) -> bool:
        return _is_passed_on(KafkaOutput, key)

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        for name, text in uri.pairs():
            uri.check_fixed(name, text)
        self._producer(at, uri)
        at.writes_results = True
        return [filled(at, uri.path), at.body(), at.media_type(), Slot(METADATA)]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        producer = self._producer(at, uri)
        at.emit(Effect(None, producer.perform, at.call(_request, Const(producer), *parts), at.name, at.span))

    def _producer(self, at: HelixLowering, uri: Uri) -> KafkaOutput:
        own = {"topic": uri.name("a topic"), "partitioner": "murmur2_hash", "timeout": "30s"}
        return _connector(KafkaOutput, at, uri, self.brokers, own)


def _is_passed_on(declared: type[C], option: str) -> bool:
    name = option.partition(".")[0].replace("-", "_")
    return option != "group" and name in fields_of(declared) and name not in _NOT_PASSED_ON


def _connector(declared: type[C], at: HelixLowering, uri: Uri, brokers: str | None, own: dict[str, Any]) -> C:
    given = [(name, decoded(text)) for name, text in uri.pairs() if _is_passed_on(declared, name)]
    defaults = own | {"addresses": brokers or at.environment.get("KAFKA_BROKERS") or "localhost:9092"}
    return read_options(
        declared, [*(pair for pair in defaults.items() if pair[0] not in dict(given)), *given], uri.span
    )


def _request(
    producer: KafkaOutput, topic: str, body: Any, media_type: str | None, headers: dict[str, Any]
) -> KafkaSend:
    content, key = None if body is None else exchange.serialised(body, media_type), header_value(headers, _KEY)
    sent = producer.select_headers(exchange.sent_headers_and_bytes(headers))
    message = KafkaMessage(topic, content, None if key is None else exchange.BODIES.encode(key), sent)
    return producer.sending(message)


def _read_record(accept: Callable[[Any], Any], record: KafkaRecord) -> tuple[Any, dict[str, Any]]:
    """A null body is sent as a tombstone, so a value that only says `null` is kept as text."""
    given = [(name, value) for name, value in record.headers if not exchange.is_own_header(name)]
    headers = {name: text_if_it_is(value) for name, value in [*given, (_KEY, record.key)] if value is not None}
    body = accept(record.value)
    return text_if_it_is(record.value) if body is None and record.value is not None else body, headers
