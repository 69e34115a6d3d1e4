"""Reads a large JSON request as it arrives, so that its array is split without being held in memory."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any, TypeVar

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.documents import LargeDocuments, StreamedArray
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.sync_reader import SyncReader
from fanfold.dialects.helix.exchange import MalformedRequest
from fanfold.formats.json_stream import JsonStream
from fanfold.formats.lazy_array import LazyArray, LazyObject
from fanfold.runtime.streaming import StreamedPaths

T = TypeVar("T")


class StreamedRequestBody:
    def __init__(self, head: bytes, rest: AsyncIterator[bytes], paths: StreamedPaths) -> None:
        self._rest = SyncReader(rest)
        source = ByteInput("the request", chain([head], self._rest.pulled), paths=paths)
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
        try:
            return await self._rest.next_of(_blaming_caller(items))
        finally:
            self._rest.release_thread()

    def _awaiting(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, StreamedArray):
            return _RequestArray(value, self)
        if isinstance(value, LazyObject):
            return LazyObject(self._awaiting(value.entries, path))
        if type(value) is dict and any(array[: len(path)] == path for array in self._documents.source.paths.arrays):
            return {key: self._awaiting(inner, (*path, key)) for key, inner in value.items()}
        return value


def _blaming_caller(items: Iterator[T]) -> Iterator[T | None]:
    """The next item. What is wrong with one request must not end the run, as a broken file does."""
    try:
        yield next(items, None)
    except (Abort, ItemError) as error:
        raise MalformedRequest(str(error), kind="input") from None


class _RequestArray(LazyArray):
    def __init__(self, array: StreamedArray, document: StreamedRequestBody) -> None:
        self._array, self._document = array, document

    def chunks(self) -> Iterator[list[Any]]:
        raise ItemError("the array of a streamed request can only be split")

    async def achunks(self) -> AsyncIterator[list[Any]]:
        chunks = self._array.chunks()
        while chunk := await self._document.next_of(chunks):
            yield chunk
        await self._document.finish()

    def __len__(self) -> int:
        """Where the flow measures the array, it has all arrived and been counted."""
        return len(self._array)

    def __bool__(self) -> bool:
        return True
