"""The way out of a flow: write a task's results, wait for confirmation, record it, and only then acknowledge."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from types import coroutine
from typing import TYPE_CHECKING

from msgspec import Struct

from fanfold.base.errors import Abort
from fanfold.runtime.items import Batch
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import BodySink, Progress, Receipt, Sink
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Tally

if TYPE_CHECKING:
    from asyncio import Future

_MOST_UNCONFIRMED_ITEMS = 50_000


class Finished(Struct):
    """A task whose steps have run, and what it means for the input once it is settled."""

    block: BlockResult
    records: int
    progress: Progress | None
    acknowledge: Callable[[Receipt], None] | None = None


class _Turn(Struct):
    tasks: list[BlockResult] = []
    error: BaseException | None = None

    def write_to(self, sink: BodySink) -> None:
        for position, error in sink.write_bodies([body for block in self.tasks for body in block.delivered]):
            block = [block for block in self.tasks for _ in block.delivered][position]
            block.error = block.error or error
            block.fail(error)


@coroutine
def _next_turn() -> Generator[None]:
    """As `asyncio.sleep(0)`, without importing asyncio."""
    yield


class Committer:
    def __init__(self, entry: str, sink: Sink | None, session: Session, tally: Tally, *, keep_results: bool) -> None:
        self._entry, self._sink, self._session, self._tally = entry, sink, session, tally
        self._keep_results = keep_results
        self._passes_failed = session.options.pass_failed or (sink is not None and sink.takes_failed)
        self.bodies_only = isinstance(sink, BodySink | None) and not keep_results and not self._passes_failed
        self._unconfirmed: deque[tuple[Finished, Batch | Future[Batch]]] = deque()
        self._unconfirmed_items = 0
        self._turn = _Turn()
        self.on_error: Callable[[BaseException], None] | None = None
        """Told of a confirmation that fails while nobody waits for it."""

    async def release(self, finished: Finished) -> None:
        """Takes tasks in input order, and settles them in that order."""
        refused = await self._write(finished.block)
        self._unconfirmed.append((finished, refused))
        self._unconfirmed_items += _weight(finished)
        if not isinstance(refused, list):
            refused.add_done_callback(self._on_confirmation)
        self._settle_confirmed()
        if self._unconfirmed_items > _MOST_UNCONFIRMED_ITEMS:
            await self.drain(_MOST_UNCONFIRMED_ITEMS // 2)

    async def drain(self, leaving: int = 0) -> None:
        if self._sink is not None and self._unconfirmed:
            await self._sink.flush()
        while self._unconfirmed and self._unconfirmed_items > leaving:
            import asyncio

            if not isinstance(refused := self._unconfirmed[0][1], list):
                await asyncio.wait([refused])
            self._settle_confirmed()

    async def answer(self, block: BlockResult) -> Receipt:
        """Settles a task out of turn, for a caller who waits. Failures that the caller is told of are not kept."""
        if self.bodies_only and block.has_only_results:
            turn = self._turn
            turn.tasks.append(block)
            await _next_turn()
            if turn is self._turn:
                self._settle_turn()
            if turn.error is not None:
                raise turn.error
            return self._receipt(block)
        return await self._answer_alone(block)

    async def _answer_alone(self, block: BlockResult) -> Receipt:
        refused = await self._write(block)
        if not isinstance(refused, list):
            import asyncio

            refused = await asyncio.shield(refused)
        for item in refused:
            block.dead_letter(item)
        self._settle_request(block)
        return self._receipt(block)

    def _settle_turn(self) -> None:
        """Requests that ended in the same turn of the event loop share one write and one entry in the books."""
        turn, self._turn, together = self._turn, _Turn(), BlockResult(self._session)
        try:
            if isinstance(self._sink, BodySink):
                turn.write_to(self._sink)
            for block in turn.tasks:
                if block.error is None:
                    together.add_counts(block)
                else:
                    self._settle_request(block)
            self._settle_request(together)
        except BaseException as error:
            turn.error = error

    def _settle_request(self, block: BlockResult) -> None:
        if block.error is None:
            self._session.recorder.settle(self._entry, block, None, durable=True)
        else:
            self._session.recorder.count(block)
        self._tally.add(block, kept=block.error is None)
        block.settled()

    def count_abandoned(self) -> None:
        """A request timed out, or its caller left."""
        block = BlockResult(self._session)
        block.failed = 1
        self._tally.add(block, kept=False)
        self._session.recorder.count(block)

    async def _write(self, block: BlockResult) -> Batch | Future[Batch]:
        if block.appends:
            block.write_appends()
        sink = self._sink
        if self.bodies_only:
            if isinstance(sink, BodySink) and block.delivered:
                self._write_bodies(block, sink)
            block.delivered.clear()
            return []
        if not self._passes_failed:
            block.delivered[:] = filter(None, (_without_failed(block, batch) for batch in block.delivered))
        return await sink.write(block, block.delivered) if sink is not None and block.delivered else []

    def _write_bodies(self, block: BlockResult, sink: BodySink) -> None:
        """A result that a retry may have to replace is written on its own, so that its bytes are known."""
        written, recorder = 0, self._session.recorder
        for position, at in block.results.items() if block.results and len(sink.files()) == 1 else ():
            (path,) = sink.files()
            block.write(sink, block.delivered[written:at])
            start = recorder.length_of(path)
            block.write(sink, block.delivered[at : at + 1])
            written, end = at + 1, recorder.length_of(path)
            if start is not None and end is not None:
                block.result_ranges[position] = (path, start, end)
        block.write(sink, block.delivered[written:] if written else block.delivered)

    def _on_confirmation(self, _: object) -> None:
        try:
            self._settle_confirmed()
        except (Abort, Exception) as error:
            assert self.on_error is not None
            self.on_error(error)

    def _settle_confirmed(self) -> None:
        while self._unconfirmed:
            finished, refused = self._unconfirmed[0]
            if not isinstance(refused, list):
                if not refused.done() or refused.cancelled():
                    return
                refused = refused.result()
            self._unconfirmed.popleft()
            self._unconfirmed_items -= _weight(finished)
            self._settle(finished, refused)

    def _settle(self, finished: Finished, refused: Batch) -> None:
        block = finished.block
        for item in refused:
            block.dead_letter(item)
        self._tally.unsettled -= finished.records
        self._tally.records += finished.records
        self._session.recorder.settle(self._entry, block, finished.progress, durable=finished.acknowledge is not None)
        self._tally.add(block)
        block.settled()
        if finished.acknowledge is not None:
            finished.acknowledge(self._receipt(block))
        if self._tally.counts.failed:
            self._tally.check_failures()

    def _receipt(self, block: BlockResult) -> Receipt:
        results = [item for batch in block.delivered for item in batch] if self._keep_results else []
        return Receipt(block.error, block.succeeded, block.failed, results, block.reply, block.failures)


def _without_failed(block: BlockResult, batch: Batch) -> Batch:
    good = [item for item in batch if item.error is None]
    if len(good) < len(batch):
        for item in batch:
            if item.error is not None:
                block.dead_letter(item)
    return good


def _weight(finished: Finished) -> int:
    return 1 + finished.records + sum(map(len, finished.block.delivered))
