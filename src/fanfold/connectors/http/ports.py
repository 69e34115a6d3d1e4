"""Defines the sink that sends items by HTTP, and the sources that poll or stream a URL."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.calling import CallingSink
from fanfold.connectors.http.client import caller_of, send
from fanfold.connectors.http.paging import Pager
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.runtime.breaker import trouble_of
from fanfold.runtime.items import Batch
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, any_item_error

if TYPE_CHECKING:
    import asyncio

_RECONNECT = RetryPolicy(backoff=Backoff(1, longest=30), on=any_item_error)
_THROUGH_OUTAGE = RetryPolicy(
    seconds=limits.LONGEST_OUTAGE_SECONDS,
    backoff=_RECONNECT.backoff,
    on=lambda error: trouble_of(error) == "unavailable" or getattr(error, "kind", "") == "timeout",
)
_MOST_OPEN_BYTES = 32 * limits.MIB
"""Of pages that are not committed. The flow's own limits count records, however large."""


class HttpSink(CallingSink):
    def __init__(self, name: str, request: Callable[[Batch], HttpRequest], **options: Any) -> None:
        super().__init__(name, send, request, **options)


class _Repeated(Source):
    """Calls again and again until it is stopped. A failed call is logged, and made again after a wait.

    If something gives the input an end, only an outage is waited for, and any other failure stops the run.
    """

    needs_loop = endless = True
    _reading: asyncio.Task[None] | None = None
    _pushing = _stopped = _ended = _is_failing = False

    def __init__(self, pager: Pager) -> None:
        self._pager = pager

    async def run(self, feed: Feed, cursor: Any) -> None:
        import asyncio

        self._reading = asyncio.create_task(self._repeat(feed))
        try:
            await self._reading
        except asyncio.CancelledError:
            owner = asyncio.current_task()
            if owner is not None and owner.cancelling():
                raise
        if (not self.endless and not self._ended) or (self._is_failing and self._pager.rules.ends):
            raise Interrupted

    def stop(self) -> None:
        self._stopped = True
        if self._reading is not None and not self._pushing:
            self._reading.cancel()

    async def _repeat(self, feed: Feed) -> None:
        policy = _THROUGH_OUTAGE if self._pager.rules.ends else _RECONNECT
        self._attempts = Attempts(policy, feed.session.clock)
        while not (self._stopped or self._ended):
            try:
                await self._read(feed)
                self._note_success()
            except ItemError as error:
                self._is_failing = True
                wait = self._attempts.wait_after(error)
                if wait is None or (self._pager.rules.ends and not feed.session.options.breaker):
                    raise Abort(f"the HTTP input failed: {error}") from None
                log("warning", f"the HTTP input failed and will call again: {error}")
                if not self._stopped:
                    await feed.session.sleep(wait)

    def _note_success(self) -> None:
        self._is_failing = False
        self._attempts.reset()

    async def _push(self, feed: Feed, records: Records) -> None:
        self._note_success()
        await self._undisturbed(feed.push(records))

    async def _undisturbed(self, work: Awaitable[None]) -> None:
        """A stop cancels a call or a wait, but not this."""
        self._pushing = True
        try:
            await work
        finally:
            self._pushing = False

    @abstractmethod
    async def _read(self, feed: Feed) -> None: ...


class HttpPoll(_Repeated):
    """Fetches one page after another, and makes a batch of each. The request's `rate_limit` sets the pace."""

    resumable = True

    def __init__(self, pager: Pager, records: Callable[[HttpReply], Records | None]) -> None:
        super().__init__(pager)
        self._records = records

    async def run(self, feed: Feed, cursor: Any) -> None:
        if cursor is not None:
            self._pager.restore(feed.session.recorder.unseal(cursor))
        await super().run(feed, cursor)

    async def _read(self, feed: Feed) -> None:
        request, session = self._pager.next_request(), feed.session
        reply = await caller_of(session).send(request)
        records = self._records(reply)
        self._pager.note_reply(request, records)
        if records is None:
            return
        if session.recorder.replayable:
            records.next_cursor = session.recorder.seal(self._pager.cursor())
        await self._push(feed, records)
        if session.recorder.replayable:
            session.recorder.commit()  # It costs far less than to fetch the finished pages again.
        if session.tally is not None and session.tally.open_records * len(reply["body"]) > _MOST_OPEN_BYTES:
            await self._undisturbed(feed.drain())


class HttpStream(_Repeated):
    """Reads a reply that stays open. `scan` makes records of the body as it arrives."""

    def __init__(
        self,
        pager: Pager,
        scan: Callable[[AsyncIterator[bytes]], AsyncIterator[Records]],
        *,
        reconnect: bool = True,
    ) -> None:
        super().__init__(pager)
        self._scan, self._reconnect = scan, reconnect
        self.endless = reconnect

    async def _read(self, feed: Feed) -> None:
        request = self._pager.next_request()
        try:
            async with caller_of(feed.session).stream(request) as chunks:
                self._pager.note_reply(request, None)
                async for records in self._scan(chunks):
                    if records.bodies and records.error is None and not records.lazy:
                        self._pager.note_message(records, -1)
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
