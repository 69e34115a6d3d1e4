"""Speaks to Redis through redis-py's connections, which neither retry nor reshape an answer."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool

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
    Subscriber,
    Unanswered,
    Unavailable,
)
from fanfold.connectors.queues.link import ANSWER_SECONDS
from fanfold.connectors.queues.servers import Message, RedisGroup, RedisServer
from fanfold.connectors.redis_options import client_options
from fanfold.functions.encodings import text_if_it_is
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.retries import PermanentError

Command = Sequence[str | bytes | int | float]

_MOST_WAITING = 4096
_NOT_NOW = ("BUSY ", "MISCONF", "NOREPLICAS", "command not allowed when used memory")
"""How the errors begin that say nothing about the command."""
_NOT_THE_MASTER = (exceptions.ReadOnlyError, exceptions.MasterDownError)


class Line:
    """One connection. Callers take turns on it."""

    def __init__(self, url: str, server: RedisServer) -> None:
        url, options = client_options(url, server.tls)
        try:
            pool: Any = ConnectionPool.from_url(url, protocol=2, socket_timeout=None, socket_keepalive=True, **options)
            if url.startswith("unix"):
                del pool.connection_kwargs["socket_keepalive"]
            self.connection: Any = pool.make_connection()
        except (ValueError, TypeError):  # Its message could quote a part of the password.
            raise Denied("the URL is not like redis://user:password@host:6379/0") from None
        self.turn = asyncio.Lock()

    async def send(self, commands: Sequence[Command]) -> None:
        if not self.connection.is_connected:  # The library would connect again by itself, and no one would know.
            raise Unavailable("the connection was closed")
        await self.connection.send_packed_command(self.connection.pack_commands(commands), check_health=False)

    async def call(self, *command: str | bytes | int | float) -> Any:
        async with self.turn:
            await self.send([command])
            return await self.connection.read_response()


class RedisClient(Client):
    """A subscriber waits for messages on a second connection, which it opens with `connect`."""

    def __init__(self, server: RedisServer) -> None:
        super().__init__()
        self._server, self._lines = server, list[Line]()

    async def open(self, url: str, lost: Lost) -> None:
        self._url = await self._master_url(url) if self._server.master else url
        self.line = await self.connect()
        await self.line.call("PING")

    async def connect(self, url: str | None = None) -> Line:
        self._lines.append(line := Line(url or self._url, self._server))
        await line.connection.connect()
        return line

    async def _master_url(self, url: str) -> str:
        """The URL's login and database are those of the master."""
        parts, name = urlsplit(url), self._server.master
        login, at, place = parts.netloc.rpartition("@")
        question = ("SENTINEL", "get-master-addr-by-name", name)
        try:
            found = await (await self.connect(f"{parts.scheme}://{place}")).call(*question)
        except exceptions.AuthenticationError:
            found = await (await self.connect(f"{parts.scheme}://{parts.netloc}")).call(*question)
        if not found:
            raise Missing(f"the sentinel knows no master named `{name}`")
        host, port = (each.decode() for each in found)
        return parts._replace(netloc=f"{login}{at}{f'[{host}]' if ':' in host else host}:{port}").geturl()

    async def heartbeat(self) -> None:
        if not self.line.turn.locked():
            await self.line.call("PING")

    async def close(self) -> None:
        while self._lines:
            await self._lines.pop().connection.disconnect(nowait=True)

    def explain(self, error: Exception) -> Unavailable:
        text = str(error).rstrip(".")
        is_passing = isinstance(error, _NOT_THE_MASTER) or text.startswith((*_NOT_NOW, "NOGROUP", "UNBLOCKED"))
        is_refusal = isinstance(error, exceptions.AuthenticationError | exceptions.ResponseError) and not is_passing
        return Denied(text) if is_refusal else Unavailable(text)


class RedisPublisher(RedisClient, Publisher):
    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        async with self.line.turn:
            await self.line.send([_command(message) for message in messages])
            read = self.line.connection.read_response
            for index in range(len(messages)):
                try:
                    await read()
                except _NOT_THE_MASTER as error:
                    raise Unanswered(str(error)) from None
                except exceptions.NoPermissionError as error:
                    confirm(index, NotPermitted(str(error)))
                except exceptions.ResponseError as error:
                    confirm(index, (ItemError if str(error).startswith(_NOT_NOW) else PermanentError)(str(error)))
                else:
                    confirm(index, None)


def _command(message: Message) -> Command:
    properties = message.properties
    if properties["command"] != "XADD":
        return properties["command"], message.destination, message.body
    trimming = (b"MAXLEN", b"~", properties["max_length"]) if properties["max_length"] else ()
    fields = message.headers | {properties["body_key"]: message.body}
    return b"XADD", message.destination, *trimming, b"*", *(part for field in fields.items() for part in field)


