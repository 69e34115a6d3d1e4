"""Decides whether something that failed is tried again, and after how long.

Errors are of three kinds. A transient one, such as a timeout, may pass by itself. A permanent one cannot. The rest,
such as a 404, are tried again only if the flow asks for that.

A `RetryPolicy` holds the rules, `Attempts` applies them to one piece of work, and neither does any I/O. `retry` is the
loop that waits.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.runtime.clock import Clock

T = TypeVar("T")
ErrorTest = Callable[[Exception], bool]

_JITTER = 0.25
_MOST_GROWTHS = 64  # Keeps the power finite when attempts have no limit.


class PermanentError(ItemError):
    """Another attempt would be wrong or useless: the request is invalid, say, or `Retry-After` is too far off."""


class TransientError(ItemError):
    """Another attempt could help, whatever the error's kind."""


class ConnectError(ItemError):
    """There was no connection, so the service never saw the item."""


class ConnectTimeout(ConnectError):
    """The time ran out before there was a connection."""


class Unreachable(ItemError):
    """No connection to the service could be made, so the item cannot be the cause."""


class ServiceRefusal(ItemError):
    """The service refuses any item until someone acts: the login is wrong, say, or a table or a bucket is missing."""


def is_transient(error: Exception) -> bool:
    """Tells whether the service was out of reach, too slow, overloaded or broken."""
    if not isinstance(error, ItemError) or isinstance(error, PermanentError):
        return False
    if error.status is not None:
        return error.status in (408, 429) or error.status >= 500
    return isinstance(error, TransientError) or error.kind in ("timeout", "target")


def unless_permanent(error: Exception) -> bool:
    return isinstance(error, ItemError) and not isinstance(error, PermanentError)


def any_item_error(error: Exception) -> bool:
    return isinstance(error, ItemError)


class Backoff(Struct, frozen=True):
    """A wait of `first` seconds that grows by `factor` up to `longest`."""

    first: float
    factor: float = 2
    longest: float = 300

    def delay(self, failures: int) -> float:
        """Seconds after that many failures: up to a quarter more, so that items that failed together spread out."""
        from random import random

        planned = min(self.first * self.factor ** min(failures - 1, _MOST_GROWTHS), max(self.longest, self.first))
        return planned * (1 + _JITTER * random())


class RetryPolicy(Struct, frozen=True, kw_only=True):
    retries: int | None = None
    """The most attempts after the first, or None for no limit."""
    seconds: float | None = None
    """No attempt starts later than this after the first."""
    backoff: Backoff = Backoff(0.1)
    on: ErrorTest = is_transient
    """Chooses the errors that are tried again."""
    grows_on: ErrorTest | None = None
    """If given, the wait grows only after these errors, and is otherwise the first."""
    pauses: int = 0
    """How many errors that ask for a wait are tried again without using up a retry."""

    def wait_after(self, error: Exception, failures: int, elapsed: float = 0) -> float | None:
        """Gives the seconds until the next attempt, or None if this error is final."""
        if not self.on(error) or (self.retries is not None and failures > self.retries):
            return None
        grows = self.grows_on is None or self.grows_on(error)
        wait = self.backoff.delay(failures if grows else 1)
        return None if self.seconds is not None and elapsed + wait > self.seconds else wait


class Attempts:
    """Counts the attempts at one piece of work. An error may name its own wait, in an attribute `retry_after`."""

    __slots__ = ("_began", "_clock", "_pauses", "_policy", "_unspent", "number")

    def __init__(self, policy: RetryPolicy, clock: Clock) -> None:
        self._policy, self._clock = policy, clock
        self.reset()

    def reset(self) -> None:
        """Forgets the failures so far."""
        self.number, self._pauses, self._unspent, self._began = 1, 0, 0, self._clock.now()

    def skip(self) -> None:
        """Goes on to the next attempt, without using up a retry."""
        self.number += 1
        self._unspent += 1

    def forgive(self) -> None:
        """Gives back all retries. The attempts are still counted."""
        self._unspent, self._began = self.number - 1, self._clock.now()

    def wait_after(self, error: Exception) -> float | None:
        """Goes on to the next attempt and gives the seconds until then, or gives None if this error is final."""
        asked: float | None = getattr(error, "retry_after", None)
        if asked is not None and self._pauses < self._policy.pauses:
            self._pauses += 1
            self._unspent += 1
            wait: float | None = asked
        else:
            wait = self._policy.wait_after(error, self.number - self._unspent, self._clock.now() - self._began)
        if wait is None:
            return None
        self.number += 1
        return wait if asked is None else asked


async def retry(
    attempt: Callable[[], Awaitable[T]],
    attempts: Attempts,
    sleep: Callable[[float], Awaitable[None]],
    failure: Exception | None = None,
) -> T:
    """Gives the result of the first attempt that succeeds, or raises the error of the last.

    A caller that has made the first attempt itself gives its `failure`.
    """
    while True:
        if failure is not None:
            if (wait := attempts.wait_after(failure)) is None:
                raise failure
            await sleep(wait)
        try:
            return await attempt()
        except Exception as error:
            failure = error


def retry_after_seconds(header: str) -> float | None:
    """What a `Retry-After` header asks for, as seconds or as a date. None if it is neither."""
    if header.isascii() and header.replace(".", "", 1).isdigit():
        return float(header)
    import time
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(header)
    try:
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None
