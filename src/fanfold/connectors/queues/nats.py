"""Declares the inputs and outputs of NATS, with and without JetStream."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, Secret, Settings
from fanfold.connectors.catalog import SINKS, SOURCES, Interpolated, PerItem
from fanfold.connectors.fields import Duration, Ignored, Included, TlsSettings
from fanfold.connectors.queues.declaring import (
    Encryption,
    QueueConnector,
    QueueInput,
    QueueOutput,
    consumed,
    parsed_urls,
    published,
)
from fanfold.connectors.queues.servers import JetStreamConsumer, Message, NatsServer

if TYPE_CHECKING:
    from fanfold.connectors.queues.client import Publisher, Subscriber

_URLS = parsed_urls("nats", "tls", example="nats://user:password@host:4222")
_TOKEN = r"[^\s.]+"
_is_subject = lru_cache(256)(re.compile(rf"(?:(?![*>]\.){_TOKEN}\.)*(?![*>]\Z){_TOKEN}").fullmatch)
_SUBJECT_PATTERN = re.compile(rf"(?:(?!>\.){_TOKEN}\.)*{_TOKEN}")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SIMULATED = "urls: ['nats://127.0.0.1:1'], subject: <name>"


class NatsLogin(Settings, frozen=True, kw_only=True):
    user: Annotated[str, Doc("The user, if the URL has none.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""
    token: Annotated[str, Secret, Doc("Or a token.")] = ""
    nkey: Annotated[str, Secret, Doc("Or an NKey seed.")] = ""
    nkey_file: Annotated[str, Doc("Or its file.")] = ""
    user_credentials_file: Annotated[str, Doc("A `.creds` file, which has a user's JWT and seed.")] = ""
    user_jwt: Annotated[str, Secret, Doc("Or the JWT itself.")] = ""
    user_nkey_seed: Annotated[str, Secret, Doc("The seed that goes with it.")] = ""


class NatsConnection(QueueConnector, frozen=True, kw_only=True):
    urls: Annotated[tuple[str, ...], _URLS, Doc("Such as `nats://user:password@host:4222`. They are tried in turn.")]
    tls: Encryption = TlsSettings()
    auth: Annotated[NatsLogin, Doc("The login. A password or a token may also be in the URL.")] = NatsLogin()
    tls_handshake_first: Annotated[bool, Doc("Do the TLS handshake before the server's greeting.")] = False
    max_reconnects: Ignored = None

    @property
    def server(self) -> NatsServer:
        auth = self.auth
        if auth.user_jwt and not auth.user_nkey_seed:
            raise flow_error("`user_jwt` needs `user_nkey_seed`", self.span("auth"))
        return NatsServer(
            urls=self.urls,
            tls=self.tls.lower(),
            is_tls_first=self.tls_handshake_first,
            user=str(auth.user),
            password=str(auth.password),
            token=str(auth.token),
            seed_file=str(auth.nkey_file),
            credentials_file=str(auth.user_credentials_file),
            jwt=str(auth.user_jwt),
            seed=str(auth.user_nkey_seed or auth.nkey),
        )


class NatsSubscription(NatsConnection, QueueInput, frozen=True, kw_only=True):
    subject: Annotated[str, Doc("It may have the wildcards `*` and `>`.")]
    queue: Annotated[str, Doc("A queue group, whose members share the messages.")] = ""
    extract_tracing_map: Ignored = None
    new_root_span_with_link: Ignored = None

    def _check_subject(self) -> None:
        if not _SUBJECT_PATTERN.fullmatch(self.subject):
            hint = "write words without spaces, with dots between them, and `>` only as the last"
            raise flow_error(f"`{self.subject}` is not a subject", self.span("subject"), hint)


@SOURCES("nats", path=("subject",), **consumed(f"nats: {{{_SIMULATED}}}"))
class NatsInput(NatsSubscription, frozen=True, kw_only=True):
    """Subscribes to a subject. The server keeps nothing, so what is published while no one listens is gone.

    The metadata has the headers, `nats_subject` and `nats_reply_subject`.
    """

    prefetch_count: Annotated[int, Doc("How many messages may wait for the flow. Any more are dropped."), Range(0)] = (
        500_000
    )
    send_ack: Annotated[bool, Doc("Answer a request with `+ACK` once it is done.")] = True
    nak_delay: Ignored = None

    def check(self) -> None:
        super().check()
        self._check_subject()
        if re.search(r"\s", self.queue):
            raise flow_error("a queue group's name has no spaces", self.span("queue"))

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.nats_client import NatsSubscriber

        most = self.prefetch_count or 500_000
        return NatsSubscriber(self.server, str(self.subject), str(self.queue), most, self.send_ack)


@SOURCES("nats_jetstream", path=("subject",), **consumed(f"nats_jetstream: {{{_SIMULATED}}}"))
class JetStreamInput(NatsSubscription, frozen=True, kw_only=True):
    """Consumes a JetStream stream.

    The metadata has the headers, `nats_subject`, `nats_sequence_stream`, `nats_sequence_consumer`,
    `nats_num_delivered`, `nats_num_pending`, `nats_domain` and `nats_timestamp_unix_nano`.
    """

    subject: Annotated[str, Doc("It may have the wildcards `*` and `>`. Empty for the whole `stream`.")] = ""
    stream: Annotated[str, Doc("By default, the one that has the subject.")] = ""
    durable: Annotated[str, Doc("The consumer, which keeps its place between runs. By default, the `queue`.")] = ""
    bind: Annotated[bool, Doc("The consumer must exist already.")] = False
    create_stream: Annotated[bool, Doc("Create the `stream` for the `subject`, if it is missing.")] = False
    deliver: Annotated[Literal["all", "last", "last_per_subject", "new"], Doc("Where a new consumer starts.")] = "all"
    ack_wait: Annotated[
        Duration, Doc("For a new consumer, the wait before an unacknowledged message is redelivered.")
    ] = 30.0
    max_ack_pending: Annotated[int, Doc("For a new consumer, the limit on unacknowledged messages."), Range(-1)] = 1024

    def check(self) -> None:
        super().check()
        if not self.subject and not self.stream:
            raise flow_error("give a `subject` or a `stream`", self.span())
        if self.create_stream and not self.stream:
            raise flow_error("name the `stream` to create", self.span("create_stream"))
        if self.subject:
            self._check_subject()
        for key in ("stream", "durable" if self.durable else "queue"):
            if re.search(r"[\s.*>/\\]", getattr(self, key)):
                raise flow_error("this name cannot have spaces or any of . * > / \\", self.span(key))

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.jetstream_client import JetStreamSubscriber

        consumer = JetStreamConsumer(
            stream=str(self.stream),
            subject=str(self.subject),
            durable=str(self.durable or self.queue),
            must_exist=self.bind and bool(self.durable),
            creates_stream=self.create_stream,
            deliver=self.deliver,
            ack_wait=self.ack_wait or 30,
            max_ack_pending=self.max_ack_pending or 1024,
        )
        return JetStreamSubscriber(self.server, consumer)


class NatsPublication(NatsConnection, QueueOutput, frozen=True, kw_only=True):
    subject: Interpolated
    headers: Annotated[dict[str, str], PerItem(), Doc("Headers to add. Their values are interpolated.")] = {}
    metadata: Annotated[Included, Doc("The metadata to send as headers.")] = Included()
    inject_tracing_map: Ignored = None

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)

    def request(self, content: bytes, metadata: dict[str, Any], subject: str, headers: dict[str, str]) -> Message:
        if not _is_subject(subject):
            raise ItemError(f"`{subject[:100]}` is not a subject: it has a space, a wildcard or an empty part")
        headers = metadata | headers
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or not isinstance(value, str) or "\n" in value or "\r" in value:
                raise ItemError(f"the header `{name[:100]}` needs a name without spaces, and one line of text")
        return Message(subject, content, headers)


@SINKS("nats", path=("subject",), **published(f"nats: {{{_SIMULATED}}}"))
class NatsOutput(NatsPublication, frozen=True, kw_only=True):
    """Publishes each item to a subject. It is delivered once the server has it, whether or not anyone listens."""

    def publisher(self) -> Publisher:
        from fanfold.connectors.queues.nats_client import NatsPublisher

        return NatsPublisher(self.server)


@SINKS("nats_jetstream", path=("subject",), **published(f"nats_jetstream: {{{_SIMULATED}}}"))
class JetStreamOutput(NatsPublication, frozen=True, kw_only=True):
    """Publishes each item to a subject, and waits until a stream has stored it."""

    def publisher(self) -> Publisher:
        from fanfold.connectors.queues.jetstream_client import JetStreamPublisher

        return JetStreamPublisher(self.server)
