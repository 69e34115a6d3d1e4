"""Makes HTTP calls. Each attempt and redirect waits for its service's limiter, and counts there only while open."""

from __future__ import annotations

from asyncio import CancelledError, Future, wait_for
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.secrets import has_stale_secrets, mask
from fanfold.base.sources import Reads
from fanfold.connectors.http.codings import codings_of, decoded
from fanfold.connectors.http.outgoing import Transport, name_of, origin_of, outgoing
from fanfold.connectors.http.redirects import REDIRECTS, Redirects
from fanfold.connectors.http.renewal import Renewal
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.connectors.http.timeouts import Timeouts
from fanfold.connectors.http.tokens import tokens_in
from fanfold.formats.text import stream_in_utf8, text_charset
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import RateLimiter, ServiceLimiter, limiter_for, limiters_of
from fanfold.runtime.retries import Attempts, ConnectTimeout, PermanentError, retry_after_seconds
from fanfold.runtime.services import ServiceCall
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from fanfold.connectors.http.signing import Signer, Tokens

_BUSY = frozenset({429, 503})
_UNAUTHORISED = (401, 403)
_EXCERPT_BYTES = 200
_Opened = list[tuple[Future[HttpReply], AsyncIterator[bytes]]]
"""What `Transport.open` gave for the reply whose body is still to be read."""


