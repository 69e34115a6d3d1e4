"""The way out of a flow: write a task's results, wait for confirmation, record it, and only then acknowledge."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from types import coroutine
from typing import TYPE_CHECKING

from msgspec import Struct

from fanfold.base.errors import Abort
from fanfold.runtime.items import Batch
from fanfold.runtime.ports import BodySink, Progress, Receipt, Sink
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Tally
from fanfold.runtime.task import Task

if TYPE_CHECKING:
    from asyncio import Future

_MOST_UNCONFIRMED_ITEMS = 50_000


class Finished(Struct):
    """A task whose steps have run, and what it means for the input once it is settled."""

    task: Task
    records: int
    progress: Progress | None
    acknowledge: Callable[[Receipt], None] | None = None


class _Turn(Struct):
    tasks: list[Task] = []
    error: BaseException | None = None

    def write_to(self, sink: BodySink) -> None:
        for position, error in sink.write_bodies([body for task in self.tasks for body in task.delivered]):
            task = [task for task in self.tasks for _ in task.delivered][position]
            task.error = task.error or error
            task.fail(error)


@coroutine
def _next_turn() -> Generator[None]:
    """As `asyncio.sleep(0)`, without importing asyncio."""
    yield


class Outlet:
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
        refused = await self._write(finished.task)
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

    async def answer(self, task: Task) -> Receipt:
        """Settles a task out of turn, for a caller who waits. Failures that the caller is told of are not kept."""
        if self.bodies_only and task.has_only_results:
            turn = self._turn
            turn.tasks.append(task)
            await _next_turn()
            if turn is self._turn:
                self._settle_turn()
            if turn.error is not None:
                raise turn.error
            return self._receipt(task)
        return await self._answer_alone(task)

    async def _answer_alone(self, task: Task) -> Receipt:
        refused = await self._write(task)
        if not isinstance(refused, list):
            import asyncio

            refused = await asyncio.shield(refused)
        for item in refused:
            task.hold_back(item)
        self._settle_request(task)
        return self._receipt(task)

    def _settle_turn(self) -> None:
        """Requests that ended in the same turn of the event loop share one write and one entry in the books."""
        turn, self._turn, together = self._turn, _Turn(), Task(self._session)
        try:
            if isinstance(self._sink, BodySink):
                turn.write_to(self._sink)
            for task in turn.tasks:
                if task.error is None:
                    together.add_counts(task)
                else:
                    self._settle_request(task)
            self._settle_request(together)
        except BaseException as error:
            turn.error = error

    def _settle_request(self, task: Task) -> None:
        if task.error is None:
            self._session.recorder.settle(self._entry, task, None, durable=True)
        else:
            self._session.recorder.count(task)
        self._tally.add(task, kept=task.error is None)
        task.settled()

    def count_abandoned(self) -> None:
        """A request timed out, or its caller left."""
        task = Task(self._session)
        task.failed = 1
        self._tally.add(task, kept=False)
        self._session.recorder.count(task)

    async def _write(self, task: Task) -> Batch | Future[Batch]:
        if task.appends:
            task.write_appends()
        sink = self._sink
        if self.bodies_only:
            if isinstance(sink, BodySink) and task.delivered:
                self._write_bodies(task, sink)
            task.delivered.clear()
            return []
        if not self._passes_failed:
            task.delivered[:] = filter(None, (_without_failed(task, batch) for batch in task.delivered))
        return await sink.write(task, task.delivered) if sink is not None and task.delivered else []

    def _write_bodies(self, task: Task, sink: BodySink) -> None:
        """A result that a retry may have to replace is written on its own, so that its bytes are known."""
        written, recorder = 0, self._session.recorder
        for position, at in task.results.items() if task.results and len(sink.files()) == 1 else ():
            (path,) = sink.files()
            task.write(sink, task.delivered[written:at])
            start = recorder.length_of(path)
            task.write(sink, task.delivered[at : at + 1])
            written, end = at + 1, recorder.length_of(path)
            if start is not None and end is not None:
                task.result_ranges[position] = (path, start, end)
        task.write(sink, task.delivered[written:] if written else task.delivered)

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
        task = finished.task
        for item in refused:
            task.hold_back(item)
        self._tally.unsettled -= finished.records
        self._tally.records += finished.records
        self._session.recorder.settle(self._entry, task, finished.progress, durable=finished.acknowledge is not None)
        self._tally.add(task)
        task.settled()
        if finished.acknowledge is not None:
            finished.acknowledge(self._receipt(task))
        if self._tally.counts.failed:
            self._tally.check_failures()

    def _receipt(self, task: Task) -> Receipt:
        results = [item for batch in task.delivered for item in batch] if self._keep_results else []
        return Receipt(task.error, task.succeeded, task.failed, results, task.reply, task.failures)


def _without_failed(task: Task, batch: Batch) -> Batch:
    good = [item for item in batch if item.error is None]
    if len(good) < len(batch):
        for item in batch:
            if item.error is not None:
                task.hold_back(item)
    return good


def _weight(finished: Finished) -> int:
    return 1 + finished.records + sum(map(len, finished.task.delivered))
