"""What a split has gathered of its items, folded in index order. It has no I/O and no clock."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.lineage import SITE, Lineage

DROPPED: Any = object()
"""What an item that ran in a function of its own gives in place of a result."""


class Failed(Struct, frozen=True):
    index: int
    error: ItemError
    position: int
    """How many results came before it."""


class Gather(Struct):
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
    late: dict[int, Any] | None = None
    """The results of items that had finished by then but not been gathered, by index."""

    def fail(self, policy: Policy, index: int, error: ItemError) -> bool:
        """Takes failures in index order, and says whether this one ends the split."""
        self.failures.append(self._failed(index, error))
        if error.ends_record or (policy.ends_after(len(self.failures), index + 1) and not policy.skips(error)):
            self.cause = error
        return self.cause is not None

    def error_to_raise(self, policy: Policy) -> ItemError | None:
        """The failure, if there is one, with which the split as a whole fails."""
        errors = (failed.error for failed in self.failures if policy.failures == "raise")
        return self.cause or next((error for error in errors if not policy.skips(error)), None)

    def drop(self, index: int) -> None:
        self.dropped += 1
        if type(self.values) is list:
            self.dropped_at.append(index)

    def taken(self) -> Gather:
        """What it holds so far, for another process. It goes on empty, with the same collector."""
        part = Gather(list(self.values), self.size, self.failures, dropped=self.dropped, dropped_at=self.dropped_at)
        self.values.clear()
        self.failures, self.dropped, self.dropped_at = [], 0, []
        return part

    def finish_late(self, index: int, result: Any) -> None:
        if result is DROPPED:
            self.dropped += 1
            self.dropped_at.append(index)
        else:
            self.late = self.late or {}
            self.late[index] = result

    def time_out(self, item: Lineage, index: int, expiry: ItemError) -> None:
        error = ItemError(f"the split {expiry.message}", kind="timeout")
        error.lineage, error.step, error.span = item, item[SITE].name, item[SITE].span
        self.timed_out.append(self._failed(index, error))
        self.size = max(self.size, index + 1)

    def time_out_rest(self, origin: Lineage, elements: object, first: int, expiry: ItemError) -> None:
        """Times out the elements of an array from that index on. Those of a stream were never taken."""
        for index, element in enumerate(elements[first:] if type(elements) is list else (), first):
            self.time_out((origin[0], index, element, *origin[SITE:]), index, expiry)

    def _failed(self, index: int, error: ItemError) -> Failed:
        error.index = index
        return Failed(index, error, index - len(self.failures) - len(self.timed_out) - self.dropped)


class ClosedSplit(Struct):
    """A split that has closed, with what a retry would need of it."""

    origin: Lineage
    """The lineage of any of its children, with nothing for the index and the element."""
    gather: Gather
    policy: Policy
    elements: Any
    ended: int
    """How many items ran to their end."""
