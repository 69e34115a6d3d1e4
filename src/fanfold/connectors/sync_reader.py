"""Lets a blocking reader consume bytes that arrive on the event loop.

The reader gets a thread of its own, since silent peers could use up the few that the loop shares out.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from fanfold.runtime.owned import mark_heard
from fanfold.runtime.ports import Records

T = TypeVar("T")


class SyncReader:
    """Runs the reader in a thread.

    If the bytes break off, the reader sees their end, and `next_of` raises the error.
    """

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks, self._loop = chunks, asyncio.get_running_loop()
        self._hungry, self._passed = asyncio.Event(), SimpleQueue[bytes | None]()
        self._thread: ThreadPoolExecutor | None = None
        self.pulled: Iterator[bytes] = iter(self._pull, None)
        """For the reader, which may take from it only while `next_of` runs it."""

    async def next_of(self, reader: Iterator[T]) -> T | None:
        self._thread = self._thread or ThreadPoolExecutor(1)
        reading = self._loop.run_in_executor(self._thread, next, reader, None)
        reading.add_done_callback(self._on_read)
        try:
            while True:
                await self._hungry.wait()
                self._hungry.clear()
                if reading.done():
                    break
                self._passed.put(await anext(self._chunks, None))
        except BaseException:
            self._passed.put(None)  # Frees the thread.
            raise
        return reading.result()

    def release_thread(self) -> None:
        """The next read starts another."""
        if self._thread is not None:
            self._thread.shutdown(wait=False)
            self._thread = None

    def _pull(self) -> bytes | None:
        self._loop.call_soon_threadsafe(self._hungry.set)
        return self._passed.get()

    def _on_read(self, reading: asyncio.Future[T | None]) -> None:
        self._hungry.set()
        mark_heard(reading)


async def transform_async(
    transform: Callable[[Iterator[bytes]], Iterator[T]], chunks: AsyncIterator[bytes]
) -> AsyncGenerator[T]:
    reader = SyncReader(chunks)

    def read() -> Iterator[T]:
        yield from transform(reader.pulled)  # A generator, since even the call may pull.

    results = read()
    try:
        while (result := await reader.next_of(results)) is not None:
            yield result
    finally:
        reader.release_thread()


def scan_async(
    read: Callable[[Iterator[bytes], str], Iterable[Records]], chunks: AsyncIterator[bytes], name: str
) -> AsyncGenerator[Records]:
    """`read` is a scanner's."""

    def scan(pulled: Iterator[bytes]) -> Iterator[Records]:
        for block in read(pulled, name):
            block.cursor = None
            yield block

    return transform_async(scan, chunks)
