"""Calls a user's function for a plug-in or for `map`, with limits on concurrency and rate, a timeout and retries."""

from __future__ import annotations

from asyncio import AbstractEventLoop, CancelledError, current_task, get_running_loop
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.durations import parse_seconds
from fanfold.base.errors import ItemError
from fanfold.connectors.python_policy import CallPolicy, Outcome
from fanfold.connectors.threads import Threads
from fanfold.runtime.clock import DeadlinePassed, deadline
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import ServiceLimiter, limiters_of
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, retry_after_seconds
from fanfold.runtime.services import ServiceCall
from fanfold.runtime.session import Session


class ServiceError(ItemError):
    """Raise it to have a failure treated as an HTTP reply with that status is. Without one, there was no connection.

    So an outage pauses the function's calls, a 429 slows them down, and credentials that are refused stop them.
    """

    def __init__(self, message: str = "the service is unavailable", status: int | None = None) -> None:
        super().__init__(message, kind="target" if status is None else "http", status=status)


class RetryAfter(Exception):
    """Raise it to pause every call of the function for that long, and then have this item tried again.

    It takes seconds, a duration such as `6m0s`, or the text of a `Retry-After` header. A pause of over five minutes
    fails the item instead.
    """

    def __init__(self, seconds: float | str) -> None:
        super().__init__(seconds)
        asked = _seconds_in(seconds.strip()) if isinstance(seconds, str) else seconds
        self.seconds = 1.0 if asked is None else asked

    @property
    def retry_after(self) -> float | None:
        return self.seconds if self.seconds <= limits.LONGEST_RETRY_AFTER_SECONDS else None

    def __str__(self) -> str:
        return f"asked for a pause of {self.seconds:g} s"


def _seconds_in(text: str) -> float | None:
    """None for no text, as for a header that is missing."""
    if (seconds := retry_after_seconds(text)) is not None or not text:
        return seconds
    try:
        return parse_seconds(text)
    except ValueError:
        raise ValueError(f"RetryAfter needs seconds, a duration such as 6m0s or an HTTP date, not {text!r}") from None


class CallScope(Struct, frozen=True):
    """Where the call that is under way was made, so that the maps inside all such calls can share their limits."""

    session: Session
    loop: AbstractEventLoop


CALL_SCOPE: ContextVar[CallScope | None] = ContextVar("call_scope", default=None)


class PythonCaller:
    """The calls of one function in one session, which share a cap, a rate and a pause."""

    def __init__(
        self,
        session: Session,
        function: Callable[[Any], Any],
        policy: CallPolicy,
        *,
        name: str,
        on_loop: bool,
        shares: Hashable = None,
    ) -> None:
        """Unless `on_loop`, the function blocks, and runs in a thread. Callers with equal `shares` have one limit."""
        self._session, self._policy, self._function = session, policy, function
        limiters = limiters_of(session)
        limiter = partial(ServiceLimiter, limiters, f"`{name}`", policy.concurrency, policy.rate)
        self._limiter = session.resource((ServiceLimiter, shares or self), limiter)
        limiters[f"python:{id(self._limiter)}"] = self._limiter
        self._scope = CallScope(session, get_running_loop())
        backoff = Backoff(policy.backoff, longest=30)
        self._retries = RetryPolicy(
            retries=policy.retries, backoff=backoff, on=self._is_retried, pauses=limits.MOST_PAUSES
        )
        self._threads = Threads()
        self._start = function if on_loop else self._in_thread

    async def aclose(self) -> None:
        await self._threads.aclose()

    async def call(
        self, index: int, item: Any, timeout: float | None = None, effect: Call | None = None
    ) -> Outcome[Any, Any]:
        """`timeout` is a further limit on each attempt."""
        limiter, failure = self._limiter, None
        after = limiter.breaker.failures
        if not limiter.breaker.is_troubled:
            try:
                value = await self._attempt(item, timeout, effect)
            except Exception as error:
                failure = error
            else:
                limiter.note_answer(after)
                return Outcome(index, item, value, None, 1)
        attempts = Attempts(self._retries, self._session.clock)
        service_call = ServiceCall(limiter, attempts, effect, "wait" if effect is None else effect.site.on_outage)
        try:
            value = await service_call.run(partial(self._attempt, item, timeout, effect), failure, after)
        except Exception as error:
            return Outcome(index, item, None, error, attempts.number)
        return Outcome(index, item, value, None, attempts.number)

    async def _attempt(self, item: Any, timeout: float | None, effect: Call | None) -> Any:
        """An attempt holds its slot only while it is open."""
        limiter = self._limiter
        if not limiter.try_enter():
            await limiter.enter(call=effect)
        CALL_SCOPE.set(self._scope)
        try:
            untimed = timeout is None and self._policy.timeout is None
            return await (self._start(item) if untimed else self._in_time(item, timeout))
        except (Exception, CancelledError) as raised:
            error = _own_failure(raised)
            if isinstance(error, RetryAfter) and error.retry_after is not None:
                limiter.pause(error.retry_after)
        finally:
            limiter.leave()
        raise error

    async def _in_thread(self, item: Any) -> Any:
        value = await self._threads.call(self._function, item)
        return await value if isawaitable(value) else value  # As from `lambda url: client.get(url)`.

    async def _in_time(self, item: Any, timeout: float | None) -> Any:
        try:
            async with deadline(self._session.clock, min(filter(None, (timeout, self._policy.timeout)))):
                return await self._start(item)
        except DeadlinePassed as passed:
            raise TimeoutError(passed.message) from None

    def _is_retried(self, error: Exception) -> bool:
        """Any other ItemError is our own refusal of the arguments, which another attempt would only repeat."""
        is_ours = isinstance(error, ItemError | RetryAfter) and not isinstance(error, ServiceError)
        return isinstance(error, self._policy.retry_on) and not is_ours


def _own_failure(raised: Exception | CancelledError) -> Exception:
    """Raises if it is the item's work that is being cancelled, whatever the function made of that."""
    if (task := current_task()) and task.cancelling():
        raise CancelledError from raised
    if isinstance(raised, Exception):
        return raised
    error = RuntimeError("the function waited for something that was cancelled")
    error.__cause__ = raised
    return error
