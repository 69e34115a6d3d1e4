"""Runs the records of a flow that waits side by side, and gives them to the committer in input order."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.owned import cancel_all
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.session import Session

ScheduledRecord = tuple[Callable[[], Awaitable[None]], Finished, bool]
"""What to run, what that will have finished, and whether more records must follow before an acknowledgement."""
_TURNS_TO_COMMIT = 8
"""Of the event loop, that an output's confirmation takes to reach its commit through the sinks around it."""


class Scheduler:
    def __init__(self, committer: Committer, session: Session, concurrency: int | None) -> None:
        self._committer, self._session = committer, session
        size, budget = concurrency or session.options.pool_size, session.worker_budget
        self._pool = WorkerPool(
            self._work, self._queue, size, elastic=not concurrency, budget=budget, is_outermost=True
        )
        self._ready: list[Finished] = []
        self._last_is_partial = False
        self._wake, self._idle, self.turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._idle.set()

    async def run(self, read: Callable[[], Awaitable[None]]) -> None:
        """The source, the releaser and a late failure of the sink are siblings: the first to fail ends the rest."""
        failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._committer.on_error = lambda error: None if failed.done() else failed.set_exception(error)
        siblings = [asyncio.create_task(self._read(read)), asyncio.create_task(self._release_ready()), failed]
        try:
            done, _ = await asyncio.wait(siblings, return_when=asyncio.FIRST_COMPLETED)
            for sibling in done:
                sibling.result()
        except Interrupted:  # One write was not started, but a call that is cancelled would have to be made again.
            await self._pool.wait_for_workers()
            await self._session.open_writes.wait()
            raise
        finally:
            await cancel_all(siblings)

    async def _read(self, read: Callable[[], Awaitable[None]]) -> None:
        """What was read before an interruption, or before the input broke off, is still committed."""
        broken = None
        try:
            async with self._pool:
                try:
                    await read()
                except Abort as abort:
                    broken = abort
        except Interrupted as interruption:
            broken = interruption
        await self._idle.wait()
        await self._committer.drain()
        if broken is not None:
            raise broken

    async def start(self, works: Iterable[ScheduledRecord]) -> None:
        """Returns when all have started. It waits first if the output is behind."""
        if sum(finished.records for finished in self._ready) > limits.CONCURRENCY:
            await self._idle.wait()
        await self._pool.feed(works)

    async def wait_until_idle(self) -> None:
        """Until every record that was started has been given to the committer."""
        await self._pool.drain()
        await self._idle.wait()

    async def drain(self) -> None:
        await self.wait_until_idle()
        await self._committer.drain()

    async def give_way(self) -> None:
        """Timers, signals and confirmations get their turn."""
        for _ in range(_TURNS_TO_COMMIT):
            await asyncio.sleep(0)

    async def _work(self, index: int, work: ScheduledRecord) -> ScheduledRecord:
        run, finished, _ = work
        await run()
        if index != self._pool.released or finished.block.failed:
            self._show(finished)
        return work

    def _show(self, finished: Finished) -> None:
        results = finished.block.result_count(bodies_only=self._committer.bodies_only)
        finished.block.show_all(finished.records, results, at_output=False)

    def _queue(self, _: int, work: ScheduledRecord) -> None:
        """Neighbours leave as one. A block that is to be acknowledged leaves whole, so that its receipt is."""
        finished, self._last_is_partial = work[1:]
        last = self._ready[-1] if self._ready else None
        if last is not None and last.acknowledge is None and last.block.seed == finished.block.seed:
            last.block.absorb(finished.block)
            last.records += finished.records
            last.progress, last.acknowledge = finished.progress, finished.acknowledge
        else:
            self._ready.append(finished)
        self._idle.clear()
        self._wake.set()

    async def _release_ready(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while len(self._ready) > self._last_is_partial:
                await self._committer.release(self._ready.pop(0))
            self._idle.set()
