"""Consumes from and publishes to the streams of a NATS server."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from fanfold.base.errors import ItemError
from fanfold.connectors.queues.client import (
    Confirm,
    Delivery,
    Denied,
    Lost,
    Missing,
    Subscriber,
    Unanswered,
    Unavailable,
)
from fanfold.connectors.queues.link import ANSWER_SECONDS
from fanfold.connectors.queues.nats_client import NatsClient, NatsPublisher
from fanfold.connectors.queues.servers import JetStreamConsumer, Message, NatsServer
from fanfold.runtime.retries import PermanentError

_PULL_SECONDS = 1
_UNUSED_SECONDS = 60
"""After this, the server removes the consumer of a run that crashed and had no durable name."""
_STORED, _NOT_STORED = b'{"stream"', b'{"error"'
"""How a stream's answers begin."""
_NO_STREAM = PermanentError("no stream has that subject")


class JetStreamSubscriber(NatsClient, Subscriber):
    """It creates a pull consumer, but also takes what an existing push consumer sends."""

    def __init__(self, server: NatsServer, wanted: JetStreamConsumer) -> None:
        super().__init__(server)
        self._wanted, self._name = wanted, wanted.durable
        self._held: dict[tuple[str, str], str] = {}
        """Where to acknowledge each message that has not been, by its sequence number and time."""
        self._next_sequence: int | None = None
        self._asked, self._largest_pull, self._flow_control = 0, 0, ""

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        self._lost, self._streams = lost, self.connection.jetstream(timeout=ANSWER_SECONDS)
        info = self._info = await self._consumer()
        config, self._name, self._asked = info.config, info.name, 0
        if info.push_bound and not config.deliver_group:
            raise Unavailable(f"the push consumer `{info.name}` has another subscriber")
        self.heartbeat_seconds = (config.ack_wait or self._wanted.ack_wait) / 3
        self.gives_back = config.ack_policy != api.AckPolicy.NONE
        inbox = config.deliver_subject or self.connection.new_inbox()
        self._subscription: Any = await self.connection.subscribe(inbox, config.deliver_group or "", self._on_message)
        await self.round_trip()

    async def _consumer(self) -> api.ConsumerInfo:
        wanted = self._wanted
        stream = wanted.stream or await _stream_of(self._streams, wanted.subject)
        if stream is None:
            raise Missing(f"no stream has the subject `{wanted.subject}`")
        if wanted.creates_stream:
            try:
                await self._streams.stream_info(stream)
            except NotFoundError:
                await self._streams.add_stream(name=stream, subjects=[wanted.subject or stream])
        if not self._name:
            return await self._create(stream)
        try:
            info: api.ConsumerInfo = await self._streams.consumer_info(stream, self._name)
        except NotFoundError as error:
            if wanted.must_exist:
                raise Missing(f"{error.description} (the consumer `{self._name}` of the stream `{stream}`)") from None
            return await self._create(stream)
        subject = info.config.filter_subject
        if subject and wanted.subject not in ("", subject):
            raise Denied(f"the consumer `{info.name}` exists, for the subject `{subject}` and not `{wanted.subject}`")
        return info

    async def _create(self, stream: str) -> api.ConsumerInfo:
        wanted = self._wanted
        config = api.ConsumerConfig(
            durable_name=wanted.durable or None,
            filter_subject=wanted.subject or (">" if wanted.deliver == "last_per_subject" else None),
            deliver_policy=api.DeliverPolicy(wanted.deliver),
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=wanted.ack_wait,
            max_ack_pending=wanted.max_ack_pending,
            inactive_threshold=None if wanted.durable else _UNUSED_SECONDS,
        )
        if self._next_sequence is not None and not wanted.durable:  # The consumer has not outlived an outage.
            last = (await self._streams.stream_info(stream)).state.last_seq
            config.deliver_policy = api.DeliverPolicy.BY_START_SEQUENCE
            config.opt_start_seq = self._next_sequence if self._next_sequence <= last + 1 else 1
        info = await self._streams.add_consumer(stream, config)
        self._next_sequence = info.delivered.stream_seq + 1 if info.delivered else None
        return info

    async def _on_message(self, message: Msg) -> None:
        reply, headers = message.reply, message.headers
        if not reply.startswith("$JS.ACK."):
            await self._on_status(headers or {}, reply)
            return
        self._asked -= 1
        tokens = reply.split(".")
        has_domain = len(tokens) > 9
        times, sequence, own_sequence, time, pending = tokens[6:11] if has_domain else tokens[4:]
        tag = (sequence, time) if self.gives_back else None
        if tag is not None:
            is_held, self._held[tag] = tag in self._held, reply
            if is_held:  # The server has lost patience, or has restarted, but this run is still at work on it.
                self.changed.set()
                return
        if times == "1":
            self._next_sequence = int(sequence) + 1
        metadata = {
            "nats_subject": message.subject,
            "nats_sequence_stream": sequence,
            "nats_sequence_consumer": own_sequence,
            "nats_num_delivered": times,
            "nats_num_pending": pending,
            "nats_domain": tokens[2] if has_domain and tokens[2] != "_" else "",
            "nats_timestamp_unix_nano": time,
        }
        self.receive(Delivery(message.data, metadata | headers if headers else metadata, tag))

    def origin(self, delivery: Delivery) -> str | None:
        return delivery.tag and f"{self._info.stream_name} {self._wanted.durable} {delivery.tag}"

    async def _on_status(self, headers: dict[str, str], reply: str) -> None:
        status, description = headers.get("Status"), headers.get("Description", "")
        if status == "100":  # A push consumer's flow control is answered once the flow has caught up.
            if answer := reply or headers.get("Nats-Consumer-Stalled"):
                self._flow_control = answer
        elif status in ("404", "408"):
            self._asked = 0
        elif limit := re.search(r"MaxRequestBatch of (\d+)", description):
            self._asked, self._largest_pull = 0, int(limit[1])
        else:
            self._lost(Unavailable(description or "the consumer is gone"))
        self.changed.set()

    async def fetch(self, most: int) -> None:
        config = self._info.config
        if config.deliver_subject:
            if self._flow_control:
                await self.connection.publish(self._flow_control)
                self._flow_control = ""
            await self.changed.wait()
            return
        if self._asked <= 0:
            self._asked = min(most, self._largest_pull or most)
            request = json.dumps({"batch": self._asked, "expires": _PULL_SECONDS * 10**9}).encode()
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._info.stream_name}.{self._name}"
            await self.connection.publish(subject, request, self._subscription.subject)
        try:
            async with asyncio.timeout(2 * _PULL_SECONDS):
                await self.changed.wait()
        except TimeoutError:  # Older servers say nothing when a request expires, and none does if its consumer is gone.
            self._asked = 0
            await self._streams.consumer_info(self._info.stream_name, self._name)

    async def heartbeat(self) -> None:
        """Tells the server that the messages are still being worked on, so that it does not send them again."""
        for reply in list(self._held.values()):
            await self.connection.publish(reply, b"+WPI")

    async def acknowledge(self, tags: list[Any]) -> None:
        for reply in filter(None, map(self._held.get, tags)):
            await self.connection.publish(reply)
        await self.round_trip()
        for tag in tags:
            self._held.pop(tag, None)

    async def unsubscribe(self) -> None:
        with suppress(nats.errors.BadSubscriptionError):
            await self._subscription.drain()

    async def leave(self) -> None:
        if not self._wanted.durable:
            await self._streams.delete_consumer(self._info.stream_name, self._name)
            return
        for reply in self._held.values():
            await self.connection.publish(reply, b"-NAK")
        await self.round_trip()

    def explain(self, error: Exception) -> Unavailable:
        if isinstance(error, ServiceUnavailableError):
            cause = error.description or "JetStream is not enabled"
            return Unavailable(cause) if error.description else Missing(cause)
        if isinstance(error, NotFoundError):
            return Missing(f"{error.description}: `{self._wanted.stream or self._wanted.subject}`")
        return Denied(error.description) if isinstance(error, APIError) else super().explain(error)


