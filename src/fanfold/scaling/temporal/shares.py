"""A chunk's session: its share of the run's caps and rates, and the pauses of the worker that it is on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from fanfold.base import limits
from fanfold.runtime.breaker import CircuitBreaker
from fanfold.runtime.limiters import RateLimit, RateLimiter, ServiceLimiter, ServiceLimiters
from fanfold.runtime.session import RunOptions, Session

T = TypeVar("T")

_LEAST_RATE_FOR_A_LANE = 10  # Shares are whole numbers, so that they hold in any second. This keeps the loss small.
_LONGEST_BURST = 16

_paused_until: dict[str, float] = {}
"""By service, for all chunks in this process."""
_breakers: dict[str, CircuitBreaker] = {}
"""Likewise, since one chunk may have too few items to show an outage."""


def most_lanes(options: RunOptions) -> int:
    """For work that makes calls."""
    cap = options.concurrency or limits.CONCURRENCY
    return cap if options.rate is None else min(cap, max(1, int(options.rate / _LEAST_RATE_FOR_A_LANE)))


def share_of(concurrency: int | None, lanes: int) -> int | None:
    """Of a number of items at once, where None is the run's own limit and 0 no limit."""
    return concurrency and max(1, concurrency // lanes)


class _Share(RunOptions, frozen=True, kw_only=True):
    items: int

    @property
    def pool_size(self) -> int:
        return self.items


class SharedSession(Session):
    """No turn is due at its start, since the chunk before it in its lane may just have taken one."""

    def __init__(self, options: RunOptions, lanes: int) -> None:
        rate = options.rate if options.rate is None or lanes == 1 else max(1, options.rate // lanes)
        cap = share_of(options.concurrency or limits.CONCURRENCY, lanes)
        items = max(1, options.pool_size // lanes)
        super().__init__(
            _Share(concurrency=cap, rate=rate, pass_failed=options.pass_failed, breaker=options.breaker, items=items)
        )
        self._lanes, self.began = lanes, self.clock.now()

    def resource(self, key: Hashable, make: Callable[[], T]) -> T:
        found: Any
        if key is ServiceLimiters:
            found = super().resource(key, lambda: _WorkerLimiters(self))
        elif isinstance(key, RateLimit):
            found = super().resource(key, lambda: self._limiter(key))
        else:
            found = super().resource(key, make)
        return found  # type: ignore[no-any-return]

    def _limiter(self, limit: RateLimit) -> RateLimiter:
        gap = limit.period * self._lanes / limit.count
        burst = max(1, min(limit.count // self._lanes, _LONGEST_BURST))
        limiter = RateLimiter(burst, burst * gap)
        for turn in range(1 - burst, 1):
            limiter.reserve(self.began + turn * gap)
        return limiter


class _WorkerLimiters(ServiceLimiters):
    def __init__(self, session: SharedSession) -> None:
        super().__init__(session)
        self._first_turn = session.began + (1 / session.options.rate if session.options.rate else 0)

    def __missing__(self, service: str) -> ServiceLimiter:
        super().__missing__(service)
        each = self[service] = _WorkerLimiter(self, service, self._first_turn)
        return each


class _WorkerLimiter(ServiceLimiter):
    def __init__(self, limiters: ServiceLimiters, service: str, first_turn: float) -> None:
        super().__init__(limiters, service)
        self.breaker = _breakers.setdefault(service, self.breaker)
        self._pause_until(first_turn)

    def pause(self, seconds: float) -> None:
        now = self.session.clock.now()
        _paused_until[self.name] = max(_paused_until.get(self.name, now), now + seconds)

    def _take_slot(self, limiter: RateLimiter | None) -> bool:
        if until := _paused_until.get(self.name):
            self._pause_until(until)
        return super()._take_slot(limiter)

    def _pause_until(self, moment: float) -> None:
        if (seconds := moment - self.session.clock.now()) > 0:
            super().pause(seconds)
