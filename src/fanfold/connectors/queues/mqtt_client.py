"""Speaks MQTT through paho-mqtt, which the event loop drives in place of a thread."""

from __future__ import annotations

import asyncio
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from fanfold.base.errors import ItemError
from fanfold.connectors.queues.client import (
    Client,
    Confirm,
    Delivery,
    Denied,
    Lost,
    NotPermitted,
    Publisher,
    Subscriber,
    Unavailable,
)
from fanfold.connectors.queues.servers import Message, MqttServer
from fanfold.connectors.threads import Threads
from fanfold.connectors.tls import Tls
from fanfold.runtime.retries import PermanentError

_PORTS = {"tcp": 1883, "mqtt": 1883, "ws": 80, "wss": 443}
_PLAIN_SCHEMES = ("tcp", "mqtt", "ws")
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")
_MOST_READ_AT_ONCE = 256
_MOST_WAITING = 4096
_USUAL_MOST_OPEN = 20
"""Of unconfirmed messages, for a server that cannot say. Mosquitto takes no more by default."""
_PACKET_OVERHEAD = 10


class MqttClient(Client):
    version = MQTTProtocolVersion.MQTTv311
    limits: Any = None
    """What a server of version 5 has said of itself."""

    def __init__(self, server: MqttServer, is_clean: bool = True) -> None:
        super().__init__()
        self._server, self._is_clean, self._loop = server, is_clean, asyncio.get_running_loop()
        self._client_id = server.client_id + (secrets.token_hex(10) if server.has_random_suffix else "")
        self._descriptor: int | None = None
        self._reply: asyncio.Future[Any] = self._loop.create_future()
        self.packets = 0
        """Counts those that carried or confirmed a message."""

    async def open(self, url: str, lost: Lost) -> None:
        client = self.paho = self._configured(url)
        parts, threads = urlsplit(url), Threads()
        place = parts.hostname or "localhost", parts.port or _PORTS.get(parts.scheme, 8883)
        try:
            await threads.call(client.connect, *place, self._server.keepalive)
        finally:
            await threads.aclose()
        client.on_connect = self._on_connect
        client.on_subscribe = client.on_unsubscribe = lambda _client, _data, _id, reasons, _: self._answer(reasons)
        client.on_disconnect = lambda *_: lost(Unavailable("the server has closed it, or has fallen silent"))
        client.on_socket_close = lambda *_: self._stop_watching()
        connection: Any = client.socket()
        self._descriptor, self._lost = connection.fileno(), lost
        if hasattr(connection, "setsockopt"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.resume_reading()
        await self.reply()

    def _configured(self, url: str) -> paho.Client:
        server, parts = self._server, urlsplit(url)
        is_websocket = parts.scheme in ("ws", "wss")
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            None if self.version == MQTTProtocolVersion.MQTTv5 else self._is_clean,
            protocol=self.version,
            transport="websockets" if is_websocket else "tcp",
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = server.timeout
        client.max_inflight_messages_set(0)
        if user := server.user or unquote(parts.username or ""):
            client.username_pw_set(user, server.password or unquote(parts.password or "") or None)
        if server.tls is not None or parts.scheme not in _PLAIN_SCHEMES:
            client.tls_set_context((server.tls or Tls()).context())
        if is_websocket:
            client.ws_set_options((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
        if server.will is not None:
            client.will_set(*server.will)
        return client

    async def reply(self) -> list[Any]:
        """Waits for the answer to the request that was just made, and gives its reason codes."""
        self._reply = self._loop.create_future()
        self.write_rest()
        reasons: list[Any] = await self._reply
        return reasons

    def _on_connect(self, _client: object, _data: object, _flags: object, reason: Any, limits: Any) -> None:
        self.limits = limits
        self._answer([reason])

    def _answer(self, reasons: list[Any]) -> None:
        if failure := next((str(reason) for reason in reasons if reason.is_failure), None):
            cause = "it refuses the subscription" if failure == "Unspecified error" else failure.lower()
            self._lost((Unavailable if failure in _PASSING_REFUSALS else Denied)(cause))
        elif not self._reply.done():
            self._reply.set_result(reasons)

    def resume_reading(self) -> None:
        if self._descriptor is not None:
            self._loop.add_reader(self._descriptor, self._read)
            self._loop.call_soon(self._read)

    def pause_reading(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)

    def _read(self) -> None:
        """TLS may hold data that the socket no longer shows, so this goes on until a read has brought nothing."""
        try:
            for _ in range(_MOST_READ_AT_ONCE):
                before = self.packets
                self.paho.loop_read()
                if self.packets == before and not self._has_pending():
                    break
            else:
                if self._has_pending():
                    self._loop.call_soon(self._read)
        except Exception as error:
            self._stop_watching()
            self._lost(error)
        self.write_rest()

    def _has_pending(self) -> bool:
        return bool(getattr(self.paho.socket(), "pending", int)())

    def write_rest(self) -> None:
        """paho writes at once what the socket takes."""
        if self._descriptor is not None and self.paho.want_write():
            self._loop.add_writer(self._descriptor, self._write)

    def _write(self) -> None:
        self.paho.loop_write()
        if self._descriptor is not None and not self.paho.want_write():
            self._loop.remove_writer(self._descriptor)

    def _stop_watching(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._descriptor = None

    async def heartbeat(self) -> None:
        self.paho.loop_misc()
        self.write_rest()

    async def close(self) -> None:
        if self._descriptor is not None:
            self._stop_watching()
            self.paho.disconnect()
            if (connection := self.paho.socket()) is not None:
                with suppress(OSError):
                    connection.close()


class MqttSubscriber(MqttClient, Subscriber):
    def __init__(self, server: MqttServer, topics: list[str], qos: int, is_clean: bool) -> None:
        super().__init__(server, is_clean)
        self._topics, self._qos, self._is_paused = topics, qos, False
        self.gives_back = bool(qos) and not is_clean and not server.has_random_suffix

    def _configured(self, url: str) -> paho.Client:
        client = super()._configured(url)
        client.on_message = self._on_message  # A session that has lasted delivers before it is asked to.
        return client

    async def open(self, url: str, lost: Lost) -> None:
        self._is_paused = False
        await super().open(url, lost)
        self.paho.subscribe([(topic, self._qos) for topic in self._topics])
        if not self._is_paused:
            await self.reply()

    def _on_message(self, client: paho.Client, _: object, message: paho.MQTTMessage) -> None:
        self.packets += 1
        metadata = {
            "mqtt_duplicate": bool(message.dup),
            "mqtt_qos": message.qos,
            "mqtt_retained": bool(message.retain),
            "mqtt_topic": message.topic,
            "mqtt_message_id": message.mid,
        }
        tag = (client, message.mid, message.qos) if message.qos else None
        self.receive(Delivery(bytes(message.payload), metadata, tag))
        if len(self.received) >= _MOST_WAITING:
            self._is_paused = True
            self.pause_reading()
            self._answer([])  # A session's backlog comes before the answer to `subscribe`, which is checked later.

    def take(self, most: int) -> list[Delivery]:
        if self._is_paused and len(self.received) < _MOST_WAITING:
            self._is_paused = False
            self.resume_reading()
        return super().take(most)

    async def heartbeat(self) -> None:
        if not self._is_paused:
            await super().heartbeat()
        elif self._server.keepalive:  # The answer to a ping would not be read, but the server must hear something.
            self._request_nothing()

    def _request_nothing(self) -> None:
        self.paho.unsubscribe(f"fanfold/{secrets.token_hex(8)}")

    async def acknowledge(self, tags: list[Any]) -> None:
        for client, number, qos in tags:
            if client is self.paho:
                client.ack(number, qos)
        self.write_rest()

    async def leave(self) -> None:
        self.paho.on_message = None  # What is not acknowledged stays at the server.
        self.resume_reading()
        self._request_nothing()
        await self.reply()


class MqttPublisher(MqttClient, Publisher):
    """It prefers version 5, since an older server has no way to say that it has discarded a message."""

    def __init__(self, server: MqttServer) -> None:
        super().__init__(server)
        self._open: dict[int, int] = {}
        """The index of each message that is not confirmed, by its packet's number."""
        self._written: int | None = None
        self._confirmed = asyncio.Event()

    async def open(self, url: str, lost: Lost) -> None:
        refused: asyncio.Future[Exception] = self._loop.create_future()

        def on_loss(error: Exception) -> None:
            if self._reply.done() and not refused.done():
                lost(error)
            elif not refused.done():
                refused.set_result(error)
                self._reply.set_result([])

        self.version = MQTTProtocolVersion.MQTTv5
        await super().open(url, on_loss)
        if refused.done():
            if isinstance(error := refused.result(), Denied) and "protocol version" not in str(error):
                raise error
            await self.close()  # Some older servers say why, and others hang up.
            self.version = MQTTProtocolVersion.MQTTv311
            await super().open(url, lost)

    def _configured(self, url: str) -> paho.Client:
        client = super()._configured(url)
        client.on_publish = self._on_publish
        return client

    def _on_publish(self, _client: object, _data: object, number: int, reason: Any, _: object) -> None:
        """At QoS 0, this is called when the message is written, which may be before its number is known."""
        self.packets += 1
        if number in self._open:
            self._confirm(self._open.pop(number), _refusal(str(reason)) if reason.is_failure else None)
            self._confirmed.set()
        else:
            self._written = number

    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        self._confirm, self._open = confirm, {}
        usual = len(messages) if self.version == MQTTProtocolVersion.MQTTv5 else _USUAL_MOST_OPEN
        most_open, largest = getattr(self.limits, "ReceiveMaximum", usual), getattr(self.limits, "MaximumPacketSize", 0)
        for index, message in enumerate(messages):
            if len(self._open) >= most_open:
                await self._wait_until_open(most_open - 1)
            self._written = None
            try:
                if largest and len(message.body) + len(message.destination) + _PACKET_OVERHEAD > largest:
                    raise ValueError(f"it is over the limit of {largest:,} bytes")
                sent = self.paho.publish(message.destination, message.body, **message.properties)
            except ValueError as error:
                confirm(index, PermanentError(str(error)))
                continue
            if sent.rc:
                raise Unavailable(paho.error_string(sent.rc))
            if self._written == sent.mid:
                confirm(index, None)
            else:
                self._open[sent.mid] = index
        await self._wait_until_open(0)

    async def _wait_until_open(self, most: int) -> None:
        self.write_rest()
        while len(self._open) > most:
            self._confirmed.clear()
            await self._confirmed.wait()


def _refusal(reason: str) -> ItemError:
    kind = ItemError if reason in _PASSING_REFUSALS else NotPermitted if reason == "Not authorized" else PermanentError
    return kind(reason.lower())
