"""A source of empty records at a fixed rate."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any

from fanfold.runtime.ports import Feed, Records, Source


class TimerSource(Source):
    """Each record has its number, from 1, in the metadata `counter`. A tick that is due while another runs waits."""

    needs_loop = True

    def __init__(self, counter: str, period: float, delay: float = 0, ticks: int | None = None) -> None:
        self._counter, self._period, self._delay, self._ticks = counter, period, delay, ticks
        self.endless = ticks is None
        self._stopped = False
        self._pause: asyncio.Future[None] | None = None

    async def run(self, feed: Feed, cursor: Any) -> None:
        clock, first = feed.session.clock, cursor or 1
        due = clock.now() + self._delay
        for tick in count(first) if self._ticks is None else range(first, self._ticks + 1):
            await self._sleep(feed, due - clock.now())
            if self._stopped:
                return
            await feed.push(Records([None], {self._counter: tick}, cursor=tick))
            await feed.drain()
            due = max(due + self._period, clock.now())  # Ticks that were missed are not made up for.

    def stop(self) -> None:
        self._stopped = True
        if self._pause is not None:
            self._pause.cancel()

    async def _sleep(self, feed: Feed, seconds: float) -> None:
        if self._stopped:
            return
        self._pause = pause = asyncio.ensure_future(feed.session.sleep(seconds))
        try:
            await asyncio.wait([pause])
        finally:
            pause.cancel()
        with suppress(asyncio.CancelledError):
            pause.result()
