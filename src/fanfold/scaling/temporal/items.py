"""Runs one piece of a spread's items."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.plan.build import is_temporary
from fanfold.plan.nodes import Split
from fanfold.runtime.block import BlockResult
from fanfold.runtime.catching import locate
from fanfold.runtime.committer import Committer
from fanfold.runtime.driver import Driver
from fanfold.runtime.gather import DROPPED
from fanfold.runtime.lineage import INDEX, RECORD, Lineage, Site, leaves_in
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.ports import Records
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Counts
from fanfold.scaling.temporal.messages import Report
from fanfold.scaling.temporal.packing import pack
from fanfold.scaling.temporal.pieces import ItemFailure, ItemOutcomes, Opening, Piece
from fanfold.scaling.temporal.programs import PieceBlock, Programs, run_piece
from fanfold.scaling.temporal.shares import share_of


def report_of(block: BlockResult, taken: int, *, bodies_only: bool = True) -> Report:
    """Its results count as they will once the client has written them."""
    report = Report(block.counts, taken=taken)
    report.counts.succeeded += block.result_count(bodies_only=bodies_only)
    if not bodies_only and not block.session.options.pass_failed:
        failed = leaves_in(item for batch in block.delivered for item in batch if item.error is not None)
        report.counts.add(Counts(succeeded=-failed, failed=failed))
    return report


async def run_children(
    programs: Programs, session: Session, opening: Opening, piece: Piece, lanes: int, *, bodies_only: bool
) -> BlockResult:
    """Those of an `Expand`. Their record's body stays behind: no failure of theirs leads back to it."""
    block = PieceBlock(
        session, entry=programs.manifest.entry, chunk_runner=run_piece, context=opening.context, piece=piece
    )
    driver = Driver(programs.children(lanes), Committer(None, session), session)
    driver.committer.bodies_only = bodies_only
    await driver.execute(block, Records([None]), [(opening.position, None, opening.metadata)])
    if block.failed_records:
        raise Abort(f"record {opening.position} failed as a whole after it had been spread: {block.error}")
    return block


class _Ended(BaseException):
    """A failure has decided the split, whatever became of the items in other chunks."""


class SplitPiece:
    """Its items' lineages are those of a local run, so their keys and index paths are too."""

    def __init__(self, programs: Programs, session: Session, number: int, opening: Opening, failed_before: int) -> None:
        spread = programs.spreads[number]
        assert isinstance(spread.node, Split)
        self._policy, self._waits = spread.node.policy, spread.waits
        self._block, self._failed_before = BlockResult(session, entry=programs.manifest.entry), failed_before
        self._work = programs.item_maker(number)(self._block, *opening.context)
        named = {
            slot: value for slot, value in zip(spread.slots, opening.context, strict=True) if not is_temporary(slot)
        }
        self._parent: Lineage = (None, opening.position, None, RECORD, opening.metadata)
        self._rest = (Site("split", spread.node.name, tuple(named), spread.node.span), *named.values())
        self._outcomes: list[Any] = []
        self.shared = [self._parent, *opening.context]
        """What the record has itself, and puts back into the lineages of failures."""
        self.gathering, self.report = ItemOutcomes([]), Report()

    async def run(self, piece: Piece, lanes: int) -> None:
        self._start = piece.start
        parent, rest = self._parent, self._rest
        lineages = ((parent, index, element, *rest) for index, element in enumerate(piece.contents, piece.start))
        with suppress(_Ended):
            if iscoroutinefunction(self._work):
                await self._run_in_pool(lineages, share_of(self._policy.concurrency, lanes) if self._waits else 1)
            else:
                self._run_in_turn(lineages)
        self._end_run()

    def _run_in_turn(self, lineages: Iterator[Lineage]) -> None:
        work, keep = self._work, self._keep
        for lineage in lineages:
            try:
                outcome = work(lineage)
            except Exception as exception:
                outcome = ItemFailure(locate(exception, lineage))
            keep(lineage[INDEX] - self._start, outcome)

    async def _run_in_pool(self, lineages: Iterator[Lineage], size: int | None) -> None:
        async def run_item(_: int, lineage: Lineage) -> Any:
            try:
                return await self._work(lineage)
            except Exception as exception:
                return ItemFailure(locate(exception, lineage))

        width = self._block.session.options.pool_size if size is None else size
        async with WorkerPool(run_item, self._keep, width, elastic=size is None) as pool:
            await pool.feed(lineages)

    def _keep(self, offset: int, outcome: Any) -> None:
        if outcome is DROPPED:
            self._block.drop(-1)  # The record drops it again.
            self.report.counts.add(Counts(succeeded=-1, dropped=1))
            outcome = ItemFailure()
        elif isinstance(outcome, ItemError):
            outcome = ItemFailure(outcome)
        self._outcomes.append(outcome)
        if type(outcome) is ItemFailure and outcome.error is not None:
            self._fail(self._start + offset, outcome.error)

    def _fail(self, index: int, error: ItemError) -> None:
        policy, report = self._policy, self.report
        report.split_failures += 1
        report.counts.add(Counts(-1, dropped=1) if policy.failures == "drop" else Counts(-1, failed=1))
        if error.ends_record or policy.ends_after(self._failed_before + report.split_failures, index + 1):
            report.ends_split = True
            raise _Ended
        if policy.concurrency == 1 or not self._waits:
            self._end_run()  # If this failure turns out to end the split, what later items leave is ignored.

    def _end_run(self) -> None:
        self.report.add(report_of(self._block, len(self._outcomes)))
        self.report.counts.succeeded += len(self._outcomes)
        self.gathering.runs.append((pack(self._block), self._outcomes))
        self._outcomes = []

    @property
    def refers_to_parent(self) -> bool:
        runs = self.gathering.runs
        return bool(self.report.split_failures) or any(left["failures"] or left["closed_splits"] for left, _ in runs)
