"""How a run is going: its counts, its failures grouped by cause, and when there are too many."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError

if TYPE_CHECKING:
    from fanfold.runtime.outcomes import BlockResult
    from fanfold.runtime.session import RunOptions

Status = Literal["running", "succeeded", "finished_with_failures", "failed", "interrupted"]

SHARE_JUDGED_FROM = 10_000
SAMPLES = 3
_MOST_CAUSES = 100
_PARTICULARS = re.compile(r"""\"[^"]*"|'[^']*'|`[^`]*`|\w+://\S+|\d+""")


class Counts(Struct):
    succeeded: int = 0
    failed: int = 0
    dropped: int = 0
    pending: int = 0

    @property
    def read(self) -> int:
        return self.succeeded + self.failed + self.dropped + self.pending

    def add(self, other: Counts | BlockResult) -> None:
        if other.succeeded > 0:  # An item may fail after a split has replaced it by nothing.
            self.succeeded += other.succeeded
        self.failed += other.failed
        self.dropped += other.dropped
        self.pending += other.pending


class Cause(Struct):
    count: int = 0
    samples: list[ItemError] = []


def cause_of(error: ItemError) -> str:
    """What failures of one kind have in common: their step and their message without the item's own values."""
    return f"{error.step} {error.status} {_without_particulars(str(error)[:400])}"


@lru_cache(256)
def _without_particulars(message: str) -> str:
    """It is cut again afterwards, or where the first cut fell would depend on the length of the particulars."""
    return _PARTICULARS.sub("_", message)[:120]


class Tally:
    def __init__(self, options: RunOptions) -> None:
        self.counts = Counts()
        self.records = self.failed_records = 0
        self.refused = 0
        """Failed items whose caller was told, so that they are not on record."""
        self.unsettled = 0
        """Records that were read and are still at work."""
        self.open_splits: dict[object, Callable[[], Counts]] = {}
        self.causes: dict[str, Cause] = {}
        self._options = options
        self._failed_before = 0

    def continue_from(self, counts: Counts, failed_before: int) -> None:
        """A resumed run gets a fresh allowance of failures."""
        self.counts, self._failed_before = counts, failed_before

    def add(self, block: BlockResult, *, kept: bool = True) -> None:
        self.counts.add(block)
        if kept:
            self.failed_records += block.failed_records
        else:
            self.refused += block.failed
        self.add_causes(block.failures)

    def add_causes(self, errors: Iterable[ItemError]) -> None:
        for error in errors:
            self.add_cause(cause_of(error), error)

    def add_cause(self, key: str, sample: ItemError | None) -> None:
        """Only the first few of a cause need a sample."""
        key = key if key in self.causes or len(self.causes) < _MOST_CAUSES else ""
        cause = self.causes.get(key) or self.causes.setdefault(key, Cause())
        cause.count += 1
        if sample is not None and len(cause.samples) < SAMPLES:
            cause.samples.append(sample)

    @property
    def awaits_verdict(self) -> bool:
        return self._options.max_failed_share is not None and self.counts.read < SHARE_JUDGED_FROM

    def current(self, settled: Counts | None = None) -> Counts:
        """With the records that are still at work, each as the items of its open split if it has one."""
        settled = settled or self.counts
        counts = replace(settled, pending=settled.pending + self.unsettled)
        for count_split in list(self.open_splits.values()):
            counts.add(count_split())
            counts.pending -= 1
        counts.pending = max(counts.pending, 0)
        return counts

    def check_open(self, block: BlockResult, counts: Counts, errors: Iterable[ItemError], hoped_for: int = 0) -> None:
        """Judges with the items of a record that is still at work. They stay in the counts if the run aborts."""
        self.open_splits[block] = lambda: counts
        try:
            self.check_failures(hoped_for)
        except Abort:  # They are not on record, but the summary must say why the run stopped.
            self.add_causes(errors)
            raise
        del self.open_splits[block]

    def check_failures(self, hoped_for: int = 0) -> None:
        """For the share, that many pending items are taken to succeed."""
        options, counts = self._options, self.current()
        failed = counts.failed - self._failed_before
        if options.max_failures is not None and failed > options.max_failures:
            raise Abort(f"more than {options.max_failures:,} items failed (--max-failures)")
        share = options.max_failed_share
        ended = counts.read - counts.pending + hoped_for
        if share is not None and ended >= SHARE_JUDGED_FROM and failed > share * ended:
            raise Abort(f"more than {share * 100:g}% of the items failed (--max-failures)")
