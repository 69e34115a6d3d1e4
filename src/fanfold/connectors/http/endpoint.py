"""Serves one route: admits a request, reads its body, runs it through the flow and replies with the outcome."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator
from math import ceil

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.addresses import LOOPBACK
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import keep_passing_credential, mask
from fanfold.connectors.http.asgi import Caller
from fanfold.connectors.http.decoding import CODINGS, decoded
from fanfold.connectors.http.guards import Login
from fanfold.connectors.http.listener import Listener
from fanfold.connectors.http.routes import RouteHandler, ServerReply, ServerRequest, address_of
from fanfold.connectors.http.timeouts import Timeouts, Watch
from fanfold.connectors.http.urls import check_header
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.limiters import limiter_for
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Receipt
from fanfold.runtime.services import ServiceUnavailable
from fanfold.runtime.tally import cause_of

_MOST_BODY_BYTES_HELD = 64 * limits.MIB
"""Over all of a route's open requests; a lone request may have more. Parsed, they take several times that."""
_BODY_SECONDS = 60
"""For a body to arrive on a route without a timeout, so that a silent client gives up its place."""
_OVERLOADED = "too many requests are in flight"


class _Refused(ItemError):
    def __init__(self, status: int, message: str, *headers: tuple[str, str]) -> None:
        super().__init__(message, kind="input", status=status)
        self.headers = headers


def _keep_credentials(request: ServerRequest) -> None:
    """A flow may quote them in an error or a log."""
    for given in (request.headers, request.query()) if request.raw_query else (request.headers,):
        for name in filter(is_credential_name, given):
            keep_passing_credential(name, given[name])


