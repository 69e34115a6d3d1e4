"""Declares the input and the output of AMQP 0-9-1, the protocol of RabbitMQ."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Range, Settings
from fanfold.connectors.catalog import SINKS, SOURCES, Interpolated, PerItem
from fanfold.connectors.fields import Duration, Excluded, Ignored, Pattern, TlsSettings, Unsupported
from fanfold.connectors.queues.declaring import (
    Encryption,
    QueueConnector,
    QueueInput,
    QueueOutput,
    consumed,
    parsed_urls,
    published,
)
from fanfold.connectors.queues.servers import AmqpQueue, AmqpServer, Message

if TYPE_CHECKING:
    from fanfold.connectors.queues.client import Publisher, Subscriber

_URLS = parsed_urls("amqp", "amqps", example="amqp://user:password@host:5672/vhost")
_MOST_PREFETCHED = 4096
_Durable = Annotated[bool, Doc("It outlasts a restart of the server.")]
_Arguments = Annotated[dict[str, str | int | bool], Doc("Such as `x-queue-type: quorum`.")]
_Property = Annotated[str, PerItem(), Doc("A property of the message. Interpolated.")]


class AmqpConnection(QueueConnector, frozen=True, kw_only=True):
    urls: Annotated[tuple[str, ...], _URLS, Doc("Such as `amqp://user:password@host/vhost`. They are tried in turn.")]
    tls: Encryption = TlsSettings()

    @property
    def server(self) -> AmqpServer:
        return AmqpServer(urls=self.urls, tls=self.tls.lower())


class QueueDeclaration(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether to declare it.")] = False
    durable: _Durable = True
    auto_delete: Annotated[bool, Doc("It is deleted when its last consumer leaves.")] = False
    arguments: _Arguments = {}

    def lower(self) -> dict[str, Any] | None:
        fields = {"durable": self.durable, "auto_delete": self.auto_delete, "arguments": plain(self.arguments)}
        return fields if self.enabled else None


class Binding(Settings, frozen=True, kw_only=True):
    exchange: Annotated[str, Doc("The exchange, which must exist.")] = ""
    key: Annotated[str, Doc("The routing key or pattern.")] = ""


@SOURCES("amqp_0_9", path=("queue",), **consumed("amqp_0_9: {urls: ['amqp://127.0.0.1:1'], queue: <name>}"))
class AmqpInput(AmqpConnection, QueueInput, frozen=True, kw_only=True):
    """Consumes a queue.

    The metadata has the headers, with `_` for `-`, and each property that is set, such as `amqp_content_type` and
    `amqp_correlation_id`. It also has `amqp_exchange`, `amqp_routing_key`, `amqp_redelivered`, `amqp_consumer_tag` and
    `amqp_delivery_tag`.
    """

    queue: Annotated[str, Doc("The queue. With `queue_declare`, leave it empty to have the server name it.")]
    queue_declare: Annotated[QueueDeclaration, Doc("Creates the queue if it is missing.")] = QueueDeclaration()
    bindings_declare: Annotated[list[Binding], Doc("Binds the queue to these exchanges.")] = []
    consumer_tag: Annotated[str, Doc("How the consumer names itself.")] = ""
    auto_ack: Annotated[bool, Doc("Acknowledge a message as it enters the flow, so that a crash loses it.")] = False
    nack_reject_patterns: Annotated[
        list[Pattern], Doc("A message whose error matches one is also rejected, for the queue's dead-letter exchange.")
    ] = []
    prefetch_count: Annotated[int, Doc("The limit on unacknowledged messages; 0 means 4,096."), Range(0, 65535)] = 256
    prefetch_size: Ignored = None

    def check(self) -> None:
        super().check()
        if not self.queue and not self.queue_declare.enabled:
            raise flow_error("give a queue", self.span("queue"))

    def acknowledging(self) -> dict[str, Any]:
        return {"at_once": self.auto_ack, "rejects": self._rejects if self.nack_reject_patterns else None}

    def _rejects(self, error: str) -> bool:
        return any(pattern.search(error) for pattern in self.nack_reject_patterns)

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.amqp_client import AmqpSubscriber

        queue = AmqpQueue(
            name=str(self.queue),
            declaration=self.queue_declare.lower(),
            bindings=[(str(binding.exchange), str(binding.key)) for binding in self.bindings_declare],
            consumer_tag=str(self.consumer_tag),
            prefetch_count=self.prefetch_count or _MOST_PREFETCHED,
        )
        return AmqpSubscriber(self.server, queue)


class ExchangeDeclaration(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether to declare it.")] = False
    type: Annotated[str, Doc("`direct`, `fanout`, `topic`, `headers`, or that of a plug-in.")] = "direct"
    durable: _Durable = True
    arguments: _Arguments = {}

    @cached_property
    def lowered(self) -> dict[str, Any]:
        return {"exchange_type": str(self.type), "durable": self.durable, "arguments": plain(self.arguments)}


@SINKS("amqp_0_9", path=("key",), **published("amqp_0_9: {urls: ['amqp://127.0.0.1:1'], key: <name>}"))
class AmqpOutput(AmqpConnection, QueueOutput, frozen=True, kw_only=True):
    """Publishes each item to an exchange, and waits for the server to confirm it. Its metadata becomes headers."""

    exchange: Annotated[Interpolated, Doc("Empty for the default, where the key names a queue. Interpolated.")] = ""
    exchange_declare: Annotated[ExchangeDeclaration, Doc("Creates it if it is missing.")] = ExchangeDeclaration()
    key: Annotated[Interpolated, Doc("The routing key, in which `/` becomes `.`. Interpolated.")] = ""
    type: _Property = ""
    content_type: _Property = "application/octet-stream"
    content_encoding: _Property = ""
    correlation_id: _Property = ""
    reply_to: _Property = ""
    expiration: _Property = ""
    message_id: _Property = ""
    user_id: _Property = ""
    app_id: _Property = ""
    priority: _Property = ""
    metadata: Annotated[Excluded, Doc("The metadata to leave out. In the names of the rest, `_` becomes `-`.")] = (
        Excluded()
    )
    persistent: Annotated[bool, Doc("A durable queue keeps the message through a restart of the server.")] = True
    mandatory: Annotated[
        bool | None, Doc("A message that reaches no queue fails. By default it does so on the default exchange.")
    ] = None
    immediate: Unsupported = None
    timeout: Annotated[Duration, Doc("How long to wait for the server to confirm a message.")] = 10.0

    @property
    def confirmation_seconds(self) -> float:
        return self.timeout

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)

    def request(
        self,
        content: bytes,
        headers: dict[str, Any],
        exchange: str,
        key: str,
        type: str,
        content_type: str,
        content_encoding: str,
        correlation_id: str,
        reply_to: str,
        expiration: str,
        message_id: str,
        user_id: str,
        app_id: str,
        priority: str,
    ) -> Message:
        texts = {
            "message_type": type.replace("/", "."),
            "content_type": content_type,
            "content_encoding": content_encoding,
            "correlation_id": correlation_id,
            "reply_to": reply_to,
            "expiration": expiration,
            "message_id": message_id,
            "user_id": user_id,
            "app_id": app_id,
        }
        properties: dict[str, Any] = {name: text for name, text in texts.items() if text}
        for name, text in (("key", key), ("exchange", exchange), *properties.items()):
            if len(text) > 63 and len(text.encode(errors="replace")) > 255:
                raise ItemError(f"the message's {name} is over AMQP's limit of 255 bytes")
        if expiration and not (expiration.isascii() and expiration.isdigit()):
            raise ItemError(f"the expiration `{expiration}` is not a number of milliseconds")
        if priority:
            if not (priority.isascii() and priority.isdigit() and len(priority) < 4 and int(priority) < 256):
                raise ItemError(f"the priority `{priority[:100]}` is not a number from 0 to 255")
            properties["priority"] = int(priority)
        properties["delivery_mode"] = 2 if self.persistent else 1
        properties["exchange"] = exchange
        properties["mandatory"] = not exchange if self.mandatory is None else self.mandatory
        if exchange and self.exchange_declare.enabled:
            properties["declare"] = self.exchange_declare.lowered
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return Message(key.replace("/", "."), content, headers, properties)

    def publisher(self) -> Publisher:
        from fanfold.connectors.queues.amqp_client import AmqpPublisher

        return AmqpPublisher(self.server)
