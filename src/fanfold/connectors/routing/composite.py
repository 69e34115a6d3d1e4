"""Holds the base class and the helpers of the sinks that wrap other sinks."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from fanfold.base.errors import ItemError
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.ports import Sink
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    import asyncio


Outcome: TypeAlias = "Batch | asyncio.Future[Batch]"
ItemFunction = Callable[[Item, Batch, int], Any]
"""Is given an item, its batch and its index there. It may raise ItemError."""


class Composite(Sink):
    """A sink with child sinks. It awaits them only in tasks of its own, so it needs an event loop only if they do."""

    def __init__(self, *children: Sink) -> None:
        self.children = children
        self.needs_loop = any(child.needs_loop for child in children)
        self.takes_failed = any(child.takes_failed for child in children)
        self.tasks = OwnedTasks()
        self._flushes = 0

    def files(self) -> Sequence[str]:
        return [path for child in self.children for path in child.files()]

    def connections(self) -> Sequence[ConnectionStatus]:
        return [status for child in self.children for status in child.connections()]

    async def open(self, session: Session) -> None:
        for child in self.children:
            await child.open(session)

    def begin(self) -> None:
        for child in self.children:
            child.begin()

    def leave_refusals(self, is_handled: Callable[[ItemError], object]) -> None:
        for child in self.children:
            child.leave_refusals(is_handled)

    async def flush(self) -> None:
        self._flushes += 1
        for child in self.children:
            await child.flush()

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for child in self.children:
                closing.push_async_callback(child.aclose)
            await self.tasks.aclose()

    async def then(self, outcomes: Sequence[Outcome], finish: Callable[[Batch], Awaitable[Outcome]]) -> Outcome:
        """Once the writes are confirmed, `finish` takes what they refused and says what is refused in the end."""
        if all(isinstance(outcome, list) for outcome in outcomes):
            return await finish(await confirmed(outcomes))
        return self.tasks.start(self._later(outcomes, finish, self._flushes))

    async def _later(
        self, outcomes: Sequence[Outcome], finish: Callable[[Batch], Awaitable[Outcome]], flushes: int
    ) -> Batch:
        outcome = await finish(await confirmed(outcomes))
        if not isinstance(outcome, list) and self._flushes != flushes:
            await self.flush()  # What was just written came too late for that one.
        return await confirmed([outcome])


async def confirmed(outcomes: Iterable[Outcome]) -> Batch:
    """An item that several sinks refused is refused once."""
    found: dict[int, Item] = {}
    for outcome in outcomes:
        for item in outcome if isinstance(outcome, list) else await outcome:
            found.setdefault(id(item.lineage), item)
    return list(found.values())


async def as_they_are(items: Batch) -> Batch:
    return items


def items_of(batches: list[Batch]) -> Iterator[Item]:
    return (item for batch in batches for item in batch)


def among(batches: list[Batch], wanted: Batch) -> list[Batch]:
    """Gives the original of each wanted item, in its batch."""
    lineages = {id(item.lineage) for item in wanted}
    return list(filter(None, ([item for item in batch if id(item.lineage) in lineages] for batch in batches)))
