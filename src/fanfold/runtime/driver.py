"""The driver takes records from a source, runs the flow's code on them, and hands what they led to to the committer.

It is the only caller of an entry's code. The command, the library, flow tests, retries, worker processes and Temporal
differ in the source, the committer and the recorder that they give it.

A flow that never waits runs a block of records in one call, and needs no event loop. In one that does, the scheduler
runs records side by side and releases them in input order.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import count, islice, repeat
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import Interrupted, ItemError
from fanfold.formats.bad_values import bad_value_in
from fanfold.runtime.block import BlockResult, ChunkRunner, run_here
from fanfold.runtime.catching import locate
from fanfold.runtime.committer import Committer, Finished, count_refused
from fanfold.runtime.lineage import RECORD
from fanfold.runtime.ports import Receipt, Records, Source, Specialiser
from fanfold.runtime.program import Code, Form, Program, Record
from fanfold.runtime.recorder import Point, Progress
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths

if TYPE_CHECKING:
    from fanfold.runtime.scheduler import Scheduler

_PARSED_RECORD_BYTES = 500
_CAREFUL_BLOCK = 32
"""Records at a time until a limit on the share of failures can be judged, so that a bad flow is stopped early."""
_GAP = 1_000_000
"""More positions than records can be open, so that no new record gets the recorded calls or the keys of another."""


class Driver:
    """A `runtime.ports.Feed` for one entry of a flow."""

    timed = False
    """Its caller has a time limit."""
    chunk_runner: ChunkRunner = staticmethod(run_here)
    """For the splits of streamed records."""
    _scheduler: Scheduler | None = None
    _specialiser: Specialiser | None = None
    _chunk_specialiser: Specialiser | None = None
    _bytes_run = 0

    def __init__(self, program: Program, committer: Committer, session: Session) -> None:
        self.program, self.committer, self.session = program, committer, session
        committer.entry = program.name
        self.start_at(committer.progress)

    def start_at(self, progress: Progress) -> None:
        """The source is about to be run from that cursor. What it gives again that is committed is passed over."""
        self.resumed = progress
        self._cursor, self._cursor_position = progress.cursor, progress.cursor_position
        self.position = progress.cursor_position
        """That of the next record."""

    @cached_property
    def streamed_paths(self) -> StreamedPaths:
        return self.program.streamed_paths(delivers=self.committer.takes_results)

    @cached_property
    def _runs_in_groups(self) -> bool:
        """If neither the flow nor its output waits, a request's steps can run when its group is committed."""
        if not self.committer.bodies_only or self.program.needs_loop:
            return False
        code = self.program.code(_FORMS[True, False, False, self.timed])
        self.committer.run_steps = code.function
        return not code.suspends

    @cached_property
    def _open_requests(self) -> dict[int, None]:
        return {}

    async def run(self, source: Source, *, on_loop: bool) -> None:
        """Runs the source to its end, from where the recorder says that the last run stopped."""
        recorder = self.session.recorder
        self.committer.progress = recorder.progress(self.program.name)
        self.start_at(self.committer.progress)
        recorder.follow(self.program.name, self._oldest_open)
        if source.endless or source.wants_results:
            self.session.fsyncs.watch()
            self.committer.begin()
        if on_loop:
            from fanfold.runtime.scheduler import Scheduler

            self._scheduler = Scheduler(self.committer, self.session, self.program.concurrency)
            await self._scheduler.run(partial(source.run, self, self.resumed.cursor))
        else:
            await source.run(self, self.resumed.cursor)
            await self.drain()
        if not self.position:
            self.committer.begin()

    def _oldest_open(self) -> Point:
        committed, tally = self.committer.progress, self.session.tally
        if self.session.recorder.replayable or tally is None or tally.open_records:
            pushed = committed.position, committed.children
        else:
            pushed = self.position, 0
        return min(pushed, (next(iter(self._open_requests), pushed[0] + 1), 0))

    # The source's side.

    async def push(self, records: Records) -> None:
        if self._scheduler is None:
            await self._push(records)
        else:
            async with self._scheduler.turn:  # Several sources may share this feed.
                await self._push(records)

    async def _push(self, records: Records) -> None:
        tally = self.session.tally
        if self.session.stopping:
            raise Interrupted
        if len(records.bodies) > _CAREFUL_BLOCK and tally is not None and tally.awaits_verdict and divisible(records):
            for start in range(0, len(records.bodies), _CAREFUL_BLOCK):
                await self._push(part_of(records, start, start + _CAREFUL_BLOCK))
            return
        if records.follows_gap:
            self.position = max(self.position, self.resumed.position) + _GAP
        if records.cursor is not None:
            self.note_cursor(records.cursor)
        if records.error is None:
            self.committer.begin()
        committed = max(self.resumed.position - self.position, 0)
        numbered, size = self._numbered(records), len(records.bodies) - committed
        if records.next_cursor is not None:
            self.note_cursor(records.next_cursor)
        if size > 0 or not records.bodies:
            await self._run_block(records, islice(numbered, committed, None) if committed else numbered, max(size, 0))

    async def wait_for_steps(self) -> None:
        if self._scheduler is not None:
            await self._scheduler.wait_until_idle()

    async def drain(self) -> None:
        await (self._scheduler or self.committer).drain()

    async def request(self, records: Records) -> Receipt:
        position, committer = self.position, self.committer
        self._open_requests[position] = None
        member = block = None
        try:
            if self._runs_in_groups and _is_lone(records):
                self.position += 1
                member = committer.join_group(None, (position, records.bodies[0], records.metadata))  # type: ignore[arg-type]
                if (receipt := await member.receipt) is not None:
                    return receipt
                block = member.block
            if block is None:
                block = committer.request_block()
                await self.execute(block, records, self._numbered(records))
            return await committer.answer(block)
        except BaseException:
            if member is not None and (receipt := member.committed()) is not None:
                return receipt  # Its time ran out while the group was at work, but it is too late to refuse it.
            await self._abandon(block or (member and member.block) or committer.request_block())
            raise
        finally:
            del self._open_requests[position]

    async def _abandon(self, block: BlockResult) -> None:
        """A request timed out, or its caller left."""
        lost = BlockResult(self.session, entry=block.entry)
        lost.failed, lost.on_refusal = 1, block.on_refusal
        self.session.recorder.withdraw(block.hide())
        count_refused(lost)
        await block.release_claims()

    async def run_for_caller(
        self, first: int, given: list[tuple[Any, dict[str, Any]]], accept: Callable[[Any], Any], *, ends_input: bool
    ) -> BlockResult:
        """Runs records as one batch for a caller in this process, who gets the failed items with the others."""
        block = BlockResult(self.session, entry=self.program.name)
        try:
            try:
                numbered = [
                    (position, accept(body), metadata) for position, (body, metadata) in enumerate(given, first)
                ]
                await self.execute(block, _ONE_BATCH if len(given) > 1 else _ONE_RECORD, numbered)
                if block.appends:
                    block.write_appends()
                if ends_input:
                    await self.session.finish()
            except (ItemError, UnicodeError) as error:
                block.fail_record(locate(error, (None, first, given[0][0], RECORD, given[0][1])))
            for batch in block.delivered:
                for at, item in enumerate(batch):
                    if item.error is None and (bad := bad_value_in(item.body)) is not None:  # No output refuses it.
                        item = batch[at] = replace(item, error=locate(bad.error(), item.lineage))
                    if item.error is not None:
                        block.dead_letter(item)
            if block.claims:
                await block.resolve_claims(on_record=False)
        except BaseException:
            await block.release_claims()
            raise
        return block

    # Blocks that ran elsewhere.

    def note_cursor(self, cursor: object) -> None:
        """The source could start again there, at the next record."""
        self._cursor, self._cursor_position = cursor, self.position

    async def release_records(self, block: BlockResult, records: int) -> None:
        """Takes what the next so many records led to."""
        self.position += records
        self._open(records)
        await self.committer.release(Finished(block, records, self.progress()))

    async def release_children(self, block: BlockResult, children: int) -> None:
        """Takes what the streamed record led to, up to that many children."""
        await self.committer.release(Finished(block, 0, self.progress(self.position - 1, children)))

    # Running.

    def progress(self, position: int | None = None, children: int = 0) -> Progress:
        return Progress(self._cursor, self._cursor_position, self.position if position is None else position, children)

    def _numbered(self, records: Records) -> Iterator[Record]:
        start, metadata = self.position, records.metadata
        self.position += len(records.bodies)
        return zip(count(start), records.bodies, metadata if isinstance(metadata, list) else repeat(metadata))

    def _open(self, records: int) -> None:
        if self.session.tally is not None:
            self.session.tally.open_records += records

    async def _run_block(self, records: Records, numbered: Iterable[Record], size: int) -> None:
        self._open(size)
        scheduler = self._scheduler
        if scheduler is not None and self.program.needs_loop and not records.lazy:
            await scheduler.start(self._one_by_one(records, numbered, size))
            return
        if scheduler is not None:
            await scheduler.wait_until_idle()
        finished = Finished(self._block_for(records), size, self.progress(), records.acknowledge)
        self.session.recorder.streaming = records.lazy
        await self.execute(finished.block, records, numbered)
        self.session.recorder.streaming = False
        await self.committer.release(finished)
        if scheduler is not None:
            await scheduler.give_way()

    def _block_for(self, records: Records) -> BlockResult:
        if not records.lazy:
            return BlockResult(self.session, entry=self.program.name)
        block = BlockResult(self.session, entry=self.program.name)
        block.on_flush, block.chunk_runner = self._release_so_far, self.chunk_runner
        block.is_streamed = True
        block.skipped_children = self.resumed.children if self.resumed.position == self.position - 1 else 0
        return block

    def _one_by_one(
        self, records: Records, numbered: Iterable[Record], size: int
    ) -> Iterator[tuple[Callable[[], Awaitable[None]], Finished, bool]]:
        """Each record's work, what it will have finished, and whether more must follow before an acknowledgement."""
        alone = not records.one_batch and size > 0
        for some in zip(numbered) if alone else [numbered]:
            end = some[0][0] + 1 if alone else self.position  # type: ignore[index]
            acknowledge = records.acknowledge if end == self.position else None
            block = BlockResult(self.session, entry=self.program.name)
            finished = Finished(block, 1 if alone else size, self.progress(end), acknowledge)
            yield partial(self.execute, block, records, some), finished, records.acknowledge is not acknowledge

    async def _release_so_far(self, block: BlockResult, children: int | None) -> None:
        """Lets the results of a streamed record leave while it is still being read."""
        if children is not None:
            await self.release_children(block.taken(), children)
        elif block.appends:
            lines = BlockResult(self.session, entry=block.entry)
            lines.appends, block.appends = block.appends, {}
            await self.committer.release(Finished(lines, 0, None))
        if self._scheduler is not None:
            await self._scheduler.give_way()

    async def execute(self, block: BlockResult, records: Records, numbered: Iterable[Record]) -> None:
        """Runs the flow's steps on the records."""
        if records.error is not None:
            for position, body, metadata in numbered:
                records.error.lineage = (None, position, body, RECORD, metadata)
                block.fail_record(records.error)
            return
        block.fits_floats = records.fits_floats
        form = _FORMS[self.committer.bodies_only, records.one_batch, records.lazy, self.timed]
        code = self.program.code(form)
        if records.lazy:
            if code.specialiser is not None and limits.SPECIALISED_BYTES < limits.STREAMED_BYTES:
                block.chunk_specialiser = self._chunk_specialiser or code.specialiser(self.committer.key_order)
                self._chunk_specialiser = block.chunk_specialiser
        elif records.specialised or (not block.has_caller and self._specialises(code, records)):
            assert self._specialiser is not None
            numbered = self._specialiser.run(block, records, numbered)
        if (running := code.function(block, numbered)) is not None:
            await running
        block.finish()

    def specialiser(self) -> Specialiser | None:
        """For readers. A feed has this only if it hands its blocks to a driver without looking at their bodies."""
        return self._specialiser

    def _specialises(self, code: Code, records: Records) -> bool:
        """Compiling the steps a second time pays only once the input has proved long."""
        if code.specialiser is None or not records.bodies:
            return False
        if self._specialiser is None and self._bytes_run > limits.SPECIALISED_BYTES:
            self._specialiser = code.specialiser(self.committer.key_order)
        elif self._specialiser is None:
            first = records.bodies[0]
            self._bytes_run += len(records.bodies) * (len(first) if type(first) is bytes else _PARSED_RECORD_BYTES)
        return self._specialiser is not None


class _Forms(dict[tuple[bool, bool, bool, bool], Form]):
    def __missing__(self, key: tuple[bool, bool, bool, bool]) -> Form:
        form = self[key] = Form(bodies_only=key[0], one_batch=key[1], lazy=key[2], timed=key[3])
        return form


_FORMS = _Forms()
_ONE_RECORD, _ONE_BATCH = Records([]), Records([], one_batch=True)


def driver_for_caller(program: Program, session: Session) -> Driver:
    """A driver with no source and no sink, for `run_for_caller`."""
    return Driver(program, Committer(None, session, keep_results=True), session)


def _is_lone(records: Records) -> bool:
    is_special = records.one_batch or records.lazy or records.error is not None
    return not is_special and len(records.bodies) == 1 and type(records.metadata) is dict


def divisible(records: Records) -> bool:
    return not records.one_batch and records.acknowledge is None


def part_of(records: Records, start: int, end: int) -> Records:
    metadata = records.metadata[start:end] if isinstance(records.metadata, list) else records.metadata
    return Records(
        records.bodies[start:end], metadata, None if start else records.cursor, specialised=records.specialised
    )
