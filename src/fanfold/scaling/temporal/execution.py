"""What the two activities do. Each can be repeated: a piece whose counts are in the store is not run again."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Interrupted
from fanfold.jobs.retry_program import deliver
from fanfold.plan.nodes import Policy, Split
from fanfold.runtime.block import BlockResult
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.program import Form, Program
from fanfold.runtime.tally import Counts
from fanfold.scaling.temporal.items import GatheredPieceRun, PieceRun, report_of
from fanfold.scaling.temporal.messages import Advance, Chunk, Report, Stage
from fanfold.scaling.temporal.packing import pack
from fanfold.scaling.temporal.pieces import HAS_WRITES, INPUT, Opening, Piece, PieceResult, records_in
from fanfold.scaling.temporal.programs import Programs
from fanfold.scaling.temporal.rendezvous import Rendezvous, Wanted
from fanfold.scaling.temporal.sessions import ChunkSession

_RESULTS_HELD = 20_000


class _Blocks(Source):
    def __init__(self, blocks: list[Records]) -> None:
        self._blocks = blocks

    async def run(self, feed: Feed, cursor: Any) -> None:
        for block in self._blocks:
            await feed.push(block)


class _StoreCommitter(Committer):
    """Holds a piece's results for its part. Those of a long record go ahead, in parts of their own."""

    def __init__(self, programs: Programs, session: ChunkSession, key: str) -> None:
        super().__init__(None, session)
        self.bodies_only, self._store, self._key = programs.manifest.bodies_only, programs.store, key
        self.block, self.report = BlockResult(session, entry=programs.manifest.entry), Report()
        self.earlier: list[str] = []

    async def release(self, finished: Finished) -> None:
        self.report.add(report_of(finished.block, finished.records, bodies_only=self.bodies_only))
        self.block.seed = finished.block.seed
        self.block.absorb(finished.block)
        batches = [self.block.delivered] if self.bodies_only else self.block.delivered
        if (
            not finished.records
            and sum(map(len, [*batches, *(lines for lines, _ in self.block.appends.values())])) > _RESULTS_HELD
        ):
            self.send_ahead()

    def send_ahead(self) -> None:
        self.earlier.append(f"{self._key}.{len(self.earlier)}")
        self._store.put(f"{self.earlier[-1]}.part", PieceResult(pack(self.block)))


