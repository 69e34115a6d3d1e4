"""Carries requests over the network with libcurl, which keeps the connections and speaks TLS, HTTP/2 and to proxies."""

from __future__ import annotations

import os
import re
from asyncio import Event, Future, get_running_loop
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache

import pycurl

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.http.auth import Digest
from fanfold.connectors.http.codings import codings_of, decoded
from fanfold.connectors.http.handles import Setup, new_handle, unusable_settings
from fanfold.connectors.http.multi import CurlDriver, Failure
from fanfold.connectors.http.outgoing import Outgoing, name_of
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.formats.compression import in_blocks
from fanfold.runtime.retries import ConnectError, PermanentError

_WITH_LENGTH = frozenset({"POST", "PUT", "PATCH"})
"""These say that their body is empty, since some services answer 411 otherwise."""
_NOT_CONNECTED = (
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_PEER_FAILED_VERIFICATION,
)
_UNUSABLE_SETTINGS = frozenset({pycurl.E_SSL_CERTPROBLEM, pycurl.E_SSL_CACERT_BADFILE})
_LOST_CONNECTION = "the service closed the connection without a reply"
_MOST_SETUPS = 32
_STREAM_BUFFER_BYTES = 4 * limits.BLOCK_BYTES


class CurlTransport:
    def __init__(self, most_open: int) -> None:
        self._loop = get_running_loop()
        self._driver = CurlDriver(2 * most_open, self._on_end)  # Services peak at different times.
        self._idle: dict[tuple[object, ...], list[_Transfer]] = {}
        """By their `Setup`."""
        self._unstarted: dict[Future[HttpReply], Outgoing] = {}
        self._running: dict[pycurl.Curl, _Transfer] = {}
        self._by_reply: dict[Future[HttpReply], _Transfer] = {}

    def send(self, sent: Outgoing) -> Future[HttpReply]:
        reply: Future[HttpReply] = self._loop.create_future()
        if not self._unstarted:
            self._loop.call_soon(self._start_all)
        self._unstarted[reply] = sent
        return reply

    def open(self, sent: Outgoing) -> tuple[Future[HttpReply], AsyncIterator[bytes]]:
        transfer, reply = _Stream(Setup(*_setup_of(sent)), self._driver), self._loop.create_future()
        self._start(transfer, sent, reply)
        self._driver.wake()
        return reply, transfer.chunks()

    def is_connecting(self, reply: Future[HttpReply]) -> bool:
        transfer = self._by_reply.get(reply)
        return transfer is not None and not transfer.curl.getinfo(pycurl.REQUEST_SIZE)

    def abandon(self, reply: Future[HttpReply]) -> None:
        self._unstarted.pop(reply, None)
        if (transfer := self._by_reply.pop(reply, None)) is not None:
            del self._running[transfer.curl]
            self._driver.remove(transfer.curl)
            transfer.curl.close()

    def close(self) -> None:
        for reply in [*self._unstarted, *self._by_reply]:
            self.abandon(reply)
            reply.cancel()
        self._idle.clear()
        self._driver.close()

    def _start_all(self) -> None:
        """Calls come in bursts. Started one after another, they find libcurl's code in the processor's cache."""
        burst, self._unstarted = self._unstarted, {}
        for reply, sent in burst.items():
            if not reply.done():
                try:
                    idle = self._idle.get(setup := _setup_of(sent)) or self._idle_with_one(Setup(*setup))
                    self._start(idle.pop(), sent, reply)
                except (Exception, Abort) as error:
                    reply.set_exception(error)
        self._driver.wake()

    def _idle_with_one(self, setup: Setup) -> list[_Transfer]:
        if setup not in self._idle and len(self._idle) >= _MOST_SETUPS:
            del self._idle[next(iter(self._idle))]
        idle = self._idle.setdefault(setup, [])
        idle.append(_Transfer(setup, idle))
        return idle

    def _start(self, transfer: _Transfer, sent: Outgoing, reply: Future[HttpReply]) -> None:
        transfer.prepare(sent, reply)
        self._running[transfer.curl] = self._by_reply[reply] = transfer
        self._driver.add(transfer.curl)

    def _on_end(self, curl: pycurl.Curl, failure: Failure | None) -> None:
        transfer = self._running[curl]
        if failure is not None and transfer.wants_new_connection(failure):
            self._driver.add(curl)
            self._driver.wake()
        else:
            del self._running[curl], self._by_reply[transfer.reply]
            transfer.end(failure)


def _setup_of(sent: Outgoing) -> tuple:  # type: ignore[type-arg]
    """Gives the fields of a `Setup`, which is too slow to make for every call."""
    request, origin = sent.request, sent.origin
    method, options = request.method, request.options
    has_body = (bool(request.body) and method != "HEAD") or method in _WITH_LENGTH
    digest = (origin.service, options.auth) if type(options.auth) is Digest else None
    return origin.scheme, origin.port, method, has_body, options.tls, options.proxy, digest


