"""Who may start when: each service's cap, rate and pause, and the rate limits that a flow declares.

All of it runs on the session's clock and waits through the session, so stopping a run ends every wait here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable
from functools import cached_property
from math import ceil
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.descriptors import descriptors_for_calls
from fanfold.base.errors import Interrupted
from fanfold.plan.build import call
from fanfold.plan.nodes import BLOCK, Const, Slot, Wait
from fanfold.runtime.adaptive import AdaptiveRate
from fanfold.runtime.breaker import CircuitBreaker, Trouble
from fanfold.runtime.log import log

if TYPE_CHECKING:
    from asyncio import Future, Lock

    from fanfold.runtime.block import BlockResult
    from fanfold.runtime.clock import Timer
    from fanfold.runtime.effects import Call
    from fanfold.runtime.meters import RateLimitMeter
    from fanfold.runtime.session import Session

MOST_OPEN_CALLS = 384
"""Over all services. With as many idle connections, it stays under the usual limit of 1,024 open files."""
_CATCH_UP_SECONDS = 0.02  # Timers fire late; without this a high rate could never be reached.
_TIMER_SECONDS = 0.001  # The finest step of a timer.
_LONG_AGO = float("-inf")


class RateLimit(Struct, frozen=True):
    """At most `count` in any `period` seconds, shared by all in a run who give the same name."""

    name: str
    count: int
    period: float
    meter: RateLimitMeter | None = None


class RateLimiter:
    """A sliding window over the times of the latest turns."""

    meter: RateLimitMeter | None = None

    def __init__(self, count: int, period: float, meter: RateLimitMeter | None = None) -> None:
        self.meter = meter
        self._turns: deque[float] = deque(maxlen=count)
        self._period = period

    def next_turn(self) -> float:
        return self._turns[0] + self._period if len(self._turns) == self._turns.maxlen else _LONG_AGO

    def reserve(self, now: float) -> float:
        """Takes the next turn, and gives the seconds until it comes."""
        turn = max(now, self.next_turn())
        self._turns.append(turn)
        if self.meter is not None:
            self.meter.note_check(is_triggered=turn > now)
        return turn - now


def limiter_for(session: Session, limit: RateLimit) -> RateLimiter:
    key = RateLimit(limit.name, limit.count, limit.period)  # Meters differ between the steps that share it.
    return session.resource(key, lambda: RateLimiter(limit.count, limit.period, limit.meter))


def throttle(limit: RateLimit) -> Wait:
    """A step that lets items pass within the limit, in the order in which they came."""
    return Wait(call(_reserve_turn, Slot(BLOCK), Const(limit)))


def _reserve_turn(block: BlockResult, limit: RateLimit) -> float:
    now, limiters = block.session.clock.now(), limiters_of(block.session)
    wait = limiter_for(block.session, limit).reserve(now)
    limiters.throttled_until = max(limiters.throttled_until, now + wait)
    return wait


class _Pace(RateLimiter):
    """Spreads a second's turns evenly over it, since a service would feel them all at once as a burst."""

    def __init__(self, rate: float) -> None:
        count = max(1, int(rate))
        super().__init__(count, count / rate)
        self._gap, self._due = 1 / rate, _LONG_AGO

    def next_turn(self) -> float:
        return max(self._due, super().next_turn())

    def reserve(self, now: float) -> float:
        wait = super().reserve(now)
        self._due = (self._due if now - self._due < _CATCH_UP_SECONDS else now) + self._gap
        return wait


