"""Feeds a queue's messages to the flow, and acknowledges each once it is delivered, dropped or on record as failed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.extras import require_extra
from fanfold.connectors.queues.client import Delivery, Denied, Subscriber, Unavailable
from fanfold.connectors.queues.link import ANSWER_SECONDS, Link
from fanfold.connectors.queues.servers import Server
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.ports import ORIGIN, Feed, Receipt, Records, Source

_FIRST_BLOCK, _LARGEST_BLOCK = 16, 1024
_BLOCK_SECONDS = 0.25
"""A block is acknowledged as a whole, so it shrinks if the flow needs longer than this for it."""
_BLOCK_BYTES = limits.MIB
"""It also shrinks if it is larger than this, so that little is fetched ahead."""
_LEAVE_SECONDS = 5


class Acknowledging(Struct, frozen=True, kw_only=True):
    period: float = 0
    """The least time between two rounds of acknowledgements."""
    at_once: bool = False
    """A message is acknowledged as it enters the flow."""
    rejects: Callable[[str], bool] | None = None
    """Tells by its error whether a message that failed goes to the server's dead-letter queue."""


class QueueSource(Source):
    needs_loop = endless = True

    def __init__(
        self, server: Server, connect: Callable[[], Subscriber], accept: Callable[[bytes], Any], rules: Acknowledging
    ) -> None:
        """`accept` makes a message's bytes a body. If it raises an ItemError, that message fails alone."""
        self._server, self._connect, self._accept, self._rules = server, connect, accept, rules
        self._status = ConnectionStatus(server.name)
        self._largest_block = 1 if rules.rejects else _LARGEST_BLOCK  # A receipt is for a whole block.
        self._client: Subscriber | None = None
        self._stopped = self._gives_origins = False
        self._abort: Abort | None = None

    def check(self) -> None:
        require_extra(self._server.extra, self._server.library, self._server.system)

    def connections(self) -> Sequence[ConnectionStatus]:
        return (self._status,)

    def give_singly(self) -> None:
        self._largest_block = 1

    def give_origins(self) -> None:
        self._gives_origins = True

    def stop(self, abort: Abort | None = None) -> None:
        self._stopped, self._abort = True, self._abort or abort
        if self._client is not None:
            self._client.changed.set()

    async def run(self, feed: Feed, cursor: Any) -> None:
        self.check()
        client = self._client = self._connect()
        link = Link(self._server, client, self._status, client.changed.set)
        acknowledger = _Acknowledger(link, client, feed, self._rules, self.stop)
        try:
            await self._consume(link, client, feed, acknowledger)
            await feed.drain()
        finally:
            try:
                await acknowledger.finish()
            finally:
                await link.aclose()
        if self._abort is not None:
            raise self._abort

    async def _consume(self, link: Link, client: Subscriber, feed: Feed, acknowledger: _Acknowledger) -> None:
        clock, size = feed.session.clock, min(_FIRST_BLOCK, self._largest_block)

        async def push(deliveries: list[Delivery]) -> None:
            for delivery in deliveries if self._gives_origins else ():
                origin = client.origin(delivery)
                delivery.metadata = delivery.metadata | {ORIGIN: origin and f"{self._status.name} {origin}"}
            for records, tags in self._blocks(deliveries):
                records.acknowledge = acknowledger.expect(tags)
                await feed.push(records)

        while not self._stopped:
            if not client.received:
                await self._fetch(link, client, size)
                continue
            began = clock.now()
            await push(deliveries := client.take(size))
            if clock.now() - began > _BLOCK_SECONDS or sum([len(each.body) for each in deliveries]) > _BLOCK_BYTES:
                size = max(len(deliveries) // 2, 1)
            else:
                size = min(max(size, 2 * len(deliveries)), self._largest_block)
        await _unsubscribe(link, client)
        left = 0 if client.gives_back else len(client.received)
        for _ in range(0, left, size):
            await push(client.take(size))

    async def _fetch(self, link: Link, client: Subscriber, most: int) -> None:
        client.changed.clear()
        if link.status.is_up:
            with suppress(Unavailable):
                async with link.using(None):
                    await client.fetch(most)
        elif isinstance(link.trouble, Denied):
            self.stop(Abort(f"cannot consume from {link.status.name}: {link.trouble}"))
        else:
            await client.changed.wait()

    def _blocks(self, deliveries: list[Delivery]) -> Iterator[tuple[Records, list[Any]]]:
        """Gives blocks of records, each with its tags. A message that cannot be read is a block of its own."""
        bodies: list[Any] = []
        start = 0
        for at, delivery in enumerate(deliveries):
            try:
                if delivery.error is not None:
                    raise ValueError(delivery.error)
                bodies.append(self._accept(delivery.body))
            except (ItemError, ValueError) as cause:
                if bodies:
                    yield _block(deliveries[start:at], bodies)
                error = cause if isinstance(cause, ItemError) else ItemError(str(cause), kind="input")
                yield _block([delivery], [delivery.body], error)
                bodies, start = [], at + 1
        if bodies:
            yield _block(deliveries[start:], bodies)


def _block(deliveries: list[Delivery], bodies: list[Any], error: ItemError | None = None) -> tuple[Records, list[Any]]:
    tags = [each.tag for each in deliveries if each.tag is not None]
    return Records(bodies, [each.metadata for each in deliveries], error=error), tags


async def _unsubscribe(link: Link, client: Subscriber) -> None:
    with suppress(Unavailable):
        async with link.using(_LEAVE_SECONDS):
            await client.unsubscribe()


class _Acknowledger:
    """Sends the acknowledgements that are due. Those that fall due meanwhile share the next wait for the disk."""

    def __init__(
        self, link: Link, client: Subscriber, feed: Feed, rules: Acknowledging, stop: Callable[[Abort], None]
    ) -> None:
        self._link, self._client, self._session, self._rules, self._stop = link, client, feed.session, rules, stop
        self._sync = feed.session.fsyncs.watch().sync
        self._done: list[Any] = []
        self._rejected: list[Any] = []
        self._is_stuck = False
        self._due, self._finishing = asyncio.Event(), asyncio.Event()
        self._sending = asyncio.create_task(self._send_when_due())

    def expect(self, tags: list[Any]) -> Callable[[Receipt], None] | None:
        """Gives what to call when the messages with these tags have ended."""
        if tags and self._rules.at_once:
            self._done += tags
            self._due.set()
            return None
        return partial(self._note_receipt, tags) if tags else None

    async def finish(self) -> None:
        """If the server has gone, the last messages are delivered again."""
        self._finishing.set()
        self._due.set()
        await self._sending
        await _unsubscribe(self._link, self._client)
        with suppress(Unavailable):
            async with self._link.using(_LEAVE_SECONDS):
                await self._client.leave()

    def _note_receipt(self, tags: list[Any], receipt: Receipt) -> None:
        error, rejects = receipt.error, self._rules.rejects
        if error is not None and rejects is not None and rejects(error.message):
            self._rejected += tags
        elif error is not None and not self._session.recorder.keeps_failures:
            self._is_stuck = True  # To some servers, a later acknowledgement would vouch for this message too.
            name = self._link.status.name
            self._stop(Abort(f"a message from {name} failed and no journal keeps it, so it is not acknowledged"))
        elif not self._is_stuck:
            self._done += tags
        self._due.set()

    async def _send_when_due(self) -> None:
        is_last = False
        while not is_last:
            await self._due.wait()
            self._due.clear()
            is_last, pause = self._finishing.is_set(), self._rules.period
            try:
                await self._send()
            except Unavailable:
                pause = _BLOCK_SECONDS
                self._due.set()
            except Abort as abort:
                self._stop(abort)
                return
            if pause and not is_last:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._finishing.wait(), pause)

    async def _send(self) -> None:
        done, rejected = self._done[:], self._rejected[:]
        if done or rejected:
            await asyncio.to_thread(self._sync)
            async with self._link.using(ANSWER_SECONDS):
                if rejected:
                    await self._client.reject(rejected)
                if done:
                    await self._client.acknowledge(done)
            del self._done[: len(done)], self._rejected[: len(rejected)]
