"""A large JSON request, whose array is split as it arrives.

The reader of large documents pulls its bytes and blocks, so it runs in a thread. That is not one of the loop's
few shared threads, which slow clients could otherwise use up.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.documents import LargeDocuments, StreamedArray
from fanfold.connectors.files.opening import Input
from fanfold.dialects.helix.exchange import MalformedRequest
from fanfold.formats.json_stream import JsonStream
from fanfold.formats.lazy_array import LazyArray
from fanfold.runtime.streaming import StreamedPaths

T = TypeVar("T")


class ArrivingDocument:
    def __init__(self, head: bytes, rest: AsyncIterator[bytes], paths: StreamedPaths) -> None:
        self._rest, self._loop = rest, asyncio.get_running_loop()
        self._next_chunk: Future[bytes] | None = None
        self._left = False
        source = Input("the request", chain([head], iter(self._wait_for_chunk, b"")), paths=paths)
        self._documents = LargeDocuments(source)
        self._reading = self._documents.stream(JsonStream(source.chunks), None, alone=True)

    def can_stream(self) -> bool:
        return self._documents.can_stream()

    async def skeleton(self) -> Any:
        """The document, read as far as the array that the flow splits."""
        records = await self.next_of(self._reading)
        assert records is not None
        return self._awaiting(records.bodies[0], ())

    async def finish(self) -> None:
        """Reads what follows the array, which may yet be malformed."""
        await self.next_of(self._reading)

    async def next_of(self, items: Iterator[T]) -> T | None:
        """What is wrong with one request is its caller's fault, and must not end the run as a broken file does."""
        thread = ThreadPoolExecutor(1)
        try:
            return await self._loop.run_in_executor(thread, next, items, None)
        except asyncio.CancelledError:
            self._leave()
            raise
        except _Refusal as refusal:
            raise refusal.error from None
        except (Abort, ItemError) as error:
            raise MalformedRequest(str(error), kind="input") from None
        finally:
            thread.shutdown(wait=False)

    def _awaiting(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, StreamedArray):
            return _ArrivingArray(value, self)
        if type(value) is dict and any(array[: len(path)] == path for array in self._documents.source.paths.arrays):
            return {key: self._awaiting(inner, (*path, key)) for key, inner in value.items()}
        return value

    def _wait_for_chunk(self) -> bytes:
        """In the thread."""
        self._next_chunk = asyncio.run_coroutine_threadsafe(self._receive(), self._loop)
        if self._left:
            self._next_chunk.cancel()
        return self._next_chunk.result()

    async def _receive(self) -> bytes:
        try:
            return await anext(self._rest, b"")
        except ItemError as error:
            raise _Refusal(error) from None

    def _leave(self) -> None:
        """Frees the thread, which may be waiting for a silent client."""
        self._left = True
        if self._next_chunk is not None:
            self._next_chunk.cancel()


class _Refusal(Exception):
    """Carries the server's own error, such as a body over its limit, past the reader."""

    def __init__(self, error: ItemError) -> None:
        self.error = error


class _ArrivingArray(LazyArray):
    def __init__(self, array: StreamedArray, document: ArrivingDocument) -> None:
        self._array, self._document = array, document

    def windows(self) -> Iterator[list[Any]]:
        raise ItemError("the array of a streamed request can only be split")

    async def awindows(self) -> AsyncIterator[list[Any]]:
        windows = self._array.windows()
        while window := await self._document.next_of(windows):
            yield window
        await self._document.finish()

    def __len__(self) -> int:
        """Where the flow measures the array, it has all arrived and been counted."""
        return len(self._array)

    def __bool__(self) -> bool:
        return True