class Endpoint:
    def __init__(self, server: RouteHandler, feed: Feed, status: ConnectionStatus) -> None:
        self.route, self.stopping, self._status = server.route, False, status
        self.metrics_page, self.why_not_ready = feed.session.metrics_page, feed.session.why_not_ready
        self.login = Login(self.route.access.basic_auth) if self.route.access.basic_auth.enabled else None
        self._server, self._feed = server, feed
        self._timeouts = Timeouts(feed.session.clock)
        self._limiter = limiter_for(feed.session, self.route.rate_limit) if self.route.rate_limit else None
        self._open: dict[Caller, int] = {}
        """The requests in flight, each with the bytes of body that it holds."""
        self._bytes_held = 0
        self._stopped, self._drained = asyncio.Event(), asyncio.Event()
        self._abort: Abort | None = None

    async def serve(self) -> None:
        session = self._feed.session
        host, port = address_of(self.route, session.options.listen)
        listener = session.resource((Listener, host, port), lambda: Listener(host, port, self.route.access))
        listener.add(self)
        self._status.note_up()
        session.addresses.append(f"{listener.url}{self.route.path}")
        reach = " (this machine only; --listen 0.0.0.0:PORT opens it to others)" if host == LOOPBACK else ""
        log("info", f"listening on {listener.url}{self.route.path}{reach}")
        try:
            await self._stopped.wait()
            await self._drain()
        finally:
            self.stopping = True
            for caller in self._open:
                caller.task.cancel()
            await self._drain()
            self._timeouts.close()
        if self._abort is not None:
            raise self._abort

    def stop(self) -> None:
        self.stopping = True
        self._stopped.set()

    async def _drain(self) -> None:
        if self._open:
            await self._drained.wait()

    def refuse(self, status: int, message: str, *headers: tuple[str, str]) -> ServerReply:
        self._feed.session.recorder.note_refusal(status, message)
        reply = self._server.refusal(status, mask(message))
        return replace(reply, headers=(*reply.headers, *headers))

    def refuse_for_now(self, message: str, status: int = 503, seconds: float = 1) -> ServerReply:
        return self.refuse(status, message, ("retry-after", str(ceil(seconds))))

    async def answer(self, request: ServerRequest, caller: Caller) -> ServerReply:
        if (refusal := self._turn_away(request)) is not None:
            return refusal
        self._open[caller] = 0
        _keep_credentials(request)
        watch = self._timeouts.start(self.route.timeout or _BODY_SECONDS, caller.task)
        if self.route.cancel_on_disconnect:
            caller.cancel_if_lost(True)
        try:
            is_coded = self.route.decodes and _take_coding(request)
            if self.route.stream:
                request.chunks = self._body(caller, is_coded)
            else:
                request.body = await self._read(caller, is_coded, watch)
            if not self.route.timeout:
                watch.end()
            try:
                records = await self._server.records(request, self._feed)
            except ItemError as error:
                raise error if isinstance(error, _Refused) else _Refused(400, error.message) from None
            return self._reply(request, await self._feed.request(records))
        except (Exception, Abort, asyncio.CancelledError) as error:
            return self._answer_failure(request, error, watch)
        finally:
            if self.route.cancel_on_disconnect:
                caller.cancel_if_lost(False)
            watch.end()
            self._bytes_held -= self._open.pop(caller)
            if self.stopping and not self._open:
                self._drained.set()

    def _turn_away(self, request: ServerRequest) -> ServerReply | None:
        route = self.route
        if self.stopping:
            return self.refuse_for_now("the server is stopping")
        if route.max_body is not None and int(request.headers.get("Content-Length", 0)) > route.max_body:
            return self.refuse(413, self._too_large())
        if len(self._open) >= route.max_in_flight:
            return self.refuse_for_now(_OVERLOADED)
        if self._limiter is not None:
            now = self._feed.session.clock.now()
            if self._limiter.next_turn() > now:
                return self.refuse_for_now("the rate limit is reached", 429, self._limiter.next_turn() - now)
            self._limiter.reserve(now)
        return None

    def _reply(self, request: ServerRequest, receipt: Receipt) -> ServerReply:
        if isinstance(receipt.error, _Refused):
            raise receipt.error
        reply = self._server.reply(receipt)
        if receipt.error is not None:
            self._log_failure(request, reply.status, receipt.error)
        for name, value in reply.headers:
            check_header(name, value)
        if not 200 <= reply.status <= 599:
            raise ValueError(f"{reply.status} is not a status that a reply can have")
        return reply

    def _answer_failure(self, request: ServerRequest, error: BaseException, watch: Watch) -> ServerReply:
        if isinstance(error, _Refused):
            assert error.status is not None
            if error.status == 503:
                return self.refuse_for_now(error.message)
            return self.refuse(error.status, str(error), *error.headers)
        if isinstance(error, asyncio.CancelledError) and watch.expired:
            message = f"no confirmation within the timeout of {self.route.timeout:g} s"
            self._log_failure(request, 504, message)
            return self.refuse(504, message)
        if isinstance(error, ServiceUnavailable):
            self._log_failure(request, 503, error)
            return self.refuse_for_now("a service that the flow calls is unavailable")
        if isinstance(error, asyncio.CancelledError | Interrupted):
            return self.refuse_for_now("the server is stopping")
        self._log_failure(request, 500, error)
        if isinstance(error, Abort):
            self._abort = self._abort or error
            self.stop()
        return self.refuse(500, "the request could not be completed; the server's log says why")

    async def _read(self, caller: Caller, is_coded: bool, watch: Watch) -> bytes:
        try:
            first = b"" if is_coded else self._hold(_unbroken(await caller.next_chunk()), caller)
            if not caller.has_more:  # As is usual.
                return first
            return b"".join([first, *[self._hold(chunk, caller) async for chunk in self._body(caller, is_coded)]])
        except asyncio.CancelledError:
            if watch.expired:
                raise _Refused(408, "the body did not arrive in time") from None
            raise

    def _hold(self, chunk: bytes, caller: Caller) -> bytes:
        size = self._open[caller] = self._open[caller] + len(chunk)
        self._bytes_held += len(chunk)
        self._check_size(size)
        if self._bytes_held > _MOST_BODY_BYTES_HELD and self._bytes_held > size:
            raise _Refused(503, _OVERLOADED)
        return chunk

    def _body(self, caller: Caller, is_coded: bool) -> AsyncIterator[bytes]:
        chunks = self._limited(_chunks(caller))
        return self._limited(_decoded(chunks)) if is_coded else chunks

    async def _limited(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks:
            size += len(chunk)
            self._check_size(size)
            yield chunk

    def _check_size(self, size: int) -> None:
        if self.route.max_body is not None and size > self.route.max_body:
            raise _Refused(413, self._too_large())

    def _too_large(self) -> str:
        return f"the body is over the limit of {self.route.max_body:,} bytes"

    def _log_failure(self, request: ServerRequest, status: int, cause: object) -> None:
        error = cause if isinstance(cause, ItemError) else ItemError(str(cause))
        path = request.path[:200].encode("unicode_escape").decode()
        message, fields = f"{request.method} {path} was answered with {status}: {error}", {"step": error.step}
        log_failure = self._feed.session.failure_log
        log_failure(cause_of(error), "error" if status >= 500 else "warning", message, fields if error.step else None)


def _take_coding(request: ServerRequest) -> bool:
    """Says whether the body must be decoded, and removes the headers that will then be wrong."""
    coding = request.headers.get("Content-Encoding", "").lower()
    if coding in ("", "identity"):
        return False
    if coding not in CODINGS:
        raise _Refused(415, f"a body in `{coding[:40]}` cannot be decoded", ("accept-encoding", "gzip, deflate"))
    del request.headers["Content-Encoding"]
    request.headers.pop("Content-Length", None)
    return True


def _unbroken(chunk: bytes | None) -> bytes:
    if chunk is None:
        raise _Refused(400, "the body broke off before its end")
    return chunk


async def _chunks(caller: Caller) -> AsyncIterator[bytes]:
    while caller.has_more:
        if chunk := _unbroken(await caller.next_chunk()):
            yield chunk


async def _decoded(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    try:
        async for piece in decoded(chunks):
            yield piece
    except zlib.error as error:
        raise _Refused(400, f"the body cannot be decoded as its `Content-Encoding` says: {error}") from None
