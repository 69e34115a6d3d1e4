"""The two workflows. A run goes through its stages in turn; a stage is shared out among shards, which run chunks.

A shard has few activities open, and both workflows continue as new, so no run meets a limit of Temporal's.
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
from fanfold.scaling.temporal.messages import STANDING, Advance, Chunk, Report, RunOrder, RunProgress, Stage

TASK_TIMEOUT = timedelta(seconds=5)
"""How long a dead worker can hold up a workflow's next decision."""

_LANES_IN_A_SHARD = 32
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


def _too_many_failures(order: RunOrder, counts: Counts) -> str | None:
    abort = FailureLimit(order.max_failures, order.max_failed_share).passed_by(counts.failed, counts.read)
    return None if abort is None else str(abort)


class Assignment(Struct):
    """A shard's work, and how far it has got. It takes every `shards`-th piece of the stage."""

    order: RunOrder
    stage: Stage
    stage_id: str
    shards: int
    lanes: int
    next_piece: int
    fresh_before: Counts
    chunk_size: int = 1
    report: Report = field(default_factory=Report)


@workflow.defn(name=messages.RUN, sandboxed=False)
class RunWorkflow:
    @workflow.run
    async def run(self, order: RunOrder, piece: int, total: Report) -> RunProgress:
        while True:
            step: Advance = await workflow.execute_activity(
                messages.ADVANCE, args=[order, piece], result_type=Advance, **_ACTIVITY
            )
            total.add(step.report)
            counts = _sum(total.counts, Counts(pending=step.unread))
            if step.stage is not None:
                counts.pending += step.stage.size
                report = await self._spread(order, step.stage, counts, total.fresh)
                counts = _sum(counts, _progress(report))
                total.add(Report(fresh=report.fresh) if step.stage.gathered else report)
            standing = RunProgress(counts, reason=_too_many_failures(order, total.fresh))
            workflow.upsert_memo({STANDING: standing})
            if step.then is None or standing.reason is not None:
                return standing
            piece = step.then
            if _history_is_long():
                workflow.continue_as_new(args=[order, piece, total])

    async def _spread(self, order: RunOrder, stage: Stage, counts: Counts, fresh: Counts) -> Report:
        size, stage_id = -(-stage.lanes // _LANES_IN_A_SHARD), str(workflow.uuid4())
        workflow.upsert_memo({STANDING: RunProgress(counts, size, stage_id)})
        assignments = [
            Assignment(order, stage, stage_id, size, (stage.lanes + n) // size, stage.first + n, fresh)
            for n in range(size)
        ]
        shards = await asyncio.gather(
            *(self._start_shard(number, assignment) for number, assignment in enumerate(assignments))
        )
        total, working = Report(), list(shards)
        while working:
            await workflow.wait(working, return_when=asyncio.FIRST_COMPLETED)
            ended, working = [shard.result() for shard in working if shard.done()], [c for c in working if not c.done()]
            for assignment in ended:
                total.add(assignment.report)
            if any(map(_is_cut_short, ended)):
                await asyncio.gather(*map(_stop, working))
        return total

    async def _start_shard(
        self, number: int, assignment: Assignment
    ) -> workflow.ChildWorkflowHandle[Shard, Assignment]:
        shard_id = messages.workflow_id(assignment.order.run, number)
        return await workflow.start_child_workflow(Shard.run, assignment, id=shard_id, task_timeout=TASK_TIMEOUT)


async def _stop(shard: workflow.ChildWorkflowHandle[Shard, Assignment]) -> None:
    with suppress(FailureError):  # It has just ended by itself.
        await shard.signal(Shard.stop)


def _progress(report: Report) -> Counts:
    return replace(report.counts, pending=report.counts.pending - report.taken)


def _is_cut_short(assignment: Assignment) -> bool:
    """Only a guess is needed for a split: its record judges in index order, and asks for any piece that it lacks."""
    stage, report = assignment.stage, assignment.report
    failed, taken = stage.failed_before + report.split_failures, stage.taken_before + report.taken
    if report.ends_split or (report.split_failures and stage.policy.ends_after(failed, taken)):
        return True
    return _too_many_failures(assignment.order, _sum(assignment.fresh_before, report.fresh)) is not None


@workflow.defn(name=messages.SHARD, sandboxed=False)
class Shard:
    def __init__(self) -> None:
        self._stopped = False

    @workflow.signal
    def stop(self) -> None:
        self._stopped = True

    @workflow.run
    async def run(self, assignment: Assignment) -> Assignment:
        self._show(assignment)
        await asyncio.gather(*(self._run_lane(assignment) for _ in range(assignment.lanes)))
        if self._has_work(assignment):
            workflow.continue_as_new(assignment)
        return assignment

    def _has_work(self, assignment: Assignment) -> bool:
        return assignment.next_piece < assignment.stage.end and not self._stopped

    async def _run_lane(self, assignment: Assignment) -> None:
        while self._has_work(assignment):
            chunk = _take_chunk(assignment)
            report: Report = await workflow.execute_activity(
                messages.RUN_CHUNK, args=[assignment.order, chunk], result_type=Report, **_ACTIVITY
            )
            assignment.report.add(report)
            assignment.chunk_size = _next_size(len(range(chunk.first, chunk.end, chunk.stride)), report.seconds)
            self._stopped |= _is_cut_short(assignment)
            self._show(assignment)
            if _history_is_long():
                return

    def _show(self, assignment: Assignment) -> None:
        workflow.upsert_memo({STANDING: RunProgress(_progress(assignment.report), stage=assignment.stage_id)})


def _take_chunk(assignment: Assignment) -> Chunk:
    """Chunks shrink towards the end, so that all lanes finish together."""
    stage, first = assignment.stage, assignment.next_piece
    left = len(range(first, stage.end, assignment.shards))
    assignment.next_piece += assignment.shards * max(1, min(assignment.chunk_size, left // (2 * assignment.lanes)))
    in_order = assignment.report.split_failures if stage.lanes == 1 else 0
    return Chunk(stage, first, min(assignment.next_piece, stage.end), assignment.shards, stage.failed_before + in_order)


def _next_size(pieces: int, seconds: float) -> int:
    return max(1, min(int(pieces * _CHUNK_SECONDS / max(seconds, 0.001)), 4 * pieces, _MOST_PIECES_IN_A_CHUNK))
