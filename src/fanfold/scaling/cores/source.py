"""A source that hands the records of its files, or the elements of a huge array, to workers when that pays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from fanfold.connectors.files import FileSource
from fanfold.connectors.files.opening import ByteInput, Scan
from fanfold.runtime.block import BlockResult
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import Severity, send_logs_to
from fanfold.runtime.ports import Combined, Feed, Records
from fanfold.runtime.recorder import Progress
from fanfold.runtime.streaming import StreamedPaths
from fanfold.scaling.cores.arrays import ParallelChunks
from fanfold.scaling.cores.parts import Declined, Part, Relay
from fanfold.scaling.cores.ranges import LARGEST_RANGE, FileCutter, InputRange, Mark
from fanfold.scaling.cores.sharing import Setting, Share
from fanfold.scaling.cores.streams import Stream, StreamCutter


class _Stop(BaseException):
    """Ends the source's run at the start of a block."""

    def __init__(self, mark: Mark, workers: int = 0) -> None:
        self.mark, self.workers = mark, workers


class ParallelSource(Combined):
    def __init__(self, files: FileSource, setting: Setting) -> None:
        super().__init__(files)
        self._files, self._setting = files, setting

    async def run(self, feed: Feed, cursor: Any) -> None:
        assert isinstance(feed, Driver)
        feed.chunk_runner = ParallelChunks(feed, self._setting)
        await _Files(feed, self._setting, self._files).run(cursor)


class _Files(Share):
    """It stands between the files and the driver, and stops the reading where workers are to take over."""

    cutter: FileCutter

    def __init__(self, driver: Driver, setting: Setting, files: FileSource) -> None:
        super().__init__(driver, setting, FileCutter(files.files()))
        self._files, self.session = files, driver.session
        self.specialiser = driver.specialiser
        self._scanning = False
        self._said_by_scanners: set[str] = set()
        self._stretches: _Stretches | None = None
        files.divider = self._divide

    @property
    def streamed_paths(self) -> StreamedPaths:
        return self.driver.streamed_paths

    async def run(self, cursor: Any) -> None:
        self._log = send_logs_to(self._log_unless_rescanning)
        try:
            while (stop := await self._read(self, cursor)) is not None:
                self.position = self.driver.position
                self.arrive(stop.mark)
                await self.share_out(stop.workers)
                self.driver.start_at(self.driver.progress())
                cursor = self.driver.resumed.cursor
        finally:
            send_logs_to(self._log)

    async def _read(self, feed: Any, cursor: Any) -> _Stop | None:
        self._scanning = True
        try:
            await self._files.run(feed, cursor)
        except _Stop as stop:
            return stop
        finally:
            self._scanning = False
        return None

    def _divide(self, source: ByteInput, scan: Scan, is_table: bool) -> Iterator[Records]:
        """A large file is divided within itself. Workers take small ones several at a time."""
        size = self.cutter.size_of(self._files.read_up_to()[0])
        stream = Stream(source, scan, lambda read: source.size or read * size // (self._files.read_up_to()[1] or size))
        if size > LARGEST_RANGE or len(self._files.paths) == 1:
            self._stretches = _Stretches(self.driver, self.setting, stream, is_table)
        yield from stream.blocks()
        self._stretches = None

    async def push(self, records: Records) -> None:
        may_fork = not records.lazy and self.driver.position >= self.driver.resumed.position
        self._scanning = False
        if self._stretches is not None:
            if may_fork and await self._stretches.take_over(records):
                self._scanning = True
                return
        elif may_fork and records.cursor is not None and (workers := self.is_due(mark := Mark(*records.cursor))):
            raise _Stop(mark, workers)
        await self.driver.push(records)
        self._scanning = True

    def _log_unless_rescanning(self, level: Severity, message: str, fields: dict[str, Any]) -> None:
        """A scanner says a thing once, but it is started several times here."""
        if not self._scanning or message not in self._said_by_scanners:
            self._log(level, message, fields)
        if self._scanning:
            self._said_by_scanners.add(message)

    async def work(self, order: InputRange, relay: Relay) -> Mark:
        stop = await self._read(_RangeFeed(self.driver, relay, order), order.start)
        return Mark(len(self._files.files()), 0, 1) if stop is None else stop.mark

    async def take(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        if cursor is not None:
            self._note_cursor(cursor)
        await self.driver.release_records(block, part.count)

    def arrive(self, mark: Mark) -> None:
        self.here = mark
        self._note_cursor(mark)

    def _note_cursor(self, cursor: Mark) -> None:
        self.driver.note_cursor(list(cursor))
        self._files.note_read(cursor.file, cursor.offset)

    def is_exact(self, order: InputRange) -> bool:
        return super().is_exact(order) and order.start == self.here


class _Stretches(Share):
    """The records of one compressed file or one table, whose bytes the first process reads and hands out.

    The journal's cursor stays at the start of the file, as it does in one process.
    """

    cutter: StreamCutter

    def __init__(self, driver: Driver, setting: Setting, stream: Stream, is_table: bool) -> None:
        super().__init__(driver, setting, StreamCutter(stream.content, is_table=is_table))
        self._stream = stream

    async def take_over(self, records: Records) -> bool:
        """Whether workers were started at this block. If so, the stream goes on with what they left."""
        mark = self._stream.start_of(records)
        if mark is None or records.cursor is not None or not (workers := self.is_due(mark)):
            return False
        self.position, self._metadata = self.driver.position, records.metadata
        self.arrive(mark)
        with closing(self.cutter.buffers_for(workers)):
            await self.share_out(workers)
        return True

    async def work(self, order: InputRange, relay: Relay) -> Mark:
        feed = _RangeFeed(self.driver, relay, order)
        try:
            for records in self._stream.scan(self.cutter.chunks_of(order), order.start):
                records.cursor, records.metadata = records.cursor and (0, *records.cursor), self._metadata
                await feed.push(records)
        except _Stop as stop:
            return stop.mark
        raise Declined

    async def take(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        if cursor is not None:
            self._stream.restart_at(cursor)
        self._stream.pass_over(part.count)
        await self.driver.release_records(block, part.count)

    def arrive(self, mark: Mark) -> None:
        self.here = mark
        self._stream.restart_at(mark)

    def is_exact(self, order: InputRange) -> bool:
        return super().is_exact(order) and order.start == self.here


class _RangeFeed:
    """A worker's. It reads on past the end of its range until a block starts, which is the true end."""

    def __init__(self, driver: Driver, relay: Relay, order: InputRange) -> None:
        driver.committer = relay
        driver.start_at(Progress(cursor_position=order.position))
        self._driver, self._relay, self._end = driver, relay, order.end
        self.session, self.streamed_paths = driver.session, driver.streamed_paths
        self.specialiser = driver.specialiser

    async def push(self, records: Records) -> None:
        mark = None if records.cursor is None else Mark(*records.cursor)
        if mark is not None and mark[:2] >= self._end[:2]:
            raise _Stop(mark)
        if records.lazy or self._relay.part.logs:  # What a scanner has to say, it says in the parent.
            raise Declined
        await self._driver.push(records)
        self._relay.end_part(len(records.bodies), mark)
