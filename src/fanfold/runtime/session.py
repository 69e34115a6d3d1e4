"""What the items of a run share: its options, its clock, its connections and the request to stop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Interrupted
from fanfold.runtime.clock import Clock
from fanfold.runtime.effects import Call, EffectSite, perform_directly
from fanfold.runtime.ports import Recorder

if TYPE_CHECKING:
    from asyncio import Future

T = TypeVar("T")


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

    def __init__(self, options: RunOptions, clock: Clock | None = None) -> None:
        self.options = options
        self.clock = clock or Clock()
        self.recorder = Recorder()
        self.perform: Callable[[EffectSite, Call, Any], Awaitable[Any]] = perform_directly
        """Every effect goes through this. The journal, mocks and dry runs wrap or replace it."""
        self.stopping = False
        self._resources: dict[Hashable, Any] = {}
        self._waits: set[Future[Any]] = set()

    def resource(self, key: Hashable, make: Callable[[], T]) -> T:
        """A connection, pool or open file, made on first use. Its `aclose`, if it has one, ends the session."""
        found: T | None = self._resources.get(key)
        if found is None:
            found = self._resources[key] = make()
        return found

    async def aclose(self) -> None:
        if self._resources:
            _, resource = self._resources.popitem()
            try:
                if hasattr(resource, "aclose"):
                    await resource.aclose()
            finally:
                await self.aclose()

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
        from fanfold.runtime.window import place_lent

        with place_lent():
            await self.sleep(seconds)
