"""Decides what request follows a redirect. The client follows each itself, so that it counts for its own service."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from msgspec.structs import replace

from fanfold.connectors.http.outgoing import name_of, origin_of, outgoing
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.runtime.retries import PermanentError

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

REDIRECTS = frozenset({301, 302, 303, 307, 308})
_FOR_ANY_HOST = frozenset({"accept", "accept-language", "content-type", "content-encoding", "user-agent"})
"""Any other header may be a credential, whatever it is called."""
_NEXT_COOKIE = r",\s*(?=[^;,=\s]+=)"  # Repeated headers are joined with commas, which dates also have.


class Redirects:
    """The redirects of one attempt, and the cookies that they set."""

    def __init__(self, first: HttpRequest) -> None:
        self._first, self._last, self._left = first, first, first.options.redirects
        self._jars: dict[int, CookieJar] = {}

    def after(self, reply: HttpReply) -> HttpRequest | None:
        """Gives the next request, or None if this reply is final."""
        if reply["status"] not in REDIRECTS or not reply["headers"].get("location"):
            return None
        if not self._left:
            message = f"{name_of(self._first)} was redirected too often"
            raise PermanentError(message, kind="http", status=reply["status"])
        if "set-cookie" in reply["headers"]:
            self._keep_cookies(reply["headers"]["set-cookie"])
        self._last, self._left = _redirected(self._last, reply), self._left - 1
        return self._with_cookies(self._last) if self._jars else self._last

    def _keep_cookies(self, header: str) -> None:
        from email.message import Message
        from types import SimpleNamespace

        headers = Message()
        for cookie in re.split(_NEXT_COOKIE, header):
            headers["Set-Cookie"] = cookie
        jar, asked = self._jar_for(self._last)
        response: Any = SimpleNamespace(info=lambda: headers)
        jar.extract_cookies(response, asked)

    def _with_cookies(self, request: HttpRequest) -> HttpRequest:
        jar, asked = self._jar_for(request)
        jar.add_cookie_header(asked)
        if not (received := asked.get_header("Cookie")):
            return request
        own = [value for name, value in request.headers.items() if name.lower() == "cookie"]
        pairs = (pair.strip() for header in (*own, received) for pair in header.split(";"))
        cookies = {pair.partition("=")[0]: pair for pair in pairs if pair}
        others = {name: value for name, value in request.headers.items() if name.lower() != "cookie"}
        return replace(request, headers=others | {"Cookie": "; ".join(cookies.values())})

    def _jar_for(self, request: HttpRequest) -> tuple[CookieJar, Any]:
        """A jar ignores ports, but another port is another service."""
        from http.cookiejar import CookieJar
        from urllib.request import Request

        origin = origin_of(request.url)
        jar = self._jars.setdefault(443 if origin.port == 80 else origin.port, CookieJar())
        return jar, Request(outgoing(request, origin, None).url)


def _redirected(request: HttpRequest, reply: HttpReply) -> HttpRequest:
    try:
        url = urljoin(request.url, reply["headers"]["location"])
    except ValueError:
        raise PermanentError(f"{name_of(request)} was redirected to an invalid URL", kind="http") from None
    old, new = origin_of(request.url).service, origin_of(url).service
    if new not in (old, re.sub("^http:(.*):80$", r"https:\1:443", old)):
        headers = {name: value for name, value in request.headers.items() if name.lower() in _FOR_ANY_HOST}
        request = replace(request, headers=headers, options=replace(request.options, auth=None))
    if (reply["status"] == 303 and request.method != "HEAD") or (reply["status"] < 303 and request.method == "POST"):
        headers = {name: value for name, value in request.headers.items() if not name.lower().startswith("content-")}
        request = replace(request, method="GET", headers=headers, body=None)
    return replace(request, url=url)