class _Transfer:
    """A libcurl handle with the reply that it is reading. One that succeeds goes back among the `idle` ones."""

    sent: Outgoing
    reply: Future[HttpReply]

    def __init__(self, setup: Setup, idle: list[_Transfer]) -> None:
        self.curl = new_handle(setup)
        self._has_body, self._idle = setup.has_body, idle
        self._lines: list[bytes] = []
        self._body = bytearray()
        self._guard: _SendOnce | None = None
        self._is_reconnecting = False
        self.curl.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        self.curl.setopt(pycurl.WRITEFUNCTION, self._body.extend)
        self.curl.setopt(pycurl.MAXFILESIZE_LARGE, 0 if setup.method == "HEAD" else limits.RESPONSE_BYTES)

    def prepare(self, sent: Outgoing, reply: Future[HttpReply]) -> None:
        self.sent, self.reply = sent, reply
        setopt, headers = self.curl.setopt, [*sent.headers.values()]
        if self._has_body:
            body = sent.request.body or b""
            setopt(pycurl.POSTFIELDS, body)
            if "content-type" not in sent.headers:
                headers.append("Content-Type:")  # This takes libcurl's own header away.
            if len(body) > limits.BLOCK_BYTES:
                headers.append("Expect:")  # With a large body, libcurl would wait a second for a `100 Continue`.
        setopt(pycurl.URL, sent.url)
        setopt(pycurl.HTTPHEADER, headers or ["Expect:"])  # An empty list would leave the last one in place.
        if not sent.may_repeat:
            self._guard = _SendOnce(self._lines)
            setopt(pycurl.PREREQFUNCTION, self._guard)
        elif self._guard is not None:
            self._guard = None
            self.curl.unsetopt(pycurl.PREREQFUNCTION)

    def wants_new_connection(self, failure: Failure) -> bool:
        """libcurl gives up after five stale connections, though the pool may hold many more."""
        if self._is_reconnecting or self._guard is not None or not failure[1].startswith("Connection died"):
            return False
        self._is_reconnecting = True
        self.curl.setopt(pycurl.FRESH_CONNECT, True)
        return True

    def end(self, failure: Failure | None) -> None:
        if not self.reply.done():
            try:
                if failure is not None:
                    raise self._error(*failure)
                self.reply.set_result(self._whole_reply())
            except (Exception, Abort) as error:
                error.__context__ = None  # Its traceback, like this one's, would hold on to the body.
                self.reply.set_exception(error.with_traceback(None))
        if failure is not None or self._is_reconnecting:
            self.curl.close()
            return
        if len(self.sent.request.body or b"") > limits.BLOCK_BYTES:
            self.curl.setopt(pycurl.POSTFIELDS, b"")
        del self.sent, self.reply, self._lines[:], self._body[:]
        self._idle.append(self)

    def _whole_reply(self) -> HttpReply:
        request, head = self.sent.request, b"".join(self._lines)
        status, body = self.curl.getinfo(pycurl.RESPONSE_CODE), bytes(self._body)
        if status < 300 and not request.options.reply_headers and head.lower().find(b"content-encoding") < 0:
            content_type = self.curl.getinfo_raw(pycurl.CONTENT_TYPE)
            headers = {"content-type": _text(content_type)} if content_type else {}
            return {"status": status, "headers": headers, "body": body}
        headers = _headers_in(self._lines)
        if codings := codings_of(headers):
            body = _decoded_body(request, codings, body)
            del headers["content-encoding"]
            headers.pop("content-length", None)
        return {"status": status, "headers": headers, "body": body}

    def _error(self, code: int, message: str) -> BaseException:
        request = self.sent.request
        if code == pycurl.E_FILESIZE_EXCEEDED:
            return _too_large(request)
        if code in _UNUSABLE_SETTINGS:
            return unusable_settings(message)
        if code == pycurl.E_URL_MALFORMAT:
            return PermanentError(f"{name_of(request)} cannot be sent: {message}", kind="target")
        kind = "timeout" if code == pycurl.E_OPERATION_TIMEDOUT else "target"
        error = ConnectError if code in _NOT_CONNECTED else ItemError
        return error(f"{name_of(request)} failed: {self._cause(code, message)}", kind=kind)

    def _cause(self, code: int, message: str) -> str:
        """libcurl's messages hold times, which would make every failure a cause of its own."""
        if code in (pycurl.E_GOT_NOTHING, pycurl.E_ABORTED_BY_CALLBACK):
            return _LOST_CONNECTION
        if code == pycurl.E_PARTIAL_FILE:
            return f"the reply is truncated at byte {self.curl.getinfo(pycurl.SIZE_DOWNLOAD_T):,}"
        if code == pycurl.E_COULDNT_CONNECT and (number := self.curl.getinfo(pycurl.OS_ERRNO)):
            return f"cannot connect{' to the proxy' * ('proxy' in message)}: {os.strerror(number)}"
        return re.sub(r" after \d+ m\w+", "", message)


