"""Sends one request and reads its reply. Callbacks drive it, so that the waiting item is woken only once."""

from __future__ import annotations

from asyncio import Future, ensure_future
from collections.abc import AsyncIterator
from typing import Any

from msgspec import Struct
from pyqwest import Headers, HTTPHeaderName, Response

from fanfold.base import limits
from fanfold.connectors.http.outgoing import name_of, outgoing
from fanfold.connectors.http.pool import TRANSPORT_ERRORS, HttpPool, transport_error
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import ServiceLimiter
from fanfold.runtime.owned import cancel_all
from fanfold.runtime.retries import PermanentError, retry_after_seconds

_BUSY = frozenset({429, 503})


class HttpExchange(Struct, eq=False):
    """One request in flight. A caller that gets no reply from `done`, or stops waiting for one, must call `abandon`."""

    request: HttpRequest
    call: Call | None
    service: str
    credentials: str | None
    service_limiter: ServiceLimiter
    opened: list[Response] | None
    """If given, an accepted response is put here unread."""
    done: Future[HttpReply]
    _step: Any = None
    """The transport's future that is waited for."""
    _reading: _Reading | None = None

    def start(self, pool: HttpPool, key: str | None) -> None:
        if self.done.done():
            return
        try:
            sent = outgoing(self.request, key, self.credentials)
            self._step = pool.transport(self.service, self.service_limiter.open, self.request.options).execute(sent)
            self._step.add_done_callback(self._on_head)
        except BaseException as error:
            self._fail(error)

    async def abandon(self) -> None:
        """An error's traceback would otherwise keep the socket open."""
        step, reading, self._step, self._reading = self._step, self._reading, None, None
        if step is not None:
            await cancel_all([step])
        if reading is not None:
            await reading.response.aclose()

    def _on_head(self, step: Future[Response]) -> None:
        if self.done.done():
            return
        try:
            response, options = step.result(), self.request.options
            status, received = response.status, response.headers
            headers = _reply_headers(received, options.reply_headers or status >= 300)
            if status in _BUSY:
                _pause(self.service_limiter, headers)
            reply: HttpReply = {"status": status, "headers": headers, "body": b""}
            if self.opened is not None and status in options.accept:
                self.opened.append(response)
                self.done.set_result(reply)
                return
            declared = received.get(HTTPHeaderName.CONTENT_LENGTH)
            expected = int(declared) if declared and declared.isdigit() and self.request.method != "HEAD" else None
            self._reading = _Reading(response, response.content, reply, expected, [])
            self._read_on(self._reading)
        except BaseException as error:
            self._fail(error)

    def _on_chunk(self, step: Future[bytes]) -> None:
        if self.done.done():
            return
        reading = self._reading
        assert reading is not None
        try:
            # Raising the end of the body would tie this frame, and so the reply, into a cycle with the future.
            if isinstance(step.exception(), StopAsyncIteration):
                reading.expected = reading.size
            else:
                reading.chunks.append(chunk := step.result())
                reading.size += len(chunk)
            self._read_on(reading)
        except BaseException as error:
            self._fail(error)

    def _read_on(self, reading: _Reading) -> None:
        """Stops at the declared length, which saves asking the transport's thread for the end of the body."""
        if reading.size == reading.expected:
            reading.reply["body"] = b"".join(reading.chunks)
            self._step = self._reading = None
            self.done.set_result(reading.reply)
        elif reading.size > limits.RESPONSE_BYTES or (reading.expected or 0) > limits.RESPONSE_BYTES:
            limit = limits.named("response size", limits.RESPONSE_BYTES)
            self._fail(PermanentError(f"the reply to {name_of(self.request)} is over {limit}", kind="http"))
        else:
            self._step = ensure_future(reading.content.__anext__())
            self._step.add_done_callback(self._on_chunk)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, TRANSPORT_ERRORS):
            error.__traceback__ = None  # It would form a cycle that holds the request and what has arrived.
            error = transport_error(name_of(self.request), error)
        self.done.set_exception(error)


class _Reading(Struct):
    response: Response
    content: AsyncIterator[Any]
    reply: HttpReply
    expected: int | None
    chunks: list[bytes]
    size: int = 0


def asked_wait(headers: dict[str, str]) -> float | None:
    return retry_after_seconds(headers["retry-after"]) if "retry-after" in headers else None


def _pause(service_limiter: ServiceLimiter, headers: dict[str, str]) -> None:
    seconds = asked_wait(headers)
    if seconds and seconds <= limits.LONGEST_RETRY_AFTER_SECONDS:
        service_limiter.pause(seconds)


def _reply_headers(headers: Headers, everything: bool) -> dict[str, str]:
    if everything:
        return {name: ", ".join(headers.getall(name)) for name in headers}
    content_type = headers.get(HTTPHeaderName.CONTENT_TYPE)
    return {} if content_type is None else {"content-type": content_type}
