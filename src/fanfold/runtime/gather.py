"""The outcomes of a split's items, folded in index order. No I/O and no clock."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.lineage import SITE, Lineage
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.tally import SHARE_JUDGED_FROM, Counts


class Failed(Struct, frozen=True):
    index: int
    error: ItemError
    position: int
    """How many results came before it."""


class Outcomes(Struct):
    values: Any
    """The split's collector, which has been given the result of each item that succeeded and was not dropped."""
    size: int = 0
    """How many elements there were; for a stream, how many were taken."""
    failures: list[Failed] = []
    timed_out: list[Failed] = []
    """Items that the split's own timeout left unfinished."""
    dropped: int = 0
    dropped_at: list[int] = []
    """Their indexes, unless the collector keeps so little that the split is meant to run in flat memory."""
    cause: ItemError | None = None
    """The failure that ended the split early."""

    def fail(self, policy: Policy, index: int, error: ItemError) -> bool:
        """Takes failures in index order, and says whether this one ends the split."""
        error.index = index
        self.failures.append(Failed(index, error, index - len(self.failures) - len(self.timed_out) - self.dropped))
        if policy.ends_after(len(self.failures), index + 1):
            self.cause = error
        return self.cause is not None

    def judge(self, block: BlockResult, ended: int) -> None:
        """Raises Abort if these failures are too many for the run. A short split ends first, to go on record."""
        if ended < SHARE_JUDGED_FROM or (tally := block.session.tally) is None or block.replaying:
            return
        failed = len(self.failures)
        counts = Counts(ended - failed - self.dropped, failed, self.dropped)
        tally.check_open(block, counts, (each.error for each in self.failures))

    def drop(self, index: int) -> None:
        self.dropped += 1
        if type(self.values) is list:
            self.dropped_at.append(index)

    def time_out(self, index: int, error: ItemError) -> None:
        error.index = index
        self.timed_out.append(Failed(index, error, index - len(self.failures) - len(self.timed_out) - self.dropped))

    def close(self, block: BlockResult, policy: Policy, elements: object, ended: int, origin: Lineage) -> None:
        """Settles the counts after `ended` items, and raises if the failures fail the split."""
        if self.cause is not None and type(elements) is list:
            self.size = len(elements)
        if (self.failures or self.timed_out or block.failures) and block.session.recorder.keeps_failures:
            block.gathers.append(Gathered(origin, self, policy, elements, ended))
        block.succeeded += self.size
        block.made[origin[SITE].name] += self.size
        if self.cause is not None or (self.failures and policy.failures == "raise"):
            raise self._as_error(self.size - ended)
        if policy.failures == "drop":
            block.drop(len(self.failures))
        for failed in self.timed_out if policy.failures == "drop" else [*self.failures, *self.timed_out]:
            block.fail(failed.error)

    def _as_error(self, unfinished: int) -> ItemError:
        errors = [failed.error for failed in (*self.failures, *self.timed_out)]
        error = self.cause or errors[0]
        errors += [error] * (error not in errors)  # The stream itself failed.
        siblings = [inner for outer in errors for inner in outer.siblings or (outer,)]
        error.siblings, error.unfinished = siblings, unfinished + sum(each.unfinished for each in errors)
        return error


class Gathered(Struct):
    """A split that has closed, with what a retry would need of it."""

    origin: Lineage
    """The place of any of its children, with nothing for the index and the element."""
    outcomes: Outcomes
    policy: Policy
    elements: object
    ended: int
    """How many items ran to their end."""


DROPPED: Any = object()
"""What an item that ran apart gives in place of a result."""
