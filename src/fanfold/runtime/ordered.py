"""A window turned inside out: its outcomes as a stream, for a consumer who sets the pace."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from fanfold.runtime.window import Window

T = TypeVar("T")


async def in_order(
    work: Callable[[int, Any], Awaitable[T]], elements: Iterable[Any] | AsyncIterable[Any], size: int
) -> AsyncGenerator[list[T]]:
    """Gives the outcomes that are ready, in input order. Closing it cancels the work under way."""
    ready: list[T] = []
    arrived, taken = asyncio.Event(), asyncio.Event()

    def release(_: int, outcome: T) -> None:
        ready.append(outcome)
        arrived.set()

    async def produce() -> None:
        async with Window(work, release, size, elastic=True) as window:
            async for lot in _lots(elements, window, size):
                await window.feed(lot)
                while len(ready) > size:
                    taken.clear()
                    await taken.wait()

    producer = asyncio.create_task(produce())
    producer.add_done_callback(lambda _: arrived.set())
    try:
        while ready or not producer.done():
            await arrived.wait()
            arrived.clear()
            outcomes, ready = ready, []
            taken.set()
            yield outcomes
        producer.result()
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)


async def _lots(
    elements: Iterable[Any] | AsyncIterable[Any], window: Window, size: int
) -> AsyncGenerator[Iterable[Any]]:
    """An element is pulled only when a worker is free for it."""
    if isinstance(elements, AsyncIterable):
        async for element in elements:
            yield (element,)
        return
    iterator, started = iter(elements), -1
    while started < window.started:
        started = window.started
        yield islice(iterator, size)
