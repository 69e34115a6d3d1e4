"""Finds the rate that a service allows, from the calls that it refuses with 429. It has no I/O and no clock.

Calls are spaced, since even one at a time can be too many for a service that answers quickly. That also lowers how
many are open at once. The rate falls toward what was accepted, and then grows, slowly at first.
"""

from __future__ import annotations

_WINDOW_SECONDS, _LONGEST_WINDOW_SECONDS = 0.2, 2
_FEWEST_REPLIES = 10
"""A window has at least so many, unless it is that long."""
_LEAST_RATE = 1
_STEEPEST_CUT = 0.75
_FIRST_GROWTH, _ACCELERATION = 0.03, 1.5
_UNUSED = 4
"""A rate that is this many times the calls that are made no longer limits anything."""


class AdaptiveRate:
    def __init__(self, now: float) -> None:
        self.rate: float | None = None
        """Calls a second, once there is an estimate."""
        self.is_needed = True
        self._growth = _FIRST_GROWTH
        self.restart(now)

    def restart(self, now: float) -> None:
        self._began, self._accepted, self._refused = now, 0, 0

    def note(self, now: float, *, accepted: bool) -> None:
        self._accepted += accepted
        self._refused += not accepted
        is_full = self._accepted + self._refused >= _FEWEST_REPLIES
        if now - self._began >= (_WINDOW_SECONDS if is_full else _LONGEST_WINDOW_SECONDS):
            self.adjust(now)

    def adjust(self, now: float) -> None:
        replies = self._accepted + self._refused
        sent = replies / max(now - self._began, 0.001)
        if self._refused:
            cut = max(self._accepted / replies, _STEEPEST_CUT)
            self.rate, self._growth = max(min(self.rate or sent, sent) * cut, _LEAST_RATE), _FIRST_GROWTH
        elif self.rate is None or self.rate > _UNUSED * sent:
            self.rate, self.is_needed = None, False
        else:
            self.rate, self._growth = self.rate * (1 + self._growth), min(self._growth * _ACCELERATION, 1)
        self.restart(now)
