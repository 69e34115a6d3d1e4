"""Runs calls to blocking client libraries in threads, within the limits of their service."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.connectors.threads import Threads
from fanfold.runtime.breaker import trouble_of
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.log import log
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.retries import Attempts, RetryPolicy, Unreachable
from fanfold.runtime.services import ServiceCall
from fanfold.runtime.session import Session

T = TypeVar("T")

_PROBE_SECONDS = 1


class Service:
    """Runs the calls to one service, to which `--concurrency` and `--rate` apply."""

    def __init__(self, session: Session, name: str, most_open: int | None = None) -> None:
        self._session, self._limiters, self._name, self._threads = session, limiters_of(session), mask(name), Threads()
        self._slots = asyncio.Semaphore(most_open or self._limiters.cap)
        self._watchers = OwnedTasks()
        self.status = ConnectionStatus(self._name)
        """The functions that it runs keep this up to date."""

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Makes one attempt."""
        async with self._slots:
            service_limiter = self._limiters[self._name]
            await service_limiter.enter()
            try:
                result: T = await self._threads.call(function, *arguments)
            finally:
                service_limiter.leave()
        return result

    async def call(
        self,
        call: Call,
        policy: RetryPolicy,
        attempt: Callable[[], Awaitable[T]],
        counts_for: Callable[[Exception], int] = lambda _: 1,
    ) -> T:
        """Makes attempts through the service's circuit breaker, so that an outage does not fail the item."""

        async def answer() -> T | ItemError:
            try:
                return await attempt()
            except ItemError as error:
                if policy.on(error) or trouble_of(error) is not None:
                    raise
                return error  # To refuse one item is to answer.

        def weight(error: Exception) -> int:
            is_outage = isinstance(error, Unreachable) and self.is_worth_waiting_for
            return limits.FAILURES_IN_A_ROW if is_outage else counts_for(error)

        limiter, attempts = self._limiters[self._name], Attempts(policy, self._session.clock)
        outcome = await ServiceCall(limiter, attempts, call, call.site.on_outage, counts_for=weight).run(answer)
        if isinstance(outcome, ItemError):
            raise outcome
        return outcome

    @property
    def is_worth_waiting_for(self) -> bool:
        """Tells whether one failure to connect proves an outage. Before any answer, the address may just be wrong."""
        return self._session.endless or (self._session.finite and self.status.times_up > 0)

    async def watch(self, probe: Callable[[], object], *, while_up: bool) -> ItemError | None:
        """Calls `probe` now and then, so that the status follows the service even when no item comes.

        Gives the error of the first call, if it had one.
        """
        failure = await self._probe(probe)
        self._watchers.start(self._keep_probing(probe, while_up))
        return failure

    async def _keep_probing(self, probe: Callable[[], object], while_up: bool) -> None:
        has_warned = False
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            failure = await self._probe(probe) if while_up or not self.status.is_up else None
            if failure is not None and self._session.endless and not has_warned:
                log("warning", f"the run is not ready, since it cannot use {self._name}: {failure}")
            has_warned = failure is not None

    async def _probe(self, probe: Callable[[], object]) -> ItemError | None:
        was_up, failures = self.status.is_up, self._limiters[self._name].breaker.failures
        try:
            async with self._slots:
                await self._threads.call(probe)
        except ItemError as error:
            return error
        if not was_up:
            self._limiters[self._name].note_answer(failures)
        return None

    async def aclose(self) -> None:
        await self._watchers.aclose()
        await self._threads.aclose()
