"""A listening port, and the choice among the routes that share it."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import Coroutine
from email.utils import formatdate
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from fanfold.base.errors import UsageError
from fanfold.connectors.http_connection import Connection, Exchange
from fanfold.connectors.http_server import Reply, Route, ServerRequest

if TYPE_CHECKING:
    from fanfold.connectors.http_endpoint import Endpoint

_BACKLOG = 2048
_IDLE_SECONDS = 75  # Longer than a load balancer's usual 60, so that it is the one to close.
_LAST_REPLIES_SECONDS = 2
_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class _Path:
    def __init__(self, route: Route) -> None:
        pieces = _PLACEHOLDER.split(route.path)
        self.literal = len(pieces) == 1 and not route.subtree
        self._names = pieces[1::2]
        self._pattern = re.compile("([^/]+)".join(map(re.escape, pieces[::2])) + (".*" if route.subtree else ""))

    def match(self, raw_path: bytes) -> dict[str, str] | None:
        """An encoded slash stays inside its segment."""
        found = self._pattern.fullmatch(unquote(re.sub("%(2[fF5])", r"%25\1", raw_path.decode(errors="replace"))))
        return found and dict(zip(self._names, map(unquote, found.groups()), strict=True))


class Listener:
    def __init__(self, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
            raise UsageError(f"cannot listen on {host}:{port}: {cause}; choose another with --listen") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._routes: list[tuple[_Path, Endpoint]] = []
        self._literal: dict[tuple[str, str | None], Endpoint] = {}
        self.connections: set[Connection] = set()
        self.date_header = b""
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
        for connection in list(self.connections):
            connection.transport.close()
        give_up = asyncio.get_running_loop().time() + _LAST_REPLIES_SECONDS
        while self.connections and asyncio.get_running_loop().time() < give_up:
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.transport.abort()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Connection(self), sock=self._socket, backlog=_BACKLOG)
        try:
            while True:
                self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()
                await asyncio.sleep(1)
                for connection in list(self.connections):
                    connection.tick(_IDLE_SECONDS)
        finally:
            server.close()

    def handle(self, exchange: Exchange) -> Coroutine[Any, Any, None]:
        request = exchange.request
        endpoint = self._literal.get((request.path, request.method)) or self._literal.get((request.path, None))
        return self._search(exchange) if endpoint is None else endpoint.handle(exchange)

    async def _search(self, exchange: Exchange) -> None:
        request = exchange.request
        allowed: list[str] = []
        for path, endpoint in self._routes:
            if (parameters := path.match(exchange.raw_path)) is not None:
                if not endpoint.route.methods or request.method in endpoint.route.methods:
                    request.parameters = parameters
                    await endpoint.handle(exchange)
                    return
                allowed += endpoint.route.methods
        exchange.connection.answer(exchange, self._unrouted(request, allowed))

    def _unrouted(self, request: ServerRequest, allowed: list[str]) -> Reply:
        endpoints = [endpoint for _, endpoint in self._routes]
        if allowed:
            return endpoints[0].refuse(405, f"{request.method} is not allowed here", ("allow", ", ".join(allowed)))
        if request.path == "/ready" and any(endpoint.stopping for endpoint in endpoints):
            return endpoints[0].refuse_for_now("the server is stopping")
        if request.path in ("/ready", "/ping"):
            return Reply(200, b"OK\n")
        return endpoints[0].refuse(404, "nothing is served at this path")
