"""Makes the attempts of one call at a service, so that the service's trouble does not fail the item.

A failure that may be the service's is held until the circuit breaker can tell. If a later call is answered, the item
fails alone. If the breaker opens, the call waits with all others and is then made again, with its attempts unspent.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.runtime.breaker import Trouble, trouble_of
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.limiters import ServiceLimiter
from fanfold.runtime.lineage import key_of, leaves
from fanfold.runtime.pool import slot_released
from fanfold.runtime.retries import Attempts, Backoff, PermanentError, ServiceRefusal, retry

T = TypeVar("T")

_AFTER_429 = Backoff(0.05, longest=1)
_MOST_ITEMS_OF_CALL = (limits.FAILURES_IN_A_ROW - 1) // 3
"""A batch counts for its items, but three requests are never enough to blame the service."""
_HELD_POLL_SECONDS, _PAUSED_POLL_SECONDS = 0.02, 0.05
_MOST_QUIET_POLLS = 10
_MOST_HELD_SECONDS = 2
"""Since the last failure, while the only calls that could tell are open and unanswered."""
_NEXT_RECORD_SECONDS = 5
"""How long a consumer waits for a record that could tell, since it would have to commit a failure."""
_IMPATIENT_SECONDS = 60
"""After that was in vain it does not wait again for so long, since the held calls may be what keeps records back."""


class ServiceUnavailable(Interrupted):
    """Ends a request whose caller waits, and who can send it again."""


class ServiceCall:
    __slots__ = (
        "_attempts",
        "_breaker",
        "_call",
        "_counts_for",
        "_fails_on_status",
        "_failure",
        "_limiter",
        "_on_outage",
        "_session",
        "_throttled",
    )

    def __init__(
        self,
        limiter: ServiceLimiter,
        attempts: Attempts,
        call: Call | None,
        on_outage: OnOutage,
        fails_on_status: bool = True,
        counts_for: Callable[[Exception], int] = lambda _: 1,
    ) -> None:
        """Without a `call`, this is an item of its own. Unless it `fails_on_status`, the flow accepts any reply.

        `counts_for` says for how many items a failure stands at least, if the caller knows more than the `call` tells.
        """
        self._counts_for = counts_for
        self._limiter, self._breaker, self._session = limiter, limiter.breaker, limiter.session
        self._attempts, self._call, self._fails_on_status, self._throttled = attempts, call, fails_on_status, 0
        self._on_outage = on_outage if limiter.session.options.breaker else "ignore"

    async def run(self, attempt: Callable[[], Awaitable[T]], failure: Exception | None = None, after: int = 0) -> T:
        """As `retries.retry`. A first attempt that has failed began `after` so many of the breaker's failures."""
        if self._on_outage == "ignore":
            return await retry(attempt, self._attempts, self._session.back_off, failure)
        breaker = self._breaker
        while True:
            if failure is not None:
                await self._after_failure(failure, after)
            if breaker.opened_at is not None:
                await self._wait_for_service()
            after = breaker.failures
            try:
                result = await attempt()
            except Exception as error:
                failure = error
            else:
                self._limiter.note_answer(after)
                return result

    @property
    def _may_wait(self) -> bool:
        return self._on_outage == "wait" and not (self._call is not None and self._call.block.has_caller)

    async def _after_failure(self, error: Exception, after: int) -> None:
        """Returns when another attempt is due."""
        trouble, breaker = self._trouble_of(error), self._breaker
        if trouble is None and breaker.opened_at is not None and getattr(error, "kind", None) == "timeout":
            trouble = "unavailable"
        number = 0 if trouble is None else self._note_failure(error, trouble, after)
        if trouble is None and isinstance(error, ItemError) and error.status is not None:
            self._limiter.note_answer(after)
        if number and self._is_no_fault_of_item(number):
            self._attempts.skip()
        elif number and self._is_throttled(error):
            self._throttled += 1
            self._attempts.skip()
            # It keeps its slot in the worker pool, so that no other item takes its place at the service.
            await self._session.sleep(getattr(error, "retry_after", None) or _AFTER_429.delay(self._throttled))
        elif (wait := self._attempts.wait_after(error)) is not None:
            await self._session.back_off(wait)
        elif number and self._may_wait and await self._hold(number):
            self._attempts.skip()
        else:
            raise error

    def _trouble_of(self, error: Exception) -> Trouble | None:
        """Credentials that a server passes on are its caller's, who must not be able to stop it."""
        trouble = trouble_of(error) if self._fails_on_status or getattr(error, "status", None) is None else None
        return trouble if self._may_wait or trouble != "unauthorized" else None

    def _note_failure(self, error: Exception, trouble: Trouble, after: int) -> int:
        call = self._call
        item: Hashable = self if call is None else (call.block.entry, key_of(call.lineage))
        count = max(self._counts_for(error), 1 if call is None else min(leaves(call.lineage), _MOST_ITEMS_OF_CALL))
        items = [(item, part) for part in range(min(count, limits.FAILURES_IN_A_ROW))]
        is_overload = getattr(error, "status", None) == 429 and not getattr(error, "retry_after", None)
        self._failure, self._breaker.cause = error, str(error)
        return self._limiter.note_failure(trouble, items, after, is_overload=is_overload)

    def _is_no_fault_of_item(self, failure: int) -> bool:
        if self._breaker.refuses_credentials and self._may_wait:
            if isinstance(self._failure, ServiceRefusal):
                self._session.abort(Abort(f"{self._limiter.name} refuses every item: {self._failure}"))
            refused = f"{self._limiter.name} has refused {limits.FAILURES_IN_A_ROW} items in a row"
            self._session.abort(Abort(f"{refused}; check the credentials: {self._breaker.cause}"))
        return self._breaker.is_part_of_outage(failure)

    def _is_throttled(self, error: Exception) -> bool:
        is_429 = isinstance(error, ItemError) and error.status == 429 and not isinstance(error, PermanentError)
        return is_429 and self._throttled < limits.MOST_PAUSES

    async def _hold(self, failure: int) -> bool:
        """Says whether the call is to be made again. If no other call comes that could tell, the item fails."""
        breaker, limiter, clock = self._breaker, self._limiter, self._session.clock
        seen, since = 0, clock.now()
        with slot_released():
            while not self._is_no_fault_of_item(failure):
                if seen != breaker.failures or limiter.has_waiting:
                    seen, since = breaker.failures, clock.now()
                elif clock.now() - since >= (seconds := self._seconds_for_next_call()):
                    if seconds == _NEXT_RECORD_SECONDS:
                        breaker.impatient_until = clock.now() + _IMPATIENT_SECONDS
                    return False
                if breaker.was_answered_since(failure):
                    return False
                await self._session.sleep(_HELD_POLL_SECONDS)
        return True

    def _seconds_for_next_call(self) -> float:
        """The more items have failed in a row, the longer it is worth waiting for others that are on their way."""
        if self._session.endless and self._session.clock.now() >= self._breaker.impatient_until:
            return _NEXT_RECORD_SECONDS
        if self._limiter.open:
            return _MOST_HELD_SECONDS
        return _HELD_POLL_SECONDS * (min(self._breaker.failed_in_a_row, _MOST_QUIET_POLLS) - 0.5)

    async def _wait_for_service(self) -> None:
        """The calls queue, so that each is the probe in turn, and one bad item cannot keep the breaker open."""
        breaker, session = self._breaker, self._session
        if not self._may_wait:
            if not breaker.admits(session.clock.now()):
                message = f"{self._limiter.name} is unavailable: {breaker.cause}"
                raise ItemError(message, kind="target") if self._on_outage == "fail" else ServiceUnavailable(message)
            return
        session.awaited_services.add(self._limiter.name)
        async with self._limiter.paused_calls:
            while not breaker.admits(now := session.clock.now()):
                if not session.endless and now - (breaker.opened_at or now) > limits.LONGEST_OUTAGE_SECONDS:
                    minutes = limits.LONGEST_OUTAGE_SECONDS / 60
                    reason = f"{self._limiter.name} has been unavailable for {minutes:g} minutes: {breaker.cause}"
                    session.abort(Abort(f"{reason}; with --no-breaker, its items fail instead"))
                await session.sleep(_PAUSED_POLL_SECONDS)
        self._attempts.forgive()
        self._throttled = 0
