"""Defines the sources that combine or wrap other sources."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json
from fanfold.runtime.ports import Combined, Feed, Receipt, Records, Source
from fanfold.runtime.session import Session
from fanfold.runtime.state import HeldItems
from fanfold.runtime.streaming import StreamedPaths


class MappedFeed:
    """A `Feed` that changes records on their way to another."""

    def __init__(self, feed: Feed, change: Callable[[Records], Records] = lambda records: records) -> None:
        self.feed, self._change = feed, change

    @property
    def session(self) -> Session:
        return self.feed.session

    @property
    def streamed_paths(self) -> StreamedPaths:
        return self.feed.streamed_paths

    async def push(self, records: Records) -> None:
        await self.feed.push(self._change(records))

    async def wait_for_steps(self) -> None:
        await self.feed.wait_for_steps()

    async def drain(self) -> None:
        await self.feed.drain()

    async def request(self, records: Records) -> Receipt:
        return await self.feed.request(self._change(records))


class SequentialSource(Combined):
    """Reads one source after another. Its cursor is a source's index with that source's own cursor."""

    async def run(self, feed: Feed, cursor: Any) -> None:
        first, inner = cursor or (0, None)
        for index, source in enumerate(self.sources[first:], first):
            if not (self.stopped and self.endless):  # A finite run is interrupted by its feed, and is not over.
                await source.run(MappedFeed(feed, partial(_from_source, index)), inner if index == first else None)


def _from_source(index: int, records: Records) -> Records:
    if records.next_cursor is not None:
        records = replace(records, next_cursor=[index, records.next_cursor])
    return records if records.cursor is None else replace(records, cursor=[index, records.cursor])


def without_cursor(records: Records) -> Records:
    return replace(records, cursor=None, next_cursor=None)


class ConcurrentSource(Combined):
    """Reads all its sources at once. The order of their records cannot be repeated, so it cannot be resumed."""

    def __init__(self, *sources: Source) -> None:
        super().__init__(*sources)
        self.needs_loop, self.resumable = True, False

    async def run(self, feed: Feed, cursor: Any) -> None:
        from fanfold.runtime.pool import run_together

        relay = MappedFeed(feed, without_cursor)
        await run_together(*(source.run(relay, None) for source in self.sources))


def read_together(*sources: Source) -> Source:
    """Sources that never wait gain nothing by overlapping, so they are read in turn, which a resume can repeat."""
    in_turn = len(sources) == 1 or all(source.resumable and not source.needs_loop for source in sources)
    return SequentialSource(*sources) if in_turn else ConcurrentSource(*sources)


class AmongServices(Combined):
    """A source in a run that has no end. Like the others it starts afresh with each start, and is never resumed."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.endless, self.resumable = True, False

    async def run(self, feed: Feed, cursor: Any) -> None:
        await self.sources[0].run(feed if self.sources[0].endless else MappedFeed(feed, without_cursor), None)


class TaggedSource(Combined):
    """Sets a metadata key to true on each record of a source, so that the flow can recognise them."""

    def __init__(self, source: Source, key: str) -> None:
        super().__init__(source)
        self._mark = {key: True}

    async def run(self, feed: Feed, cursor: Any) -> None:
        await self.sources[0].run(MappedFeed(feed, self._marked), cursor)

    def _marked(self, records: Records) -> Records:
        metadata = records.metadata
        if isinstance(metadata, list):
            return replace(records, metadata=[each | self._mark for each in metadata])
        return replace(records, metadata=metadata | self._mark)


class BufferedSource(Combined):
    """Answers a caller as soon as the request is held in the journal, from where a restart delivers it."""

    def __init__(self, source: Source, most_bytes: int, name: str) -> None:
        """The journal has its items under that name."""
        super().__init__(source)
        self._most_bytes, self._name = most_bytes, name

    async def run(self, feed: Feed, cursor: Any) -> None:
        if not self.endless:
            await self.sources[0].run(feed, cursor)
            return
        from fanfold.runtime.pool import run_together

        buffer = _Buffer(feed, self._most_bytes, self._name)

        async def fill() -> None:
            await self.sources[0].run(buffer, cursor)
            await buffer.close()

        await run_together(fill(), buffer.empty())


class _Buffer(MappedFeed):
    def __init__(self, feed: Feed, most_bytes: int, name: str) -> None:
        import asyncio

        super().__init__(feed)
        self._most_bytes = self._room = most_bytes
        self._held: deque[tuple[Records, int] | None] = deque()
        self._change_made = asyncio.Condition()
        self._stored = feed.session.recorder.attach(name, HeldItems())
        self._numbers = count(max(self._stored.entries, default=0) + 1)
        for number, (bodies, metadata, one_batch) in sorted(self._stored.entries.items()):
            self._hold(number, Records(bodies, metadata, one_batch=one_batch), 0)

    def _hold(self, number: int, records: Records, size: int) -> None:
        self._held.append((replace(records, acknowledge=lambda _: self._stored.set(number, None)), size))

    async def request(self, records: Records) -> Receipt:
        import asyncio

        if records.error is not None or records.lazy:  # Neither can be stored.
            return await self.feed.request(records)
        size = sum(len(body if isinstance(body, bytes) else compact_json(body)) + 1 for body in records.bodies)
        if size > self._most_bytes:
            error = ItemError(f"the request is over the buffer's limit of {self._most_bytes:,} bytes", kind="output")
            return Receipt(error, 0, len(records.bodies), [], None)
        async with self._change_made:
            await self._change_made.wait_for(lambda: size <= self._room)
            self._room -= size
            self._hold(number := next(self._numbers), records, size)
            self._stored.set(number, (records.bodies, records.metadata, records.one_batch))
            self._change_made.notify_all()
        await asyncio.sleep(0)  # Requests that arrive together share a sync.
        self.session.recorder.secure()
        return Receipt(None, len(records.bodies), 0, [], None)

    async def close(self) -> None:
        async with self._change_made:
            self._held.append(None)
            self._change_made.notify_all()

    async def empty(self) -> None:
        """Feeds the flow until the buffer is closed and holds nothing."""
        while True:
            async with self._change_made:
                await self._change_made.wait_for(self._held.__len__)
            if (entry := self._held.popleft()) is None:
                return
            await self.feed.push(entry[0])
            async with self._change_made:
                self._room += entry[1]
                self._change_made.notify_all()
