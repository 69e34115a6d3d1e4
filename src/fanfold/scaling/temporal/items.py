"""Runs one piece of a spread's items."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fanfold.base.errors import Abort, ItemError
from fanfold.plan.nodes import Policy, Split
from fanfold.runtime.block import BlockResult, ChunkSource, OpenSplit
from fanfold.runtime.committer import Committer
from fanfold.runtime.driver import Driver
from fanfold.runtime.gather import Gather
from fanfold.runtime.lineage import PARENT, leaves_in
from fanfold.runtime.ports import Records
from fanfold.runtime.session import Session
from fanfold.runtime.splits import GatheredSplit
from fanfold.runtime.tally import Counts
from fanfold.scaling.temporal.messages import Report
from fanfold.scaling.temporal.packing import pack
from fanfold.scaling.temporal.pieces import GatheredPiece, Opening, Piece
from fanfold.scaling.temporal.programs import PieceBlock, Programs


def report_of(block: BlockResult, taken: int, *, bodies_only: bool = True) -> Report:
    """Its results count as they will once the client has written them."""
    report = Report(block.counts, taken=taken)
    report.counts.succeeded += block.result_count(bodies_only=bodies_only)
    if not bodies_only and not block.session.options.pass_failed:
        failed = leaves_in(item for batch in block.delivered for item in batch if item.error is not None)
        report.counts.add(Counts(succeeded=-failed, failed=failed))
    return report


class _PieceEnded(BaseException):
    """What follows the split is for its record to run."""


class _PieceGather(Gather, kw_only=True):
    """Leaves it to the piece to say what a failure means, since the failures before it are in other pieces."""

    on_failure: Callable[[ItemError], None]

    def fail(self, policy: Policy, index: int, error: ItemError) -> bool:
        super().fail(Policy(), index, error)
        self.size = index + 1
        self.on_failure(error)
        return False


class PieceRun(ChunkSource):
    """Gives a split one piece as its only chunk. Its items' lineages are those of a local run."""

    def __init__(self, programs: Programs, session: Session, number: int, opening: Opening, piece: Piece) -> None:
        self._programs, self._number, self._opening, self._piece = programs, number, opening, piece
        self._block = PieceBlock(session, entry=programs.manifest.entry, context=opening.context, source=self)

    async def feed(self, split: OpenSplit) -> None:
        await split.run(self._piece.start, self._piece.contents)

    async def run(self, lanes: int, *, bodies_only: bool) -> BlockResult:
        """The record's own body stays behind: no failure of an item leads back to it."""
        block, opening = self._block, self._opening
        driver = Driver(self._programs.items(self._number, lanes), Committer(None, block.session), block.session)
        driver.committer.bodies_only = bodies_only
        await driver.execute(block, Records([None]), [(opening.position, None, opening.metadata)])
        if block.failed_records:
            raise Abort(f"record {opening.position} failed as a whole after it had been spread: {block.error}")
        return block


class GatheredPieceRun(PieceRun):
    """Cuts the gather after each failure, since only the record can tell whether that one ends the split."""

    async def gather(self, lanes: int, failed_before: int) -> tuple[GatheredPiece, Report]:
        self._result, self._report, self._failed_before = GatheredPiece([]), Report(), failed_before
        self._parts: list[Gather] = []
        with suppress(_PieceEnded):
            await self.run(lanes, bodies_only=True)
        self._end_run()
        return self._result, self._report

    async def feed(self, split: OpenSplit) -> None:
        assert isinstance(split, GatheredSplit)
        self._split = split
        split.gather = _PieceGather(split.gather.values, on_failure=self._on_failure)
        await super().feed(split)
        await split.drain()
        split.gather.size = self._piece.start + len(self._piece.contents)
        self._parts.append(split.gather.taken())
        raise _PieceEnded

    def _on_failure(self, error: ItemError) -> None:
        spread, report, gather = self._programs.spreads[self._number], self._report, self._split.gather
        assert isinstance(spread.node, Split)
        policy = spread.node.policy
        self._parts.append(gather.taken())
        report.split_failures += not policy.skips(error)
        report.counts.add(Counts(-1, dropped=1) if policy.failures == "drop" else Counts(-1, failed=1))
        ends = policy.ends_after(self._failed_before + report.split_failures, gather.size) and not policy.skips(error)
        if error.ends_record or ends:
            report.ends_split = True
            raise _PieceEnded
        if policy.concurrency == 1 or not spread.waits:
            self._end_run()  # If this failure turns out to end the split, what later items leave is ignored.

    def _end_run(self) -> None:
        size = self._split.gather.size - self._piece.start - self._report.taken
        self._report.add(report_of(self._block, size))
        self._report.counts.succeeded += size - sum(part.dropped for part in self._parts)
        self._result.runs.append((pack(self._block), self._parts))
        self._parts = []

    @property
    def shared(self) -> list[Any]:
        """What the record has itself, and puts back into the lineages of failures, if there are any."""
        left = (packed["failures"] or packed["closed_splits"] for packed, _ in self._result.runs)
        return [self._split.origin[PARENT], *self._opening.context] if self._report.split_failures or any(left) else []
