"""Checks a request and puts it into the form in which it is sent, whether to the network or to a mock."""

from __future__ import annotations

import re
from asyncio import Future
from collections.abc import AsyncIterator
from functools import lru_cache
from string import punctuation
from typing import Protocol
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.secrets import IDEMPOTENCY_KEY
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.connectors.http.urls import FRAMING_HEADERS, basic_auth, check_header
from fanfold.runtime.retries import PermanentError

_ORIGIN = re.compile(r"[^/]*//[^/\\?#]*|")
_AFTER_SCHEME = 10
"""A slash from here on is past the origin, which is quicker to find than by the pattern."""
_PLAIN_TARGET = re.compile(r"/[!$-;=?-\[\]^_a-z|~]*")
_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})


class Origin(Struct, frozen=True, cache_hash=True):
    """The beginning of a URL, up to its path."""

    service: str
    """The scheme, host and port."""
    scheme: str
    port: int
    url: str
    """It is in ASCII and names no user."""
    written_length: int
    credentials: str | None
    """An `Authorization` header, if the URL names a user."""


class Outgoing(Struct, gc=False):
    request: HttpRequest
    origin: Origin
    url: str
    headers: dict[str, str]
    """Each is a whole line, such as `Accept: text/csv`, under its name in lower case."""

    @property
    def may_repeat(self) -> bool:
        """Whether it may be sent again when nobody knows if the service has acted on it."""
        return self.request.method in _IDEMPOTENT or IDEMPOTENCY_KEY in self.headers


class Transport(Protocol):
    """Carries one request to a service. Whoever gets no reply from a future must `abandon` it."""

    def send(self, sent: Outgoing) -> Future[HttpReply]:
        """The reply's body is whole and decoded."""

    def open(self, sent: Outgoing) -> tuple[Future[HttpReply], AsyncIterator[bytes]]:
        """An accepted reply comes without its body, which follows undecoded. It must be abandoned in the end."""

    def is_connecting(self, reply: Future[HttpReply]) -> bool: ...

    def abandon(self, reply: Future[HttpReply]) -> None: ...

    def close(self) -> None: ...


def outgoing(request: HttpRequest, origin: Origin, key: str | None) -> Outgoing:
    headers = {} if key is None else {IDEMPOTENCY_KEY: f"Idempotency-Key: {key}"}
    if origin.credentials is not None:
        headers["authorization"] = f"Authorization: {origin.credentials}"
    target = request.url[origin.written_length :]
    try:
        if request.headers:
            headers.update(filter(None, map(_header_line, request.headers.items())))
        if not _PLAIN_TARGET.fullmatch(target):
            target = _escaped(target)
    except (ItemError, ValueError) as error:
        raise PermanentError(f"{name_of(request)} cannot be sent: {error}", kind="target") from None
    return Outgoing(request, origin, origin.url + target, headers)


def origin_of(url: str) -> Origin:
    end = url.find("/", _AFTER_SCHEME)
    return _parse_origin(url if end < 0 else url[:end])


def name_of(request: HttpRequest) -> str:
    """The query is left out: it often holds a key."""
    return f"{request.method} {_without_user(request.url).partition('?')[0][:300]}"


@lru_cache(maxsize=1024)
def _parse_origin(beginning: str) -> Origin:
    """libcurl gets the URL that is rebuilt here, so the two cannot disagree about the host."""
    written = _ORIGIN.match(beginning)[0]  # type: ignore[index]
    shown = _without_user(written)[:200]
    try:
        parts = urlsplit(written.strip())
        host, port = parts.hostname or "", parts.port
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError as error:
        raise PermanentError(f"`{shown}` is not a valid address: {error}", kind="target") from None
    scheme = parts.scheme
    if scheme not in ("http", "https") or not host:
        found = f", not `{shown}`" if written else ""
        raise PermanentError(f"a URL must start with http:// or https:// and a host{found}", kind="target")
    host = f"[{host}]" if ":" in host else host
    usual_port = 80 if scheme == "http" else 443
    port = usual_port if port is None else port
    service = f"{scheme}://{host}:{port}"
    user = None if parts.username is None else basic_auth(unquote(parts.username), unquote(parts.password or ""))
    return Origin(service, scheme, port, f"{scheme}://{host}" if port == usual_port else service, len(written), user)


def _escaped(target: str) -> str:
    """Reads a path and query as a browser does. It leaves out the fragment, and encodes spaces and accents."""
    path, mark, query = re.sub(r"[\t\r\n]", "", target).strip(" ").partition("#")[0].partition("?")
    path = re.sub(r'[^!-~]+|["<>`{}]', _quoted, path.replace("\\", "/"))
    return (path or "/") + mark + re.sub(r'[^!-~]+|["<>]', _quoted, query)


def _quoted(found: re.Match[str]) -> str:
    return quote(found[0])


@lru_cache(maxsize=256)
def _header_line(header: tuple[str, str]) -> tuple[str, str] | None:
    """Services disagree on what bytes outside ASCII mean in a header, so other characters are percent-encoded."""
    name, value = header
    check_header(name, value)
    if name.lower() in FRAMING_HEADERS:
        return None
    value = (value if value.isascii() else quote(value, safe=punctuation + " \t")).strip()
    return name.lower(), f"{name}: {value}" if value else f"{name};"  # To libcurl, `Name:` means "leave it out".


def _without_user(url: str) -> str:
    return re.sub(r"^([^/]*//)[^/\\?#]*@", r"\1", url)
