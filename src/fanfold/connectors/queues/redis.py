"""Declares the inputs and outputs of Redis: streams, lists and channels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Parsed, Range
from fanfold.connectors.catalog import SINKS, SOURCES, Interpolated
from fanfold.connectors.fields import Duration, Excluded, TlsSettings
from fanfold.connectors.queues.declaring import (
    Encryption,
    QueueConnector,
    QueueInput,
    QueueOutput,
    consumed,
    published,
    read_urls,
)
from fanfold.connectors.queues.servers import Message, RedisGroup, RedisServer
from fanfold.connectors.redis_options import checked_tls

if TYPE_CHECKING:
    from fanfold.connectors.queues.client import Publisher, Subscriber

_SIMULATED = "url: 'redis://127.0.0.1:1'"
_Wait = Annotated[Duration, Doc("How long one request waits for a message. It is capped at half a second.")]
_BodyKey = Annotated[str, Doc("The field of an entry that has the body.")]


def _urls(text: str) -> tuple[str, ...]:
    urls = read_urls(("redis", "rediss", "tcp", "unix"), "redis://user:password@host:6379/0", [text])
    return tuple(f"redis{url.removeprefix('tcp')}" if url.startswith("tcp") else url for url in urls)


class RedisConnection(QueueConnector, frozen=True, kw_only=True):
    url: Annotated[tuple[str, ...], Parsed(_urls), Doc("Such as `redis://:password@host:6379/0`. It may list several.")]
    kind: Annotated[
        Literal["simple", "failover"], Doc("With `failover`, the URLs are sentinels. Clusters are not supported.")
    ] = "simple"
    master: Annotated[str, Doc("With `failover`, the name of the master.")] = ""
    tls: Encryption = TlsSettings()

    @property
    def server(self) -> RedisServer:
        if self.kind == "failover" and not self.master:
            raise flow_error("`failover` needs the name of the `master`", self.span("kind"))
        master = str(self.master) if self.kind == "failover" else ""
        return RedisServer(urls=self.url, tls=checked_tls(self.tls), master=master)

    def _require(self, key: str) -> None:
        if not getattr(self, key):
            raise flow_error(f"`{key}` cannot be empty", self.span(key))


def _wait_seconds(timeout: float) -> float:
    """A request is not abandoned, since its answer takes messages, so it must be short for a run to stop soon."""
    return min(max(timeout or 1, 0.01), 0.5)


@SOURCES("redis_streams", path=("streams",), **consumed(f"redis_streams: {{{_SIMULATED}, streams: [<name>]}}"))
class StreamsInput(RedisConnection, QueueInput, frozen=True, kw_only=True):
    """Consumes streams in a group. It starts with the entries that a consumer of its name left unacknowledged.

    The metadata has the entry's other fields, and its id as `redis_stream`.
    """

    streams: Annotated[list[str], Doc("The streams.")]
    body_key: _BodyKey = "body"
    consumer_group: Annotated[str, Doc("The group, which is created if it is missing.")] = ""
    client_id: Annotated[str, Doc("The consumer's name in the group. It must be the same after a restart.")] = ""
    create_streams: Annotated[bool, Doc("Create a stream that is missing.")] = True
    start_from_oldest: Annotated[bool, Doc("A new group starts at the oldest entry.")] = True
    limit: Annotated[int, Doc("The most entries to fetch from a stream in one request."), Range(0)] = 256
    commit_period: Annotated[Duration, Doc("The least time between two rounds of acknowledgements.")] = 0.1
    timeout: _Wait = 0.5

    def check(self) -> None:
        super().check()
        self._require("streams")

    def acknowledging(self) -> dict[str, Any]:
        return {"period": self.commit_period}

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.redis_client import StreamSubscriber

        group = RedisGroup(
            streams=tuple(dict.fromkeys(map(str, self.streams))),
            group=str(self.consumer_group),
            consumer=str(self.client_id),
            body_key=str(self.body_key),
            creates_streams=self.create_streams,
            from_oldest=self.start_from_oldest,
            limit=self.limit,
            wait_seconds=_wait_seconds(self.timeout),
        )
        return StreamSubscriber(self.server, group)


@SOURCES("redis_list", path=("key",), **consumed(f"redis_list: {{{_SIMULATED}, key: <name>}}"))
class ListInput(RedisConnection, QueueInput, frozen=True, kw_only=True):
    """Takes the values of a list. Each waits in a list of this run's own until it is done, so a crash loses none."""

    key: Annotated[str, Doc("The list.")]
    command: Annotated[Literal["blpop", "brpop"], Doc("Take from the left end or the right.")] = "blpop"
    max_in_flight: Annotated[int, Doc("The limit on values in flight; 0 for no limit."), Range(0)] = 0
    timeout: _Wait = 0.5

    def check(self) -> None:
        super().check()
        self._require("key")

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.redis_lists import ListSubscriber

        end = "LEFT" if self.command == "blpop" else "RIGHT"
        return ListSubscriber(self.server, str(self.key), end, self.max_in_flight, _wait_seconds(self.timeout))


