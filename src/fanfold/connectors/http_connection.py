"""One client's HTTP/1.1 connection, parsed by httptools. Requests are answered one at a time, in order.

An ASGI server in this place costs more for each request than a flow that splits it.
"""

from __future__ import annotations

import asyncio
from collections import deque
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import httptools

from fanfold.base import limits
from fanfold.connectors.http_server import Reply, ServerRequest
from fanfold.connectors.urls import FRAMING_HEADERS

if TYPE_CHECKING:
    from fanfold.connectors.http_listener import Listener

_MOST_HEADER_BYTES = limits.MIB
_MOST_UNREAD_BYTES = 256 * 1024
_STATUS_LINES = {status.value: b"HTTP/1.1 %d %s\r\n" % (status, status.phrase.encode()) for status in HTTPStatus}


class Exchange:
    """A request whose body may still be arriving, and the way to answer it."""

    complete = gone = answered = expects_continue = False
    length = 0
    """As declared."""
    unread = held = 0
    """Bytes of the body that wait here, and that whoever answers keeps in memory."""
    cancels: asyncio.Task[Any] | None = None
    """Cancelled if the client leaves."""
    _arrival: asyncio.Future[None] | None = None

    def __init__(self, connection: Connection, request: ServerRequest, raw_path: bytes, keep_alive: bool) -> None:
        self.connection, self.request, self.raw_path, self.keep_alive = connection, request, raw_path, keep_alive
        self.chunks: list[bytes] = []

    def take(self) -> bytes:
        """What has arrived of the body since the last time."""
        body = b"".join(self.chunks)
        self.chunks.clear()
        self.unread = 0
        if len(body) > _MOST_UNREAD_BYTES:
            self.connection.pace_reading()
        return body

    async def arrival(self) -> None:
        """Waits until there is more of the body, it has ended, or the client has left."""
        if self.chunks or self.complete or self.gone:
            return
        if self.expects_continue:
            self.expects_continue = False
            self.connection.transport.write(_STATUS_LINES[100] + b"\r\n")
        self._arrival = asyncio.get_running_loop().create_future()
        await self._arrival

    def wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport
    _incoming: Exchange | None = None
    _answering: asyncio.Task[None] | None = None
    _silent_ticks = _bodiless_bytes = 0
    _client_is_behind = _closes = False

    def __init__(self, listener: Listener) -> None:
        self._listener, self._loop = listener, asyncio.get_running_loop()
        self._parser = self._new_parser()
        self._unanswered: deque[Exchange] = deque()
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []

    def _new_parser(self) -> Any:
        parser = httptools.HttpRequestParser(self)  # type: ignore[arg-type, unused-ignore]
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # What follows a last request is ignored.
        return parser

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._client = (transport.get_extra_info("peername") or ("",))[0]
        self._listener.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.connections.discard(self)
        self._parser = self._incoming = None
        while self._unanswered:
            exchange = self._unanswered.pop()
            exchange.gone = True
            exchange.wake()
            if exchange.cancels is not None:
                exchange.cancels.cancel()

    def data_received(self, data: bytes) -> None:
        self._bodiless_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._reject(b"the request is not valid HTTP\n")
        if self._bodiless_bytes > _MOST_HEADER_BYTES:
            self._reject(f"the headers are over {limits.named('size', _MOST_HEADER_BYTES)}\n".encode())

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request. The parser stops before the body, so it starts again."""
        kept = [b"%s: %s\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        if len(kept) == len(self._headers):
            self._reject(b"tunnels are not supported\n")
            return
        start = b"%s %s HTTP/1.1\r\n" % (self._parser.get_method(), self._url)
        self._parser = self._new_parser()
        self.data_received(b"".join([start, *kept, b"\r\n", rest]))

    def _reject(self, reason: bytes) -> None:
        """Nothing after this can be understood. An earlier request that is still at work gets no answer."""
        if all(exchange is self._incoming for exchange in self._unanswered) and not self.transport.is_closing():
            self._write(Reply(400, reason), last=True)
        self.transport.close()

    def on_message_begin(self) -> None:
        self._url, self._headers = b"", []

    def on_url(self, piece: bytes) -> None:
        self._url += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming is None:  # Otherwise it is a trailer.
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, self._bodiless_bytes = self._parser, 0
        if parser.should_upgrade():
            return
        url = httptools.parse_url(self._url)
        raw_path = url.path or b"/"
        path = unquote(raw_path) if b"%" in raw_path else raw_path.decode()
        request = ServerRequest(parser.get_method().decode(), path, {}, url.query or b"", self._headers, self._client)
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        exchange = self._incoming = Exchange(self, request, raw_path, keep_alive)
        for name, value in self._headers:
            if name == b"content-length":
                exchange.length = int(value)
            elif name == b"expect":
                exchange.expects_continue = value.lower() == b"100-continue"
        self._unanswered.append(exchange)
        self._advance()

    def on_body(self, chunk: bytes) -> None:
        self._bodiless_bytes = 0
        exchange = self._incoming
        if exchange is not None and not exchange.answered:
            exchange.chunks.append(chunk)
            exchange.unread += len(chunk)
            exchange.wake()
            if exchange.unread > _MOST_UNREAD_BYTES:
                self.pace_reading()

    def on_message_complete(self) -> None:
        exchange, self._incoming = self._incoming, None
        if exchange is not None:
            exchange.complete = True
            exchange.wake()
            if exchange.answered and self._closes:
                self.transport.close()

    def answer(self, exchange: Exchange, reply: Reply) -> None:
        """The rest of an unread body is taken and thrown away: closing on it would destroy the reply in transit."""
        exchange.answered = True
        if exchange.gone or self.transport.is_closing():
            return
        body_withheld = exchange.expects_continue and not exchange.complete
        self._closes = body_withheld or not exchange.keep_alive
        self._write(reply, last=self._closes, head_only=exchange.request.method == "HEAD")
        self._unanswered.popleft()
        self._answering, self._silent_ticks = None, 0
        if self._closes and (exchange.complete or body_withheld):
            self.transport.close()
        elif self._unanswered or exchange.unread:
            self._advance()
            self.pace_reading()

    def _write(self, reply: Reply, *, last: bool, head_only: bool = False) -> None:
        status = reply.status
        has_body = status != 204 and status != 304
        pieces = [_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status, self._listener.date_header]
        for name, value in reply.headers:
            if name.lower() not in FRAMING_HEADERS:
                pieces.append(f"{name}: {value}\r\n".encode(errors="replace"))
        if last:
            pieces.append(b"connection: close\r\n")
        pieces.append(b"content-length: %d\r\n\r\n" % len(reply.body) if has_body else b"\r\n")
        if has_body and not head_only:
            pieces.append(reply.body)
        self.transport.write(b"".join(pieces))

    def _advance(self) -> None:
        if self._answering is not None or self._client_is_behind or self._closes:
            self.pace_reading()
        elif self._unanswered:
            self._answering = self._loop.create_task(self._listener.handle(self._unanswered[0]))

    def pace_reading(self) -> None:
        """Reading stops while a request or its body waits, so that a client cannot fill the memory."""
        if self.transport.is_closing():
            return
        waiting = len(self._unanswered) > 1 or self._client_is_behind
        if waiting or (self._unanswered and self._unanswered[0].unread > _MOST_UNREAD_BYTES):
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self._client_is_behind = True

    def resume_writing(self) -> None:
        self._client_is_behind = False
        self._advance()
        self.pace_reading()

    def tick(self, most_ticks: int) -> None:
        """Closes a connection that has had no request at work for that many ticks."""
        self._silent_ticks += self._answering is None
        if self._silent_ticks > most_ticks:
            self.transport.close()
