"""How a run is going: its counts, its failures grouped by cause, and whether there are too many."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError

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

    def add(self, other: Counts, times: int = 1) -> None:
        self.succeeded += times * other.succeeded
        self.failed += times * other.failed
        self.dropped += times * other.dropped
        self.pending += times * other.pending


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


class FailureLimit(Struct, frozen=True):
    """`--max-failures`, as a count or as a share of the items read."""

    count: int | None = None
    share: float | None = None

    def passed_by(self, failed: int, read: int) -> Abort | None:
        if self.count is not None and failed > self.count:
            return Abort(f"more than {self.count:,} items failed (--max-failures)")
        if self.share is not None and read >= SHARE_JUDGED_FROM and failed > self.share * read:
            return Abort(f"more than {self.share * 100:g}% of the items failed (--max-failures)")
        return None


NO_LIMIT = FailureLimit()


class Tally:
    """Only `runtime.outcomes` and the driver change it. Other threads may read it."""

    def __init__(self, limit: FailureLimit = NO_LIMIT, on_limit: Callable[[Abort], None] | None = None) -> None:
        self.counts = Counts()
        """Of what is committed."""
        self.records = self.failed_records = 0
        self.refused = 0
        """Failed items whose caller was told, so that they are not on record."""
        self.needing_input = 0
        """Failures that no retry can run without the input that they came from."""
        self.retried = Counts()
        """How retries beside the run have changed its counts."""
        self.open_records = 0
        """Records that were read and are not yet committed. Each counts as a pending item."""
        self.split_records = 0
        """Those of them whose items are counted in `live`."""
        self.live = Counts()
        """What is known of the open records' items beyond that."""
        self.unwritten = 0
        """Those of the live successes that have still to reach the output."""
        self.open_failures: dict[ItemError, str] = {}
        """The live failures, each with its cause."""
        self.causes: dict[str, Cause] = {}
        self._limit, self._on_limit = limit, on_limit
        self._failed_before = 0

    def continue_from(self, counts: Counts, failed_before: int) -> None:
        """A resumed run gets a fresh allowance of failures."""
        self.counts, self._failed_before = counts, failed_before

    def current(self, committed: Counts | None = None, *, stopped: bool = False) -> Counts:
        """With the open records. Once the run has `stopped`, a result that was never written is pending again."""
        counts = replace(committed or self.counts)
        counts.add(self.live)
        if committed is None:
            counts.add(self.retried)
        counts.pending = max(counts.pending + self.open_records, 0)
        return as_stopped(counts, self.unwritten) if stopped else counts

    def add_cause(self, key: str, sample: ItemError | None) -> str:
        """Only the first few of a cause need a sample. Gives the key under which it is counted."""
        key = key if key in self.causes or len(self.causes) < _MOST_CAUSES else ""
        cause = self.causes.get(key) or self.causes.setdefault(key, Cause())
        cause.count += 1
        if sample is not None and len(cause.samples) < SAMPLES and sample not in cause.samples:
            cause.samples.append(sample)
        return key

    @property
    def awaits_verdict(self) -> bool:
        """Whether a limit on the share of failures cannot be judged yet."""
        return self._limit.share is not None and self.counts.read < SHARE_JUDGED_FROM

    def judge(self) -> None:
        """Stops the run if too many items have failed."""
        if self._on_limit is not None:
            counts = self.current()
            if abort := self._limit.passed_by(counts.failed - self._failed_before, counts.read):
                self._on_limit(abort)


def as_stopped(counts: Counts, unwritten: int) -> Counts:
    return replace(counts, succeeded=counts.succeeded - unwritten, pending=counts.pending + unwritten)