class StreamSubscriber(RedisClient, Subscriber):
    gives_back = False

    def __init__(self, server: RedisServer, group: RedisGroup) -> None:
        super().__init__(server)
        self._group, self._body_key = group, group.body_key.encode()
        self._last_ids: dict[bytes, bytes] = {}
        self._backlogs: set[bytes] = set()
        """The streams that may have entries which were given to this consumer and which it has not seen."""

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        group, self._reading = self._group, await self.connect()
        self._backlogs = {stream.encode() for stream in group.streams}
        for stream in self._backlogs:
            start = "0" if group.from_oldest else self._last_ids.get(stream, "$")
            try:
                await self.line.call(
                    "XGROUP", "CREATE", stream, group.group, start, *["MKSTREAM"] * group.creates_streams
                )
            except exceptions.ResponseError as error:
                if "requires the key to exist" in str(error):
                    raise Missing(f"there is no stream `{stream.decode()}`") from None
                if not str(error).startswith("BUSYGROUP") and not await self._has_group(stream):
                    raise
        await self._reading.call("PING")

    async def _has_group(self, stream: bytes) -> bool:
        """A server that is full, or a user who may only read, cannot create a group, but may not have to."""
        try:
            await self.line.call("XPENDING", stream, self._group.group)
        except exceptions.ResponseError:
            return False
        return True

    async def fetch(self, most: int) -> None:
        group = self._group
        streams = list(self._backlogs) or [stream.encode() for stream in group.streams]
        after = [self._last_ids.get(stream, b"0") for stream in self._backlogs] or [b">"] * len(streams)
        sizes = "COUNT", min(most, group.limit or most), "BLOCK", round(group.wait_seconds * 1000)
        async with asyncio.timeout(ANSWER_SECONDS):
            reply = await self._reading.call(
                "XREADGROUP", "GROUP", group.group, group.consumer, *sizes, "STREAMS", *streams, *after
            )
        for stream, entries in reply or ():
            for number, fields in entries:
                self.received.append(self._delivery(stream, number, fields))
                self._last_ids[stream] = number
            if not entries:
                self._backlogs.discard(stream)

    def _delivery(self, stream: bytes, number: bytes, fields: list[bytes] | None) -> Delivery:
        body, metadata = None, {"redis_stream": number.decode()}
        others: dict[str, Any] = {}
        for at in range(0, len(fields or ()), 2):
            name, value = fields[at : at + 2]  # type: ignore[index]
            if name == self._body_key:
                body = value
            else:
                others[name.decode(errors="replace")] = text_if_it_is(value)
        if body is not None:
            return Delivery(body, others | metadata, (stream, number))
        fault = f"has no field `{self._group.body_key}`, which `body_key` names" if fields else "has been deleted"
        return Delivery(b"", others | metadata, (stream, number), f"an entry of `{stream.decode()}` {fault}")

    def origin(self, delivery: Delivery) -> str:
        return f"{self._group.group} {delivery.tag}"

    async def acknowledge(self, tags: list[Any]) -> None:
        numbers: dict[bytes, list[bytes]] = {}
        for stream, number in tags:
            numbers.setdefault(stream, []).append(number)
        for stream, some in numbers.items():
            await self.line.call("XACK", stream, self._group.group, *some)


class ChannelSubscriber(RedisClient, Subscriber):
    gives_back = False

    def __init__(self, server: RedisServer, channels: list[str], are_patterns: bool) -> None:
        super().__init__(server)
        self._command, self._channels = "PSUBSCRIBE" if are_patterns else "SUBSCRIBE", channels
        self._room, self._tasks = asyncio.Event(), OwnedTasks()

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        reading = await self.connect()
        await reading.call(self._command, *self._channels)
        self._tasks.start(self._read(reading.connection, lost))

    async def _read(self, connection: Any, lost: Lost) -> None:
        """While the flow is behind, messages wait at the server, which hangs up if they become too many."""
        try:
            while True:
                while len(self.received) >= _MOST_WAITING:
                    self._room.clear()
                    await self._room.wait()
                kind, *details = await connection.read_response()
                if kind in (b"message", b"pmessage"):
                    metadata = {"redis_pubsub_channel": text_if_it_is(details[-2])}
                    if kind == b"pmessage":
                        metadata["redis_pubsub_pattern"] = text_if_it_is(details[0])
                    self.receive(Delivery(details[-1], metadata))
        except Exception as error:
            lost(error)

    def take(self, most: int) -> list[Delivery]:
        self._room.set()
        return super().take(most)

    async def close(self) -> None:
        await self._tasks.aclose()
        await super().close()
