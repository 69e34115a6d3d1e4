"""The engine for a flow that waits: its records share a window, and its sink may confirm later."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted
from fanfold.runtime.committer import Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.owned import cancel_all
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.ports import Records
from fanfold.runtime.program import Record

_Work = tuple[Records, Iterable[Record], Finished, int]


class LoopEngine(Driver):
    async def run(self) -> None:
        """The source, the releaser and a late failure of the sink are siblings: the first to fail ends the rest."""
        size = self.program.concurrency
        self._pool = WorkerPool(self._work, self._queue, size or self.session.options.window, elastic=size is None)
        self._ready: list[Finished] = []
        self._wake, self._idle, self._turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._idle.set()
        failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.committer.on_error = lambda error: None if failed.done() else failed.set_exception(error)
        siblings = [asyncio.create_task(self._read()), asyncio.create_task(self._release_ready()), failed]
        try:
            done, _ = await asyncio.wait(siblings, return_when=asyncio.FIRST_COMPLETED)
            for sibling in done:
                sibling.result()
        finally:
            await cancel_all(siblings)

    async def _read(self) -> None:
        """What was read before an interruption, or before the input broke off, is still settled."""
        broken = None
        try:
            async with self._pool:
                try:
                    await self.source.run(self, self._resumed.cursor)
                except Abort as abort:
                    broken = abort
        except Interrupted as interruption:
            broken = interruption
        await self._drain_finished()
        if broken is not None:
            raise broken

    async def push(self, records: Records) -> None:
        async with self._turn:  # Several sources may share this feed.
            await super().push(records)

    async def drain(self) -> None:
        await self._pool.drain()
        await self._drain_finished()

    async def _drain_finished(self) -> None:
        await self._idle.wait()
        await self.committer.drain()

    async def _run_block(self, records: Records, numbered: Iterable[Record], size: int) -> None:
        if records.lazy or not self.program.needs_loop:
            await self._pool.drain()
            await self._idle.wait()
            await super()._run_block(records, numbered, size)
            await asyncio.sleep(0)  # Timers, signals and confirmations get their turn.
            return
        if sum(finished.records for finished in self._ready) > limits.WINDOW:
            await self._idle.wait()
        await self._pool.feed(self._works(records, numbered, size))

    def _works(self, records: Records, numbered: Iterable[Record], size: int) -> Iterator[_Work]:
        if records.one_batch or not size:
            progress = self._progress(self._position)
            yield (
                records,
                numbered,
                Finished(BlockResult(self.session), size, progress, records.acknowledge),
                self._position - size,
            )
            return
        for record in numbered:
            acknowledge = records.acknowledge if record[0] + 1 == self._position else None
            yield (
                records,
                (record,),
                Finished(BlockResult(self.session), 1, self._progress(record[0] + 1), acknowledge),
                record[0],
            )

    async def _work(self, _: int, work: _Work) -> _Work:
        await self._process(work[2].block, work[0], work[1], work[3])
        return work

    def _queue(self, _: int, work: _Work) -> None:
        """Neighbours leave as one. A block that is to be acknowledged leaves whole, so that its receipt is."""
        records, finished = work[0], work[2]
        last = self._ready[-1] if self._ready else None
        if last is not None and last.acknowledge is None:
            last.block.absorb(finished.block)
            last.records += finished.records
            last.progress, last.acknowledge = finished.progress, finished.acknowledge
        else:
            self._ready.append(finished)
        self._unfinished_block = records.acknowledge is not None and finished.acknowledge is None
        self._idle.clear()
        self._wake.set()

    async def _release_ready(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while len(self._ready) > self._unfinished_block:
                await self.committer.release(self._ready.pop(0))
            self._idle.set()
