"""Defines the sources that make their own records, on a schedule or as fast as the flow takes them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from datetime import datetime
from typing import Any

from fanfold.base.errors import Interrupted, ItemError
from fanfold.runtime.clock import Clock
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.seeds import seeded

Schedule = Callable[[Clock], Iterator[float]]
"""Gives, each time that it is asked, the seconds until the next tick."""

_RECORDS_IN_A_BLOCK = 256
_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def every(period: float, first: float = 0) -> Schedule:
    """Ticks that were missed are not made up for."""

    def waits(clock: Clock) -> Iterator[float]:
        due = clock.now() + first
        while True:
            yield due - clock.now()
            due = max(due + period, clock.now())

    return waits


def cron_times(expression: str, after: datetime) -> Iterator[datetime]:
    """Five fields, or six that start with the seconds. Raises ValueError."""
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(_SHORTHANDS.get(expression, expression).replace("?", "*"), after)
    except CronSimError as error:
        raise ValueError(f"{error} in `{expression}`") from None


def cron(expression: str, zone: str = "UTC") -> Schedule:
    """Raises ValueError."""
    from zoneinfo import ZoneInfo

    try:
        where = ZoneInfo(zone)
        next(cron_times(expression, datetime.now(where)))
    except (ValueError, LookupError, StopIteration) as error:
        raise ValueError(f"`{expression}` is neither a duration nor a cron schedule: {error}") from None

    def waits(_: Clock) -> Iterator[float]:
        due = datetime.now(where)
        while True:
            due = next(cron_times(expression, max(due, datetime.now(where))))
            yield due.timestamp() - datetime.now(where).timestamp()

    return waits


class TickingSource(Source):
    """It waits between records. Stopped meanwhile, an endless one is over, and any other is interrupted."""

    needs_loop = True

    def __init__(self, *, endless: bool) -> None:
        self.endless, self.resumable, self._stopped = endless, not endless, False
        self._wake = asyncio.Event()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    async def _pause(self, clock: Clock, seconds: float) -> None:
        if seconds <= 0:
            await asyncio.sleep(0)
        elif not self._stopped:
            self._wake.clear()
            timer = clock.call_later(seconds, self._wake.set)
            try:
                await self._wake.wait()
            finally:
                timer.cancel()
        if self._stopped and not self.endless:
            raise Interrupted


class TimerSource(TickingSource):
    """Empty records, each with its number from 1 in the metadata `counter`. A tick waits for the one before."""

    def __init__(self, counter: str, schedule: Schedule, ticks: int | None) -> None:
        super().__init__(endless=ticks is None)
        self._counter, self._schedule, self._ticks = counter, schedule, ticks

    async def run(self, feed: Feed, cursor: Any) -> None:
        waits, tick = self._schedule(feed.session.clock), cursor or 1
        while self._ticks is None or tick <= self._ticks:
            await self._pause(feed.session.clock, next(waits))
            if self._stopped:
                return
            await feed.push(Records([None], {self._counter: tick}, cursor=tick))
            await feed.drain()
            tick += 1


class GeneratedSource(TickingSource):
    """Makes a record for each tick. Its cursor is the number of a tick.

    A resume first replays the earlier ticks without waiting, to restore the state of the mapping.
    """

    def __init__(
        self, make: Callable[[], tuple[Any, dict[str, Any]] | None], schedule: Schedule | None, count: int, size: int
    ) -> None:
        """`make` gives a body and metadata, or None. A tick makes a batch of `size`. A count of 0 is endless."""
        super().__init__(endless=not count)
        self.resumable = True
        self._make, self._schedule, self._size = make, schedule, size
        self._count, self._left = count, count or float("inf")

    async def run(self, feed: Feed, cursor: Any) -> None:
        waits = self._schedule(feed.session.clock) if self._schedule else None
        size = _RECORDS_IN_A_BLOCK if waits is None and self._size == 1 else self._size
        tick, recorder = 0, feed.session.recorder
        while self._left:
            is_due = tick >= (cursor or 0)
            await self._pause(feed.session.clock, next(waits) if waits and is_due else 0)
            if self._stopped:
                return
            with seeded(f"{recorder.seed}/{tick}") if recorder.replayable else nullcontext():
                blocks = self._blocks(int(min(size, self._left)))
            if blocks and is_due:
                blocks[0].cursor = tick
                for records in blocks:
                    await feed.push(records)
            tick += 1

    def share_read(self) -> float | None:
        return 1 - self._left / self._count if self._count else None

    def _blocks(self, size: int) -> list[Records]:
        made, failures = [], []
        for _ in range(size):
            try:
                made.append(self._make())
            except ItemError as error:
                failures.append(Records([b""], error=error))
        bodies, metadata = [pair[0] for pair in made if pair], [pair[1] for pair in made if pair]
        self._left -= len(bodies) + len(failures)
        return [Records(bodies, metadata, one_batch=self._size > 1), *failures] if bodies else failures
