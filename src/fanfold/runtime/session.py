"""What the items of a run share: its options, its clock, its connections and the request to stop."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from fanfold.base.errors import Abort, Interrupted
from fanfold.runtime.clock import Clock
from fanfold.runtime.fsync import FsyncTracker
from fanfold.runtime.log import RepeatedLog
from fanfold.runtime.options import RunOptions
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.recorder import Recorder
from fanfold.runtime.tally import Tally
from fanfold.runtime.tokens import Tokens

if TYPE_CHECKING:
    from asyncio import Future

    from fanfold.runtime.pool import WorkerBudget

__all__ = ["OPEN_CALLS_GRACE_SECONDS", "RunOptions", "Session", "perform_directly"]

T = TypeVar("T")

OPEN_CALLS_GRACE_SECONDS = 2.5
"""From `Session.stop` until the calls that are still open are cancelled."""


def perform_directly(call: Any, request: Any) -> Any:
    return call.site.perform(call, request)


class OpenBatch(Protocol):
    @property
    def is_open(self) -> bool: ...


class Session:
    """It belongs to one event loop, or to none if nothing in the flow waits."""

    def __init__(
        self,
        options: RunOptions,
        clock: Clock | None = None,
        perform: Callable[[Any, Any], Awaitable[Any]] = perform_directly,
    ) -> None:
        self.options = options
        self.clock = clock or Clock()
        self.recorder = Recorder()
        self.tally: Tally | None = None
        """A job has one; a call of the library does not."""
        self.tokens = Tokens()
        self.open_calls_grace = OPEN_CALLS_GRACE_SECONDS
        """A connector may lengthen it before it aborts the run, for calls that are slow and already paid for."""
        self.perform = perform
        """Every `runtime.effects.Call` goes through this. The journal, mocks and dry runs wrap or replace it."""
        self.key_for: Callable[[Any], str] | None = None
        """Gives a call's idempotency key, if the run sends them."""
        self.stopping = False
        self.finite = False
        """It is a job whose input ends, and not a server, a consumer or a call of the library."""
        self.endless = False
        """It is a server or a consumer."""
        self.will_restart = False
        """It is a service on record that was asked to stop, so its next start takes over what it holds."""
        self.awaited_services: set[str] = set()
        """Those for which items wait in an outage. Other threads may read it."""
        self.addresses: list[str] = []
        """Where the flow's own server listens."""
        self.on_abort: Callable[[Abort], None] | None = None
        """A job's way to stop in good order, for that reason."""
        self.may_deliver_at_end = False
        """It is finite, and nobody is told before the end that a record was delivered."""
        self.fsyncs = FsyncTracker()
        self.failure_log = RepeatedLog(now=self.clock.now)
        """Its causes are those of `tally.cause_of`."""
        self.metrics_page: Callable[[], bytes] | None = None
        """Set if the flow's own server is to serve the run's metrics."""
        self.why_not_ready: Callable[[], str | None] = lambda: None
        """A job's answer to `/ready`, for the flow's own server."""
        self.batches: set[OpenBatch] = set()
        """Whatever holds items back, unacknowledged, until more have come."""
        self._resources: dict[Hashable, Any] = {}
        self._locals: dict[Hashable, Any] = {}
        self._finishers: list[Callable[[], Awaitable[None]]] = []
        self._last_finishers: list[Callable[[], Awaitable[None]]] = []
        self._waits: set[Future[Any]] = set()

    @property
    def run_name(self) -> str:
        """Tells this run from all others. A resume of a finite run has the same."""
        return self.recorder.seed or self.local("name", lambda: os.urandom(16).hex())

    @property
    def open_writes(self) -> OwnedTasks:
        """The calls of its outputs, which a run that is asked to stop lets end."""
        return self.local(OwnedTasks, OwnedTasks)

    @cached_property
    def worker_budget(self) -> WorkerBudget | None:
        from fanfold.runtime.pool import WorkerBudget

        return WorkerBudget(self.options.items_in_all) if self.options.items_in_all else None

    def has_open_batch(self) -> bool:
        """A consumer's limit on unacknowledged records must give way while this is true. Any thread may ask."""
        return any(batch.is_open for batch in self.batches.copy())

    def resource(self, key: Hashable, make: Callable[[], T]) -> T:
        """A connection, pool or open file, made on first use. Its `aclose`, if it has one, ends the session."""
        return _made_once(self._resources, key, make)

    def local(self, key: Hashable, make: Callable[[], T]) -> T:
        """State that one run does not share with another on the same connections."""
        return _made_once(self._locals, key, make)

    def for_run(self) -> Session:
        """A session for one call of the library, which shares this one's resources."""
        session = Session.__new__(Session)
        session.__dict__.update(self.__dict__, _locals={}, _finishers=[], _last_finishers=[])
        return session

    def on_finish(self, callback: Callable[[], Awaitable[None]], *, last: bool = False) -> None:
        """Called once, when the input has ended and before the sinks close. One that is `last` follows all others."""
        (self._last_finishers if last else self._finishers).append(callback)

    async def finish(self) -> None:
        while finishers := self._finishers or self._last_finishers:
            await finishers.pop(0)()

    async def end_run(self) -> None:
        """Closes what is local to this run, however it ended."""
        if self._locals:
            await _close_all(self._locals)

    async def aclose(self) -> None:
        try:
            await self.end_run()
        finally:
            await _close_all(self._resources)

    def stop(self) -> None:
        """Open calls may finish, but none starts, and every wait ends in Interrupted."""
        self.stopping = True
        for wait in self._waits:
            if not wait.done():
                wait.set_exception(Interrupted())

    def abort(self, reason: Abort) -> NoReturn:
        """Ends the run, and leaves the item that asks pending."""
        if self.on_abort is None:
            raise reason
        self.on_abort(reason)
        raise Interrupted

    async def wait(self, future: Future[T]) -> T:
        """Waits for a future that only the caller awaits, unless the run stops."""
        if self.stopping:
            future.cancel()
            raise Interrupted
        self._waits.add(future)
        try:
            return await future
        finally:
            self._waits.discard(future)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        over = asyncio.get_running_loop().create_future()
        timer = self.clock.call_later(max(seconds, 0), lambda: None if over.done() else over.set_result(None))
        try:
            await self.wait(over)
        finally:
            timer.cancel()

    async def back_off(self, seconds: float) -> None:
        """Waits before another attempt, while another item takes this one's slot in the worker pool."""
        from fanfold.runtime.pool import slot_released

        with slot_released():
            await self.sleep(seconds)


def _made_once(made: dict[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    found: T | None = made.get(key)
    if found is None:
        found = made[key] = make()
    return found


async def _close_all(made: dict[Hashable, Any]) -> None:
    async with AsyncExitStack() as closing:
        for value in made.values():
            if hasattr(value, "aclose"):
                closing.push_async_callback(value.aclose)
        made.clear()
