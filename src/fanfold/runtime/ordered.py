"""Gives a worker pool's outcomes as a stream, to a consumer who sets the pace."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from msgspec import Struct

from fanfold.runtime.owned import cancel_all
from fanfold.runtime.pool import WorkerPool

T = TypeVar("T")


class Chunks(Struct, frozen=True):
    """Elements that arrive several at a time, which costs much less than one by one."""

    chunks: AsyncIterable[Iterable[Any]]


Elements = Iterable[Any] | AsyncIterable[Any] | Chunks


async def in_order(work: Callable[[int, Any], Awaitable[T]], elements: Elements, size: int) -> AsyncGenerator[list[T]]:
    """Gives the outcomes that are ready, in input order. Closing it cancels the work under way.

    An element is pulled only when a worker is free for it. If that raises, the earlier outcomes still come first.
    """
    stream = _Stream[T](size)
    producer = asyncio.create_task(stream.produce(work, elements))
    producer.add_done_callback(lambda _: stream.arrived.set())
    try:
        while stream.ready or not producer.done():
            await stream.arrived.wait()
            if outcomes := stream.take():
                yield outcomes
        producer.result()
    finally:
        await cancel_all([producer])


class _Stream(Generic[T]):
    def __init__(self, size: int) -> None:
        self.ready: list[T] = []
        self.arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._size = size
        self._most_ready = 2 * size
        """A whole pool's items can end before the consumer has its turn, and the workers should go on meanwhile."""
        self._chunk: Iterator[Any] | None = None
        self._broken: Exception | None = None

    def take(self) -> list[T]:
        outcomes, self.ready = self.ready, []
        self.arrived.clear()
        self._taken.set()
        return outcomes

    async def produce(self, work: Callable[[int, Any], Awaitable[T]], elements: Elements) -> None:
        async with WorkerPool(work, self._release, self._size, elastic=True) as pool:
            async for chunk in _chunks(elements):
                self._chunk = iter(chunk)
                while self._chunk is not None:
                    while len(self.ready) >= self._most_ready:
                        self._taken.clear()
                        await self._taken.wait()
                    await pool.feed(self._while_room(self._chunk))
                if self._broken is not None:
                    raise self._broken

    def _while_room(self, chunk: Iterator[Any]) -> Iterator[Any]:
        try:
            for element in chunk:
                yield element
                if len(self.ready) >= self._most_ready:
                    return
        except Exception as error:
            self._broken = error
        self._chunk = None

    def _release(self, _: int, outcome: T) -> None:
        if not self.ready:
            self.arrived.set()
        self.ready.append(outcome)


async def _chunks(elements: Elements) -> AsyncGenerator[Iterable[Any]]:
    if isinstance(elements, Chunks):
        async for chunk in elements.chunks:
            yield chunk
    elif isinstance(elements, AsyncIterable):
        async for element in elements:
            yield (element,)
    else:
        yield elements
