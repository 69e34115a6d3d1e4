"""What generated code leaves behind for a block of records: results, failures and counts."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing, nullcontext
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Interrupted, ItemError
from fanfold.formats.lazy_array import LazyArray
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.places import ELEMENT, SITE, Place, leaves

if TYPE_CHECKING:
    from fanfold.runtime.ports import BodySink
    from fanfold.runtime.session import Session


class Task:
    """Counts are of leaves. An item counts as succeeded from its birth until it is found to have ended otherwise."""

    reply: Batch | None = None
    """What a waiting caller is answered with, if the flow says so itself."""
    error: ItemError | None = None
    """The first failure that the flow neither handled nor tolerated."""
    on_flush: Callable[[Task, int | None], Awaitable[None]] | None = None
    """Takes what a long record has produced so far, and how many children that covers if it could resume there."""
    skipped_children = 0
    """Children of a streamed record that were settled before a resume."""
    dropped = failed = pending = 0

    def __init__(self, session: Session) -> None:
        self.session = session
        self.succeeded = 0
        self.delivered: list[Any] = []
        """Bodies or batches, as the program was compiled."""
        self.failures: list[ItemError] = []
        self.appends: dict[BodySink, list[Any]] = {}

    def effect(self, site: EffectSite, place: Place, request: Any) -> Awaitable[Any]:
        session = self.session
        if session.stopping:
            raise Interrupted
        return session.perform(site, Call(session, self, place), request)

    def append(self, sink: BodySink, body: Any) -> None:
        """Queues a line for a file beside the flow's output. It is written, in input order, with the results."""
        self.appends.setdefault(sink, []).append(body)

    def drop(self, count: int) -> None:
        self.succeeded -= count
        self.dropped += count

    def fail(self, error: ItemError) -> None:
        """Puts an error on record, with those of the split that it ended."""
        failures = error.siblings or (error,)
        self.failures.extend(failures)
        self.failed += len(failures)
        self.pending += error.unfinished
        self.succeeded -= len(failures) + error.unfinished

    def fail_record(self, error: ItemError, succeeded_before: int) -> None:
        """Nothing of this record is delivered, so it is one failed item unless a split can say which failed."""
        if not error.siblings:
            self.succeeded = succeeded_before + 1
        self.error = self.error or error
        self.fail(error)

    def hold_back(self, item: Item) -> None:
        """A failed item reached the end. Children that inherited one error are one failure on record."""
        assert item.error is not None
        self.error = self.error or item.error.first
        weight = leaves(item.place)
        self.succeeded -= weight
        self.failed += weight
        for error in _causes(item):
            if not self.failures or self.failures[-1] is not error:
                self.failures.append(error)

    def rebatched(self, batch: Batch, batches: list[Batch]) -> None:
        """Counts the items that a step on the whole batch left out or added."""
        if len(batch) != sum(map(len, batches)):
            kept = sum(leaves(item.place) for part in batches for item in part)
            added = kept - sum(leaves(item.place) for item in batch)
            self.succeeded += added
            self.dropped += max(0, -added)

    async def windows(self, elements: Any, *, resumable: bool) -> AsyncGenerator[tuple[int, Any]]:
        """Elements a few at a time, each lot with its first index. What one lot led to leaves before the next."""
        start = 0
        skipped = self.skipped_children if resumable else 0
        async with aclosing(_lots(elements)) as lots:
            async for window in lots:
                if self.session.stopping:
                    raise Interrupted
                end = start + len(window)
                if end > skipped:
                    yield (start, window) if start >= skipped else (skipped, window[skipped - start :])
                    if self.on_flush is not None:
                        await self.on_flush(self, end if resumable else None)
                start = end

    def absorb(self, other: Task) -> None:
        """Takes over what another task left, which then starts afresh."""
        self.delivered += other.delivered
        self.failures += other.failures
        for sink, bodies in other.appends.items():
            self.appends.setdefault(sink, []).extend(bodies)
        self.error = self.error or other.error
        self.succeeded += other.succeeded
        self.failed += other.failed
        self.dropped += other.dropped
        self.pending += other.pending
        other.succeeded = other.failed = other.dropped = other.pending = 0
        other.delivered.clear()
        other.failures.clear()
        other.appends.clear()


def _causes(item: Item) -> list[ItemError]:
    """An item's first error, or for a merged item the first error of each part that failed."""
    parts: Batch = item.place[ELEMENT] if item.place[SITE].kind == "merge" else []
    errors = [error for part in parts if part.error is not None for error in _causes(part)]
    if not errors and item.error is not None:
        errors = [item.error.first]
        errors[0].place = errors[0].place or item.place
    return errors


async def _lots(elements: Any) -> AsyncGenerator[list[Any]]:
    """A generator that is not read to its end is closed, not drained."""
    if type(elements) is list:
        yield elements
    elif isinstance(elements, LazyArray):
        for window in elements.windows():
            yield window
    elif hasattr(elements, "__aiter__"):
        async with aclosing(elements) if hasattr(elements, "aclose") else nullcontext():
            async for element in elements:
                yield [element]
    else:
        with closing(elements) if hasattr(elements, "close") else nullcontext():
            for element in elements:
                yield [element]
