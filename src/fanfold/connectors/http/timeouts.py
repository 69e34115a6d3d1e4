"""Enforces the deadlines of many calls or requests with one timer."""

from __future__ import annotations

from asyncio import current_task
from typing import Any

from msgspec import Struct

from fanfold.runtime.clock import Clock, Timer

_NEVER = float("inf")


class Watch(Struct, eq=False):
    """Work that is ended at its deadline by cancelling its task, or the future that it waits for."""

    deadline: float
    watched: dict[Watch, None]
    future: Any
    expired: bool = False

    def timed_out(self) -> bool:
        """Whether a cancellation came from the deadline alone."""
        task = current_task()
        return self.expired and not (task and task.cancelling())

    def end(self) -> None:
        self.watched.pop(self, None)


class Timeouts:
    """Shares one timer among deadlines. Nearly every call ends in time, so a timer for each would only be cancelled."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._watched: dict[Watch, None] = {}  # Those that expire together do so in the order in which they began.
        self._timer: Timer | None = None
        self._due = _NEVER

    def start(self, seconds: float | None, future: Any) -> Watch:
        watch = Watch(self._clock.now() + seconds if seconds else _NEVER, self._watched, future)
        self._watched[watch] = None
        if watch.deadline < self._due:
            self._wake_at(watch.deadline)
        return watch

    def close(self) -> None:
        self._wake_at(_NEVER)

    def _wake_at(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._due = due
        self._timer = None if due == _NEVER else self._clock.call_later(due - self._clock.now(), self._expire)

    def _expire(self) -> None:
        now = max(self._clock.now(), self._due)
        for watch in [watch for watch in self._watched if watch.deadline <= now]:
            watch.expired = True
            watch.future.cancel()
            self._watched.pop(watch, None)
        self._wake_at(min((watch.deadline for watch in self._watched), default=_NEVER))