async def _stream_of(streams: JetStreamContext, subject: str) -> str | None:
    with suppress(NotFoundError):
        return await streams.find_stream_name_by_subject(subject)
    return None


class JetStreamPublisher(NatsPublisher):
    def __init__(self, server: NatsServer) -> None:
        super().__init__(server)
        self._numbers, self._prefix = count(), ""
        self._answers: dict[int, Msg] = {}
        self._answered = asyncio.Event()

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        self._inbox = self.connection.new_inbox()
        await self.connection.subscribe(f"{self._inbox}.>", cb=self._on_answer)
        await self.round_trip()

    async def _on_answer(self, answer: Msg) -> None:
        """A subscriber of the subject may answer too, and is not listened to."""
        if answer.subject.startswith(self._prefix) and _is_from_server(answer):
            index = int(answer.subject.removeprefix(self._prefix))
            if answer.data.startswith(_STORED):
                self._confirm(index, None)
            self._answers[index] = answer
            self._answered.set()

    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        self._prefix, self._confirm = f"{self._inbox}.{next(self._numbers)}.", confirm
        answers = self._answers = {}
        sent = await self.send(messages, confirm, self._prefix)
        streams: dict[str, str | None] = {}
        for index in sent:
            subject = messages[index].destination
            while index not in answers and streams.get(subject, "") is not None:
                self._answered.clear()
                try:
                    async with asyncio.timeout(None if subject in streams else _PULL_SECONDS):
                        await self._answered.wait()
                except TimeoutError:  # The server reports that no stream listens only if no one else does.
                    streams[subject] = await self._stream_of(subject)
            answer = answers.get(index)
            if answer is not None and answer.data:
                confirm(index, None if answer.data.startswith(_STORED) else _refusal(json.loads(answer.data)))
                continue
            if subject not in streams:
                streams[subject] = await self._stream_of(subject)
            stream = streams[subject]
            confirm(index, ItemError(f"the stream `{stream}` does not answer") if stream else _NO_STREAM)

    async def _stream_of(self, subject: str) -> str | None:
        try:
            return await _stream_of(self.connection.jetstream(timeout=ANSWER_SECONDS), subject)
        except ServiceUnavailableError as error:
            raise Unanswered(error.description or "JetStream is not enabled") from None


def _is_from_server(answer: Msg) -> bool:
    return answer.data.startswith((_STORED, _NOT_STORED)) or (not answer.data and "Status" in (answer.headers or ()))


def _refusal(answer: dict[str, Any]) -> ItemError:
    """A stream that is full may soon have room again."""
    error = answer["error"]
    description = error.get("description", "")
    is_passing = error.get("code") == 503 and "per subject" not in description and "large" not in description
    return (ItemError if is_passing else PermanentError)(description)
