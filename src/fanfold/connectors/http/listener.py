"""A listening port: uvicorn's protocol on the running loop, and the choice among the routes that share it."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from fanfold.base import limits
from fanfold.base.addresses import is_ipv6, url_of
from fanfold.base.errors import UsageError
from fanfold.connectors.http.server import Reply, Route
from fanfold.connectors.http.urls import FRAMING_HEADERS, check_header
from fanfold.runtime import metrics

if TYPE_CHECKING:
    from fanfold.connectors.http.endpoint import Endpoint

Scope = dict[str, Any]
_BACKLOG = 2048
_MOST_HEADER_BYTES = limits.MIB
_IDLE_SECONDS = 75  # Longer than a load balancer's usual 60, so that it is the one to close.
_LAST_REPLIES_SECONDS = 2
_HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r|$)", re.IGNORECASE)
"""Java's client makes it by default. It is declined by leaving it out, since the parser would drop the body."""
_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class Connection(HttpToolsProtocol):
    """Adds what uvicorn lacks: a limit on headers, one on silence outside a request, and news of a disconnect."""

    cancels: asyncio.Task[Any] | None = None
    _head_bytes = _silent_seconds = _offers_http2 = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.app_state = {"connection": self}

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or (self._offers_http2 and self.cycle.response_complete and not self.cycle.more_body):
            head, end, body = data.partition(b"\r\n\r\n")
            head, self._offers_http2 = _HTTP2_OFFER.subn(b"", head)
            data = head + end + body
        HttpToolsProtocol.data_received(self, data)
        if self.scope is not None and "path" in self.scope:
            self._head_bytes = 0
            return
        self._head_bytes += len(data)
        if self._head_bytes > _MOST_HEADER_BYTES:
            self.send_400_response(f"the headers are over {limits.named('size', _MOST_HEADER_BYTES)}")

    def arrived_body(self, scope: Scope) -> bytes | None:
        """The body, if all of it came with the headers, as it usually does. `receive` would give it more slowly."""
        cycle = self.cycle
        return bytes(cycle.body) if cycle.scope is scope and not cycle.more_body else None

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        """A connection runs one request at a time, so it can hold the task without uvicorn's set and callback."""
        self._task = self.loop.create_task(cycle.run_asgi(app))

    def on_response_complete(self) -> None:
        """uvicorn would set a timer here for every request. `tick` does its job."""
        self._silent_seconds = 0
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.cancels is not None:
            self.cancels.cancel()

    def tick(self) -> None:
        self._silent_seconds += self.cycle is None or self.cycle.response_complete
        if self._silent_seconds > _IDLE_SECONDS:
            self.transport.close()


class _Path:
    def __init__(self, route: Route) -> None:
        pieces = _PLACEHOLDER.split(route.path)
        self.literal = len(pieces) == 1 and not route.subtree
        self._names = pieces[1::2]
        self._pattern = re.compile("([^/]+)".join(map(re.escape, pieces[::2])) + (".*" if route.subtree else ""))

    def match(self, raw_path: bytes) -> dict[str, str] | None:
        """An encoded slash stays inside its segment."""
        found = self._pattern.fullmatch(unquote(re.sub("%(2[fF5])", r"%25\1", raw_path.decode())))
        return found and dict(zip(self._names, map(unquote, found.groups()), strict=True))


class Listener:
    def __init__(self, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if is_ipv6(host) else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
            raise UsageError(f"cannot listen on {host}:{port}: {cause}; choose another with --listen") from None
        self.url = url_of(host, self._socket.getsockname()[1])
        self._routes: list[tuple[_Path, Endpoint]] = []
        self._literal: dict[tuple[str, str | None], Endpoint] = {}
        self._state = ServerState()
        self._serving = asyncio.create_task(self._serve())

    def add(self, endpoint: Endpoint) -> None:
        route, path = endpoint.route, _Path(endpoint.route)
        for other in (other.route for _, other in self._routes if other.route.path == route.path):
            if not route.methods or not other.methods or set(route.methods) & set(other.methods):
                raise UsageError(f"{self.url}{route.path} is served twice")
        self._routes.append((path, endpoint))
        self._routes.sort(key=lambda entry: (entry[1].route.subtree, -len(entry[1].route.path)))
        if path.literal:
            self._literal.update({(route.path, method): endpoint for method in route.methods or (None,)})

    async def aclose(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])
        self._socket.close()
        for connection in list(self._state.connections):
            connection.shutdown()
        give_up = asyncio.get_running_loop().time() + _LAST_REPLIES_SECONDS
        while self._state.connections and asyncio.get_running_loop().time() < give_up:
            await asyncio.sleep(0.01)
        for connection in list(self._state.connections):
            connection.transport.abort()

    async def _serve(self) -> None:
        """uvicorn's `Server` is not used: it takes over signals, and exits the process on errors."""
        config = Config(
            self._dispatch,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(config, self._state, {}), sock=self._socket, backlog=_BACKLOG
        )
        try:
            while True:
                await asyncio.sleep(1)
                for connection in list(self._state.connections):
                    cast(Connection, connection).tick()
        finally:
            server.close()

    def _dispatch(self, scope: Scope, receive: Any, send: Any) -> Awaitable[None]:
        endpoint = self._literal.get((scope["path"], scope["method"])) or self._literal.get((scope["path"], None))
        return self._search(scope, receive, send) if endpoint is None else endpoint.handle(scope, {}, receive, send)

    async def _search(self, scope: Scope, receive: Any, send: Any) -> None:
        allowed: list[str] = []
        for path, endpoint in self._routes:
            if (parameters := path.match(scope["raw_path"])) is not None:
                if not endpoint.route.methods or scope["method"] in endpoint.route.methods:
                    await endpoint.handle(scope, parameters, receive, send)
                    return
                allowed += endpoint.route.methods
        await send_reply(send, self._unrouted(scope, allowed))

    def _unrouted(self, scope: Scope, allowed: list[str]) -> Reply:
        endpoints = [endpoint for _, endpoint in self._routes]
        if allowed:
            return endpoints[0].refuse(405, f"{scope['method']} is not allowed here", ("allow", ", ".join(allowed)))
        if scope["path"] in metrics.PATHS and (page := endpoints[0].metrics_page):
            return Reply(200, page(), (("content-type", metrics.CONTENT_TYPE),))
        if scope["path"] == "/ready" and any(endpoint.stopping for endpoint in endpoints):
            return endpoints[0].refuse_for_now("the server is stopping")
        if scope["path"] in ("/ready", "/ping"):
            return Reply(200, b"OK\n")
        return endpoints[0].refuse(404, "nothing is served at this path")


def check_reply(reply: Reply) -> Reply:
    for name, value in reply.headers:
        check_header(name, value)
    if not 200 <= reply.status <= 599:
        raise ValueError(f"{reply.status} is not a status that a reply can have")
    return reply


async def send_reply(send: Any, reply: Reply) -> None:
    has_body = reply.status not in (204, 304)
    headers = [(b"content-length", b"%d" % len(reply.body))] if has_body else []
    for name, value in reply.headers:
        if name.lower() not in FRAMING_HEADERS:
            headers.append((name.encode(), value.encode()))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body if has_body else b""})
