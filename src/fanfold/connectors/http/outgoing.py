"""Puts a request into pyqwest's form."""

from __future__ import annotations

import re
from functools import lru_cache
from string import punctuation
from urllib.parse import quote

from pyqwest import Headers, HTTPHeaderName, Request

from fanfold.base.errors import ItemError
from fanfold.base.secrets import IDEMPOTENCY_KEY
from fanfold.connectors.http.requests import HttpRequest
from fanfold.connectors.http.urls import FRAMING_HEADERS, check_header
from fanfold.runtime.retries import PermanentError

_IDEMPOTENCY_KEY = HTTPHeaderName(IDEMPOTENCY_KEY)


def outgoing(request: HttpRequest, key: str | None, credentials: str | None) -> Request:
    headers, url = Headers(), request.url
    if key is not None:
        headers[_IDEMPOTENCY_KEY] = key
    if credentials is not None:
        headers["authorization"], url = credentials, _without_user(url)
    try:
        for header in request.headers.items():
            if sendable := _sendable(header):
                headers[sendable[0]] = sendable[1]
        return Request(request.method, url, headers, request.body)
    except (ItemError, ValueError) as error:
        raise PermanentError(f"{name_of(request)} cannot be sent: {error}", kind="target") from None


def name_of(request: HttpRequest) -> str:
    """The query is left out: it often holds a key."""
    return f"{request.method} {_without_user(request.url).partition('?')[0][:300]}"


@lru_cache(maxsize=256)
def _sendable(header: tuple[str, str]) -> tuple[HTTPHeaderName, str] | None:
    """The library sends only ASCII in headers, so other characters are percent-encoded."""
    name, value = header
    check_header(name, value)
    if name.lower() in FRAMING_HEADERS:
        return None
    return HTTPHeaderName(name), value if value.isascii() else quote(value, safe=punctuation + " \t")


def _without_user(url: str) -> str:
    return re.sub(r"^([^/]*//)[^/\\?#]*@", r"\1", url)
