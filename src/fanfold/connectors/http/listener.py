"""Listens on a port, and passes each request to the route that matches it."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol
from urllib.parse import unquote

from msgspec.structs import replace

from fanfold.base.addresses import is_ipv6, url_of
from fanfold.base.errors import UsageError
from fanfold.connectors.http.access import AccessSettings
from fanfold.connectors.http.asgi import BACKLOG, AsgiServer, Caller
from fanfold.connectors.http.guards import Login, cors_headers, is_preflight, preflight_reply, tls_context
from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.runtime import metrics

_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class _Endpoint(Protocol):
    """What serves one route."""

    route: Route
    login: Login | None
    stopping: bool
    metrics_page: Callable[[], bytes] | None
    why_not_ready: Callable[[], str | None]

    def answer(self, request: ServerRequest, caller: Caller) -> Awaitable[ServerReply]: ...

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
    def __init__(self, host: str, port: int, access: AccessSettings) -> None:
        tls, self._certificate = tls_context(access), access.cert_file
        try:
            family = socket.AF_INET6 if is_ipv6(host) else socket.AF_INET
            listening = socket.create_server((host, port), family=family, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
            raise UsageError(f"cannot listen on {host}:{port}: {cause}; choose another with --listen") from None
        self.url = url_of(host, listening.getsockname()[1], "https" if tls else "http")
        self._routes: list[tuple[_Path, _Endpoint]] = []
        self._open_to_all: dict[tuple[str, str | None], _Endpoint] = {}
        """The routes that need no search and no guard, by path and method."""
        self._server = AsgiServer(listening, tls, self._answer)

    def add(self, endpoint: _Endpoint) -> None:
        route, path = endpoint.route, _Path(endpoint.route)
        if route.access.cert_file != self._certificate:
            raise UsageError(f"the paths that are served at {self.url} must all have the same TLS certificate, or none")
        for other in (other.route for _, other in self._routes if other.route.path == route.path):
            if not route.methods or not other.methods or set(route.methods) & set(other.methods):
                raise UsageError(f"{self.url}{route.path} is served twice")
        self._routes.append((path, endpoint))
        self._routes.sort(key=lambda entry: (entry[1].route.subtree, not entry[0].literal, -len(entry[1].route.path)))
        if path.literal and endpoint.login is None and not route.access.cors.enabled:
            self._open_to_all.update({(route.path, method): endpoint for method in route.methods or (None,)})

    async def aclose(self) -> None:
        await self._server.aclose()

    def _answer(self, request: ServerRequest, caller: Caller) -> Awaitable[ServerReply]:
        endpoint = self._open_to_all.get((request.path, request.method)) or self._open_to_all.get((request.path, None))
        return self._search(request, caller) if endpoint is None else endpoint.answer(request, caller)

    async def _search(self, request: ServerRequest, caller: Caller) -> ServerReply:
        if is_preflight(request):
            asked_about = self._find(request, request.headers["Access-Control-Request-Method"])[0]
            if asked_about is not None and asked_about.route.access.cors.enabled:
                return _with_cors(preflight_reply(request, asked_about.route.methods), request, asked_about)
        endpoint, allowed = self._find(request, request.method)
        guard = endpoint or self._least_guarded()
        if guard.login is not None and not await guard.login.accepts(request):
            reply = guard.refuse(401, "the user or the password is missing or wrong", guard.login.challenge)
        elif endpoint is None:
            reply = self._unrouted(request, allowed)
        else:
            reply = await endpoint.answer(request, caller)
        return _with_cors(reply, request, guard)

    def _find(self, request: ServerRequest, method: str) -> tuple[_Endpoint | None, list[str]]:
        """Gives the endpoint and sets the request's parameters, or else gives the methods that its path allows."""
        allowed: list[str] = []
        for path, endpoint in self._routes:
            if (parameters := path.match(request.raw_path)) is not None:
                if not endpoint.route.methods or method in endpoint.route.methods:
                    request.parameters = parameters
                    return endpoint, []
                allowed += endpoint.route.methods
        return None, allowed

    def _least_guarded(self) -> _Endpoint:
        """The server's own pages need a login only if every route does."""
        return min((endpoint for _, endpoint in self._routes), key=lambda endpoint: endpoint.login is not None)

    def _unrouted(self, request: ServerRequest, allowed: list[str]) -> ServerReply:
        endpoints = [endpoint for _, endpoint in self._routes]
        if request.path in metrics.PATHS and (page := endpoints[0].metrics_page):
            return ServerReply(200, page(), (("content-type", metrics.CONTENT_TYPE),))
        if request.path == "/ready" and any(endpoint.stopping for endpoint in endpoints):
            return endpoints[0].refuse_for_now("the server is stopping")
        if request.path == "/ready" and (reason := endpoints[0].why_not_ready()):
            return endpoints[0].refuse_for_now(reason)
        if request.path in ("/ready", "/ping"):
            return ServerReply(200, b"OK\n")
        if allowed:
            return endpoints[0].refuse(405, f"{request.method} is not allowed here", ("allow", ", ".join(allowed)))
        return endpoints[0].refuse(404, "nothing is served at this path")


def _with_cors(reply: ServerReply, request: ServerRequest, endpoint: _Endpoint) -> ServerReply:
    """A header that the flow has set itself is left as it is, since a browser refuses two origins."""
    cors = endpoint.route.access.cors
    if not cors.enabled:
        return reply
    own = {name.lower() for name, _ in reply.headers} - {"vary"}
    added = [header for header in cors_headers(cors, request) if header[0] not in own]
    return replace(reply, headers=(*reply.headers, *added))
