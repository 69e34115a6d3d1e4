"""HTTP calls: what a dialect asks for and what it gets. `send` is the function of an `Effect`."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, TypedDict

from msgspec import Struct

from fanfold.connectors.tls import Tls
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.retries import Backoff

if TYPE_CHECKING:
    from fanfold.connectors.http.calls import Caller
    from fanfold.runtime.session import Session

SUCCESS = frozenset(range(200, 300))


class Retry(Struct, frozen=True, kw_only=True):
    """Timeouts and connection errors are always worth another attempt. `Retry-After` overrides the back-off."""

    times: int = 0
    """Attempts after the first."""
    backoff: Backoff = Backoff(0.1)
    on: frozenset[int] | None = None
    """Statuses that are retried; None for all that are not accepted."""
    never_on: frozenset[int] = frozenset()
    grows_on: frozenset[int] | None = None
    """If given, the wait grows only after these statuses, and is otherwise the first."""


class HttpOptions(Struct, frozen=True, kw_only=True):
    timeout: float | None = 30
    """Seconds for each attempt, from when it has its slot to the end of the reply."""
    retry: Retry = Retry()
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


class HttpRequest(Struct, frozen=True):
    method: str
    url: str
    """See `urls.url_expression`."""
    headers: dict[str, str] = {}
    """Checked when they are sent. Of names that differ only in case, the last wins."""
    body: bytes | None = None
    options: HttpOptions = HttpOptions()


class HttpReply(TypedDict):
    status: int
    headers: dict[str, str]
    """Names are in lower case, and repeated headers are joined with commas."""
    body: bytes


def send(call: Call, request: HttpRequest) -> Awaitable[HttpReply]:
    """Fails with an ItemError that has `attempts` and a kind: `http` (with `status`), `timeout` or `target`."""
    return caller_of(call.session).send(request, call)


def caller_of(session: Session) -> Caller:
    def connect() -> Caller:
        from fanfold.connectors.http.calls import Caller

        return Caller(session)

    return session.resource("http calls", connect)
