"""Copies a run's input to the store."""

from __future__ import annotations

import asyncio
from functools import cache
from typing import NoReturn

from fanfold.base.errors import Abort, Interrupted
from fanfold.compiler.suspension import Suspension
from fanfold.connectors.files.documents import StreamedArray
from fanfold.formats.lazy_array import LazyArray
from fanfold.jobs.preparing import PreparedJob
from fanfold.runtime.driver import divisible, part_of
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records
from fanfold.runtime.session import Session
from fanfold.runtime.streaming import StreamedPaths
from fanfold.scaling.temporal.distribution import entry_of, find_spreads, notes_on
from fanfold.scaling.temporal.pieces import INPUT, MANIFEST, Piece, Sizer, StoredArray, StoredJob, records_in
from fanfold.scaling.temporal.store import Store

_FEW_RECORDS = 8
"""Up to so many, spreading each record's split does more than running the records side by side."""


class Upload:
    """A `runtime.ports.Feed`. A record that is streamed, or one of a few, gets a piece to itself."""

    def __init__(
        self, prepared: PreparedJob, session: Session, paths: StreamedPaths, store: Store, manifest: StoredJob
    ) -> None:
        self.session, self.streamed_paths, self._store, self._manifest = session, paths, store, manifest
        (self._pipeline,) = prepared.pipelines
        steps, suspension = entry_of(prepared.plan, manifest.entry).steps, Suspension(prepared.plan.routines)
        self._spreads = [] if manifest.retries else find_spreads(steps, suspension)
        self._notes = [] if manifest.retries else list(notes_on(steps, self._spreads, suspension))
        self._sizer = Sizer(manifest, waits=self._pipeline.program.needs_loop)
        self._held: list[Records] = []
        self._held_records = 0

    async def run(self) -> None:
        await self._pipeline.source.run(self, None)
        self._write_held()
        self._manifest.pieces, self._manifest.records = self._sizer.pieces, self._sizer.items
        self._store.put(MANIFEST, self._manifest)

    async def push(self, records: Records) -> None:
        if self.session.stopping:
            raise Interrupted
        if records.acknowledge is not None:
            raise Abort("this flow cannot be distributed: its input waits for each record to be committed; use --input")
        if records.lazy:
            self._write_held()
            self._write_alone(records)
        else:
            self._hold(records)
        await asyncio.sleep(0)

    async def wait_for_steps(self) -> NoReturn:
        raise Abort("this flow cannot be distributed: its input waits for the steps on each record; use --input")

    async def drain(self) -> None:
        return

    async def request(self, records: Records) -> NoReturn:
        raise Abort("this flow cannot be distributed: its input waits for replies")

    def _hold(self, records: Records) -> None:
        start, size = 0, len(records.bodies)
        while start < size:
            end = min(size, start + max(1, self._sizer.next_size - self._held_records)) if _can_cut(records) else size
            self._held.append(records if end - start == size else part_of(records, start, end))
            self._held_records, start = self._held_records + end - start, end
            if self._held_records >= self._sizer.next_size:
                self._write(self._take_held())

    def _take_held(self) -> list[Records]:
        held, self._held, self._held_records = self._held, [], 0
        return held

    def _write_held(self) -> None:
        few = self._sizer.items + self._held_records <= _FEW_RECORDS
        held = self._take_held()
        if few and self._spreads and all(map(_can_cut, held)):
            for block in held:
                for at in range(len(block.bodies)):
                    self._write_alone(part_of(block, at, at + 1))
        elif held:
            self._write(held)
        if few and held:
            self._say_notes()

    def _write_alone(self, record: Records) -> None:
        self._say_notes()
        if self._spreads:
            self._manifest.alone[self._sizer.pieces] = self._sizer.items
        self._write([record])

    def _say_notes(self) -> None:
        while self._notes:
            log("info", self._notes.pop(0))

    def _write(self, blocks: list[Records]) -> None:
        sizer, upload = self._sizer, cache(self._upload)
        size = self._store.put(f"{INPUT}/{sizer.pieces}", Piece(sizer.items, blocks), upload=upload)
        sizer.count(records_in(blocks), size)

    def _upload(self, array: object) -> LazyArray:
        if not isinstance(array, LazyArray):
            hint = "let each line be a record, or use --input"
            raise Abort(f"this flow cannot be distributed: its trigger reads a whole file as one stream; {hint}")
        if not isinstance(array, StreamedArray):
            return array
        multiple = max((spread.multiple for spread in self._spreads), default=1)
        sizer = Sizer(self._manifest, waits=self._pipeline.program.needs_loop, multiple=multiple)
        return StoredArray(self._store, map(self._unless_stopping, array.chunks()), sizer)

    def _unless_stopping(self, chunk: list[object]) -> list[object]:
        if self.session.stopping:
            raise Interrupted
        return chunk


def _can_cut(records: Records) -> bool:
    return divisible(records) and records.error is None
