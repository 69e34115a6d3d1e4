"""Paces requests by the limits that a service states in its `x-ratelimit-*` headers. It has no I/O and no clock.

A service has a token bucket for requests and another for tokens, which refill continuously. Each is mirrored here. A
reply says what its bucket held when the request arrived, and what has been sent since then is taken from that. How
much the service really takes for a request is learnt from how the level falls, which also accounts for other clients.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from math import exp, inf, isfinite
from typing import NamedTuple

from fanfold.base.durations import parse_seconds
from fanfold.runtime.limiters import RateLimiter

_FIRST_GAP_SECONDS = 0.02
"""Between requests until there is a reply. A refusal comes at once, so few are sent to a bucket that is empty."""
_FIRST_MARGIN_SECONDS, _MOST_MARGIN_SECONDS = 0.15, 5.0
"""So much of the refill is left in a bucket, since requests do not all take the same time to arrive."""
_POLL_SECONDS = 0.1
"""A reply may bring a turn forward, so none is said to be further off than this."""
_MEMORY_SECONDS, _OVERTAKING_SECONDS = 30, 0.5
_LEAST_SCALE, _MOST_SCALE = 0.1, 10.0


class Taking(NamedTuple):
    """What one request took from a bucket."""

    at: float
    cost: float
    total: float
    """The sum of all costs up to it."""
    overtaken: float
    """The costs sent just before it. Those requests may arrive after it, if they need new connections."""


Sent = tuple[Taking, Taking]


class Bucket:
    """What is known of one limit. Costs are in our own estimates, and `scale` turns them into the service's units."""

    def __init__(self, name: str) -> None:
        self._headers = [f"x-ratelimit-{part}-{name}" for part in ("limit", "remaining", "reset")]
        self.limit = self.rate = 0.0
        """Both are 0 until a reply states them."""
        self.scale, self.taken = 1.0, 0.0
        self._level = self._level_at = 0.0
        self._latest = Taking(-inf, 0, 0, 0)
        self._last: Taking | None = None
        """The latest request whose reply has come."""
        self._last_left = self._charged = self._estimated = 0.0

    def level(self, now: float) -> float:
        return min(self.limit, self._level + (now - self._level_at) * self.rate)

    def ready_at(self, cost: float, margin_seconds: float) -> float:
        """A request that seems never to fit goes at once, since only the service can tell."""
        if not self.rate or cost > self.limit:
            return -inf
        needed = cost * self.scale + min(margin_seconds * self.rate, self.limit / 4)
        return self._level_at + (min(needed, self.limit) - self._level) / self.rate

    def take(self, cost: float, now: float) -> Taking:
        cost = 0 if self.rate and cost > self.limit else cost
        self.taken += cost
        self._level, self._level_at = self.level(now) - cost * self.scale, now
        overtaken = (self._latest.overtaken + self._latest.cost) * exp((self._latest.at - now) / _OVERTAKING_SECONDS)
        self._latest = Taking(now, cost, self.taken, overtaken)
        return self._latest

    def observe(self, headers: Mapping[str, str], sent: Taking, now: float, *, refused: bool) -> None:
        limit, remaining, reset = map(headers.get, self._headers)
        if remaining is None or (left := _number(remaining)) is None or (self._last and sent.at < self._last.at):
            return
        self.limit, until_full = (limit and _number(limit)) or max(self.limit, left), _seconds(reset or "")
        self.rate = _refill_rate(self.limit, left, until_full)
        if until_full is not None:  # It has the fraction that `remaining` leaves out.
            left += min(max(self.limit - until_full * self.rate - left, 0), 1)
        if self._last is not None:
            self._learn_scale(sent, self._last, left, refused)
        # The request arrived at some time between then and now. Within those bounds, our own reckoning stands.
        without_refill = left - (self.taken - sent.total) * self.scale
        lowest, highest = without_refill - sent.overtaken * self.scale, without_refill + (now - sent.at) * self.rate
        self._level = min(max(self.level(now), lowest), highest) if self._last else highest - sent.overtaken
        self._last, self._last_left, self._level_at = sent, left, now

    def _learn_scale(self, sent: Taking, last: Taking, left: float, refused: bool) -> None:
        seconds = sent.at - last.at
        refilled = self._last_left + seconds * self.rate
        if refilled < self.limit:  # A bucket that may have overflowed tells nothing.
            kept, prior = exp(-seconds / _MEMORY_SECONDS), self.rate / 2 + 2
            self._charged = self._charged * kept + refilled - left
            self._estimated = max(self._estimated * kept + sent.total - last.total - sent.cost * refused, 0)
            # What may not have been charged yet is no evidence that the service charges less.
            charged = max(self._charged, min(self._charged + sent.overtaken, self._estimated))
            self.scale = min(max((charged + prior) / (self._estimated + prior), _LEAST_SCALE), _MOST_SCALE)


