"""A clock for tests, which jumps to the next timer as soon as nothing else is left to do."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Callable
from itertools import count

from fanfold.runtime.clock import Clock, Timer

_QUIET_TURNS = 25
"""Turns of the event loop without a new timer, after which everything is taken to be waiting."""


class _FakeTimer:
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class FakeClock(Clock):
    """Real I/O takes no time on it, so use it with calls that are mocked."""

    def __init__(self) -> None:
        self._now = 0.0
        self._timers: list[tuple[float, int, _FakeTimer]] = []
        self._order = count()
        self._turns_left = 0
        self._loop: asyncio.AbstractEventLoop | None = None

    def now(self) -> float:
        return self._now

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer, loop = _FakeTimer(callback), asyncio.get_running_loop()
        heapq.heappush(self._timers, (self._now + max(seconds, 0), next(self._order), timer))
        self._turns_left = _QUIET_TURNS
        if self._loop is not loop:
            self._loop = loop
            loop.call_soon(self._turn)
        return timer

    async def sleep(self, seconds: float) -> None:
        """For a mock that takes its time."""
        over = asyncio.Event()
        timer = self.call_later(seconds, over.set)
        try:
            await over.wait()
        finally:
            timer.cancel()

    def _turn(self) -> None:
        self._turns_left -= 1
        while self._timers and (self._turns_left <= 0 or self._timers[0][0] <= self._now):
            due, _, timer = heapq.heappop(self._timers)
            if timer.callback is not None:
                self._now, self._turns_left = due, _QUIET_TURNS
                timer.callback()
        if self._timers:
            asyncio.get_running_loop().call_soon(self._turn)
        else:
            self._loop = None