class HttpCaller:
    """A session's HTTP client."""

    def __init__(self, session: Session, transport: Transport, *, fetches_tokens: bool = True) -> None:
        self._session, self._transport, self._fetches_tokens = session, transport, fetches_tokens
        self._tokens: Tokens | None = None
        self._limiters = limiters_of(session)
        self._timeouts = Timeouts(session.clock)

    @cached_property
    def _renewal(self) -> Renewal:
        return Renewal(self._session.resource(Reads, Reads), self.send)

    async def aclose(self) -> None:
        if self._tokens is not None:
            await self._tokens.aclose()
        self._timeouts.close()
        self._transport.close()

    async def send(self, request: HttpRequest, call: Call | None = None) -> HttpReply:
        options, limiter = request.options, self._limiters[origin_of(request.url).service]
        on_outage = call.site.on_outage if call is not None else "ignore"
        attempt = self._attempt_with_renewal if call is not None and has_stale_secrets() else self._attempt
        failure, after = None, limiter.breaker.failures
        if limiter.breaker.opened_at is None:  # Nearly every call succeeds at once, and need not pay for retries.
            try:
                result = await attempt(request, call)
            except Exception as error:
                failure = error
            else:
                if on_outage != "ignore":
                    limiter.note_answer(after)
                return result
        attempts = Attempts(options.retry, self._session.clock)
        service_call = ServiceCall(limiter, attempts, call, on_outage, options.fail_on_status)
        try:
            return await service_call.run(partial(attempt, request, call), failure, after)
        except ItemError as error:
            error.attempts = attempts.number
            reply: HttpReply | None = vars(error).pop("reply", None)  # A stored failure must not keep the body.
            if reply is None or options.fail_on_status:
                raise
            return reply

    def exchange(self, request: HttpRequest, call: Call, limiter: RateLimiter) -> Awaitable[HttpReply]:
        """Makes one attempt under a further limit, and gives the reply whatever its status."""
        return self._exchange(request, call, None, None, limiter)

    @asynccontextmanager
    async def open(self, request: HttpRequest) -> AsyncIterator[tuple[HttpReply, AsyncIterator[bytes]]]:
        """Makes one attempt, and gives the reply with its body as it arrives, undecoded.

        The timeout and the slot cover only the wait for its headers.
        """
        opened: _Opened = []
        try:
            reply = await self._attempt(request, None, opened)
            yield reply, opened[0][1]
        finally:
            self._close(opened)

    @asynccontextmanager
    async def stream(self, request: HttpRequest) -> AsyncIterator[AsyncIterator[bytes]]:
        """Gives the decoded body of a reply as it arrives."""
        async with self.open(request) as (reply, chunks), AsyncExitStack() as decoding:
            if codings := codings_of(reply["headers"]):
                from fanfold.connectors.sync_reader import transform_async

                chunks = await decoding.enter_async_context(
                    aclosing(transform_async(partial(decoded, codings), chunks))
                )
            charset = text_charset(reply["headers"].get("content-type"))
            yield stream_in_utf8(chunks, charset) if charset else chunks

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

    async def _attempt(self, request: HttpRequest, call: Call | None, opened: _Opened | None = None) -> HttpReply:
        exchange = self._exchange if request.options.auth is None else self._signed_exchange
        reply = await exchange(request, call, opened)
        if reply["status"] in REDIRECTS and request.options.redirects:
            redirects = Redirects(request)
            while hop := redirects.after(reply):
                reply = await exchange(hop, call, opened)
        if reply["status"] not in request.options.accept:
            raise refusal(request, reply)
        if tokens := tokens_in(request.url, reply):
            self._renewal.note_tokens(request, tokens)
        return reply

    async def _signed_exchange(self, request: HttpRequest, call: Call | None, opened: _Opened | None) -> HttpReply:
        """After a 401, the request is sent once more with a new token."""
        from fanfold.connectors.http.signing import Signer, Tokens

        self._tokens = self._tokens or Tokens(self._session, self._unlimited_exchange if self._fetches_tokens else None)
        signer = Signer(self._tokens)
        reply = await self._exchange(request, call, opened, signer)
        if reply["status"] == 401 and signer.discard_tokens():
            reply = await self._exchange(request, call, opened, signer)
        return signer.without_tokens(reply)

    async def _unlimited_exchange(self, request: HttpRequest) -> HttpReply:
        awaited = self._transport.send(outgoing(request, origin_of(request.url), None))
        try:
            return await wait_for(awaited, request.options.timeout)
        except TimeoutError:
            raise self._timed_out(request, awaited) from None
        finally:
            self._transport.abandon(awaited)

    async def _exchange(
        self,
        request: HttpRequest,
        call: Call | None,
        opened: _Opened | None,
        signer: Signer | None = None,
        limiter: RateLimiter | None = None,
    ) -> HttpReply:
        """One request and its reply. With `opened`, the body is left there unread."""
        options, origin = request.options, origin_of(request.url)
        service_limiter = self._limiters[origin.service]
        limiter = limiter_for(self._session, options.rate_limit) if options.rate_limit else limiter
        if not service_limiter.try_enter(limiter):
            await service_limiter.enter(limiter, call)
        try:
            signed = request if signer is None else await signer.sign(request)
            sent = outgoing(signed, origin, None if call is None else call.idempotency_key)
            if opened is None:
                awaited = self._transport.send(sent)
            else:
                self._close(opened)
                opened.append(self._transport.open(sent))
                awaited = opened[0][0]
            watch = self._timeouts.start(options.timeout, awaited)
            try:
                reply = await awaited
            except BaseException as error:
                is_late = isinstance(error, CancelledError) and watch.timed_out()
                timeout = self._timed_out(request, awaited) if is_late else None
                self._transport.abandon(awaited)
                if timeout is not None:
                    raise timeout from None
                raise
            finally:
                watch.end()
            if reply["status"] in _BUSY:
                _pause(service_limiter, reply["headers"])
            return reply
        finally:
            service_limiter.leave()

    def _close(self, opened: _Opened) -> None:
        while opened:
            self._transport.abandon(opened.pop()[0])

    def _timed_out(self, request: HttpRequest, awaited: Future[HttpReply]) -> ItemError:
        error = ConnectTimeout if self._transport.is_connecting(awaited) else ItemError
        return error(f"{name_of(request)} timed out after {request.options.timeout:g} s", kind="timeout")


def _asked_wait(headers: dict[str, str]) -> float | None:
    if "retry-after-ms" in headers and (milliseconds := headers["retry-after-ms"]).isdecimal():
        return float(milliseconds) / 1000
    return retry_after_seconds(headers["retry-after"]) if "retry-after" in headers else None


def _pause(service_limiter: ServiceLimiter, headers: dict[str, str]) -> None:
    seconds = _asked_wait(headers)
    if seconds and seconds <= limits.LONGEST_RETRY_AFTER_SECONDS:
        service_limiter.pause(seconds)


def refusal(request: HttpRequest, reply: HttpReply) -> ItemError:
    """Makes the error for a status that is not accepted. It carries the reply, and the wait that this asks for."""
    status, asked = reply["status"], _asked_wait(reply["headers"])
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
