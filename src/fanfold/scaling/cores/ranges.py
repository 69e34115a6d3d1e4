"""Cuts the bytes ahead into ranges, at guesses that the workers will prove or disprove.

A cut is the last separator before a multiple of the block size. That is where one process would end a block, so the
blocks are the same with any number of workers, and with them checkpoints and the members of a compressed output.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from fanfold.base import limits
from fanfold.connectors.files.opening import ByteChunks, open_path, read_chunks

LARGEST_RANGE = limits.MIB
_BLOCK = limits.BLOCK_BYTES


class Mark(NamedTuple):
    """A file source's cursor."""

    file: int
    offset: int
    line: int


class InputRange(Struct, frozen=True):
    start: Mark
    end: Mark
    position: int
    """Of its first record or element. Like the line at its start, this is a guess."""
    count: int
    first_id: int = 0
    """Of the rows of its failures in the journal."""
    chunks: tuple[slice, ...] = ()
    """Where its bytes lie in shared memory, if a worker cannot read them from a file."""


class Cutter(ABC):
    counts = False
    """Whether to count what lies in each range. Only a failure shows a position, so until one it is not needed."""

    @abstractmethod
    def bytes_left(self, mark: Mark) -> int: ...

    @abstractmethod
    def end_of(self, start: Mark, size: int) -> tuple[Mark, bool]:
        """Where a range of about that size ends, and whether another can start there."""

    @abstractmethod
    def count(self, start: Mark, end: Mark) -> tuple[int, int]:
        """How many records or elements there seem to be, and the line at the end."""

    def with_bytes(self, order: InputRange) -> InputRange:
        """Makes sure that a worker can read the range."""
        return order

    def learn(self, wanted: InputRange, reached: Mark, count: int) -> None:
        """Takes note of how a range turned out."""
        return


class FileCutter(Cutter):
    """Large files are cut between lines, and small ones are taken several at a time."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._sizes = paths, [os.path.getsize(path) for path in paths]
        self._before = [0, *accumulate(self._sizes)]
        self._within_files, self._skips_blank_lines = True, False

    def size_of(self, file: int) -> int:
        return self._sizes[file]

    def bytes_left(self, mark: Mark) -> int:
        return self._before[-1] - self._before[mark.file] - mark.offset

    def end_of(self, start: Mark, size: int) -> tuple[Mark, bool]:
        file, sizes = start.file, self._sizes
        if self._within_files and sizes[file] - start.offset > size + _BLOCK:
            cut = _cut(self._paths[file], start.offset + size, b"\n")
            if cut is None or cut + 1 < sizes[file]:
                return Mark(file, start.offset + size if cut is None else cut + 1, 2), cut is not None
        reach, file = self._before[file] + start.offset + size, file + 1
        while file < len(sizes) and (not sizes[file] or self._before[file + 1] <= reach):
            file += 1
        return Mark(file, 0, 1), file < len(sizes)

    def count(self, start: Mark, end: Mark) -> tuple[int, int]:
        if start.file == end.file:
            records, lines = self._count(start.file, start.offset, end.offset)
            return records, start.line + lines
        files = range(start.file, end.file)
        return sum(self._count(at, start.offset * (at == start.file), self._sizes[at])[0] for at in files), 1

    def learn(self, wanted: InputRange, reached: Mark, count: int) -> None:
        if reached.file > wanted.end.file and wanted.end.offset:
            self._within_files = False  # It is compressed, or its scanner has no cursors.
        elif self.counts and count < wanted.count:
            self._skips_blank_lines = True

    def _count(self, file: int, start: int, end: int) -> tuple[int, int]:
        return count_lines(_between(self._paths[file], start, end), self._skips_blank_lines)


class ArrayCutter(Cutter):
    """An array is cut at a comma that is followed by what its elements open with."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size = path, size
        self.opening = b""

    def bytes_left(self, mark: Mark) -> int:
        """At most: the array may end before its file does."""
        return self._size - mark.offset

    def end_of(self, start: Mark, size: int) -> tuple[Mark, bool]:
        cut = _cut(self._path, start.offset + size, self.opening)
        return start._replace(offset=start.offset + size if cut is None else cut), cut is not None

    def count(self, start: Mark, end: Mark) -> tuple[int, int]:
        return b"".join(_between(self._path, start.offset, end.offset)).count(self.opening), start.line


def count_lines(chunks: Iterable[bytes], skips_blank_lines: bool) -> tuple[int, int]:
    """How many records there are, and how many line breaks."""
    lines, blank, rest = 0, 0, b""
    for chunk in chunks:
        lines += chunk.count(b"\n")
        if skips_blank_lines:
            *whole, rest = (rest[:1] + chunk).split(b"\n")
            blank += whole.count(b"") + whole.count(b"\r")
        else:
            rest = chunk[chunk.rfind(b"\n") + 1 :]
    return lines - blank + bool(rest), lines


def chunks_of(path: str, offset: int) -> ByteChunks:
    return read_chunks(open_path(path, "rb"), lambda: False, offset)


def _cut(path: str, near: int, separator: bytes) -> int | None:
    """None if no separator comes soon: then a record or element that is too large for a range lies there."""
    at = near - near % _BLOCK
    for chunk in _between(path, at, at + limits.STREAMED_BYTES):
        if (found := chunk.rfind(separator)) >= 0:
            return at + found
        at += len(chunk)
    return None


def _between(path: str, start: int, end: int) -> Iterator[bytes]:
    chunks = chunks_of(path, start)
    while start < end and (chunk := next(chunks, b"")):
        yield chunk[: end - start]
        start += len(chunk)