@SOURCES("redis_pubsub", path=("channels",), **consumed(f"redis_pubsub: {{{_SIMULATED}, channels: [<name>]}}"))
class ChannelsInput(RedisConnection, QueueInput, frozen=True, kw_only=True):
    """Subscribes to channels. The server keeps nothing, so what is published while no one listens is gone.

    The metadata has `redis_pubsub_channel`, and `redis_pubsub_pattern` if a pattern matched.
    """

    channels: Annotated[list[str], Doc("The channels.")]
    use_patterns: Annotated[bool, Doc("The channels are glob patterns.")] = False

    def check(self) -> None:
        super().check()
        self._require("channels")

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.redis_client import ChannelSubscriber

        return ChannelSubscriber(self.server, list(map(str, self.channels)), self.use_patterns)


class RedisOutput(RedisConnection, QueueOutput, frozen=True, kw_only=True):
    def publisher(self) -> Publisher:
        from fanfold.connectors.queues.redis_client import RedisPublisher

        return RedisPublisher(self.server)


def _named(name: str, what: str) -> str:
    if not name:
        raise ItemError(f"the name of the {what} is empty")
    return name


@SINKS("redis_streams", path=("stream",), **published(f"redis_streams: {{{_SIMULATED}, stream: <name>}}"))
class StreamsOutput(RedisOutput, frozen=True, kw_only=True):
    """Adds an entry to a stream for each item. Its metadata becomes further fields."""

    stream: Interpolated
    body_key: _BodyKey = "body"
    max_length: Annotated[int, Doc("Trim the stream to about so many entries; 0 for no limit."), Range(0)] = 0
    metadata: Annotated[Excluded, Doc("The metadata to leave out.")] = Excluded()

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)

    def request(self, content: bytes, headers: dict[str, Any], stream: str) -> Message:
        properties = {"command": "XADD", "body_key": str(self.body_key), "max_length": self.max_length}
        return Message(_named(stream, "stream"), content, headers, properties)


@SINKS("redis_list", path=("key",), **published(f"redis_list: {{{_SIMULATED}, key: <name>}}"))
class ListOutput(RedisOutput, frozen=True, kw_only=True):
    """Adds each item to a list."""

    key: Interpolated
    command: Annotated[Literal["rpush", "lpush"], Doc("Add at the right end or the left.")] = "rpush"

    def request(self, content: bytes, key: str) -> Message:
        return Message(_named(key, "list"), content, properties={"command": self.command.upper()})


@SINKS("redis_pubsub", path=("channel",), **published(f"redis_pubsub: {{{_SIMULATED}, channel: <name>}}"))
class ChannelOutput(RedisOutput, frozen=True, kw_only=True):
    """Publishes each item to a channel. It is delivered once the server has it, whether or not anyone listens."""

    channel: Interpolated

    def request(self, content: bytes, channel: str) -> Message:
        return Message(_named(channel, "channel"), content, properties={"command": "PUBLISH"})
