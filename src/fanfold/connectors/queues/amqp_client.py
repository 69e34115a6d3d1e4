"""Speaks AMQP 0-9-1, through aiormq."""

from __future__ import annotations

import asyncio
import logging
import struct
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import aiormq
from aiormq import exceptions
from aiormq.abc import DeliveredMessage
from yarl import URL

from fanfold.base.errors import ItemError
from fanfold.connectors.queues.client import (
    Client,
    Confirm,
    Delivery,
    Denied,
    Lost,
    Missing,
    NotPermitted,
    Publisher,
    Rejected,
    Subscriber,
    Unavailable,
)
from fanfold.connectors.queues.servers import AmqpQueue, AmqpServer, Message
from fanfold.functions.encodings import text_if_it_is
from fanfold.runtime.owned import cancel_all
from fanfold.runtime.retries import PermanentError

for _library in ("aiormq", "pamqp"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

_HEARTBEAT_SECONDS = "30"
_MOST_KNOWN_EXCHANGES = 1000
_LONGEST_HEADER_NAME = 128
_PROPERTIES = {
    **{name: f"amqp_{name}" for name in ("content_type", "content_encoding", "delivery_mode", "correlation_id")},
    **{name: f"amqp_{name}" for name in ("reply_to", "expiration", "message_id", "user_id", "app_id")},
    "message_type": "amqp_type",
}
_LOGIN_ERRORS = (exceptions.AuthenticationError, exceptions.ProbableAuthenticationError)


class AmqpClient(Client):
    connection: aiormq.Connection | None = None

    def __init__(self, server: AmqpServer) -> None:
        super().__init__()
        self._server = server

    async def open(self, url: str, lost: Lost) -> None:
        tls, address = self._server.tls, URL(url)
        options = {"heartbeat": _HEARTBEAT_SECONDS, "name": "fanfold"}
        if tls is not None:
            address = address.with_scheme("amqps")
            options |= {"auth": "external"} if tls.certificate and not address.user else {}
        address = address.with_query(options | dict(address.query))
        connection = self.connection = aiormq.Connection(address, context=tls.context() if tls else None)
        await connection.connect()
        self.channel: Any = await connection.channel()

        def on_close(closing: asyncio.Future[Any]) -> None:
            error = None if closing.cancelled() else closing.exception()
            lost(error if isinstance(error, Exception) else Unavailable("the server has fallen silent"))

        connection.closing.add_done_callback(on_close)
        self.channel.closing.add_done_callback(on_close)

    async def close(self) -> None:
        if self.connection is not None:
            await self.connection.close()

    def explain(self, error: Exception) -> Unavailable:
        text = _text_of(error)
        if isinstance(error, exceptions.AuthenticationError):
            return Denied("it does not offer this way to log in")
        if isinstance(error, exceptions.ChannelNotFoundEntity):
            return Missing(text)
        is_refusal = isinstance(error, _LOGIN_ERRORS) or text.startswith(("NOT_ALLOWED", "ACCESS_REFUSED"))
        if is_refusal and "exclusive use" not in text and "is down" not in text and "limit" not in text:
            return Denied(text)
        return Denied(text) if "inequivalent" in text else Unavailable(text)


def _text_of(error: BaseException) -> str:
    """Gives the server's own words, which the library wraps in several ways."""
    for argument in reversed(error.args):
        if isinstance(argument, str) and argument:
            return argument.partition("reply_text=")[2].strip("'\"> ") or argument
    return "the server closed it"


class AmqpSubscriber(AmqpClient, Subscriber):
    def __init__(self, server: AmqpServer, queue: AmqpQueue) -> None:
        super().__init__(server)
        self._queue, self._consumer = queue, ""

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        channel, queue, name = self.channel, self._queue, self._queue.name
        if queue.declaration is not None:
            name = (await channel.queue_declare(name, **queue.declaration)).queue
        for exchange, key in queue.bindings:
            await channel.queue_bind(name, exchange, key)
        await channel.basic_qos(prefetch_count=queue.prefetch_count)
        channel.on_consumer_cancel_callbacks.add(lambda _: lost(Unavailable("the server has cancelled the consumer")))
        consuming = await channel.basic_consume(name, self._on_message, consumer_tag=queue.consumer_tag or None)
        self._consumer = consuming.consumer_tag

    async def _on_message(self, message: DeliveredMessage) -> None:
        properties, metadata = message.header.properties, dict[str, Any]()
        delivery: Any = message.delivery
        for name, value in (properties.headers or {}).items():
            _add_header(metadata, name, value)
        for name, key in _PROPERTIES.items():
            if value := getattr(properties, name):
                metadata[key] = str(value)
        if properties.timestamp is not None:
            metadata["amqp_timestamp"] = str(int(properties.timestamp.timestamp()))
        if delivery.exchange:
            metadata["amqp_exchange"] = delivery.exchange
        if delivery.routing_key:
            metadata["amqp_routing_key"] = delivery.routing_key
        metadata["amqp_priority"] = str(properties.priority or 0)
        metadata["amqp_consumer_tag"] = delivery.consumer_tag
        metadata["amqp_delivery_tag"] = str(delivery.delivery_tag)
        metadata["amqp_redelivered"] = "true" if delivery.redelivered else "false"
        self.receive(Delivery(message.body, metadata, (message.channel, delivery.delivery_tag)))

    async def acknowledge(self, tags: list[Any]) -> None:
        channel, number = tags[-1]
        if channel is self.channel:
            await channel.basic_ack(number, multiple=True)

    async def reject(self, tags: list[Any]) -> None:
        for channel, number in tags:
            if channel is self.channel:
                await channel.basic_reject(number, requeue=False)

    async def unsubscribe(self) -> None:
        if self._consumer in self.channel.consumers:
            await self.channel.basic_cancel(self._consumer)

    async def leave(self) -> None:
        await self.channel.basic_qos(prefetch_count=self._queue.prefetch_count)  # Its answer follows all before it.


def _add_header(metadata: dict[str, Any], name: str, value: Any) -> None:
    """A table or an array becomes one entry for each value in it."""
    if isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            _add_header(metadata, f"{name}_{key}", entry)
    elif value is not None:
        if isinstance(value, bytes | bytearray):
            value = text_if_it_is(bytes(value))
        elif isinstance(value, datetime):
            value = value.strftime("%Y-%m-%dT%H:%M:%SZ")
        else:
            value = str(value).lower() if isinstance(value, bool) else str(value)
        metadata[name.replace("-", "_")] = value


class AmqpPublisher(AmqpClient, Publisher):
    async def open(self, url: str, lost: Lost) -> None:
        self._exchanges = {""}
        """Those that are known to exist."""
        await super().open(url, lost)

    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        sending: list[asyncio.Task[None]] = []
        identities: set[str] = set()
        refusals: dict[str, PermanentError | None] = {}
        try:
            for index, message in enumerate(messages):
                properties = message.properties
                if (exchange := properties["exchange"]) not in self._exchanges and exchange not in refusals:
                    refusals[exchange] = await self._look_up(exchange, properties.get("declare"))
                if refusal := refusals.get(exchange):
                    confirm(index, refusal)
                    continue
                if identity := properties["mandatory"] and properties.get("message_id"):
                    if identity in identities:  # The library knows a returned message only by this.
                        await asyncio.gather(*sending)
                        sending, identities = [], set()
                    identities.add(identity)
                sending.append(asyncio.create_task(self._publish(index, message, confirm)))
            await asyncio.gather(*sending)
        finally:
            await cancel_all([task for task in sending if not task.done()])

    async def _look_up(self, exchange: str, declaration: dict[str, Any] | None) -> PermanentError | None:
        """A message for a missing exchange would close the channel, and leave those before it unconfirmed."""
        assert self.connection is not None
        channel = await self.connection.channel(publisher_confirms=False)
        try:
            await channel.exchange_declare(exchange, **(declaration or {"passive": True}))
        except ValueError as error:
            await channel.close()
            return PermanentError(f"`{exchange}` cannot name an exchange: {error}")
        except exceptions.ChannelClosed as error:
            if declaration is not None or not isinstance(error, exceptions.ChannelAccessRefused):
                return _refusal(error)
        await channel.close()
        self._exchanges = {exchange, *(self._exchanges if len(self._exchanges) < _MOST_KNOWN_EXCHANGES else [""])}
        return None

    async def _publish(self, index: int, message: Message, confirm: Confirm) -> None:
        properties = dict(message.properties)
        exchange, mandatory, _ = properties.pop("exchange"), properties.pop("mandatory"), properties.pop("declare", 0)
        try:
            await self.channel.basic_publish(
                message.body,
                exchange=exchange,
                routing_key=message.destination,
                properties=aiormq.spec.Basic.Properties(headers=_table(message.headers), **properties),
                mandatory=mandatory,
                wait=False,
            )
        except exceptions.PublishError:
            confirm(index, PermanentError("it reaches no queue"))
        except exceptions.DeliveryError:
            confirm(index, ItemError("a queue is full, or cannot store the message"))
        except (ValueError, TypeError, struct.error) as error:
            confirm(index, PermanentError(str(error)))
        else:
            confirm(index, None)

    def explain(self, error: Exception) -> Unavailable:
        if isinstance(error, exceptions.ChannelClosed | exceptions.ConnectionFrameError):
            return Rejected(_refusal(error))
        return super().explain(error)


def _refusal(error: Exception) -> PermanentError:
    return (NotPermitted if isinstance(error, exceptions.ChannelAccessRefused) else PermanentError)(_text_of(error))


def _table(headers: dict[str, Any]) -> dict[str, Any] | None:
    for name in headers:
        if len(name.encode()) > _LONGEST_HEADER_NAME:
            raise ValueError(f"the name of the header `{name[:40]}...` is over {_LONGEST_HEADER_NAME} bytes")
    return {name: bytearray(value) if isinstance(value, bytes) else value for name, value in headers.items()} or None
