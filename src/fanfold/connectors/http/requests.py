"""Defines an HTTP call's request, options and reply, as plain data that every dialect uses."""

from __future__ import annotations

import re
from typing import Any, TypedDict

from msgspec import Struct

from fanfold.connectors.http.auth import Auth
from fanfold.connectors.http.tokens import tokens_in
from fanfold.connectors.tls import Tls
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.retries import RetryPolicy, unless_permanent

SUCCESS = frozenset(range(200, 300))
_CREDENTIAL_HEADER = r"authorization|cookie|(^|[-_])(auth|token|secret|password|(api|access|subscription)[-_]?key)$"
_CREDENTIAL_IN_URL = r"(?i)^(https?://)[^/\\?#]*@|([?&](?:api[-_]?key|access_token|client_secret)=)[^&#]*"


class Statuses(Struct, frozen=True):
    """A test for a `RetryPolicy`: it passes replies with these statuses, and calls that got no reply."""

    codes: frozenset[int]

    def __call__(self, error: Exception) -> bool:
        status = getattr(error, "status", None)
        return unless_permanent(error) and (status is None or status in self.codes)


class HttpOptions(Struct, frozen=True, kw_only=True):
    timeout: float | None = 30
    """Seconds for each attempt, from when it has its slot to the end of the reply."""
    retry: RetryPolicy = RetryPolicy(retries=0)
    """`Retry-After` takes the place of its back-off."""
    accept: frozenset[int] = SUCCESS
    """Statuses that are a result."""
    fail_on_status: bool = True
    """If false, the last attempt's reply is the result whatever its status."""
    redirects: int = 0
    """Most redirects to follow. With 0, a redirect is a reply like any other."""
    reply_headers: bool = False
    """Whether the reply has all its headers, and not only `content-type`."""
    rate_limit: RateLimit | None = None
    """Every attempt takes a turn."""
    tls: Tls | None = None
    proxy: str | None = None
    """In place of HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""
    auth: Auth | None = None
    """It follows no redirect to another service."""


class HttpRequest(Struct, frozen=True):
    method: str
    url: str
    """See `urls.url_expression`."""
    headers: dict[str, str] = {}
    """Checked when they are sent. Of names that differ only in case, the last wins."""
    body: bytes | None = None
    options: HttpOptions = HttpOptions()

    @property
    def is_read(self) -> bool:
        return self.method in ("GET", "HEAD")

    def gave_token(self, reply: Any) -> bool:
        """Such a reply is never replayed from the record, since the token may have expired."""
        return isinstance(reply, dict) and any(token.is_certain for token in tokens_in(self.url, reply))

    @property
    def identity(self) -> list[Any]:
        """What the service would see, without credentials."""
        headers = {name.lower(): value for name, value in self.headers.items()}
        shown = sorted([name, value] for name, value in headers.items() if not re.search(_CREDENTIAL_HEADER, name))
        return [self.method, re.sub(_CREDENTIAL_IN_URL, r"\1\2", self.url), shown, self.body]


class HttpReply(TypedDict):
    status: int
    headers: dict[str, str]
    """Names are in lower case, and repeated headers are joined with commas."""
    body: bytes
