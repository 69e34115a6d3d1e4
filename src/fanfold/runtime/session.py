"""What the items of a run share: its options, its clock, its connections and the request to stop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Interrupted
from fanfold.runtime.clock import Clock
from fanfold.runtime.effects import Call, Perform, perform_directly
from fanfold.runtime.log import RepeatedLog, log
from fanfold.runtime.ports import Recorder

if TYPE_CHECKING:
    from asyncio import Future

    from fanfold.runtime.outcomes import BlockResult
    from fanfold.runtime.tally import Tally

T = TypeVar("T")
OPEN_CALLS_GRACE_SECONDS = 2.5
"""From `Session.stop` until the calls that are still open are cancelled."""


class RunOptions(Struct, frozen=True, kw_only=True):
    concurrency: int | None = None
    """Most calls open at once for each service."""
    rate: float | None = None
    """Most calls started in a second for each service."""
    listen: str | None = None
    """`[HOST:]PORT`, in place of the address that the flow's server names."""
    pass_failed: bool = False
    max_failures: int | None = None
    max_failed_share: float | None = None

    @property
    def window(self) -> int:
        return max(limits.WINDOW, self.concurrency or 0)


class Session:
    """Belongs to one event loop, or to none if nothing in the flow waits."""

    def __init__(self, options: RunOptions, clock: Clock | None = None, perform: Perform = perform_directly) -> None:
        self.options = options
        self.clock = clock or Clock()
        self.recorder = Recorder()
        self.tally: Tally | None = None
        """A job has one; a call of the library does not."""
        self.perform = perform
        """Every effect goes through this. The journal, mocks and dry runs wrap or replace it."""
        self.key_for: Callable[[Call], str] | None = None
        """Gives a call's idempotency key, if the run sends them."""
        self.stopping = False
        self.may_deliver_at_end = False
        """The input ends, and nobody is told before then that a record was delivered."""
        self.failure_log = RepeatedLog(now=self.clock.now)
        """Its causes are those of `tally.cause_of`."""
        self.metrics_page: Callable[[], bytes] | None = None
        """Set if the flow's own server is to serve the run's metrics."""
        self._resources: dict[Hashable, Any] = {}
        self.settle_apart: Callable[[str, BlockResult], None] = _settle_unrecorded
        """Writes, records and counts a task of an entry that belongs to no record, such as a group that timed out."""
        self._locals: dict[Hashable, Any] = {}
        self._finishers: list[Callable[[], Awaitable[None]]] = []
        self._waits: set[Future[Any]] = set()

    def resource(self, key: Hashable, make: Callable[[], T]) -> T:
        """A connection, pool or open file, made on first use. Its `aclose`, if it has one, ends the session."""
        return _made_once(self._resources, key, make)

    def local(self, key: Hashable, make: Callable[[], T]) -> T:
        """State that one run does not share with another on the same connections."""
        return _made_once(self._locals, key, make)

    def for_run(self) -> Session:
        """A session for one call of the library, which shares this one's resources."""
        session = Session.__new__(Session)
        session.__dict__.update(self.__dict__, _locals={}, _finishers=[])
        return session

    def on_finish(self, callback: Callable[[], Awaitable[None]]) -> None:
        """Called once, when the input has ended and before the sinks close."""
        self._finishers.append(callback)

    async def finish(self) -> None:
        while self._finishers:
            await self._finishers.pop(0)()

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
        """Waits before another attempt, while another item takes this one's place in the window."""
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


def _settle_unrecorded(_: str, block: BlockResult) -> None:
    block.write_appends()
    for error in block.failures:
        log("error", str(error))
