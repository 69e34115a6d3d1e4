"""Makes HTTP calls. Each attempt and redirect waits for its service's limiter, and counts there only while open."""

from __future__ import annotations

import re
from asyncio import CancelledError, get_running_loop
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, lru_cache, partial
from urllib.parse import unquote, urljoin, urlsplit

from msgspec.structs import replace
from pyqwest import Response

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.secrets import has_stale_secrets, mask
from fanfold.base.sources import Reads
from fanfold.connectors.http.exchange import HttpExchange, asked_wait
from fanfold.connectors.http.outgoing import name_of
from fanfold.connectors.http.pool import TRANSPORT_ERRORS, HttpPool, transport_error
from fanfold.connectors.http.renewal import Renewal
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.connectors.http.timeouts import Timeouts
from fanfold.connectors.http.tokens import tokens_in
from fanfold.connectors.http.urls import basic_auth
from fanfold.formats.text import stream_in_utf8, text_charset
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import limiter_for, limiters_of
from fanfold.runtime.retries import Attempts, PermanentError, retry
from fanfold.runtime.session import Session

_ORIGIN = re.compile(r"[^/]*//[^/\\?#]*|")
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_UNAUTHORISED = (401, 403)
_FOR_ANY_HOST = frozenset({"accept", "accept-language", "content-type", "content-encoding", "user-agent"})
"""Any other header may be a credential, whatever it is called."""
_EXCERPT_BYTES = 200


class HttpCaller:
    """A session's HTTP client."""

    def __init__(self, session: Session, pool: HttpPool | None = None) -> None:
        self._session = session
        self._limiters = limiters_of(session)
        self._pool = pool or HttpPool(self._limiters.most_open)
        self._timeouts = Timeouts(session.clock)
        self._loop = get_running_loop()
        self._unstarted: list[HttpExchange] = []

    @cached_property
    def _renewal(self) -> Renewal:
        return Renewal(self._session.resource(Reads, Reads), self.send)

    async def aclose(self) -> None:
        self._timeouts.close()
        self._pool.close()

    async def send(self, request: HttpRequest, call: Call | None = None) -> HttpReply:
        session, options = self._session, request.options
        attempts = Attempts(options.retry, session.clock)
        attempt = self._attempt_with_renewal if call is not None and has_stale_secrets() else self._attempt
        try:
            return await retry(partial(attempt, request, call), attempts, session.back_off)
        except ItemError as error:
            error.attempts = attempts.number
            reply: HttpReply | None = vars(error).pop("reply", None)  # A stored failure must not keep the body.
            if reply is None or options.fail_on_status:
                raise
            return reply

    async def _attempt_with_renewal(self, request: HttpRequest, call: Call | None) -> HttpReply:
        request = await self._renewal.renewed(request)
        try:
            return await self._attempt(request, call)
        except ItemError as error:
            if error.status not in _UNAUTHORISED:
                raise
            if (renewed := await self._renewal.renewed(request, was_refused=True)) == request:
                raise
        return await self._attempt(renewed, call)

    async def _attempt(self, request: HttpRequest, call: Call | None) -> HttpReply:
        reply = await self._exchange(request, call)
        if reply["status"] in _REDIRECTS and request.options.redirects:
            reply = await self._follow(request, reply, call)
        if reply["status"] not in request.options.accept:
            raise _refusal(request, reply)
        if tokens := tokens_in(request.url, reply):
            self._renewal.note_tokens(request, tokens)
        return reply

    @asynccontextmanager
    async def stream(self, request: HttpRequest) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a reply as it arrives. The timeout and the slot cover only the wait for its headers."""
        opened: list[Response] = []
        try:
            reply = await self._exchange(request, None, opened)
            if request.options.redirects:
                reply = await self._follow(request, reply, None, opened)
            if not opened:
                raise _refusal(request, reply)
            chunks, charset = _chunks(request, opened[0]), text_charset(reply["headers"].get("content-type"))
            yield stream_in_utf8(chunks, charset) if charset else chunks
        finally:
            for response in opened:
                await response.aclose()

    async def _follow(
        self, request: HttpRequest, reply: HttpReply, call: Call | None, opened: list[Response] | None = None
    ) -> HttpReply:
        hop, left = request, request.options.redirects
        while reply["status"] in _REDIRECTS and reply["headers"].get("location"):
            if not left:
                raise PermanentError(
                    f"{name_of(request)} was redirected too often", kind="http", status=reply["status"]
                )
            hop, left = _redirected(hop, reply), left - 1
            reply = await self._exchange(hop, call, opened)
        return reply

    async def _exchange(
        self, request: HttpRequest, call: Call | None, opened: list[Response] | None = None
    ) -> HttpReply:
        """One request and its reply. With `opened`, an accepted response is put there unread."""
        options = request.options
        service, credentials = _service(_ORIGIN.match(request.url)[0])  # type: ignore[index]
        service_limiter = self._limiters[service]
        limiter = limiter_for(self._session, options.rate_limit) if options.rate_limit else None
        if not service_limiter.try_enter(limiter):
            await service_limiter.enter(limiter)
        exchange = HttpExchange(
            request, call, service, credentials, service_limiter, opened, self._loop.create_future()
        )
        watch = self._timeouts.start(options.timeout, exchange.done)
        if not self._unstarted:
            self._loop.call_soon(self._start_all)
        self._unstarted.append(exchange)
        try:
            return await exchange.done
        except BaseException as error:
            await exchange.abandon()
            if isinstance(error, CancelledError) and watch.timed_out():
                raise ItemError(f"{name_of(request)} timed out after {options.timeout:g} s", kind="timeout") from None
            raise
        finally:
            watch.end()
            service_limiter.leave()

    def _start_all(self) -> None:
        """Calls come in bursts. Started one after another, they find the transport's code in the processor's cache."""
        exchanges, self._unstarted = self._unstarted, []
        keys = [None if exchange.call is None else exchange.call.idempotency_key for exchange in exchanges]
        for exchange, key in zip(exchanges, keys, strict=True):
            exchange.start(self._pool, key)


@lru_cache(maxsize=1024)
def _service(origin: str) -> tuple[str, str | None]:
    """The scheme, host and port of a URL's beginning, and an `Authorization` header if it names a user."""
    try:
        parts = urlsplit(origin)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError as error:
        raise PermanentError(f"`{origin[:200]}` is not a valid address: {error}", kind="target") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        found = f", not `{origin[:200]}`" if origin else ""
        raise PermanentError(f"a URL must start with http:// or https:// and a host{found}", kind="target")
    user = None if parts.username is None else basic_auth(unquote(parts.username), unquote(parts.password or ""))
    return f"{parts.scheme}://{parts.hostname}:{port}", user