def _refill_rate(limit: float, remaining: float, until_full: float | None) -> float:
    """A limit is for a minute, unless the time until its bucket is full again says otherwise. Both are rounded."""
    for_a_minute, used = limit / 60, limit - remaining
    if until_full is None or until_full < 0.01 or used < 1:
        return for_a_minute
    rounding = 1 if until_full.is_integer() else 0.001
    fits = 0.9 * (used - 1) <= for_a_minute * until_full and for_a_minute * (until_full - rounding) <= 1.1 * used
    return for_a_minute if fits else used / until_full


def _number(text: str) -> float | None:
    """Some services send -1 for no limit."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if isfinite(number) and number >= 0 else None


@lru_cache(1024)
def _seconds(text: str) -> float | None:
    try:
        return parse_seconds(text)
    except ValueError:
        return None


class Pacer:
    """The limits of one model at one service."""

    def __init__(self) -> None:
        self.requests, self.tokens = Bucket("requests"), Bucket("tokens")
        self._margin, self._widened_at = _FIRST_MARGIN_SECONDS, -inf
        self._has_heard, self._last_sent = False, -inf

    def ready_at(self, tokens: int) -> float:
        if not self._has_heard:
            return self._last_sent + _FIRST_GAP_SECONDS
        return max(self.requests.ready_at(1, self._margin), self.tokens.ready_at(tokens, self._margin))

    def is_short_of_tokens(self, now: float) -> bool:
        return self.tokens.level(now) < self.tokens.limit / 2

    def take(self, tokens: int, now: float) -> Sent:
        """Gives what `observe` needs to know of this request."""
        self._last_sent = now
        return self.requests.take(1, now), self.tokens.take(tokens, now)

    def observe(self, headers: Mapping[str, str], sent: Sent, now: float, refused: bool) -> None:
        requests, tokens = sent
        if refused and self._has_heard and requests.at > self._widened_at:
            self._margin, self._widened_at = min(2 * self._margin, _MOST_MARGIN_SECONDS), now
        self._has_heard = True
        self.requests.observe(headers, requests, now, refused=refused)
        self.tokens.observe(headers, tokens, now, refused=refused)


class Turn(RateLimiter):
    """One request's place at a pacer, in the form in which a service's limiter waits for it."""

    def __init__(self, pacer: Pacer, tokens: int, now: Callable[[], float]) -> None:
        self._pacer, self._tokens, self._now = pacer, tokens, now
        self.sent: Sent | None = None

    def next_turn(self) -> float:
        return min(self._pacer.ready_at(self._tokens), self._now() + _POLL_SECONDS)

    def reserve(self, now: float) -> float:
        self.sent = self._pacer.take(self._tokens, now)
        return 0

    def observe(self, headers: Mapping[str, str], now: float, *, refused: bool) -> None:
        if self.sent is not None:
            self._pacer.observe(headers, self.sent, now, refused)
