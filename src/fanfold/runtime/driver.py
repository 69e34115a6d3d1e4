"""Drives one entry of a flow from its source to its sink.

Without effects, each block of records runs in one call and nothing here needs an event loop. With them, records
share a window, and are released in input order all the same.
"""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Iterator
from functools import cached_property
from itertools import count, islice, repeat

from fanfold.base.errors import Interrupted
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.lineage import RECORD
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Progress, Receipt, Records, Sink, Source
from fanfold.runtime.program import Code, Form, Program, Record
from fanfold.runtime.seeds import draw_from
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths
from fanfold.runtime.tally import Tally

_CAREFUL_BLOCK = 32
"""Records at a time until a limit on the share of failures can be judged, so that a bad flow is stopped early."""


class Driver:
    """A `Feed` that runs one block at a time."""

    def __init__(self, program: Program, source: Source, sink: Sink | None, session: Session, tally: Tally) -> None:
        self.program, self.source, self.sink, self.session, self.tally = program, source, sink, session, tally
        self.committer = Committer(program.name, sink, session, tally, keep_results=source.wants_results)
        self._resumed = session.recorder.progress(program.name)
        self._replays = self._resumed != Progress() and program.stateful
        if self._replays:
            self._resumed = Progress(position=self._resumed.position, children=self._resumed.children)
        self._seed = session.recorder.seed if program.needs_loop else None
        self._cursor, self._cursor_position = self._resumed.cursor, self._resumed.cursor_position
        self._position = self._cursor_position
        self._codes: dict[tuple[bool, bool], Code] = {}

    @cached_property
    def streamed_paths(self) -> StreamedPaths:
        return self.program.streamed_paths(delivers=self.sink is not None or self.source.wants_results)

    async def run(self) -> None:
        await self.source.run(self, self._resumed.cursor)
        await self.drain()

    async def push(self, records: Records) -> None:
        if self.session.stopping:
            raise Interrupted
        if len(records.bodies) > _CAREFUL_BLOCK and self.tally.awaits_verdict and divisible(records):
            for start in range(0, len(records.bodies), _CAREFUL_BLOCK):
                await Driver.push(self, part_of(records, start, start + _CAREFUL_BLOCK))
            return
        if records.cursor is not None:
            self._cursor, self._cursor_position = records.cursor, self._position
        numbered = self._number(records)
        settled = self._resumed.position - (self._position - len(records.bodies))
        for record in islice(numbered, max(settled, 0)):
            if self._replays:
                await self._replay(records, record)
        if settled >= len(records.bodies) > 0:
            return
        size = len(records.bodies) - max(settled, 0)
        self.tally.unsettled += size
        await self._run_block(records, numbered, size)

    async def _replay(self, records: Records, record: Record) -> None:
        """Rebuilds the flow's state from a settled record. Its calls are on record, and its results are dropped."""
        block = BlockResult(self.session)
        block.replaying, block.on_flush = True, self._discard
        await self._process(block, records, (record,), record[0])

    async def _discard(self, block: BlockResult, _: int | None) -> None:
        block.taken()

    async def drain(self) -> None:
        await self.committer.drain()

    async def request(self, records: Records) -> Receipt:
        block = BlockResult(self.session)
        position = self._position
        try:
            if (running := self._start(block, records, self._number(records), position)) is not None:
                await running
            return await self.committer.answer(block)
        except BaseException:
            self.committer.count_abandoned()
            raise

    def _number(self, records: Records) -> Iterator[Record]:
        start, metadata = self._position, records.metadata
        self._position += len(records.bodies)
        return zip(count(start), records.bodies, metadata if isinstance(metadata, list) else repeat(metadata))

    def _progress(self, position: int, children: int = 0) -> Progress:
        return Progress(self._cursor, self._cursor_position, position, children)

    def _block_for(self, records: Records) -> BlockResult:
        return BlockResult(self.session)

    async def _run_block(self, records: Records, numbered: Iterable[Record], size: int) -> None:
        block, progress = self._block_for(records), self._progress(self._position)
        if records.lazy:
            block.on_flush = self._release_so_far
            resumed = self._resumed.children > 0 and self._resumed.position == self._position - 1
            block.replaying = resumed and self._replays
            block.skipped_children = self._resumed.children if resumed and not self._replays else 0
        await self._process(block, records, numbered, self._position - size)
        await self.committer.release(Finished(block, size, progress, records.acknowledge))

    async def _release_so_far(self, block: BlockResult, children: int | None) -> None:
        """Lets the results of a streamed record leave while it is still being read."""
        if block.replaying and children is not None:
            block.taken()
            block.replaying = children < self._resumed.children
        elif children is not None:
            await self.committer.release(Finished(block.taken(), 0, self._progress(self._position - 1, children)))
        elif block.appends:
            part = BlockResult(self.session)
            part.appends, block.appends = block.appends, {}
            await self.committer.release(Finished(part, 0, None))

    async def _process(self, block: BlockResult, records: Records, numbered: Iterable[Record], first: int) -> None:
        if (running := self._start(block, records, numbered, first)) is not None:
            await running

    def _start(
        self, block: BlockResult, records: Records, numbered: Iterable[Record], first: int
    ) -> Awaitable[None] | None:
        """Runs the records. If the code suspends, gives what is left to await."""
        if self._seed is not None:
            draw_from(self._seed + self.program.name, first)
        if records.error is not None:
            for position, body, metadata in numbered:
                records.error.lineage = (None, position, body, RECORD, metadata)
                block.fail_record(records.error, block.succeeded)
            return None
        code = self._codes.get((records.one_batch, records.lazy)) or self._compile(records)
        running: Awaitable[None] | None = code.function(block, numbered)
        return running

    def _compile(self, records: Records) -> Code:
        form = Form(bodies_only=self.committer.bodies_only, one_batch=records.one_batch, lazy=records.lazy)
        code = self._codes[form.one_batch, form.lazy] = self.program.code(form)
        return code


def divisible(records: Records) -> bool:
    return not records.one_batch and records.acknowledge is None


def part_of(records: Records, start: int, end: int) -> Records:
    metadata = records.metadata[start:end] if isinstance(records.metadata, list) else records.metadata
    return Records(records.bodies[start:end], metadata, None if start else records.cursor)
