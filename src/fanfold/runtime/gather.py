"""The outcomes of a split's items, folded in index order. No I/O and no clock."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.task import Task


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
    cause: ItemError | None = None
    """The failure that ended the split early."""

    def fail(self, policy: Policy, index: int, error: ItemError) -> bool:
        """Takes failures in index order, and says whether this one ends the split."""
        error.index = index
        self.failures.append(Failed(index, error, index - len(self.failures) - len(self.timed_out) - self.dropped))
        count = len(self.failures)
        if (
            policy.stop
            or (policy.max_failures is not None and count >= policy.max_failures)
            or (policy.max_share is not None and count / (index + 1) >= policy.max_share)
        ):
            self.cause = error
        return self.cause is not None

    def time_out(self, index: int, error: ItemError) -> None:
        error.index = index
        self.timed_out.append(Failed(index, error, index - len(self.failures) - len(self.timed_out) - self.dropped))

    def close(self, task: Task, policy: Policy, elements: object, ended: int) -> None:
        """Settles the counts after `ended` items, and raises if the failures fail the split."""
        if self.cause is not None and isinstance(elements, Sized):
            self.size = len(elements)
        task.succeeded += self.size
        if self.cause is not None or (self.failures and policy.failures == "raise"):
            raise self._as_error(self.size - ended)
        if policy.failures == "drop":
            task.drop(len(self.failures))
        for failed in self.timed_out if policy.failures == "drop" else [*self.failures, *self.timed_out]:
            task.fail(failed.error)

    def _as_error(self, unfinished: int) -> ItemError:
        errors = [failed.error for failed in (*self.failures, *self.timed_out)]
        error = self.cause or errors[0]
        siblings = [inner for outer in errors for inner in outer.siblings or (outer,)]
        error.siblings, error.unfinished = siblings, unfinished + sum(each.unfinished for each in errors)
        return error


DROPPED: Any = object()
"""What an item that ran apart gives in place of a result."""
