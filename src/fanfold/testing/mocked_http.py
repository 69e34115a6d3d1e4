"""An HTTP client whose connections are a mock, and that is otherwise the real one."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import pyqwest

from fanfold.connectors.http.calls import HttpCaller
from fanfold.connectors.http.pool import HttpPool
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest
from fanfold.formats.json import compact_json
from fanfold.runtime.session import Session
from fanfold.testing import Reply, Request

Ask = Callable[[Request], Awaitable[Reply]]


async def send_to_mock(session: Session, ask: Ask, request: HttpRequest) -> HttpReply:
    """With a client of its own, so that no timer outlives the call for a fake clock to jump to."""
    async with aclosing(HttpCaller(session, MockedPool(ask))) as caller:
        return await caller.send(request)


class MockedPool(HttpPool):
    def __init__(self, ask: Ask) -> None:
        super().__init__(0)
        self._ask = ask

    def transport(self, service: str, open_calls: int, options: HttpOptions) -> pyqwest.Transport:
        return self

    def execute(self, request: pyqwest.Request) -> Awaitable[pyqwest.Response]:
        """A task, since a timeout cancels what this gives."""
        return asyncio.create_task(self._exchange(request))

    async def _exchange(self, sent: pyqwest.Request) -> pyqwest.Response:
        content = sent.content if isinstance(sent.content, bytes) else b""
        reply = await self._ask(Request(sent.method, sent.url, dict(sent.headers.items()), content))
        body, content_type = _encoded(reply.body)
        headers = {"content-type": content_type} if body else {}
        headers |= {name.lower(): str(value) for name, value in reply.headers.items()}
        return pyqwest.Response(status=reply.status, headers=pyqwest.Headers(headers.items()), content=body)


def _encoded(body: Any) -> tuple[bytes, str]:
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    if isinstance(body, bytes | None):
        return body or b"", "application/octet-stream"
    return compact_json(body), "application/json"
