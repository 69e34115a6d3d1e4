"""Opens an input's path, and reads its bytes a chunk at a time."""

from __future__ import annotations

import codecs
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted, ItemError, UsageError
from fanfold.formats.text import MARKS, recode_stream
from fanfold.runtime.clock import is_loop_running
from fanfold.runtime.streaming import StreamedPaths

if TYPE_CHECKING:
    from fanfold.runtime.ports import Records, Specialiser

T = TypeVar("T")
ByteChunks = Iterator[bytes]
Scan = Callable[["ByteInput"], Iterator["Records"]]
Divider = Callable[["ByteInput", Scan, bool], Iterator["Records"]]
"""Runs a scan, and may have other processes scan stretches of the bytes. It is told whether they are a table."""

STANDARD_STREAM = "-"
_UTF8_MARK = b"\xef\xbb\xbf"
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_STOP_NOTICED_SECONDS = 0.05

standard_streams_opened: set[int] = set()
"""The descriptors of those that carry data, which a progress bar must keep clear of."""


class NothingMatches(UsageError):
    """No file or object matches the input's path."""


def is_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def is_object(path: str) -> bool:
    """A URL for fsspec, such as `s3://bucket/key`."""
    scheme, found, _ = path.partition("://")
    return bool(found) and len(scheme) > 1 and scheme.isalnum() and not is_url(path)


def open_path(path: str, mode: str) -> io.FileIO:
    """Every input and output is opened here, without a buffer. Raises OSError."""
    if path == STANDARD_STREAM:
        stream = sys.stdin if mode == "rb" else sys.stdout
        if stream is None:
            raise OSError("it is closed")
        standard_streams_opened.add(stream.fileno())
        return io.FileIO(stream.fileno(), mode, closefd=False)
    if is_url(path) and mode == "rb":
        from fanfold.connectors.files.download import Download

        download: Any = Download(path)
        return download  # type: ignore[no-any-return]
    return io.FileIO(path, mode)


def is_plain_file(path: str) -> bool:
    return path != STANDARD_STREAM and os.path.isfile(path)


def status_of_plain_file(path: str) -> os.stat_result | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status
    return None


def reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory, for a record that has to be held whole"
    return getattr(error, "strerror", None) or str(error)


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that each glob matches, in name order. A name that exists is not taken for a glob."""
    paths: list[str] = []
    for pattern in patterns:
        if pattern == STANDARD_STREAM or is_url(pattern) or os.path.exists(pattern) or set("*?[").isdisjoint(pattern):
            paths.append(pattern)
            continue
        from glob import iglob

        matches = sorted(path for path in iglob(pattern, recursive=True) if not os.path.isdir(path))
        if not matches:
            raise NothingMatches(f"no file matches {pattern}")
        paths += matches
    return list(dict.fromkeys(paths))


class ByteInput(Struct, frozen=True):
    """The bytes that a scanner reads, with the name, offset and line that its messages and cursors need."""

    name: str
    chunks: ByteChunks
    offset: int = 0
    line: int = 1
    paths: StreamedPaths = StreamedPaths()
    reopen: Callable[[int], ByteChunks] | None = None
    """Gives the bytes again from an offset. A pipe cannot."""
    size: int | None = None
    """Known for a file that is read as it is stored, which can therefore be sought."""
    charset: str | None = None
    """The encoding that a server has declared."""
    note_share: Callable[[float], object] = float
    """A scanner that does not take the chunks in order tells this how much it has read, from 0 to 1."""
    divider: Divider | None = None
    is_divided: bool = False
    """The divider takes the cursors, which are for this process and its workers, and no resume can start at."""
    get_specialiser: Callable[[], Specialiser | None] | None = None
    """As `Driver.specialiser`. It is set only if the blocks go straight to that driver."""

    @property
    def specialiser(self) -> Specialiser | None:
        return self.get_specialiser() if self.get_specialiser else None

    def cursor(self, offset: int, line: int) -> tuple[int, int] | None:
        return None if self.size is None and not self.is_divided else (offset, line)

    def divided(self, scan: Scan, *, is_table: bool = False) -> Iterator[Records]:
        """Runs a scan that can be called again with the bytes from one of its cursors on.

        Lines of a file that is read as it is stored need no divider, since anyone can open it at their cursors.
        """
        if self.divider is None or (self.size is not None and not is_table):
            return scan(self)
        return self.divider(replace(self, divider=None, is_divided=True), scan, is_table)

    @property
    def is_only_parsed(self) -> bool:
        """The flow reads fields of the body and never the body itself, so that only JSON is of use to it."""
        return () not in self.paths.read and bool(self.paths.read or self.paths.arrays)

    def peek(self, openings: Iterable[bytes]) -> tuple[bytes | None, ByteInput]:
        """Which of these the bytes start with. Waits for no more of them than it must."""
        head = b""
        while any(opening.startswith(head) and opening != head for opening in openings):
            if not (chunk := next(self.chunks, b"")):
                break
            head += chunk
        found = next((opening for opening in openings if head.startswith(opening)), None)
        return found, replace(self, chunks=chain([head] if head else [], self.chunks))

    def without_mark(self) -> ByteInput:
        found, same = self.peek([] if self.offset else [_UTF8_MARK])
        return replace(same, chunks=_skip(same.chunks, len(found)), offset=len(found)) if found else same

    def as_utf8(self, encoding: str | None = None) -> ByteInput:
        """Gives text without a byte order mark. The mark names the encoding, else the argument, else the source."""
        found, same = self.peek([] if self.offset else MARKS)
        encoding = MARKS[found] if found else encoding or self.charset
        if encoding is None or codecs.lookup(encoding).name.startswith("utf-8"):
            return replace(same.without_mark(), charset=None)
        return replace(same.through(partial(recode_stream, encoding)), charset=None)

    def through(self, transform: Callable[[ByteChunks], ByteChunks]) -> ByteInput:
        """Offsets then count the bytes that come out."""
        name, reopen = self.name, self.reopen

        def transformed(chunks: ByteChunks) -> ByteChunks:
            size = 0
            try:
                for chunk in filter(None, transform(chunks)):
                    size += len(chunk)
                    yield chunk
            except ItemError as error:
                raise Abort(f"{name}: {error} (after byte {size:,} of its content)") from None

        again = (lambda offset: _skip(transformed(reopen(0)), offset)) if reopen and not self.offset else None
        return replace(
            self, chunks=transformed(self.chunks), offset=0, line=1, reopen=again, size=None, note_share=float
        )

    def decompressed(self, algorithm: str | None = None) -> ByteInput:
        """Without an algorithm, gzip and zstd are known by their first bytes, and other bytes stay as they are."""
        found, same = self.peek([] if algorithm or self.offset else _MAGIC)
        if not (chosen := algorithm or _MAGIC.get(found or b"")):
            return same
        from fanfold.formats.compression import decompress_stream

        return same.through(lambda chunks: decompress_stream(chosen, chunks))


def _skip(chunks: ByteChunks, size: int) -> ByteChunks:
    for chunk in chunks:
        if len(chunk) > size:
            yield chunk[size:]
        size = max(0, size - len(chunk))


def first_bytes(chunks: ByteChunks, size: int) -> ByteChunks:
    for chunk in chunks:
        if size <= 0:
            return
        yield chunk[:size]
        size -= len(chunk)


def bytes_left_in_standard_input() -> int | None:
    """Gives None unless it is a regular file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(0)).st_mode):
            return status.st_size - os.lseek(0, 0, os.SEEK_CUR)
    return None


def hold(chunks: Iterable[bytes], what: str, most: int | None = None) -> bytes:
    """Joins the chunks of one record.

    A large one waits on disk until its size is known, so refusing it costs no memory.
    """
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(limits.UNMEASURED_BYTES) as held:
        for chunk in chunks:
            check_record_size(held.tell() + len(chunk), what, most)
            held.write(chunk)
        held.seek(0)
        return held.read()


def check_record_size(size: int, what: str, most: int | None = None) -> None:
    if most is not None and size > most:
        raise ItemError(f"{what} is over the flow's limit of {most:,} bytes (`max_buffer_size`)", kind="input")
    if size > limits.RECORD_BYTES:
        raise ItemError(f"{what} is over {limits.named('record size', limits.RECORD_BYTES)}", kind="input")


def read_chunks(file: io.FileIO, stopped: Callable[[], bool], offset: int = 0) -> ByteChunks:
    """Each chunk as soon as it has arrived. Raises Interrupted once the run has stopped, even on a silent pipe."""
    with file:
        if offset:
            file.seek(offset)
        polled = (
            os.name == "posix" and isinstance(file, io.FileIO) and not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        )
        size = limits.BLOCK_BYTES - offset % limits.BLOCK_BYTES  # Chunks end at the same places from any start.
        while not stopped():
            if polled and not _has_arrived(file):
                continue
            if (chunk := file.read(size)) == b"":
                return
            if chunk:
                size = limits.BLOCK_BYTES
                yield chunk
    raise Interrupted


def _has_arrived(file: io.FileIO) -> bool:
    from select import select

    return bool(select([file], [], [], _STOP_NOTICED_SECONDS)[0])


async def aside(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function that blocks: in a thread if an event loop is running, so that the loop goes on."""
    if not is_loop_running():
        return function(*arguments)
    import asyncio

    return await asyncio.to_thread(function, *arguments)
