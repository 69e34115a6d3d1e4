"""Gives a worker pool's outcomes as a stream, to a consumer who sets the pace."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Iterator
from math import inf
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct

from fanfold.runtime.owned import cancel_all
from fanfold.runtime.pool import WorkerPool

T = TypeVar("T")


class Chunks(Struct, frozen=True):
    """Elements that arrive several at a time, which costs much less than one by one."""

    chunks: AsyncIterable[Iterable[Any]]


Elements = Iterable[Any] | AsyncIterable[Any] | Chunks


class Channel(Generic[T]):
    """Runs a producer in a task, and gives what that appends, a list at a time. Closing it cancels the producer.

    If the producer raises, what it appended still comes first. This is no async generator, since a loop that ends
    closes all of those at once, and one that closes another then fails.
    """

    def __init__(self, produce: Callable[[Channel[T]], Coroutine[Any, Any, None]], room: int) -> None:
        self._produce, self._room = produce, room
        self._ready: list[T] = []
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._producer: asyncio.Task[None] | None = None
        self.consumed = self._handed_over = 0
        """How many values the consumer has done with."""
        self.before_giving: Callable[[], object] = lambda: None

    def append(self, value: T) -> None:
        if not self._ready:
            self._arrived.set()
        self._ready.append(value)

    def extend(self, values: Iterable[T]) -> None:
        self._ready += values
        self._arrived.set()

    def has_room(self) -> bool:
        return len(self._ready) < self._room

    async def wait_until(self, holds: Callable[[], bool]) -> None:
        """The condition may depend on what the consumer has taken."""
        while not holds():
            self._taken.clear()
            await self._taken.wait()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[T]:
        if self._producer is None:
            self._producer = asyncio.create_task(self._produce(self))
            self._producer.add_done_callback(lambda _: self._arrived.set())
        self.consumed = self._handed_over
        self._taken.set()
        while not self._ready:
            if self._producer.done():
                self._producer.result()
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        self.before_giving()
        values, self._ready = self._ready, []
        self._handed_over += len(values)
        self._taken.set()
        return values

    async def aclose(self) -> None:
        if self._producer is not None:
            await cancel_all([self._producer])


async def one_by_one(channel: Channel[T]) -> AsyncGenerator[T]:
    try:
        async for values in channel:
            for value in values:
                yield value
    finally:
        await channel.aclose()


class Pacer:
    """Pulls an element only when a worker is free for it, and its consumer is not too far behind."""

    def __init__(self, elements: Elements, channel: Channel[Any], lookahead: int | None = None) -> None:
        self._elements, self._channel, self._lookahead = elements, channel, lookahead or inf
        self._chunk: Iterator[Any] | None = None
        self._pulled = 0
        self.is_stopped = False
        self.broken: Exception | None = None
        """What the elements raised."""

    async def feed(self, start: Callable[[Iterator[Any]], Awaitable[object]]) -> None:
        """`start` returns once it has taken all that an iterator gives."""
        chunks = chunks_in(self._elements)
        try:
            async for chunk in chunks:
                self._chunk = iter(chunk)
                while self._chunk is not None and not self.is_stopped:
                    await self._channel.wait_until(self._may_pull)
                    await start(self._while_it_may(self._chunk))
                if self.is_stopped:
                    return
        except Exception as error:
            self.broken = error
        finally:
            await chunks.aclose()

    def _may_pull(self) -> bool:
        return self._channel.has_room() and self._pulled - self._channel.consumed < self._lookahead

    def _while_it_may(self, chunk: Iterator[Any]) -> Iterator[Any]:
        try:
            for element in () if self.is_stopped else chunk:
                self._pulled += 1
                yield element
                if self.is_stopped or not self._may_pull():
                    return
        except Exception as error:
            self.broken, self.is_stopped = error, True
        self._chunk = None


async def in_order(work: Callable[[int, Any], Awaitable[T]], elements: Elements, size: int, to: Channel[T]) -> None:
    """Appends each element's outcome in input order. If the elements raise, so does this, after those outcomes."""
    pacer = Pacer(elements, to)
    async with WorkerPool(work, lambda _, outcome: to.append(outcome), size, elastic=True) as pool:
        await pacer.feed(pool.feed)
    if pacer.broken is not None:
        raise pacer.broken


async def chunks_in(elements: Elements) -> AsyncGenerator[Iterable[Any]]:
    if isinstance(elements, Chunks):
        async for chunk in elements.chunks:
            yield chunk
    elif isinstance(elements, AsyncIterable):
        async for element in elements:
            yield (element,)
    else:
        yield elements
