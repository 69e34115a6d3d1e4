"""Decides, on the event loop, how long records wait for the broker and what a refusal means for the run.

A broker that is out of reach is never a record's fault. So records keep their place in the sender's queue and wait,
unless somebody has a better use for them: a caller, a fallback or the flow's own error handling.
"""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.kafka.monitor import Monitor
from fanfold.connectors.kafka.sender import NO_TOPIC, Sender, Write
from fanfold.connectors.kafka.settings import KafkaMessage, Patience, ProducerOptions
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import OnOutage
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.log import log
from fanfold.runtime.owned import OwnedTasks, fail_quietly
from fanfold.runtime.retries import Attempts, PermanentError, RetryPolicy, ServiceRefusal
from fanfold.runtime.services import ServiceCall, ServiceUnavailable
from fanfold.runtime.session import Session

Errors = dict[int, ItemError]
"""Those of the records that failed, by index."""

_WATCH_SECONDS = 0.05
_OUTAGE_SECONDS = 5
"""Once the connection has been down for this long, a record that cannot wait fails at once."""
FIRST_CONNECTION_SECONDS = 15
"""A finite run with only a few records does not wait out a broker that it has never reached."""
_CLOSE_SECONDS = 1
_NO_RETRIES = RetryPolicy(retries=0)


class _Waiter:
    """Somebody who waits for a write."""

    def __init__(self, patience: Patience, has_caller: bool) -> None:
        self.confirmed: asyncio.Future[Errors] = asyncio.get_running_loop().create_future()
        self.patience, self.has_caller, self.since = patience, has_caller, time.monotonic()