class _SendOnce:
    """libcurl calls this before it sends a request. It would send any again if a reused connection gave no reply."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines, self._lines_before, self._has_sent = lines, 0, False

    def __call__(self, *_: object) -> int:
        is_unanswered = self._has_sent and len(self._lines) == self._lines_before
        self._lines_before, self._has_sent = len(self._lines), True
        verdict: int = pycurl.PREREQFUNC_ABORT if is_unanswered else pycurl.PREREQFUNC_OK
        return verdict


class _Stream(_Transfer):
    """Hands a body on as it arrives, and pauses the transfer while its reader is behind."""

    def __init__(self, setup: Setup, driver: CurlDriver) -> None:
        super().__init__(setup, [])
        self._driver, self._arrived = driver, Event()
        self._is_paused = self._has_ended = False
        self._broken: BaseException | None = None
        self.curl.setopt(pycurl.HEADERFUNCTION, self._on_line)
        self.curl.setopt(pycurl.WRITEFUNCTION, self._on_chunk)
        self.curl.setopt(pycurl.MAXFILESIZE_LARGE, 0)

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._body or not self._has_ended:
            await self._arrived.wait()
            self._arrived.clear()
            chunk = bytes(self._body)
            self._body.clear()
            if self._is_paused and not self._has_ended:
                self._is_paused = False
                self.curl.pause(pycurl.PAUSE_CONT)
                self._driver.wake()
            if chunk:
                yield chunk
        if self._broken is not None:
            raise self._broken

    def end(self, failure: Failure | None) -> None:
        self._has_ended, self._broken = True, self._error(*failure) if failure else None
        self._offer_head()
        if self._broken is not None and not self.reply.done():
            self.reply.set_exception(self._broken)
        self._arrived.set()
        self.curl.close()

    def _on_line(self, line: bytes) -> None:
        self._lines.append(line)
        if line.isspace():
            self.reply.get_loop().call_soon(self._offer_head)  # libcurl gives no status during its own callback.

    def _on_chunk(self, chunk: bytes) -> int | None:
        if len(self._body) >= _STREAM_BUFFER_BYTES:
            self._is_paused = True
            self.reply.get_loop().call_soon(self._offer_head)
            return int(pycurl.WRITEFUNC_PAUSE)
        self._body += chunk
        self._arrived.set()
        return None

    def _offer_head(self) -> None:
        """A reply that is refused waits for the beginning of its body, which says why."""
        has_head = self._body or (self._lines and self._lines[-1].isspace()) or (self._has_ended and not self._broken)
        if self.reply.done() or not has_head:
            return
        status = self.curl.getinfo(pycurl.RESPONSE_CODE)
        headers = _headers_in(self._lines)
        if status in self.sent.request.options.accept and status >= 200:
            self.reply.set_result({"status": status, "headers": headers, "body": b""})
        elif self._is_paused or (self._has_ended and self._broken is None):
            excerpt = b""
            with suppress(ItemError):
                excerpt = next(decoded(codings_of(headers), [bytes(self._body)]), b"")
            self.reply.set_result({"status": status, "headers": headers, "body": excerpt})


def _headers_in(lines: list[bytes]) -> dict[str, str]:
    """Those of the last reply, since a proxy's or a `100 Continue` may come before it."""
    headers: dict[str, str] = {}
    for line in lines:
        if line.startswith(b"HTTP/"):
            headers = {}
        elif header := _header(line):
            name, value = header
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


@lru_cache(maxsize=256)
def _header(line: bytes) -> tuple[str, str] | None:
    name, colon, value = _text(line).partition(":")
    return (name.lower(), value.strip()) if colon else None


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _decoded_body(request: HttpRequest, codings: list[str], body: bytes) -> bytes:
    content = bytearray()
    try:
        for chunk in decoded(codings, in_blocks(body)):
            content += chunk
            if len(content) > limits.RESPONSE_BYTES:
                break
        else:
            return bytes(content)
    except ItemError as error:
        raise ItemError(f"the reply to {name_of(request)} is damaged: {error.message}", kind="target") from None
    raise _too_large(request)


def _too_large(request: HttpRequest) -> ItemError:
    limit = limits.named("response size", limits.RESPONSE_BYTES)
    return PermanentError(f"the reply to {name_of(request)} is over {limit}", kind="http")
