"""Puts a request into pyqwest's form."""

from __future__ import annotations

import re
from functools import lru_cache
from string import punctuation
from urllib.parse import quote

from pyqwest import Headers, HTTPHeaderName, Request

from fanfold.base.errors import ItemError
from fanfold.connectors.http.client import HttpRequest
from fanfold.connectors.http.urls import FRAMING_HEADERS, check_header
from fanfold.connectors.refusals import HopelessCall

_IDEMPOTENCY_KEY = HTTPHeaderName("idempotency-key")


class Outgoing:
    """The calls of a step mostly differ in no header but their key, so they share one set. For one thread."""

    def __init__(self) -> None:
        self._headers = lru_cache(maxsize=256)(_headers)

    def request(self, request: HttpRequest, key: str | None, credentials: str | None) -> Request:
        """To be executed at once. The transport then copies the headers, in which the next request puts its key."""
        try:
            headers, takes_key = self._headers(key is not None, credentials, *request.headers.items())
            if takes_key and key:
                headers[_IDEMPOTENCY_KEY] = key
            url = request.url if credentials is None else _without_user(request.url)
            return Request(request.method, url, headers, request.body)
        except (ItemError, ValueError) as error:
            raise HopelessCall(f"{name_of(request)} cannot be sent: {error}", kind="target") from None


def name_of(request: HttpRequest) -> str:
    """The query is left out: it often holds a key."""
    return f"{request.method} {_without_user(request.url).partition('?')[0][:300]}"


def _headers(has_key: bool, credentials: str | None, *given: tuple[str, str]) -> tuple[Headers, bool]:
    """Also whether the call's key goes in, which it does unless the flow sets its own."""
    headers = Headers()
    if credentials is not None:
        headers["authorization"] = credentials
    for name, value in filter(None, map(_sendable, given)):
        headers[name] = value
    return headers, has_key and _IDEMPOTENCY_KEY not in headers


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
