"""The two workflows. A run goes through its stages in turn; a stage is shared out among crews, which run chunks.

A crew has few activities open, and both workflows continue as new, so no run meets a limit of Temporal's.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from fanfold.runtime.tally import Counts, FailureLimit
from fanfold.scaling.temporal import messages
from fanfold.scaling.temporal.messages import STANDING, Chunk, Order, Report, Stage, Standing, Step

TASK_TIMEOUT = timedelta(seconds=5)
"""How long a dead worker can hold up a workflow's next decision."""

_LANES_IN_A_CREW = 32
_CHUNK_SECONDS = 3
_MOST_PIECES_IN_A_CHUNK = 32
_MOST_EVENTS = 2000
_ACTIVITY: dict[str, Any] = {
    "heartbeat_timeout": timedelta(seconds=5),
    "start_to_close_timeout": timedelta(days=365),
    "retry_policy": RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=30), maximum_attempts=20),
}


def _history_is_long() -> bool:
    info = workflow.info()
    return info.is_continue_as_new_suggested() or info.get_current_history_length() > _MOST_EVENTS


def _sum(*counts: Counts) -> Counts:
    total = Counts()
    for each in counts:
        total.add(each)
    return total


def _too_many_failures(order: Order, counts: Counts) -> str | None:
    abort = FailureLimit(order.max_failures, order.max_failed_share).passed_by(counts.failed, counts.read)
    return None if abort is None else str(abort)


class Shift(Struct):
    """A crew's work, and how far it has got. It takes every `crews`-th piece of the stage."""

    order: Order
    stage: Stage
    stage_id: str
    crews: int
    lanes: int
    next_piece: int
    fresh_before: Counts
    chunk_size: int = 1
    report: Report = field(default_factory=Report)


@workflow.defn(name=messages.RUN, sandboxed=False)
class Run:
    @workflow.run
    async def run(self, order: Order, piece: int, total: Report) -> Standing:
        while True:
            step: Step = await workflow.execute_activity(
                messages.ADVANCE, args=[order, piece], result_type=Step, **_ACTIVITY
            )
            total.add(step.report)
            counts = _sum(total.counts, Counts(pending=step.unread))
            if step.stage is not None:
                counts.pending += step.stage.size
                report = await self._spread(order, step.stage, counts, total.fresh)
                counts = _sum(counts, _progress(report))
                total.add(Report(fresh=report.fresh) if step.stage.gathered else report)
            standing = Standing(counts, reason=_too_many_failures(order, total.fresh))
            workflow.upsert_memo({STANDING: standing})
            if step.then is None or standing.reason is not None:
                return standing
            piece = step.then
            if _history_is_long():
                workflow.continue_as_new(args=[order, piece, total])

    async def _spread(self, order: Order, stage: Stage, counts: Counts, fresh: Counts) -> Report:
        size, stage_id = -(-stage.lanes // _LANES_IN_A_CREW), str(workflow.uuid4())
        workflow.upsert_memo({STANDING: Standing(counts, size, stage_id)})
        shifts = [
            Shift(order, stage, stage_id, size, (stage.lanes + n) // size, stage.first + n, fresh) for n in range(size)
        ]
        crews = await asyncio.gather(*(self._start_crew(number, shift) for number, shift in enumerate(shifts)))
        total, working = Report(), list(crews)
        while working:
            await workflow.wait(working, return_when=asyncio.FIRST_COMPLETED)
            ended, working = [crew.result() for crew in working if crew.done()], [c for c in working if not c.done()]
            for shift in ended:
                total.add(shift.report)
            if any(map(_is_cut_short, ended)):
                await asyncio.gather(*map(_stop, working))
        return total

    async def _start_crew(self, number: int, shift: Shift) -> workflow.ChildWorkflowHandle[Crew, Shift]:
        crew_id = messages.workflow_id(shift.order.run, number)
        return await workflow.start_child_workflow(Crew.run, shift, id=crew_id, task_timeout=TASK_TIMEOUT)


async def _stop(crew: workflow.ChildWorkflowHandle[Crew, Shift]) -> None:
    with suppress(FailureError):  # It has just ended by itself.
        await crew.signal(Crew.stop)


def _progress(report: Report) -> Counts:
    return replace(report.counts, pending=report.counts.pending - report.taken)


def _is_cut_short(shift: Shift) -> bool:
    """Only a guess is needed for a split: its record judges in index order, and asks for any piece that it lacks."""
    stage, report = shift.stage, shift.report
    failed, taken = stage.failed_before + report.split_failures, stage.taken_before + report.taken
    if report.ends_split or (report.split_failures and stage.policy.ends_after(failed, taken)):
        return True
    return _too_many_failures(shift.order, _sum(shift.fresh_before, report.fresh)) is not None


@workflow.defn(name=messages.CREW, sandboxed=False)
class Crew:
    def __init__(self) -> None:
        self._stopped = False

    @workflow.signal
    def stop(self) -> None:
        self._stopped = True

    @workflow.run
    async def run(self, shift: Shift) -> Shift:
        self._show(shift)
        await asyncio.gather(*(self._run_lane(shift) for _ in range(shift.lanes)))
        if self._has_work(shift):
            workflow.continue_as_new(shift)
        return shift

    def _has_work(self, shift: Shift) -> bool:
        return shift.next_piece < shift.stage.end and not self._stopped

    async def _run_lane(self, shift: Shift) -> None:
        while self._has_work(shift):
            chunk = _take_chunk(shift)
            report: Report = await workflow.execute_activity(
                messages.RUN_CHUNK, args=[shift.order, chunk], result_type=Report, **_ACTIVITY
            )
            shift.report.add(report)
            shift.chunk_size = _next_size(len(range(chunk.first, chunk.end, chunk.stride)), report.seconds)
            self._stopped |= _is_cut_short(shift)
            self._show(shift)
            if _history_is_long():
                return

    def _show(self, shift: Shift) -> None:
        workflow.upsert_memo({STANDING: Standing(_progress(shift.report), stage=shift.stage_id)})


def _take_chunk(shift: Shift) -> Chunk:
    """Chunks shrink towards the end, so that all lanes finish together."""
    stage, first = shift.stage, shift.next_piece
    left = len(range(first, stage.end, shift.crews))
    shift.next_piece += shift.crews * max(1, min(shift.chunk_size, left // (2 * shift.lanes)))
    in_order = shift.report.split_failures if stage.lanes == 1 else 0
    return Chunk(stage, first, min(shift.next_piece, stage.end), shift.crews, stage.failed_before + in_order)


def _next_size(pieces: int, seconds: float) -> int:
    return max(1, min(int(pieces * _CHUNK_SECONDS / max(seconds, 0.001)), 4 * pieces, _MOST_PIECES_IN_A_CHUNK))
