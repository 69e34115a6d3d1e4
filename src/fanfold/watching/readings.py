"""Measures a job's progress from another thread, so that the job does no work for it."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from msgspec import Struct

from fanfold.jobs.job import Job
from fanfold.runtime.effects import Call
from fanfold.runtime.tally import Counts


class Reading(Struct, frozen=True):
    counts: Counts
    total: int | None
    """An estimate of how many will be done at the end."""
    calls: int
    waiting_on: str | None

    @property
    def done(self) -> int:
        return self.counts.read - self.counts.pending


class Meter:
    def __init__(self, job: Job) -> None:
        self._job, self._perform = job, job.session.perform
        self._calls, self._items_before = 0, job.tally.counts.read
        self._limiters = None
        if job.needs_loop:
            from fanfold.runtime.limiters import limiters_of

            self._limiters, job.session.perform = limiters_of(job.session), self._perform_counted

    def _perform_counted(self, call: Call, request: Any) -> Awaitable[Any]:
        self._calls += 1
        return self._perform(call, request)

    def read(self) -> Reading:
        counts = self._job.tally.current()
        return Reading(
            counts, self._total(counts), self._calls, None if self._limiters is None else self._limiters.held_by()
        )

    def _total(self, counts: Counts) -> int | None:
        """A record that is not yet split is taken to be like those that are, and the rest of the input like this."""
        tally, shares = self._job.tally, [pipeline.source.share_read() for pipeline in self._job.pipelines]
        if not all(shares) or counts.read == counts.pending:
            return None
        splits = tally.split_records
        unsplit = max(tally.open_records - splits, 0)
        items_each = (counts.read - self._items_before - unsplit) / max(tally.records + splits, 1)
        read = counts.read + unsplit * (items_each - 1) * (tally.records + splits > 0)
        will_end = 1 - tally.counts.pending / counts.read  # A split that failed leaves the rest of its items pending.
        return round(will_end * max(read * len(shares) / sum(filter(None, shares)), counts.read))
