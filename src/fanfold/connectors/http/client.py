"""`send` is the function of an `Effect` that makes an HTTP call. The HTTP library is imported for the first one."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from fanfold.connectors.http.calls import HttpCaller


def send(call: Call, request: HttpRequest) -> Awaitable[HttpReply]:
    """Fails with an ItemError that has `attempts` and a kind: `http` (with `status`), `timeout` or `target`."""
    return caller_of(call.session).send(request, call)


def caller_of(session: Session) -> HttpCaller:
    def connect() -> HttpCaller:
        from fanfold.connectors.http.calls import HttpCaller
        from fanfold.connectors.http.curl import CurlTransport

        return HttpCaller(session, CurlTransport(limiters_of(session).most_open))

    return session.resource("http calls", connect)
