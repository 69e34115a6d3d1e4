"""Serves HTTP/1.1 on one socket. httptools parses it, and one task answers its requests in order.

There is no ASGI server in between: that would cost more for each request than most flows do.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url
from msgspec import Struct

from fanfold.base import limits
from fanfold.connectors.http.routes import ServerReply, ServerRequest, plain_refusal
from fanfold.connectors.http.urls import FRAMING_HEADERS

_MOST_HEADER_BYTES = limits.MIB
_MOST_UNREAD_BYTES = 128 * 1024
_MOST_WAITING_BYTES = 64 * limits.MIB
_IDLE_SECONDS = 75  # Longer than a load balancer's usual 60, so that it is the one to close.
_OWN_HEADERS = FRAMING_HEADERS | {"connection"}
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_OVERLOADED = ServerReply(503, b"too many requests are arriving at once\n", (("retry-after", "1"),))


class _Exchange(Struct):
    request: ServerRequest
    keep_alive: bool
    awaits_leave: bool
    """The client sends the body only when it is told to."""
    unwanted: bool
    """What arrives of the body is thrown away."""
    chunks: list[bytes] = []
    complete: bool = False


class ServerConnections(set["ServerConnection"]):
    """Tracks the open connections of one listener."""

    waiting_bytes = 0
    """Of bodies that no task has taken. Every socket is read before any task runs, so this needs its own bound."""


class ServerConnection(asyncio.Protocol):
    """One client's connection to the server."""

    _current: _Exchange

    def __init__(
        self, answer: Callable[[ServerRequest, ServerConnection], Awaitable[ServerReply]], open_: ServerConnections
    ) -> None:
        self.cancel_if_lost = False
        self._answer, self._open = answer, open_
        self._loop, self._parser = asyncio.get_running_loop(), HttpRequestParser(self)
        self._target = b""
        self._headers: dict[str, str] = {}
        self._queue: deque[_Exchange] = deque()
        self._incoming: _Exchange | None = None
        self._change: asyncio.Future[None] | None = None
        self._malformed: str | None = None
        self._header_bytes = self._unread_bytes = self._idle_seconds = 0
        self._answering = self._ending = self._stalled = self._lost = False

    def whole_body(self) -> bytes | None:
        """The body of the request that is being answered, if all of it has arrived, as is usual."""
        return self._take(self._current) if self._current.complete else None

    async def next_chunk(self) -> bytes | None:
        """More of that body: nothing at its end, and None if it broke off."""
        exchange = self._current
        while not (exchange.chunks or exchange.complete):
            if self._malformed or self._transport.is_closing():
                return None
            if exchange.awaits_leave:
                exchange.awaits_leave = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._more()
        return self._take(exchange)

    def tick(self) -> None:
        """Called each second, which is cheaper than a timer for each request."""
        self._idle_seconds += not self._answering
        if self._idle_seconds > _IDLE_SECONDS:
            self._transport.close()

    def close_when_answered(self) -> None:
        self._ending = True
        if not self._answering:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    async def _serve(self) -> None:
        goes_on = True
        try:
            while goes_on and await self._next_request():
                self._current = self._queue.popleft()
                goes_on = await self._answer_one(self._current)
                del self._current  # An idle or ended connection must not keep its last body.
        finally:
            self._transport.close()
            for exchange in self._queue:
                self._take(exchange)
            while not self._lost:  # The last reply is still on its way.
                await self._changed()
            self._open.discard(self)

    async def _next_request(self) -> bool:
        """Waits for one, and for the client to read the earlier replies. False if none will come."""
        while not self._queue or self._stalled:
            if self._transport.is_closing():
                return False
            if self._malformed and not self._queue:
                self._transport.write(_encoded(plain_refusal(400, self._malformed), last=True, head_only=False))
                return False
            await (self._changed() if self._queue else self._more())
        return True

    async def _answer_one(self, exchange: _Exchange) -> bool:
        """Whether the connection goes on."""
        self._answering = True
        try:
            reply = _OVERLOADED if exchange.unwanted else await self._answer(exchange.request, self)
        finally:
            self._answering, self._idle_seconds, exchange.unwanted = False, 0, True
            if exchange.chunks:
                self._take(exchange)
        if self._transport.is_closing():
            return False
        body_withheld = exchange.awaits_leave and not exchange.complete
        last = body_withheld or self._ending or not exchange.keep_alive or self.task.cancelling() > 0
        self._transport.write(_encoded(reply, last=last, head_only=exchange.request.method == "HEAD"))
        if not (exchange.complete or body_withheld):  # A client may read no reply until it has sent it all.
            return await self.next_chunk() is not None and not last
        return not last

    def _take(self, exchange: _Exchange) -> bytes:
        chunk = b"".join(exchange.chunks)
        exchange.chunks.clear()
        self._open.waiting_bytes -= len(chunk)
        if self._unread_bytes > _MOST_UNREAD_BYTES and not self._queue:  # To hear of a disconnect.
            self._read_on()
        return chunk

    def _read_on(self) -> None:
        if self._unread_bytes > _MOST_UNREAD_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        self._unread_bytes = 0

    def _more(self) -> Awaitable[None]:
        self._read_on()
        return self._changed()

    def _changed(self) -> Awaitable[None]:
        self._change = self._loop.create_future()
        return self._change

    def _wake(self) -> None:
        if self._change is not None and not self._change.done():
            self._change.set_result(None)

    # What asyncio calls.

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._client: str = (transport.get_extra_info("peername") or ("",))[0]
        self._open.add(self)
        self.task = self._loop.create_task(self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        if self.cancel_if_lost:
            self.task.cancel()
        self._wake()

    def pause_writing(self) -> None:
        self._stalled = True

    def resume_writing(self) -> None:
        self._stalled = False
        self._wake()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        self._unread_bytes += len(data)
        if not self._malformed:
            self._parse(data)
        if self._header_bytes > _MOST_HEADER_BYTES:
            self._malformed = f"the headers are over {limits.named('size', _MOST_HEADER_BYTES)}"
        if self._unread_bytes > _MOST_UNREAD_BYTES:
            self._transport.pause_reading()
        self._wake()

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self._parser.feed_data(data)
                return
            except HttpParserUpgrade as offer:
                data = self._without_upgrade() + data[offer.args[0] :]
            except HttpParserError as error:
                self._malformed = f"this is not a valid HTTP/1.1 request: {error.__context__ or error}"
                return

    def _without_upgrade(self) -> bytes:
        """Declines an offer, as Java's client makes by default. The parser skipped the body, so it starts again."""
        start = b"%b %b HTTP/1.1\r\n" % (self._parser.get_method(), self._target)
        fields = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items() if name != "Upgrade")
        self._parser, self._target, self._headers = HttpRequestParser(self), b"", {}
        return start + fields.encode() + b"\r\n"

    # What the parser calls.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming is None:  # Otherwise it is a trailer.
            self._headers.setdefault(name.title().decode(), value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        method = parser.get_method().decode()
        if method == "CONNECT":
            raise ValueError("this server is no proxy")
        if parser.should_upgrade():
            return
        request = ServerRequest(method, *_parts_of(self._target), headers, self._client)
        awaits_leave = "Expect" in headers and headers["Expect"].lower() == "100-continue"
        overloaded = self._open.waiting_bytes > _MOST_WAITING_BYTES
        self._incoming = _Exchange(request, parser.should_keep_alive(), awaits_leave, overloaded)
        self._queue.append(self._incoming)
        self._target, self._headers, self._header_bytes = b"", {}, 0

    def on_body(self, chunk: bytes) -> None:
        assert self._incoming is not None
        if not self._incoming.unwanted:
            self._incoming.chunks.append(chunk)
            self._open.waiting_bytes += len(chunk)
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        if self._incoming is not None:
            self._incoming.complete, self._incoming = True, None


@lru_cache(maxsize=64)
def _parts_of(target: bytes) -> tuple[str, str, bytes]:
    """The path, decoded and as it came, and the query."""
    url = parse_url(target)
    path = (url.path or b"/").decode(errors="replace")
    return unquote(path), path, url.query or b""


@lru_cache
def _opening(status: int, last: bool) -> bytes:
    return (
        f"HTTP/1.1 {status} {_REASONS.get(status, '')}\r\nconnection: {'close' if last else 'keep-alive'}\r\n".encode()
    )


def _encoded(reply: ServerReply, *, last: bool, head_only: bool) -> bytes:
    head = _opening(reply.status, last)
    for name, value in reply.headers:
        if name.lower() not in _OWN_HEADERS:
            head += f"{name}: {value}\r\n".encode(errors="replace")
    if reply.status in (204, 304):
        return head + b"\r\n"
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(reply.body), b"" if head_only else reply.body)
