"""Runs uvicorn on a socket, and converts between its ASGI messages and the requests and replies of `routes`."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import uvicorn
from msgspec import Struct

from fanfold.connectors.http import connection
from fanfold.connectors.http.routes import ServerReply, ServerRequest, plain_refusal
from fanfold.connectors.http.urls import FRAMING_HEADERS
from fanfold.runtime.log import log
from fanfold.runtime.owned import cancel_all

BACKLOG = 2048
_LAST_REPLIES_SECONDS = 2
_OWN_HEADERS = FRAMING_HEADERS | {"connection", "date"}
_WITHOUT_BODY = (204, 304)
_CLOSE = (b"connection", b"close")
_END = {"type": "http.response.body"}

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]


class Caller(Struct, eq=False):
    """The client's side of one request: the body that it sends, and whether it is still there."""

    task: asyncio.Task[Any]
    """The one that answers the request."""
    receive: Callable[[], Awaitable[Message]]
    connection: connection.ServerConnection | None = None
    """None if it is lost."""
    was_asked: bool = False
    has_more: bool = True

    async def next_chunk(self) -> bytes | None:
        """Gives more of the body, or None if it broke off. There is more for as long as `has_more` says so."""
        self.was_asked = True
        message = await self.receive()
        self.has_more = message.get("more_body", False)
        return message.get("body")

    def cancel_if_lost(self, cancels: bool) -> None:
        if self.connection is not None:
            self.connection.cancelled_if_lost = self.task if cancels else None


class AsgiServer:
    """Serves a socket until it is closed. `answer` gives the reply to each request."""

    def __init__(
        self,
        listening: socket.socket,
        tls: ssl.SSLContext | None,
        answer: Callable[[ServerRequest, Caller], Awaitable[ServerReply]],
    ) -> None:
        self._socket, self._answer = listening, answer
        self._loop = asyncio.get_running_loop()
        self._connections = connection.Connections()
        self._server = _Uvicorn(
            uvicorn.Config(
                self._application,
                interface="asgi3",
                http=partial(connection.ServerConnection, self._connections),  # type: ignore[arg-type]
                ws="none",
                lifespan="off",
                ssl_context_factory=None if tls is None else lambda *_: tls,
                workers=1,
                backlog=BACKLOG,
                timeout_keep_alive=connection.IDLE_SECONDS,
                proxy_headers=False,
                server_header=False,
                log_config=None,
                access_log=False,
            )
        )
        logging.getLogger("uvicorn.error").addHandler(_TO_RUN_LOG)
        self._serving = asyncio.create_task(self._server.serve([listening]))

    async def aclose(self) -> None:
        await cancel_all([self._serving])
        if self._server.started:
            closing = asyncio.create_task(self._server.shutdown())
            await asyncio.wait([closing], timeout=_LAST_REPLIES_SECONDS)
            for each in list(self._connections.values()):
                each.abort()
            await closing
        self._socket.close()

    async def _application(self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Send) -> None:
        request, task = _request_of(scope), asyncio.current_task(self._loop)
        assert task is not None
        caller = Caller(task, receive, self._connections.get((scope["server"], scope["client"])))
        if "Upgrade" in request.headers:  # It came before the last reply, and the parser has skipped its body.
            reply = plain_refusal(400, "a request that offers an upgrade must wait for the reply to the one before")
            await _send_and_close(reply, send)
            return
        waits_to_be_asked = "Expect" in request.headers
        reply = await self._answer(request, caller)
        if not caller.has_more:
            start, body = _messages_of(reply)
            await send(start)
            await send(body)
        elif waits_to_be_asked and not caller.was_asked:
            await _send_and_close(reply, send)
        else:
            await _send_and_discard_body(reply, send, caller)


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The run handles signals itself, and keeps the port open while it drains."""
        yield


class _ToRunLog(logging.Handler):
    """uvicorn reports each malformed request, which is the client's trouble. An exception is ours."""

    def emit(self, record: logging.LogRecord) -> None:
        log("error" if record.exc_info else "debug", self.format(record))


_TO_RUN_LOG = _ToRunLog(logging.WARNING)


def _request_of(scope: Message) -> ServerRequest:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.title().decode(), raw_value.decode("utf-8", "replace")
        if name not in headers:
            headers[name] = value
        elif name == "Cookie":
            headers[name] += f"; {value}"
    client = scope["client"][0] if scope["client"] else ""
    return ServerRequest(
        scope["method"], scope["path"], scope["raw_path"].decode(), scope["query_string"], headers, client
    )


def _messages_of(reply: ServerReply) -> tuple[Message, Message]:
    """Gives the messages that send the reply's status and headers, and then its body."""
    if not (reply.headers or reply.body):
        return _bare_start(reply.status), _END
    headers, body = list(filter(None, map(_encoded, reply.headers))), b""
    if reply.status not in _WITHOUT_BODY:
        body = reply.body
        headers.append((b"content-length", b"%d" % len(body)))
    start = {"type": "http.response.start", "status": reply.status, "headers": headers}
    return start, {"type": "http.response.body", "body": body}


@lru_cache
def _bare_start(status: int) -> Message:
    headers = [] if status in _WITHOUT_BODY else [(b"content-length", b"0")]
    return {"type": "http.response.start", "status": status, "headers": headers}


@lru_cache(maxsize=64)
def _encoded(header: tuple[str, str]) -> tuple[bytes, bytes] | None:
    name, value = header
    return None if name.lower() in _OWN_HEADERS else (name.encode(), value.encode(errors="replace"))


async def _send_and_close(reply: ServerReply, send: Send) -> None:
    start, body = _messages_of(reply)
    await send(start | {"headers": [*start["headers"], _CLOSE]})
    await send(body)


async def _send_and_discard_body(reply: ServerReply, send: Send, caller: Caller) -> None:
    """A client may read no reply until it has sent its whole request, and would lose it if the socket closed."""
    start, body = _messages_of(reply)
    await send(start)
    await send(body | {"more_body": True})
    with suppress(TimeoutError):  # uvicorn closes a connection whose reply is left unfinished.
        while caller.has_more:
            async with asyncio.timeout(connection.IDLE_SECONDS):
                await caller.next_chunk()
        await send(_END)
