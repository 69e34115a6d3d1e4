"""Serving HTTP. A dialect subclasses `HttpServer` to say how requests become records and receipts become replies."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.http.routes import Route, RouteHandler
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.ports import Feed, Source

if TYPE_CHECKING:
    from fanfold.connectors.http.endpoint import Endpoint


class HttpServer(Source, RouteHandler):
    """Serves one route. A request is answered when all of its items are committed."""

    needs_loop = endless = True

    def __init__(self, route: Route) -> None:
        self.route = route
        self._endpoint: Endpoint | None = None
        self._status = ConnectionStatus(f"the server of {route.path}")
        self._stopped = False

    async def run(self, feed: Feed, cursor: Any) -> None:
        from fanfold.connectors.http.endpoint import Endpoint

        if not self._stopped:
            self._endpoint = Endpoint(self, feed, self._status)
            await self._endpoint.serve()

    def connections(self) -> Sequence[ConnectionStatus]:
        return [self._status]

    def stop(self) -> None:
        self._stopped = True
        if self._endpoint is not None:
            self._endpoint.stop()


async def lines_of(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """The lines that each chunk completes, without their line ends."""
    rest = bytearray()
    async for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if end:
            yield [line.removesuffix(b"\r") for line in b"".join((rest, chunk[: end - 1])).split(b"\n")]
            rest.clear()
        rest += chunk[end:]
        if len(rest) > limits.RECORD_BYTES:
            raise ItemError(f"a line is over {limits.named('record size', limits.RECORD_BYTES)}", kind="input")
    if rest:
        yield [bytes(rest)]
