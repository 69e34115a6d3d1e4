"""Reads a JSON document that is too large to hold, with a `LazyArray` for each array that the flow only splits.

If all else that the flow reads comes before the array, the elements flow as they are read. Otherwise the document is
read to its end first, and the array a second time: from the file, or from a spool if there is no way back.
An object that the flow splits by key is read in the same way, as the array of its entries in a `LazyObject`.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from fanfold.base import limits
from fanfold.base.diagnostics import Diagnostic
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.opening import ByteChunks, ByteInput, aside, reason
from fanfold.formats.compression import compress, decompress_stream
from fanfold.formats.json import FieldPath
from fanfold.formats.json_stream import JsonStream
from fanfold.formats.lazy_array import LazyArray, LazyObject
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_UNREAD_BYTES_KEPT = limits.MIB
"""Small values that the flow does not read stay in the skeleton, for failure records and for a corrected flow."""
_MOST_MARKS = 100
_DECOMPRESSED_AGAIN_BYTES = 64 * limits.MIB
"""An array that starts further into a compressed file is spooled, or many of them would take quadratic time."""


class LargeDocuments:
    """Decides whether the large documents of one input can stream, and streams them. It gives each warning once."""

    def __init__(self, source: ByteInput) -> None:
        self.source = source
        self._said: set[str] = set()

    def can_stream(self) -> bool:
        """Asked on meeting a large document. Warns if a line of the flow is in the way."""
        paths = self.source.paths
        if (obstacle := paths.obstacle) is not None:
            message = f"{obstacle.message}: a large document in {self.source.name} is loaded whole"
            self.say("warning", str(Diagnostic(message, obstacle.span, obstacle.hint)))
        return bool(paths.arrays) and obstacle is None

    def say(self, level: Any, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log(level, message)

    def stream(self, stream: JsonStream, cursor: Any, *, alone: bool) -> Iterator[Records]:
        """One lazy record. With `alone`, nothing may follow the document."""
        skeleton = _Skeleton(self, stream)
        walk = skeleton.walk(skeleton.root, "", ())
        released = next(walk, False)
        if released:
            yield Records([skeleton.root[""]], cursor=cursor, lazy=True)
            next(walk, None)
        if alone and stream.peek():
            raise ItemError(f"not valid JSON: trailing characters at byte {stream.offset:,}", kind="input")
        if not released:
            yield Records([skeleton.root[""]], cursor=cursor, lazy=True)


class _Skeleton:
    def __init__(self, documents: LargeDocuments, stream: JsonStream) -> None:
        self._documents, self._stream, self._source = documents, stream, documents.source
        paths = self._source.paths
        self._awaited = set(paths.read | paths.arrays)
        self._wanted = frozenset(self._awaited)
        self._above = {path[:length] for path in self._wanted for length in range(len(path))}
        self._allowance, self._marks_left = _UNREAD_BYTES_KEPT, _MOST_MARKS
        self._released = False
        self.root: dict[str, Any] = {}

    def walk(self, parent: dict[str, Any], key: str, path: FieldPath) -> Iterator[bool]:
        """Reads one value into its parent. Yields, at most once, if the flow can start before the rest is read."""
        stream = self._stream
        if path not in self._wanted and path not in self._above:
            if self._source.paths.reads_rest:
                parent[key] = stream.value()
            else:
                self._keep_if_small(parent, key)
            return
        if self._released:
            raise ItemError(f"the key `{'.'.join(path)}` comes again at byte {stream.offset:,}", kind="input")
        self._awaited = {awaited for awaited in self._awaited if awaited != path}
        paths = self._source.paths
        if path in paths.read or stream.fits(limits.STREAMED_BYTES):
            parent[key] = stream.value()
        elif stream.peek() == (b"{" if path in paths.by_key else b"[") and path not in self._above:
            yield from self._array(parent, key, path)
        elif stream.peek() == b"{":
            parent[key] = {}
            for inner in stream.keys():  # noqa: SIM118
                yield from self.walk(parent[key], inner, (*path, inner))
        else:
            parent[key] = stream.value()
        self._awaited = {awaited for awaited in self._awaited if awaited[: len(path)] != path}

    def _keep_if_small(self, parent: dict[str, Any], key: str) -> None:
        stream, start = self._stream, self._stream.offset
        if not self._released and self._allowance > 0 and stream.fits(min(self._allowance, limits.BLOCK_BYTES)):
            parent[key] = stream.value()
            self._allowance -= len(key) + stream.offset - start
            return
        stream.skip()
        if not self._released and self._marks_left:
            parent[key], self._marks_left = _Skipped(), self._marks_left - 1

    def _array(self, parent: dict[str, Any], key: str, path: FieldPath) -> Iterator[bool]:
        keyed = path in self._source.paths.by_key
        array = StreamedArray(self._source, self._stream, keyed=keyed)
        parent[key] = LazyObject(array) if keyed else array
        rest = ["other fields"] if self._source.paths.reads_rest and path else []
        if self._awaited or rest or path in self._source.paths.measured:
            fields = ", ".join(rest or sorted(f"`{'.'.join(awaited)}`" for awaited in self._awaited))
            cause = f"{fields} may follow" if fields else "the flow needs the size of"
            message = f"{self._source.name}: {cause} the {array.kind} `{'.'.join(path)}`, which takes a second pass"
            self._documents.say("info", message + (" over a temporary copy" if array.needs_spool else ""))
            array.pass_over()
        else:
            self._released = True
            yield True
            array.finish()


class _Skipped(LazyArray):
    """Marks where an unread value was left out, so that a retry cannot take the skeleton for the whole document."""

    def chunks(self) -> Iterator[list[Any]]:
        raise Abort("a value that was left out of a large document is needed after all")

    def __len__(self) -> int:
        return sum(map(len, self.chunks()))


class StreamedArray(LazyArray):
    """An array inside a JSON stream. The first iteration reads from the stream, and later ones seek back."""

    def __init__(self, source: ByteInput, stream: JsonStream, *, keyed: bool = False) -> None:
        """With `keyed`, the elements are the entries of an object."""
        self._name, self._stream, self._offset = source.name, stream, stream.offset
        self._read = JsonStream.entry_chunks if keyed else JsonStream.chunks
        self.kind = "object" if keyed else "array"
        self.source, self.reader = source, stream
        """The stream that `chunks` is taking from."""
        self._live: Iterator[list[Any]] | None = None
        self._length: int | None = None
        self._again: Callable[[], ByteChunks] | None = partial(source.reopen, self._offset) if source.reopen else None
        far = source.size is None and self._offset > _DECOMPRESSED_AGAIN_BYTES
        self.needs_spool, self.is_repeatable = self._again is None or far, self._again is not None

    def chunks(self) -> Iterator[list[Any]]:
        with self._aborting():
            if self._live is None:
                self._stream.decode_chunk, self._live = self.decode_chunk, self._read(self._stream)
                yield from chain(self._live)  # Closing a chain leaves the stream open for `finish`.
            elif self._again is not None:
                self.reader = JsonStream(self._again(), self._offset, name=self._name)
                self.reader.decode_chunk = self.decode_chunk
                yield from self._read(self.reader)
            else:
                raise Abort(f"{self._name}: the flow splits a large {self.kind} twice; save the input to a file first")

    async def achunks(self) -> AsyncIterator[list[Any]]:
        chunks = self.chunks()
        while chunk := await aside(next, chunks, None):
            yield chunk

    def __len__(self) -> int:
        if self._length is None and self._live is None:
            self.pass_over()
        if self._length is None:
            self._length = sum(map(len, self.chunks()))
        return self._length

    def __bool__(self) -> bool:
        return True

    def pass_over(self) -> None:
        """Moves the stream past the array, and keeps a way back."""
        stream, chunks = self._stream, self._stream.data
        with self._aborting():
            if self.needs_spool:
                spool = _Spool()
                spool.keep(stream.unread())
                stream.data, self._again, self.is_repeatable = map(spool.keep, chunks), spool.chunks, True
            self._live = self._read(stream, skipping=True)
            self._length = sum(map(len, self._live))
        stream.data = chunks

    def finish(self) -> None:
        """Moves the stream past what the flow did not take."""
        for _ in self._live or self._read(self._stream, skipping=True):
            pass

    @contextmanager
    def _aborting(self) -> Iterator[None]:
        """A broken input is no fault of an item, so no handler in the flow may take it."""
        try:
            yield
        except (ItemError, OSError, MemoryError) as error:
            raise Abort(f"{self._name}: {reason(error)}") from None


class _Spool:
    """A compressed copy in a temporary file, which has no name and goes with the last reference to it."""

    def __init__(self) -> None:
        import tempfile
        import weakref

        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, chunk: bytes) -> bytes:
        try:
            self._file.write(compress("zstd", chunk, 1))
        except OSError as error:
            raise OSError(f"cannot keep a temporary copy (TMPDIR says where): {reason(error)}") from None
        return chunk

    def chunks(self) -> ByteChunks:
        return decompress_stream("zstd", self._stored())

    def _stored(self) -> ByteChunks:
        offset = 0
        while self._file.seek(offset) == offset and (chunk := self._file.read(limits.BLOCK_BYTES)):
            offset += len(chunk)
            yield chunk
