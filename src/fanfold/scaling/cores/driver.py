"""An engine that hands the records of its files, or the elements of a huge array, to workers when that pays."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Any

from fanfold.connectors.files import FileSink, FileSource
from fanfold.formats.json import BodyFormat
from fanfold.runtime.committer import Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import Level, send_logs_to
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Records
from fanfold.runtime.session import RunOptions
from fanfold.runtime.tally import Tally
from fanfold.scaling.cores.arrays import StreamedBlock
from fanfold.scaling.cores.parts import Declined, Part, Relay
from fanfold.scaling.cores.ranges import FileCutter, Mark, Range
from fanfold.scaling.cores.sharing import Chunk, Share


class _Stop(BaseException):
    """Ends the source's run at the start of a block."""

    def __init__(self, mark: Mark, workers: int = 0) -> None:
        self.mark, self.workers = mark, workers


class SpreadEngine(Driver):
    source: FileSource

    def __init__(self, bodies: BodyFormat, workers: int | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.source, FileSource) and isinstance(self.sink, FileSink | None)
        self.bodies, self.workers, self.output = bodies, workers, self.sink
        self._files = _Files(self, FileCutter(self.source.files()))
        self._scanning = False
        self._said_by_scanners: set[str] = set()

    async def run(self) -> None:
        self._log = send_logs_to(self._log_unless_rescanning)
        try:
            while (stop := await self._run_here()) is not None:
                self._files.position = self._position
                self._files.arrive(stop.mark)
                await anext(self._files.share_out(stop.workers), None)
                self._resumed, self._position = self._progress(self._position), self._cursor_position
        finally:
            send_logs_to(self._log)

    async def _run_here(self) -> _Stop | None:
        self._scanning = True
        try:
            await super().run()
        except _Stop as stop:
            return stop
        finally:
            self._scanning = False
        return None

    async def push(self, records: Records) -> None:
        if records.cursor is not None and not records.lazy and self._position >= self._resumed.position:
            mark = Mark(*records.cursor)
            if workers := self._files.is_due(mark):
                raise _Stop(mark, workers)
        self._scanning = False
        await super().push(records)
        self._scanning = True

    def _log_unless_rescanning(self, level: Level, message: str, fields: dict[str, Any]) -> None:
        """A scanner says a thing once, but this engine starts it several times."""
        if not self._scanning or message not in self._said_by_scanners:
            self._log(level, message, fields)
        if self._scanning:
            self._said_by_scanners.add(message)

    def _block_for(self, records: Records) -> BlockResult:
        return StreamedBlock(self) if records.lazy else BlockResult(self.session)

    def start_block(self, cursor: Mark) -> None:
        self._cursor, self._cursor_position = list(cursor), self._position
        self.source.note_read(cursor.file, cursor.offset)

    async def settle_records(self, block: BlockResult, count: int) -> None:
        self._position += count
        self.tally.unsettled += count
        await self.committer.release(Finished(block, count, self._progress(self._position)))

    async def settle_children(self, block: BlockResult, children: int) -> None:
        await self.committer.release(Finished(block, 0, self._progress(self._position - 1, children)))


class _Files(Share):
    def become_worker(self) -> None:
        self._reader = _RangeEngine(self.driver)

    async def work(self, order: Range, relay: Relay) -> AsyncGenerator[Chunk]:
        relay.report(await self._reader.run_range(order, relay))
        return
        yield  # It calls the flow's code itself.

    async def settle(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        if cursor is not None:
            self.driver.start_block(cursor)
        await self.driver.settle_records(block, part.count)

    def arrive(self, mark: Mark) -> None:
        self.here = mark
        self.driver.start_block(mark)

    def is_exact(self, order: Range) -> bool:
        return super().is_exact(order) and order.start == self.here


class _RangeEngine(Driver):
    """A worker's. It reads on past the end of its range until a block starts, which is the true end."""

    def __init__(self, parent: Driver) -> None:
        super().__init__(parent.program, parent.source, parent.sink, parent.session, Tally(RunOptions()))
        self.streamed_paths = parent.streamed_paths

    async def run_range(self, order: Range, relay: Relay) -> Mark:
        self.committer = self._relay = relay
        self._position, self._end = order.position, order.end
        try:
            await self.source.run(self, order.start)
        except _Stop as stop:
            return stop.mark
        return Mark(len(self.source.files()), 0, 1)

    async def push(self, records: Records) -> None:
        mark = None if records.cursor is None else Mark(*records.cursor)
        if mark is not None and mark[:2] >= self._end[:2]:
            raise _Stop(mark)
        if records.lazy or self._relay.part.logs:  # What a scanner has to say, it says in the parent.
            raise Declined
        await super().push(records)
        self._relay.end_part(len(records.bodies), mark)
