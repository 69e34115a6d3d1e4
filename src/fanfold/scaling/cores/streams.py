"""Content that a worker cannot open in the middle: that of a compressed file, of one in another encoding, or a table.

The first process reads it, and holds what workers have not yet finished. They get their ranges in shared memory, and
scan them with the scanner that they were forked with, which knows the header. Wherever they leave off, the first
process scans on from what it holds.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from itertools import cycle

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import Abort
from fanfold.connectors.files.opening import ByteChunks, ByteInput, Scan, first_bytes
from fanfold.runtime.driver import part_of
from fanfold.runtime.ports import Records
from fanfold.scaling.cores.parts import Declined
from fanfold.scaling.cores.pool import DEPTH
from fanfold.scaling.cores.ranges import LARGEST_RANGE, Cutter, InputRange, Mark, count_lines

_BUFFER_BYTES = 2 * LARGEST_RANGE
"""Room for a range, and for the block after it, whose start shows where the range really ends."""


class Content:
    """The chunks of a stream, each as it came, from a recent offset on."""

    def __init__(self, chunks: ByteChunks, offset: int, likely_size: Callable[[int], int]) -> None:
        """`likely_size` estimates the whole from how much has been read."""
        self._chunks, self._likely_size = chunks, likely_size
        self._held: dict[int, bytes] = {}
        self.start = self.end = self._size = offset
        self.has_ended = False
        self.error: BaseException | None = None
        """What ended it. It is raised only when the scanner gets there."""

    def chunks(self, offset: int) -> ByteChunks:
        """Reads on as far as it must. It ends quietly where the stream breaks."""
        while offset < self.end or self._read():
            start = offset if offset in self._held else max(at for at in self._held if at < offset)
            yield (chunk := self._held[start][offset - start :])
            offset += len(chunk)

    def _read(self) -> bool:
        try:
            chunk = b"" if self.has_ended else next(self._chunks, b"")
        except (Abort, Exception) as error:
            chunk, self.error = b"", error
        if chunk:
            self._held[self.end] = chunk
            self.end += len(chunk)
        self.has_ended = not chunk
        return bool(chunk)

    def forget_before(self, offset: int) -> None:
        while self._held and self.start + len(self._held[self.start]) <= offset:
            self.start += len(self._held.pop(self.start))

    def bytes_after(self, offset: int) -> int:
        """An estimate. It is seldom revised, so that it shows progress."""
        if offset + LARGEST_RANGE // 2 > self._size:
            while self.end < offset + LARGEST_RANGE and self._read():
                pass
            self._size = self.end if self.has_ended else self._likely_size(self.end)
        return (self.end if self.has_ended else max(self._size, self.end)) - offset


class Stream:
    """A scan that the first process can start again at any of its cursors that is still held."""

    def __init__(self, source: ByteInput, scan: Scan, likely_size: Callable[[int], int]) -> None:
        self._source, self._scan = source, scan
        self.content = Content(source.chunks, source.offset, likely_size)
        self._restart: Mark | None = Mark(0, source.offset, source.line)
        self._passed_over = 0
        self._last: tuple[Records, tuple[int, int] | None] | None = None

    def scan(self, chunks: ByteChunks, start: Mark) -> Iterator[Records]:
        return self._scan(replace(self._source, chunks=chunks, offset=start.offset, line=start.line))

    def blocks(self) -> Iterator[Records]:
        """They have no cursors, since a resume could not start at one."""
        while (start := self._restart) is not None:
            self._restart = None
            for block in self.scan(self._chunks(start.offset), start):
                cursor, block.cursor = block.cursor, None
                if passed := min(self._passed_over, len(block.bodies)):
                    self._passed_over -= passed
                    if passed == len(block.bodies):
                        continue
                    block, cursor = part_of(block, passed, len(block.bodies)), None
                self._last = block, cursor
                yield block
                if self._restart is not None:
                    break

    def _chunks(self, offset: int) -> ByteChunks:
        for chunk in self.content.chunks(offset):
            self.content.forget_before(offset - LARGEST_RANGE)
            offset += len(chunk)
            yield chunk
        if self.content.error is not None:
            raise self.content.error

    def start_of(self, records: Records) -> Mark | None:
        """None unless this is the block that it gave last, and a scan can start there."""
        block, cursor = self._last or (None, None)
        return Mark(0, *cursor) if block is records and cursor and cursor[0] >= self.content.start else None

    def restart_at(self, mark: Mark) -> None:
        """The next block will be the one that starts there."""
        self._restart, self._passed_over = mark, 0
        self.content.forget_before(mark.offset)

    def pass_over(self, records: int) -> None:
        """So many more records after the restart have been run elsewhere."""
        self._passed_over += records


class StreamCutter(Cutter):
    """Cuts at the last line break of a chunk, which is where one process would end a block."""

    def __init__(self, content: Content, *, is_table: bool) -> None:
        self._content, self._is_table = content, is_table
        self._minds_quotes = self._skips_blank_lines = False

    def buffers_for(self, workers: int) -> mmap.mmap:
        """Makes a buffer for each range that can be open at once. Workers that are forked next share them."""
        self._memory = mmap.mmap(-1, workers * DEPTH * _BUFFER_BYTES)
        self._buffers = cycle(range(0, len(self._memory), _BUFFER_BYTES))
        return self._memory

    def bytes_left(self, mark: Mark) -> int:
        return self._content.bytes_after(mark.offset)

    def end_of(self, start: Mark, size: int) -> tuple[Mark, bool]:
        at, quotes = start.offset, 0
        for chunk in first_bytes(self._content.chunks(at), _BUFFER_BYTES):
            quotes += chunk.count(b'"') if self._minds_quotes else 0
            if at + len(chunk) >= start.offset + size and (cut := self._last_break(chunk, quotes)) >= 0:
                return Mark(0, at + cut + 1, 2), True
            at += len(chunk)
        return Mark(0, at, 2), False

    def _last_break(self, chunk: bytes, quotes: int) -> int:
        """`quotes` is how many the range has up to the chunk's end. An odd number before a break puts it in a cell."""
        end = len(chunk)
        while (cut := chunk.rfind(b"\n", 0, end)) >= 0 and self._minds_quotes:
            quotes, end = quotes - chunk.count(b'"', cut, end), cut
            if quotes % 2 == 0:
                break
        return cut

    def count(self, start: Mark, end: Mark) -> tuple[int, int]:
        chunks = first_bytes(self._content.chunks(start.offset), end.offset - start.offset)
        outside_cells = [b'"'.join(b"".join(chunks).split(b'"')[::2])] if self._minds_quotes else chunks
        records, lines = count_lines(outside_cells, self._skips_blank_lines)
        return records, start.line + lines

    def with_bytes(self, order: InputRange) -> InputRange:
        """Whole chunks, up to the one after the second in which a record ends beyond the range."""
        free, at, ends, places = next(self._buffers), order.start.offset, 0, []
        for chunk in self._content.chunks(at):
            if at + len(chunk) - order.start.offset > _BUFFER_BYTES:
                break
            places.append(slice(free, free + len(chunk)))
            self._memory[places[-1]] = chunk
            free, at = free + len(chunk), at + len(chunk)
            ends += at > order.end.offset + limits.BLOCK_BYTES and b"\n" in chunk
            if ends == 2:
                break
        return replace(order, chunks=tuple(places))

    def chunks_of(self, order: InputRange) -> ByteChunks:
        """In a worker. The end of the stream, and whatever is judged there, is the first process's."""
        yield from map(self._memory.__getitem__, order.chunks)
        raise Declined

    def learn(self, wanted: InputRange, reached: Mark, count: int) -> None:
        """Quotes mislead where some are text, and line breaks where cells have them. It tries the other guess."""
        fewer_rows = self.counts and reached.line - wanted.start.line < wanted.end.line - wanted.start.line
        if self._is_table and (reached.offset != wanted.end.offset or fewer_rows):
            self._minds_quotes = not self._minds_quotes
        elif self.counts and count < wanted.count:
            self._skips_blank_lines = True
