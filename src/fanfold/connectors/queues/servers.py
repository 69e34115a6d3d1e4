"""Describes where a queue is, how to log in, and what is sent there. Nothing here needs a client library."""

from __future__ import annotations

from typing import Any, ClassVar
from urllib.parse import urlsplit

from msgspec import Struct

from fanfold.connectors.tls import Tls


class Message(Struct, frozen=True, omit_defaults=True):
    """What is published for one item."""

    destination: str
    """A subject, topic, routing key, stream, list or channel."""
    body: bytes
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}
    """What else its system sends with a message."""


class Server(Struct, frozen=True, kw_only=True):
    """Outputs of one kind whose servers are equal share a connection."""

    system: ClassVar[str]
    extra: ClassVar[str]
    """The extra that installs the client library."""
    library: ClassVar[str]

    urls: tuple[str, ...]
    """They are tried in turn."""
    tls: Tls | None = None
    timeout: float = 10
    """Seconds that it may take to accept a connection."""

    @property
    def name(self) -> str:
        """Holds no credential."""
        places = (urlsplit(url).netloc.rpartition("@")[2] or urlsplit(url).path for url in self.urls)
        return f"{self.system} at {', '.join(places)}"


class NatsServer(Server, frozen=True, kw_only=True):
    system, extra, library = "NATS", "nats", "nats"

    user: str = ""
    password: str = ""
    token: str = ""
    is_tls_first: bool = False
    seed_file: str = ""
    credentials_file: str = ""
    jwt: str = ""
    seed: str = ""


class MqttServer(Server, frozen=True, kw_only=True):
    system, extra, library = "MQTT", "mqtt", "paho"

    client_id: str = ""
    has_random_suffix: bool = False
    user: str = ""
    password: str = ""
    keepalive: int = 30
    will: tuple[str, str, int, bool] | None = None
    """Its topic, payload and QoS, and whether it is retained."""


class AmqpServer(Server, frozen=True, kw_only=True):
    system, extra, library = "AMQP", "amqp", "aiormq"


class RedisServer(Server, frozen=True, kw_only=True):
    system, extra, library = "Redis", "redis", "redis"

    master: str = ""
    """If given, the URLs are those of sentinels, which know where this master is."""


class JetStreamConsumer(Struct, frozen=True, kw_only=True):
    """A consumer as the flow asks for it. One that exists already keeps its own settings."""

    stream: str
    subject: str
    durable: str
    must_exist: bool
    creates_stream: bool
    deliver: str
    ack_wait: float
    max_ack_pending: int


class AmqpQueue(Struct, frozen=True, kw_only=True):
    name: str
    declaration: dict[str, Any] | None
    """The arguments of `queue.declare`, if the queue is to be declared."""
    bindings: list[tuple[str, str]]
    """Each is an exchange and a routing key."""
    consumer_tag: str
    prefetch_count: int


class RedisGroup(Struct, frozen=True, kw_only=True):
    """A member of a consumer group of some streams."""

    streams: tuple[str, ...]
    group: str
    consumer: str
    body_key: str
    creates_streams: bool
    from_oldest: bool
    limit: int
    wait_seconds: float
