"""One route at work: admits a request, reads its body, runs it through the flow and answers for the outcome."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from math import ceil
from typing import Any

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.addresses import LOOPBACK
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.base.secrets import mask
from fanfold.connectors.http.listener import Listener, Scope, check_reply, send_reply
from fanfold.connectors.http.server import HttpServer, Reply, ServerRequest, address_of
from fanfold.connectors.http.timeouts import Timeouts, Watch
from fanfold.runtime.gates import limiter_for
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed
from fanfold.runtime.tally import cause_of

_MOST_BODY_BYTES_HELD = 64 * limits.MIB
"""Over all of a route's open requests; a lone request may have more. Parsed, they take several times that."""
_BODY_SECONDS = 60
"""For a body to arrive on a route without a timeout, so that a silent client gives up its place."""
_OVERLOADED = "too many requests are in flight"


class _Refused(ItemError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, kind="input", status=status)


class Endpoint:
    def __init__(self, server: HttpServer, feed: Feed) -> None:
        self.route, self.listening, self.stopping = server.route, False, False
        self.metrics_page = feed.session.metrics_page
        self._server, self._feed = server, feed
        self._timeouts = Timeouts(feed.session.clock)
        self._limiter = limiter_for(feed.session, self.route.rate_limit) if self.route.rate_limit else None
        self._open: dict[asyncio.Task[Any], int] = {}
        """Requests in flight, each with the bytes of body that it holds."""
        self._bytes_held = 0
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        self._abort: Abort | None = None

    async def serve(self) -> None:
        session = self._feed.session
        host, port = address_of(self.route, session.options.listen)
        listener = session.resource((Listener, host, port), lambda: Listener(host, port))
        listener.add(self)
        self.listening = True
        reach = " (this machine only; --listen 0.0.0.0:PORT opens it to others)" if host == LOOPBACK else ""
        log("info", f"listening on {listener.url}{self.route.path}{reach}")
        try:
            await self._stopped.wait()
            await self._drain()
        finally:
            self.stopping = True
            for task in self._open:
                task.cancel()
            await self._drain()
            self._timeouts.close()
        if self._abort is not None:
            raise self._abort

    def stop(self) -> None:
        self.stopping = True
        self._stopped.set()

    async def _drain(self) -> None:
        if self._open:
            await asyncio.wait(self._open)

    def refuse(self, status: int, message: str, *headers: tuple[str, str]) -> Reply:
        reply = self._server.refusal(status, mask(message))
        return replace(reply, headers=(*reply.headers, *headers))

    def refuse_for_now(self, message: str, status: int = 503, seconds: float = 1) -> Reply:
        return self.refuse(status, message, ("retry-after", str(ceil(seconds))))

    async def handle(self, scope: Scope, parameters: dict[str, str], receive: Any, send: Any) -> None:
        client = scope["client"][0] if scope["client"] else ""
        request = ServerRequest(
            scope["method"], scope["path"], parameters, scope["query_string"], scope["headers"], client
        )
        reply = self._turn_away(request)
        if reply is not None:
            if request.header(b"expect"):  # The body may never come, so the next request could be taken for it.
                reply = replace(reply, headers=(*reply.headers, ("connection", "close")))
            await send_reply(send, reply)
            return
        task, connection = asyncio.current_task(self._loop), scope["state"]["connection"]
        assert task is not None
        self._open[task] = 0
        watch = self._timeouts.start(self.route.timeout or _BODY_SECONDS)
        watch.future = task
        if self.route.cancel_on_disconnect:
            connection.cancels = task
        try:
            reply = await self._answer(request, connection.arrived_body(scope), receive, watch)
        except (Exception, Abort, asyncio.CancelledError) as error:
            reply = self._answer_failure(request, error, watch)
        finally:
            connection.cancels = None
            watch.end()
            self._bytes_held -= self._open.pop(task)
        await send_reply(send, reply)

    def _turn_away(self, request: ServerRequest) -> Reply | None:
        route = self.route
        if self.stopping:
            return self.refuse_for_now("the server is stopping")
        for name, value in request.raw_headers:
            if name == b"content-length" and route.max_body is not None and int(value) > route.max_body:
                return self.refuse(413, self._too_large())
            if name == b"upgrade" and request.method != "GET":  # uvicorn would pass the request on without its body.
                return self.refuse(400, "a request cannot offer an upgrade; use HTTP/1.1", ("connection", "close"))
        if len(self._open) >= route.max_in_flight:
            return self.refuse_for_now(_OVERLOADED)
        if self._limiter is not None:
            now = self._feed.session.clock.now()
            if self._limiter.next_turn() > now:
                return self.refuse_for_now("the rate limit is reached", 429, self._limiter.next_turn() - now)
            self._limiter.reserve(now)
        return None

    async def _answer(self, request: ServerRequest, arrived: bytes | None, receive: Any, watch: Watch) -> Reply:
        if self.route.stream:
            request.chunks = self._chunks(receive)
        elif arrived is not None:
            request.body = self._hold(arrived, watch.future)
        else:
            request.body = await self._read(receive, watch)
        if not self.route.timeout:
            watch.end()
        try:
            records = await self._server.records(request, self._feed)
        except ItemError as error:
            raise error if isinstance(error, _Refused) else _Refused(400, error.message) from None
        receipt = await self._feed.request(records)
        if isinstance(receipt.error, _Refused):
            raise receipt.error
        reply = self._server.reply(receipt)
        if receipt.error is not None:
            self._log_failure(request, reply.status, receipt.error)
        return check_reply(reply)

    def _answer_failure(self, request: ServerRequest, error: BaseException, watch: Watch) -> Reply:
        if isinstance(error, _Refused):
            assert error.status is not None
            return self.refuse_for_now(error.message) if error.status == 503 else self.refuse(error.status, str(error))
        if isinstance(error, asyncio.CancelledError) and watch.expired:
            message = f"no confirmation within the timeout of {self.route.timeout:g} s"
            self._log_failure(request, 504, message)
            return self.refuse(504, message)
        if isinstance(error, asyncio.CancelledError | Interrupted):
            return self.refuse_for_now("the server is stopping")
        self._log_failure(request, 500, error)
        if isinstance(error, Abort):
            self._abort = self._abort or error
            self.stop()
        return self.refuse(500, "the request could not be completed; the server's log says why")

    async def _read(self, receive: Any, watch: Watch) -> bytes:
        task, chunks = watch.future, []
        try:
            while True:
                message = await receive()
                chunks.append(self._hold(message.get("body"), task))
                if not message["more_body"]:
                    return b"".join(chunks)
        except asyncio.CancelledError:
            if watch.expired:
                raise _Refused(408, "the body did not arrive in time") from None
            raise

    def _hold(self, chunk: bytes | None, task: asyncio.Task[Any]) -> bytes:
        chunk = self._checked(chunk, self._open[task])
        self._open[task] += len(chunk)
        self._bytes_held += len(chunk)
        if self._bytes_held > _MOST_BODY_BYTES_HELD and self._bytes_held > self._open[task]:
            raise _Refused(503, _OVERLOADED)
        return chunk

    async def _chunks(self, receive: Any) -> AsyncIterator[bytes]:
        size, more = 0, True
        while more:
            message = await receive()
            chunk, more = self._checked(message.get("body"), size), message["more_body"]
            size += len(chunk)
            if chunk:
                yield chunk

    def _checked(self, chunk: bytes | None, size_before: int) -> bytes:
        if chunk is None:
            raise _Refused(400, "the client left before the body ended")
        if self.route.max_body is not None and size_before + len(chunk) > self.route.max_body:
            raise _Refused(413, self._too_large())
        return chunk

    def _too_large(self) -> str:
        return f"the body is over the limit of {self.route.max_body:,} bytes"

    def _log_failure(self, request: ServerRequest, status: int, cause: object) -> None:
        error = cause if isinstance(cause, ItemError) else ItemError(str(cause))
        path = request.path[:200].encode("unicode_escape").decode()
        message, fields = f"{request.method} {path} was answered with {status}: {error}", {"step": error.step}
        log_failure = self._feed.session.failure_log
        log_failure(cause_of(error), "error" if status >= 500 else "warning", message, fields if error.step else None)
