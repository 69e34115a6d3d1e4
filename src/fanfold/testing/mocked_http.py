"""An HTTP client whose connections are a mock, and that is otherwise the real one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from fanfold.connectors.http.calls import HttpCaller
from fanfold.connectors.http.outgoing import Outgoing
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.formats.json import compact_json
from fanfold.runtime.session import Session
from fanfold.testing import Reply, Request

Ask = Callable[[Request], Awaitable[Reply]]


async def send_to_mock(session: Session, ask: Ask, request: HttpRequest) -> HttpReply:
    """With a client of its own, so that no timer outlives the call for a fake clock to jump to."""
    async with aclosing(HttpCaller(session, MockedTransport(ask), fetches_tokens=False)) as caller:
        return await caller.send(request)


class MockedTransport:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def send(self, sent: Outgoing) -> asyncio.Future[HttpReply]:
        return asyncio.create_task(self._exchange(sent))

    def open(self, sent: Outgoing) -> tuple[asyncio.Future[HttpReply], AsyncIterator[bytes]]:
        async def body() -> AsyncIterator[bytes]:
            yield reply.result()["body"]

        reply = self.send(sent)
        return reply, body()

    def is_connecting(self, reply: asyncio.Future[HttpReply]) -> bool:
        return False

    def abandon(self, reply: asyncio.Future[HttpReply]) -> None:
        reply.cancel()

    def close(self) -> None:
        """It holds nothing."""

    async def _exchange(self, sent: Outgoing) -> HttpReply:
        asked = {name: line.partition(": ")[2] for name, line in sent.headers.items()}
        reply = await self._ask(Request(sent.request.method, sent.url, asked, sent.request.body or b""))
        body, content_type = _encoded(reply.body)
        headers = {"content-type": content_type} if body else {}
        headers |= {name.lower(): str(value) for name, value in reply.headers.items()}
        return {"status": reply.status, "headers": headers, "body": body}


def _encoded(body: Any) -> tuple[bytes, str]:
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    if isinstance(body, bytes | None):
        return body or b"", "application/octet-stream"
    return compact_json(body), "application/json"
