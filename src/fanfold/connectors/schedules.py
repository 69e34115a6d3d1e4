"""Defines the source that starts a flow at set times of the wall clock, one run at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any

from msgspec import Struct

from fanfold.connectors.generate import TickingSource
from fanfold.runtime.clock import Clock
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Records

_LONGEST_PAUSE = 30
"""Seconds. The wall clock is then read again, since it may have been set, or the machine may have slept."""


class ScheduledRecord(Struct, frozen=True):
    """A record, and when it is due."""

    body: Any
    metadata: dict[str, Any]
    next_after: Callable[[float], float]
    """Gives its first time that is later than the given one, or infinity. Both are seconds since the epoch."""


class ScheduleSource(TickingSource):
    """Records that are due together run in turn. One that comes due during a run is skipped."""

    def __init__(self, records: Sequence[ScheduledRecord], now: Callable[[], float] = time.time) -> None:
        super().__init__(endless=True)
        self.records, self._now = records, now
        self._due: list[float] = []
        self._timer: Any = None

    async def run(self, feed: Feed, cursor: Any) -> None:
        start = self._now()
        self._due = [record.next_after(start) for record in self.records]
        if (first := min(self._due)) < inf:
            log("info", f"the first run is at {_shown(first)}")
        while not self._stopped and (first := min(self._due)) < inf:
            if (wait := first - self._now()) > 0:
                await self._pause(feed.session.clock, min(wait, _LONGEST_PAUSE))
            else:
                await self._run_due(feed)
        if not self._stopped:
            log("info", "the schedule has no more runs")

    def _take_due(self) -> list[tuple[float, ScheduledRecord]]:
        now, taken = self._now(), []
        for index, record in enumerate(self.records):
            if self._due[index] <= now:
                taken.append((self._due[index], record))
                self._due[index] = record.next_after(now)
        return taken

    async def _run_due(self, feed: Feed) -> None:
        taken = self._take_due()
        self._watch(feed.session.clock)
        try:
            for _, record in taken:
                if not self._stopped:
                    # What is acknowledged is on the disk first, be it a result or a failure.
                    await feed.push(Records([record.body], record.metadata, acknowledge=lambda _: None))
                    await feed.drain()
        finally:
            self._timer.cancel()
        self._skip_due()  # A run that never waits gives the timer no turn.

    def _watch(self, clock: Clock) -> None:
        def check() -> None:
            self._skip_due()
            self._watch(clock)

        self._timer = clock.call_later(min(max(min(self._due) - self._now(), 0), _LONGEST_PAUSE), check)

    def _skip_due(self) -> None:
        for due, _ in self._take_due():
            log("warning", f"skipped the run at {_shown(due)}, since the one before had not ended")


def _shown(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")