def _service_of(url: str) -> str:
    return _service(_ORIGIN.match(url)[0])[0]  # type: ignore[index]


async def _chunks(request: HttpRequest, response: Response) -> AsyncIterator[bytes]:
    try:
        async for chunk in response.content:
            yield bytes(chunk)
    except TRANSPORT_ERRORS as error:
        raise transport_error(name_of(request), error) from None


def _redirected(request: HttpRequest, reply: HttpReply) -> HttpRequest:
    try:
        url = urljoin(request.url, reply["headers"]["location"])
    except ValueError:
        raise PermanentError(f"{name_of(request)} was redirected to an invalid URL", kind="http") from None
    old, new = _service_of(request.url), _service_of(url)
    if new not in (old, re.sub("^http:(.*):80$", r"https:\1:443", old)):
        request = replace(request, headers={n: v for n, v in request.headers.items() if n.lower() in _FOR_ANY_HOST})
    if (reply["status"] == 303 and request.method != "HEAD") or (reply["status"] < 303 and request.method == "POST"):
        headers = {name: value for name, value in request.headers.items() if not name.lower().startswith("content-")}
        request = replace(request, method="GET", headers=headers, body=None)
    return replace(request, url=url)


def _refusal(request: HttpRequest, reply: HttpReply) -> ItemError:
    """Makes the error for a status that is not accepted. It carries the reply, and the wait that this asks for."""
    status, asked = reply["status"], asked_wait(reply["headers"])
    message = f"{name_of(request)} answered {status}"
    if asked is not None and asked > limits.LONGEST_RETRY_AFTER_SECONDS:
        message += f" with a Retry-After of {asked:.0f} s, over the limit of {limits.LONGEST_RETRY_AFTER_SECONDS} s"
        error: ItemError = PermanentError(message, kind="http", status=status)
    else:
        excerpt = _excerpt(reply["body"])
        error = ItemError(f"{message}: {excerpt}" if excerpt else message, kind="http", status=status)
    vars(error).update(reply=reply, retry_after=asked)
    return error


def _excerpt(body: bytes) -> str:
    """Masking comes before cutting, which could leave half a secret."""
    text = mask(body[: 32 * _EXCERPT_BYTES].decode(errors="replace"))[:_EXCERPT_BYTES]
    return "".join(filter(str.isprintable, " ".join(text.split())))