class Producer:
    def __init__(self, options: ProducerOptions, session: Session) -> None:
        self._options, self._session, self._name = options, session, options.cluster.name
        self._loop, self._tasks = asyncio.get_running_loop(), OwnedTasks()
        self.status = ConnectionStatus(self._name)
        self._monitor = Monitor(self.status)
        self._waiters: dict[Write, _Waiter] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._topics: set[str | None] = set()
        """Those that the flow sends to. None stands for any that is computed."""
        self._is_paused = False
        self._breakdown: BaseException | None = None
        self._sender = Sender(options, self._monitor, self._from_thread)
        self._sender.start()

    def expect(self, topic: str | None) -> None:
        """Says that the flow names this topic or, with None, computes one."""
        self._topics.add(topic)

    def send(self, messages: list[KafkaMessage], patience: Patience, has_caller: bool) -> asyncio.Future[Errors]:
        """Queues the records behind all earlier ones. Cancelling the future withdraws those that are not yet sent."""
        if self._breakdown is not None:
            raise self._breakdown
        write, waiter = Write(messages), _Waiter(patience, has_caller)
        if not self.status.is_up and not self._may_wait(waiter):
            self._fail_if_due(write, waiter, 0)
        if not waiter.confirmed.done():
            self._waiters[write] = waiter
            self._sender.submit(write)
            self._timer = self._timer or self._loop.call_later(_WATCH_SECONDS, self._watch)
        return waiter.confirmed

    async def aclose(self) -> None:
        """Whoever still waited for a confirmation has given up, so what is queued is not sent."""
        if self._timer is not None:
            self._timer.cancel()
        for waiter in self._waiters.values():
            waiter.confirmed.cancel()
        self._waiters.clear()
        self._sender.close()
        await self._tasks.aclose()
        await asyncio.to_thread(self._sender.join, _CLOSE_SECONDS)

    # Answers.

    def _from_thread(self, news: list[Write] | BaseException) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._receive, news)

    def _receive(self, news: list[Write] | BaseException) -> None:
        if isinstance(news, BaseException):
            self._breakdown = news
            self._fail_all(news)
            return
        self._resume()
        ended = [(write, waiter) for write in news if (waiter := self._waiters.pop(write, None))]
        if any(self._may_be_general(error) for write, _ in ended for error in write.errors.values()):
            for write, waiter in ended:
                self._tasks.start(self._settle_through_breaker(write, waiter))
            return
        limiter = limiters_of(self._session)[self._name]
        limiter.note_answer(limiter.breaker.failures)
        for write, waiter in ended:
            _settle(waiter, _refusals(write))

    def _may_be_general(self, error: KafkaError) -> bool:
        """An ACL may deny every record, and so does the lack of the only topic."""
        has_one_topic = len(self._topics) == 1 and None not in self._topics
        return error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED or (has_one_topic and error.code() in NO_TOPIC)

    async def _settle_through_breaker(self, write: Write, waiter: _Waiter) -> None:
        """Such records fail alone, unless so many in a row are refused that the run must stop."""
        limiter, errors = limiters_of(self._session)[self._name], _refusals(write)
        on_outage: OnOutage = "wait" if waiter.patience == "wait" and self._may_wait(waiter) else "ignore"

        async def replay(index: int) -> None:
            if index in errors and self._may_be_general(write.errors[index]):
                raise ServiceRefusal(errors[index].message, kind="target")

        calls = (
            ServiceCall(limiter, Attempts(_NO_RETRIES, self._session.clock), None, on_outage).run(partial(replay, at))
            for at in range(len(write.messages))
        )
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if outcome is not None and not isinstance(outcome, ItemError):
                fail_quietly(waiter.confirmed, outcome)
        _settle(waiter, errors)

    # No answer.

    def _may_wait(self, waiter: _Waiter) -> bool:
        """A call of the library is neither finite nor endless, and has a caller of its own."""
        session = self._session
        if waiter.has_caller or waiter.patience not in ("wait", "for ever"):
            return False
        return waiter.patience == "for ever" or session.endless or (session.finite and session.options.breaker)

    def _watch(self) -> None:
        now, longest = time.monotonic(), None
        for write, waiter in list(self._waiters.items()):
            silence = now - max(waiter.since, self._sender.answered_at)
            if not self._may_wait(waiter):
                self._fail_if_due(write, waiter, silence)
            elif longest is None:
                longest = silence
            if waiter.confirmed.done():
                write.is_withdrawn = True
                del self._waiters[write]
        try:
            self._resume() if longest is None else self._wait_out(longest)
        except Abort as abort:
            self._breakdown = abort
            self._fail_all(abort)
        self._timer = self._loop.call_later(_WATCH_SECONDS, self._watch) if self._waiters else None

    def _fail_if_due(self, write: Write, waiter: _Waiter, silence: float) -> None:
        timeout, cause = self._options.timeout, self._monitor.cause
        is_down = self._session.options.breaker and self._monitor.seconds_down > min(timeout, _OUTAGE_SECONDS)
        if (refusal := self._refusal_of_login()) is not None:
            message, kind = refusal, "target"
        elif is_down:
            message, kind = f"{self._name} is unavailable: {cause}", "target"
        elif silence > timeout:
            message, kind = f"{self._name} did not confirm a record within {timeout:g} s: {cause}", "timeout"
        else:
            return
        if kind == "target" and waiter.has_caller and waiter.patience == "wait":
            fail_quietly(waiter.confirmed, ServiceUnavailable(message))
        else:
            _settle(waiter, {at: ItemError(message, kind=kind) for at in range(len(write.messages))})

    def _wait_out(self, silence: float) -> None:
        """Raises Abort if the run is to stop, with its records pending."""
        session, cause = self._session, self._monitor.cause
        if (refusal := self._refusal_of_login()) is not None:
            session.abort(Abort(refusal))
        if silence <= self._options.timeout:
            return
        if session.stopping:
            raise Interrupted
        if not self._is_paused:
            self._is_paused = True
            session.awaited_services.add(self._name)
            log("warning", f"{self._name} is unavailable, so its records wait until it answers: {cause}")
        if session.finite and silence > self._longest_outage():
            session.abort(Abort(f"{self._name} has been unavailable for {silence:.0f} s: {cause}"))

    def _longest_outage(self) -> float:
        if all(waiter.patience == "for ever" for waiter in self._waiters.values()):
            return float("inf")
        records = sum(len(write.messages) for write in self._waiters)
        is_outage = self.status.times_up or records >= limits.FAILURES_IN_A_ROW
        return limits.LONGEST_OUTAGE_SECONDS if is_outage else FIRST_CONNECTION_SECONDS

    def _refusal_of_login(self) -> str | None:
        refusal = self._monitor.refusal
        return None if refusal is None else f"{self._name} refuses the producer: {refusal.str()}"

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._session.awaited_services.discard(self._name)
            if self.status.is_up:
                log("info", f"{self._name} answers again, so its records go on")

    def _fail_all(self, reason: BaseException) -> None:
        for write, waiter in self._waiters.items():
            write.is_withdrawn = True
            fail_quietly(waiter.confirmed, reason)
        self._waiters.clear()


def _settle(waiter: _Waiter, errors: Errors) -> None:
    if not waiter.confirmed.done():
        waiter.confirmed.set_result(errors)


def _refusals(write: Write) -> Errors:
    return {
        at: PermanentError(f"Kafka refused a record for {write.messages[at].topic}: {error.str()}", kind="target")
        for at, error in write.errors.items()
    }