class Execution:
    def __init__(self, programs: Programs, session: ChunkSession, lanes: int) -> None:
        self._programs, self._session, self._lanes = programs, session, lanes
        self._store, self._manifest = programs.store, programs.manifest

    async def run_chunk(self, chunk: Chunk, show: Callable[[int, Report], None]) -> Report:
        """`show` is told each piece that is next, with the report on those before it."""
        total, began, name = Report(), time.monotonic(), chunk.stage.name
        opening: Opening | None = None if name == INPUT else self._store.get(name)
        for number in range(chunk.first, chunk.end, chunk.stride):
            if self._session.stopping:
                raise Interrupted
            show(number, total)
            key = f"{INPUT}/{number}" if opening is None else f"{name}.items/{number}"
            report = self._store.find(f"{key}.done")
            if report is None and opening is None:
                report = await self._run_records(key)
            elif report is None and opening is not None:
                piece, failed = opening.elements.piece(number), chunk.failed_before + total.split_failures
                report = await self._run_items(key, int(name.rpartition(".")[2]), opening, piece, failed)
            total.add(report)
            if total.ends_split:
                break
        return replace(total, seconds=time.monotonic() - began)

    def _finish(self, key: str, part: Any, report: Report, shared: Sequence[Any] = ()) -> Report:
        self._store.put(f"{key}.part", part, shared=shared)
        self._store.put(f"{key}.done", report)
        if self._programs.waits and not any(name.endswith(HAS_WRITES) for name in self._store.keys_in(f"{key}.calls")):
            self._store.delete(f"{key}.calls")
        return replace(report, fresh=replace(report.counts))

    async def _run_records(self, key: str, program: Program | None = None) -> Report:
        piece: Piece = self._store.get(key)
        session = self._session
        session.recorder.start, program = piece.start, program or self._programs.whole(self._lanes)
        committer = _StoreCommitter(self._programs, session, key)
        async with session.calls_on_record(key):
            await Driver(program, committer, session).run(_Blocks(piece.contents), on_loop=True)
        return self._finish(
            key, PieceResult(pack(committer.block), records_in(piece.contents), committer.earlier), committer.report
        )

    async def _run_items(self, key: str, number: int, opening: Opening, piece: Piece, failed_before: int) -> Report:
        programs, session = self._programs, self._session
        if not isinstance(programs.spreads[number].node, Split):
            bodies_only = self._manifest.bodies_only and not programs.spreads[number].tail
            async with session.calls_on_record(key):
                block = await PieceRun(programs, session, number, opening, piece).run(
                    self._lanes, bodies_only=bodies_only
                )
            report = report_of(block, len(piece.contents), bodies_only=bodies_only)
            return self._finish(key, PieceResult(pack(block)), report)
        items = GatheredPieceRun(programs, session, number, opening, piece)
        async with session.calls_on_record(key):
            gathered, report = await items.gather(self._lanes, failed_before)
        return self._finish(key, gathered, report, items.shared)

    async def advance(self, number: int) -> Advance:
        """Finds the next stage from that piece of the input on. A record that is alone runs up to it here."""
        manifest = self._manifest
        if number >= manifest.pieces:
            return Advance()
        if number in manifest.alone:
            step = await self._advance_record(number)
            then = (
                number if step.stage and step.stage.gathered else number + 1 if number + 1 < manifest.pieces else None
            )
            return replace(step, then=then, unread=manifest.records - manifest.alone[number] - 1)
        end = min((piece for piece in manifest.alone if piece > number), default=manifest.pieces)
        position = manifest.alone.get(end, manifest.records)
        size = position - (manifest.alone[number - 1] + 1 if number else 0)
        lanes = self._programs.lanes(end - number, waits=self._programs.waits, width=manifest.concurrency)
        then = end if end < manifest.pieces else None
        return Advance(Report(), Stage(INPUT, number, end, size, lanes), then, manifest.records - position)

    async def _advance_record(self, number: int) -> Advance:
        key = f"{INPUT}/{number}"
        if (done := self._store.find(f"{key}.done")) is not None:
            return Advance(done)
        rendezvous = self._session.rendezvous = Rendezvous(
            self._session, self._store, self._manifest, self._programs.spreads, number
        )
        if rendezvous.opened and not isinstance(self._programs.spreads[0].node, Split):
            return await self._after_expand(key, rendezvous, rendezvous.opened[0])
        try:
            report = await self._run_records(key, self._programs.for_record)
        except Interrupted:
            if rendezvous.wanted is None or self._session.stopping:
                raise
            if isinstance(self._programs.spreads[0].node, Split):
                return Advance(stage=self._stage(rendezvous, rendezvous.wanted))
            return await self._after_expand(key, rendezvous, rendezvous.wanted.opening)
        return Advance(replace(report, fresh=Counts()) if rendezvous.opened else report)

    def _stage(self, rendezvous: Rendezvous, wanted: Wanted) -> Stage:
        spread, elements = self._programs.spreads[wanted.number], wanted.opening.elements
        lanes = self._programs.lanes(elements.pieces - wanted.piece, waits=spread.waits, width=spread.width)
        stage = Stage(
            rendezvous.stage(wanted.number), wanted.piece, elements.pieces, len(elements) - wanted.taken, lanes
        )
        policy = spread.node.policy if isinstance(spread.node, Split) else Policy()
        gathered = isinstance(spread.node, Split) or bool(spread.tail)
        return replace(stage, gathered=gathered, policy=policy, taken_before=wanted.taken, failed_before=wanted.failed)

    async def _after_expand(self, key: str, rendezvous: Rendezvous, opening: Opening) -> Advance:
        """Without a tail, the client takes the children's parts as they come. Only items travel into a tail."""
        name, session = rendezvous.stage(0), self._session
        block = session.unpack(self._store.get(f"{name}.record"))
        keys = [f"{name}.items/{piece}" for piece in range(opening.elements.pieces)]
        stage = Advance(stage=self._stage(rendezvous, Wanted(0, opening)))
        if not self._programs.spreads[0].tail:
            self._store.put(f"{key}.0.part", PieceResult(pack(block)))
            self._store.put(f"{key}.part", PieceResult(pack(block), 1, [f"{key}.0", *keys]))
            return stage
        if any(self._store.read(f"{piece}.done") is None for piece in keys):
            return stage
        for piece in keys:
            block.absorb(session.unpack(self._store.get(f"{piece}.part").packed))
        batch = [item for items in block.delivered for item in items]
        block.delivered.clear()
        async with session.calls_on_record(key):
            batches = await self._programs.tail(block, batch) if batch else []
        deliver(Form(bodies_only=self._manifest.bodies_only), block, batches)
        report = report_of(block, 1, bodies_only=self._manifest.bodies_only)
        return Advance(replace(self._finish(key, PieceResult(pack(block), 1), report), fresh=Counts()))
