"""Holds what the declarations of all queues share. A client is imported only to open a connection."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote, urlsplit

from fanfold.base.declarations import Usage
from fanfold.base.secrets import keep_secret, keep_url_passwords
from fanfold.base.settings import Doc, Parsed
from fanfold.connectors.catalog import Connector
from fanfold.connectors.fields import TlsSettings, listed_names
from fanfold.connectors.queues.servers import Message, Server
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from fanfold.connectors.queues.client import Publisher, Subscriber
    from fanfold.connectors.queues.sink import Publishing

Names = Annotated[tuple[str, ...], Parsed(listed_names, list[str])]
Encryption = Annotated[TlsSettings, Doc("Encryption.")]


def parsed_urls(*schemes: str, example: str) -> Parsed:
    """Reads a list of URLs, in which an entry may name several. One with no scheme gets the first."""
    return Parsed(partial(read_urls, schemes, example), list[str])


def read_urls(schemes: tuple[str, ...], example: str, entries: list[str]) -> tuple[str, ...]:
    """Raises ValueError, whose message never quotes the URL, since a part of a password could be anywhere in it."""
    for entry in entries:
        keep_url_passwords(entry)
    urls = tuple(url if "://" in url else f"{schemes[0]}://{url}" for url in listed_names(entries))
    for url in urls:
        try:
            parts = urlsplit(url)
            is_valid = parts.port != 0 and (parts.hostname or parts.port or parts.scheme == "unix")
        except ValueError:
            is_valid = False
        if not is_valid or "@" in url.partition(parts.netloc)[2]:
            for entry in entries:  # The flow's line is quoted below the message.
                keep_secret(entry.rpartition("@")[0].partition("://")[2].split(":", 1)[-1])
            raise ValueError(f"give a URL such as {example}; in a password, write / ? # and , as %2F %3F %23 and %2C")
        if parts.scheme not in schemes:
            raise ValueError(f"the URL's scheme must be one of {', '.join(schemes)}")
        if secret := parts.username if parts.password is None and parts.scheme in ("nats", "tls") else parts.password:
            keep_secret(secret)
            keep_secret(unquote(secret))
    return urls


def consumed(source: str) -> dict[str, Any]:
    """Gives the options of an input's declaration, with its fields in a simulated flow."""
    return {"endless": True, "simulated": [Usage(source, "serves")]}


def published(source: str) -> dict[str, Any]:
    return {"simulated": [Usage(source)]}


class QueueConnector(Connector, frozen=True, kw_only=True):
    @property
    def server(self) -> Server:
        raise NotImplementedError

    def check(self) -> None:
        _ = self.server


class QueueInput(QueueConnector, frozen=True, kw_only=True):
    def subscriber(self) -> Subscriber:
        raise NotImplementedError

    def acknowledging(self) -> dict[str, Any]:
        """Gives the fields of `source.Acknowledging` that are not the default."""
        return {}

    def source(self, accept: Callable[[bytes], Any]) -> Source:
        from fanfold.connectors.queues.source import Acknowledging, QueueSource

        return QueueSource(self.server, self.subscriber, accept, Acknowledging(**self.acknowledging()))


class QueueOutput(QueueConnector, frozen=True, kw_only=True):
    def publisher(self) -> Publisher:
        raise NotImplementedError

    @property
    def confirmation_seconds(self) -> float:
        """Is 0 for the default."""
        return 0

    @cached_property
    def _publishing(self) -> Publishing:
        from fanfold.connectors.queues.sink import Publishing

        return Publishing(self.server, self.publisher.__qualname__, self.publisher, self.confirmation_seconds)

    def perform(self, call: Call, request: Message) -> Awaitable[None]:
        return self._publishing.perform(call, request)

    def connect(self, session: Session) -> Sequence[ConnectionStatus]:
        return (self._publishing.outbox(session).status,)

    def sink(
        self, name: str, request_of: Callable[[Item], Message], max_in_flight: int, on_outage: OnOutage = "wait"
    ) -> Sink:
        from fanfold.connectors.queues.sink import QueueSink

        return QueueSink(name, self._publishing, request_of, max_in_flight, on_outage)
