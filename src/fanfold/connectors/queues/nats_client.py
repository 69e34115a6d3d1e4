"""Speaks to a NATS server, through nats-py."""

from __future__ import annotations

import asyncio
import logging
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import nats.errors
from nats.aio.client import Client as Connection
from nats.aio.msg import Msg

from fanfold.base import limits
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
from fanfold.connectors.queues.servers import Message, NatsServer
from fanfold.runtime.log import RepeatedLog
from fanfold.runtime.retries import PermanentError

logging.getLogger("nats").addHandler(logging.NullHandler())

_PING_SECONDS = 5
_MOST_WAITING_BYTES = 256 * limits.MIB
_NO_PUBLISHING = "permissions violation for publish to "
_DENIALS = ("authorization violation", "authorization failed", "permissions violation", "secure connection")


class NatsClient(Client):
    def __init__(self, server: NatsServer) -> None:
        super().__init__()
        self._server, self.connection = server, Connection()

    async def open(self, url: str, lost: Lost) -> None:
        connection = self.connection = Connection()

        async def on_error(error: Exception) -> None:
            _, is_denial, subject = str(error).partition(_NO_PUBLISHING)
            self.note_forbidden(subject.strip('"'), error, lost) if is_denial else lost(error)

        async def on_close() -> None:
            lost(connection.last_error or Unavailable("the server closed it"))

        await connection.connect(
            url,
            name="fanfold",
            error_cb=on_error,
            closed_cb=on_close,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            connect_timeout=round(self._server.timeout),
            ping_interval=_PING_SECONDS,
            pending_size=0,  # A full buffer would make `publish` wait, in a way that swallows a cancellation.
            skip_subject_validation=True,
            tls=self._server.tls.context() if self._server.tls else None,
            tls_handshake_first=self._server.is_tls_first,
            user=self._server.user or None,
            password=self._server.password or None,
            token=self._server.token or None,
            **self._keys(),
        )

    def note_forbidden(self, subject: str, error: Exception, lost: Lost) -> None:
        """The server names the subject in small letters."""
        lost(error)

    async def close(self) -> None:
        await self.connection.close()

    async def round_trip(self) -> None:
        """Returns when the server has dealt with all that was sent. The library lets a first ping overtake that."""
        for _ in range(2):
            await self.connection.flush(limits.LONGEST_OUTAGE_SECONDS)

    def explain(self, error: Exception) -> Unavailable:
        text = str(error).removeprefix("nats: ").strip("'") or type(error).__name__
        return Denied(text) if any(denial in text.lower() for denial in _DENIALS) else Unavailable(text)

    def _keys(self) -> dict[str, Any]:
        import nkeys

        server = self._server
        try:
            jwt, seed = server.jwt, server.seed
            for text in map(_read, filter(None, (server.seed_file, server.credentials_file))):
                for word in text.split():
                    jwt, seed = word if word.startswith("eyJ") else jwt, word if word.startswith("SU") else seed
            if not (seed or server.seed_file or server.credentials_file):
                return {}
            key = nkeys.from_seed(bytearray(seed.strip().encode()))
        except (ValueError, IndexError, nkeys.NkeysError):
            raise Denied("its `auth` has no valid NKey seed of a user, which starts with SU") from None
        if not jwt:
            return {"nkeys_seed_str": seed}
        return {"user_jwt_cb": jwt.strip().encode, "signature_cb": lambda nonce: b64encode(key.sign(nonce.encode()))}


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise Denied(f"cannot read {path}: {error.strerror}") from None


class NatsSubscriber(NatsClient, Subscriber):
    """The server drops a subscriber that does not keep up, so messages are taken as they come, up to a limit."""

    gives_back = False

    def __init__(self, server: NatsServer, subject: str, queue: str, most_waiting: int, answers: bool) -> None:
        super().__init__(server)
        self._subject, self._queue, self._most_waiting, self._answers = subject, queue, most_waiting, answers
        self._bytes = self._dropped = 0
        self._log = RepeatedLog(at_once=1)

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        self._subscription: Any = await self.connection.subscribe(self._subject, self._queue, self._on_message)
        await self.round_trip()

    def note_forbidden(self, subject: str, error: Exception, lost: Lost) -> None:
        self._log("forbidden", "warning", f"{self._server.name} does not let this user answer requests")

    async def _on_message(self, message: Msg) -> None:
        if len(self.received) >= self._most_waiting or self._bytes > _MOST_WAITING_BYTES:
            self._dropped += 1
            self._log("behind", "error", f"the flow is too far behind {self._server.name}, so messages are dropped")
            return
        self._bytes += len(message.data)
        metadata = {"nats_subject": message.subject, "nats_reply_subject": message.reply, **(message.headers or {})}
        self.receive(Delivery(message.data, metadata, (self._answers and message.reply) or None))

    def take(self, most: int) -> list[Delivery]:
        taken = super().take(most)
        self._bytes -= sum(len(each.body) for each in taken)
        return taken

    async def acknowledge(self, tags: list[Any]) -> None:
        for reply in tags:
            await self.connection.publish(reply, b"+ACK")

    async def unsubscribe(self) -> None:
        with suppress(nats.errors.BadSubscriptionError):
            await self._subscription.drain()

    async def leave(self) -> None:
        if self._dropped:
            self._log("dropped", "error", f"{self._dropped:,} messages from {self._server.name} were dropped")
        await self.round_trip()


class NatsPublisher(NatsClient, Publisher):
    def __init__(self, server: NatsServer) -> None:
        super().__init__(server)
        self.forbidden: set[str] = set()

    def note_forbidden(self, subject: str, error: Exception, lost: Lost) -> None:
        self.forbidden.add(subject)

    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        for index in await self.send(messages, confirm):
            confirm(index, None)

    async def send(self, messages: Sequence[Message], confirm: Confirm, reply: str = "") -> list[int]:
        """Gives the indices of those that the server has accepted. A message's index is added to the `reply`."""
        self.forbidden.clear()
        sent, publish = [], self.connection.publish
        for index, message in enumerate(messages):
            try:
                await publish(message.destination, message.body, reply and f"{reply}{index}", message.headers or None)
            except nats.errors.MaxPayloadError:
                confirm(index, PermanentError(f"it is over the limit of {self.connection.max_payload:,} bytes"))
            else:
                sent.append(index)
        await asyncio.sleep(0)
        await self.round_trip()
        if not self.forbidden:
            return sent
        forbidden = {index for index in sent if messages[index].destination.lower() in self.forbidden}
        for index in forbidden:
            confirm(index, NotPermitted("the user may not publish to that subject"))
        return [index for index in sent if index not in forbidden]