class ServiceLimiter:
    """Admits calls to one service, first come first served. Whoever entered must leave."""

    def __init__(self, limiters: ServiceLimiters, name: str, cap: int | None = None, rate: float | None = None) -> None:
        """A cap or a rate of its own holds beside the run's."""
        self.name, self.open, self.breaker = name, 0, CircuitBreaker()
        self._limiters, self.session = limiters, limiters.session
        self._adaptive: AdaptiveRate | None = None
        self._adaptive_due = _LONG_AGO
        options = limiters.session.options
        self._cap = cap and min(cap, options.concurrency or cap)
        rate = min(filter(None, (rate, options.rate)), default=None)
        self._pace = _Pace(rate) if rate else None
        self._paused_until: float | None = None
        self._waiting: deque[tuple[Future[None], RateLimiter | None]] = deque()
        self._timer: Timer | None = None

    def try_enter(self, limiter: RateLimiter | None = None) -> bool:
        if self.session.stopping:
            raise Interrupted
        return not self._waiting and self._take_slot(limiter)

    async def enter(self, limiter: RateLimiter | None = None, call: Call | None = None) -> None:
        """`limiter` is a further limit, whose turn is taken at the moment of entry. The `call` is told of its wait."""
        if self.try_enter(limiter):
            return
        import asyncio

        admitted: Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((admitted, limiter))
        began = perf_counter()
        self.admit_waiting()
        try:
            await self.session.wait(admitted)
            if self.session.stopping:
                raise Interrupted
        except BaseException:
            if admitted.done() and not admitted.cancelled() and admitted.exception() is None:
                self.leave()
            else:
                self.admit_waiting()
            raise
        if call is not None:
            call.waited += perf_counter() - began

    def leave(self) -> None:
        self.open -= 1
        limiters = self._limiters
        limiters.open -= 1
        if limiters.starved:
            limiters.feed_starved()
        if self._waiting:
            self.admit_waiting()

    def pause(self, seconds: float) -> None:
        """No call starts for that long."""
        self._paused_until = max(self._paused_until or _LONG_AGO, self.session.clock.now() + seconds)

    def note_answer(self, began_after: int) -> None:
        if not self.breaker.is_troubled and self._adaptive is None:
            return
        now, was_open = self.session.clock.now(), self.breaker.opened_at is not None
        self.breaker.note_answer(began_after)
        if self._adaptive is not None:
            self._adaptive.restart(now) if was_open else self._adaptive.note(now, accepted=True)
            self._adaptive = self._adaptive if self._adaptive.is_needed else None
        if was_open and self.breaker.opened_at is None:
            self.session.awaited_services.discard(self.name)
            log("info", f"{self.name} answers again, so its calls go on")

    def note_failure(self, trouble: Trouble, items: Iterable[Hashable], began_after: int, *, is_overload: bool) -> int:
        now, breaker = self.session.clock.now(), self.breaker
        was_open, number = breaker.opened_at is not None, breaker.note_failure(trouble, items, began_after, now)
        has_opened = not was_open and breaker.opened_at is not None
        if is_overload and not was_open:
            self._adaptive = self._adaptive or AdaptiveRate(now)
            self._adaptive.note(now, accepted=False)
            if has_opened:
                self._adaptive.adjust(now)
        if was_open and breaker.opened_at is None:
            self.session.awaited_services.discard(self.name)
        if has_opened:
            log("warning", f"{self.name} is unavailable, so its calls are paused until it answers: {breaker.cause}")
        return number

    @cached_property
    def paused_calls(self) -> Lock:
        import asyncio

        return asyncio.Lock()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def idle(self) -> bool:
        """Whether a new limiter would do as well. One failure is not worth keeping, or many hosts would pile up."""
        is_quiet = not self.open and not self._waiting and self.breaker.opened_at is None
        return is_quiet and self._opens_at(None) <= self.session.clock.now() - 1

    def admit_waiting(self) -> None:
        while self._waiting:
            admitted, limiter = self._waiting[0]
            if not admitted.done():
                if not self._take_slot(limiter):
                    self._wait_for_change(limiter)
                    return
                admitted.set_result(None)
            self._waiting.popleft()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _take_slot(self, limiter: RateLimiter | None) -> bool:
        limiters = self._limiters
        if self.open >= (self._cap or limiters.cap) or limiters.open >= limiters.most_open:
            return False
        is_timed = self._paused_until is not None or self._pace or self._adaptive or limiter
        if is_timed and not self._take_turn(limiter):
            return False
        self.open += 1
        limiters.open += 1
        return True

    def _take_turn(self, limiter: RateLimiter | None) -> bool:
        now = self.session.clock.now()
        if self._opens_at(limiter) > now + 1e-9:  # A timer set for that moment may be a rounding error short of it.
            if limiter is not None and limiter.meter is not None and limiter.next_turn() > now:
                limiter.meter.note_check(is_triggered=True)
            return False
        self._paused_until = None
        for limit in filter(None, (self._pace, limiter)):
            limit.reserve(now)
        if self._adaptive is not None and self._adaptive.rate is not None:
            self._adaptive_due = max(self._adaptive_due, now - _TIMER_SECONDS) + 1 / self._adaptive.rate
        return True

    def _opens_at(self, limiter: RateLimiter | None) -> float:
        turns = [limit.next_turn() for limit in (self._pace, limiter) if limit]
        return max([self._paused_until or _LONG_AGO, self._adaptive_due, *turns])

    def _wait_for_change(self, limiter: RateLimiter | None) -> None:
        if self.open >= (self._cap or self._limiters.cap):
            return
        if self._limiters.open >= self._limiters.most_open:
            self._limiters.starved[self] = None
        elif self._timer is None:
            clock = self.session.clock
            self._timer = clock.call_later(max(self._opens_at(limiter) - clock.now(), _TIMER_SECONDS), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.admit_waiting()


class ServiceLimiters(dict[str, ServiceLimiter]):
    """A session's limiters, by service."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.cap = session.options.concurrency or limits.CONCURRENCY
        self.most_open = min(max(MOST_OPEN_CALLS, session.options.pool_size), descriptors_for_calls())
        self.open = 0
        self.starved: dict[ServiceLimiter, None] = {}
        """Limiters that wait only for the bound over all services, in order."""
        self.throttled_until = _LONG_AGO
        """When the last item that waits in a `throttle` step goes on."""
        self._runs = 0
        self._sweep_at = self.most_open

    def __missing__(self, service: str) -> ServiceLimiter:
        if len(self) >= self._sweep_at:
            self._forget_idle()
        each = self[service] = ServiceLimiter(self, service)
        return each

    def count_runs(self, change: int) -> None:
        """Each open run of the library adds the default cap, so that calls that hang in one starve no other."""
        self._runs += change
        if self.session.options.concurrency is None:
            self.cap = limits.CONCURRENCY * max(self._runs, 1)

    def held_by(self) -> str | None:
        """The limit that items are waiting on, in words. Safe to call from another thread."""
        now, limiters = self.session.clock.now(), list(self.values())
        if down := self.session.awaited_services.copy():
            return f"an outage of {min(down)}"
        if (pause := max(((each._paused_until or now) - now for each in limiters), default=0)) > 0:
            return f"a Retry-After, {ceil(pause)} s more"
        timed = self.throttled_until > now or any(each._timer is not None for each in limiters)
        return "a rate limit" if timed else None

    def feed_starved(self) -> None:
        while self.starved and self.open < self.most_open:
            each = next(iter(self.starved))
            del self.starved[each]
            each.admit_waiting()

    def _forget_idle(self) -> None:
        for service in [service for service, each in self.items() if each.idle]:
            del self[service]
        self._sweep_at = max(self.most_open, 2 * len(self))


def limiters_of(session: Session) -> ServiceLimiters:
    return session.resource(ServiceLimiters, lambda: ServiceLimiters(session))
