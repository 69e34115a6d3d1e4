"""Listens on a port, and passes each request to the route that matches it."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import unquote

from fanfold.base.addresses import is_ipv6, url_of
from fanfold.base.errors import UsageError
from fanfold.connectors.http.connection import ServerConnection, ServerConnections
from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.runtime import metrics
from fanfold.runtime.owned import cancel_all

_BACKLOG = 2048
_LAST_REPLIES_SECONDS = 2
_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class _Endpoint(Protocol):
    """What serves one route."""

    route: Route
    stopping: bool
    metrics_page: Callable[[], bytes] | None

    def answer(self, request: ServerRequest, connection: ServerConnection) -> Awaitable[ServerReply]: ...

    def refuse(self, status: int, message: str, *headers: tuple[str, str]) -> ServerReply: ...

    def refuse_for_now(self, message: str) -> ServerReply: ...


class _Path:
    def __init__(self, route: Route) -> None:
        pieces = _PLACEHOLDER.split(route.path)
        self.literal = len(pieces) == 1 and not route.subtree
        self._names = pieces[1::2]
        self._pattern = re.compile("([^/]+)".join(map(re.escape, pieces[::2])) + (".*" if route.subtree else ""))

    def match(self, raw_path: str) -> dict[str, str] | None:
        """An encoded slash stays inside its segment."""
        found = self._pattern.fullmatch(unquote(re.sub("%(2[fF5])", r"%25\1", raw_path)))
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
        self._routes: list[tuple[_Path, _Endpoint]] = []
        self._literal: dict[tuple[str, str | None], _Endpoint] = {}
        self._connections = ServerConnections()
        self._serving = asyncio.create_task(self._serve())

    def add(self, endpoint: _Endpoint) -> None:
        route, path = endpoint.route, _Path(endpoint.route)
        for other in (other.route for _, other in self._routes if other.route.path == route.path):
            if not route.methods or not other.methods or set(route.methods) & set(other.methods):
                raise UsageError(f"{self.url}{route.path} is served twice")
        self._routes.append((path, endpoint))
        self._routes.sort(key=lambda entry: (entry[1].route.subtree, -len(entry[1].route.path)))
        if path.literal:
            self._literal.update({(route.path, method): endpoint for method in route.methods or (None,)})

    async def aclose(self) -> None:
        await cancel_all([self._serving])
        self._socket.close()
        for connection in self._connections:
            connection.close_when_answered()
        if tasks := [connection.task for connection in self._connections]:
            await asyncio.wait(tasks, timeout=_LAST_REPLIES_SECONDS)
            for connection in self._connections:
                connection.abort()
            await cancel_all(tasks)

    async def _serve(self) -> None:
        server = await asyncio.get_running_loop().create_server(
            lambda: ServerConnection(self._answer, self._connections), sock=self._socket, backlog=_BACKLOG
        )
        try:
            while True:
                await asyncio.sleep(1)
                for connection in self._connections:
                    connection.tick()
        finally:
            server.close()

    def _answer(self, request: ServerRequest, connection: ServerConnection) -> Awaitable[ServerReply]:
        endpoint = self._literal.get((request.path, request.method)) or self._literal.get((request.path, None))
        return self._search(request, connection) if endpoint is None else endpoint.answer(request, connection)

    async def _search(self, request: ServerRequest, connection: ServerConnection) -> ServerReply:
        allowed: list[str] = []
        for path, endpoint in self._routes:
            if (parameters := path.match(request.raw_path)) is not None:
                if not endpoint.route.methods or request.method in endpoint.route.methods:
                    request.parameters = parameters
                    return await endpoint.answer(request, connection)
                allowed += endpoint.route.methods
        return self._unrouted(request, allowed)

    def _unrouted(self, request: ServerRequest, allowed: list[str]) -> ServerReply:
        endpoints = [endpoint for _, endpoint in self._routes]
        if allowed:
            return endpoints[0].refuse(405, f"{request.method} is not allowed here", ("allow", ", ".join(allowed)))
        if request.path in metrics.PATHS and (page := endpoints[0].metrics_page):
            return ServerReply(200, page(), (("content-type", metrics.CONTENT_TYPE),))
        if request.path == "/ready" and any(endpoint.stopping for endpoint in endpoints):
            return endpoints[0].refuse_for_now("the server is stopping")
        if request.path in ("/ready", "/ping"):
            return ServerReply(200, b"OK\n")
        return endpoints[0].refuse(404, "nothing is served at this path")
