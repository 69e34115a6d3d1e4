"""Defines a server's routes, requests and replies, as plain data that every dialect uses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.addresses import LOOPBACK, parse_address
from fanfold.base.errors import UsageError
from fanfold.connectors.http.access import AccessSettings
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.ports import Feed, Receipt, Records


class Route(Struct, frozen=True, kw_only=True):
    """Routes with the same host and port share a listener, which also answers `/ready` and `/ping`."""

    path: str
    """`{name}` stands for one segment. With `subtree`, any path that starts with it."""
    port: int
    host: str | None = None
    """None for 127.0.0.1."""
    methods: tuple[str, ...] | None = None
    """None for all."""
    subtree: bool = False
    timeout: float | None = None
    """Seconds after which the request's work is cancelled and it gets 504."""
    max_body: int | None = limits.REQUEST_BYTES
    max_in_flight: int = 1024
    rate_limit: RateLimit | None = None
    """Requests beyond it get 429."""
    stream: bool = False
    """The body is not read beforehand: see `ServerRequest.chunks`."""
    cancel_on_disconnect: bool = False
    decodes: bool = False
    """A body with a `Content-Encoding` is decoded, and `max_body` holds for the result too."""
    access: AccessSettings = AccessSettings()


class ServerRequest(Struct):
    method: str
    path: str
    raw_path: str
    raw_query: bytes
    headers: dict[str, str]
    """The first value of each, under a name cased like `Content-Type`. `Cookie` has those of all its lines."""
    client: str
    """Its IP address."""
    parameters: dict[str, str] = {}
    """The path's `{name}` segments."""
    body: bytes = b""
    chunks: AsyncIterator[bytes] | None = None
    """The body as it arrives, on a route that streams."""

    def query(self) -> dict[str, str]:
        """The first value of each parameter."""
        if not self.raw_query:
            return {}
        from urllib.parse import parse_qsl

        return dict(reversed(parse_qsl(self.raw_query.decode(errors="replace"), keep_blank_values=True)))

    def cookies(self) -> dict[str, str]:
        pairs = (pair.strip().partition("=") for pair in self.headers.get("Cookie", "").split(";"))
        return {name: value.strip('"') for name, equals, value in pairs if equals}


class ServerReply(Struct, frozen=True):
    status: int
    body: bytes = b""
    headers: Sequence[tuple[str, str]] = ()


def plain_refusal(status: int, message: str) -> ServerReply:
    return ServerReply(status, message.encode() + b"\n", (("content-type", "text/plain; charset=utf-8"),))


class RouteHandler(ABC):
    """Says how the requests of one route become records, and how their receipts become replies."""

    route: Route

    @abstractmethod
    async def records(self, request: ServerRequest, feed: Feed) -> Records:
        """An ItemError from here is answered with 400. See `multipart.decode_multipart` for a batch."""

    @abstractmethod
    def reply(self, receipt: Receipt) -> ServerReply:
        """Gives the reply for a receipt.

        Its status must not be 2xx if the receipt has an error, which the server logs.
        """

    def refusal(self, status: int, message: str) -> ServerReply:
        """Gives the reply for 400, 401, 404, 405, 408, 413, 415, 429, 500, 503 or 504.

        The server adds `Allow`, `Retry-After` and the like.
        """
        return plain_refusal(status, message)


def address_of(route: Route, listen: str | None) -> tuple[str, int]:
    """A bare port in `listen` keeps the host that the flow names."""
    try:
        host, port = parse_address(listen) if listen else (None, route.port)
    except ValueError as error:
        raise UsageError(f"--listen: {error}") from None
    return host or route.host or LOOPBACK, port
