"""Defines the sink that sends items by HTTP, and the sources that poll or stream a URL."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.calling import CallingSink
from fanfold.connectors.http.client import caller_of, send
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.runtime.items import Batch
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, any_item_error, retry

if TYPE_CHECKING:
    import asyncio

_RECONNECT = RetryPolicy(backoff=Backoff(1, longest=30), on=any_item_error)


class HttpSink(CallingSink):
    def __init__(self, name: str, request: Callable[[Batch], HttpRequest], **options: Any) -> None:
        super().__init__(name, send, request, **options)


class _Repeated(Source):
    """Calls again and again until it is stopped. A failed call is logged, and made again after a wait."""

    needs_loop = endless = True
    _reading: asyncio.Task[None] | None = None
    _pushing = _stopped = _ended = False

    def __init__(self, request: Callable[[], HttpRequest]) -> None:
        self._request = request

    async def run(self, feed: Feed, cursor: Any) -> None:
        import asyncio

        self._reading = asyncio.create_task(self._repeat(feed))
        try:
            await self._reading
        except asyncio.CancelledError:
            owner = asyncio.current_task()
            if owner is not None and owner.cancelling():
                raise
        if not self.endless and not self._ended:
            raise Interrupted

    def stop(self) -> None:
        self._stopped = True
        if self._reading is not None and not self._pushing:
            self._reading.cancel()

    async def _repeat(self, feed: Feed) -> None:
        async def attempt() -> None:
            try:
                while not (self._stopped or self._ended):
                    await self._read(feed)
                    self._attempts.reset()
            except ItemError as error:
                log("warning", f"the HTTP input failed and will call again: {error}")
                if not self._stopped:
                    raise

        self._attempts = Attempts(_RECONNECT, feed.session.clock)
        await retry(attempt, self._attempts, feed.session.sleep)

    async def _push(self, feed: Feed, records: Records) -> None:
        self._pushing = True
        self._attempts.reset()
        try:
            await feed.push(records)
        finally:
            self._pushing = False

    @abstractmethod
    async def _read(self, feed: Feed) -> None: ...


class HttpPoll(_Repeated):
    """Repeats a request, and makes records of each reply. The request's `rate_limit` sets the pace."""

    def __init__(self, request: Callable[[], HttpRequest], records: Callable[[HttpReply], Records | None]) -> None:
        super().__init__(request)
        self._records = records

    async def _read(self, feed: Feed) -> None:
        records = self._records(await caller_of(feed.session).send(self._request()))
        if records is not None:
            await self._push(feed, records)


class HttpStream(_Repeated):
    """Reads a reply that stays open. `scan` makes records of the body as it arrives."""

    def __init__(
        self,
        request: Callable[[], HttpRequest],
        scan: Callable[[AsyncIterator[bytes]], AsyncIterator[Records]],
        *,
        reconnect: bool = True,
    ) -> None:
        super().__init__(request)
        self._scan, self._reconnect = scan, reconnect
        self.endless = reconnect

    async def _read(self, feed: Feed) -> None:
        try:
            async with caller_of(feed.session).stream(self._request()) as chunks:
                async for records in self._scan(chunks):
                    await self._push(feed, records)
                    if self._stopped:
                        return
        except ItemError as error:
            if self._reconnect:
                raise
            raise Abort(f"the HTTP input broke off: {error}") from None
        if self._reconnect:
            await feed.session.sleep(_RECONNECT.backoff.first)
        else:
            self._ended = True
