"""What generated code leaves behind for a block of records: results, failures and counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import Interrupted, ItemError
from fanfold.runtime.chunks import chunks_of, multiples_of
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import ELEMENT, SITE, Lineage, index_path, leaves, leaves_in
from fanfold.runtime.seeds import draw_from, seed_for_children
from fanfold.runtime.tally import Counts

if TYPE_CHECKING:
    from fanfold.runtime.gather import Gathered, Outcomes
    from fanfold.runtime.ports import BodySink
    from fanfold.runtime.retry_state import Resumption
    from fanfold.runtime.session import Session


class BlockResult:
    """Counts are of leaves. An item counts as succeeded from its birth until it is found to have ended otherwise."""

    reply: Batch | None = None
    """What a waiting caller is answered with, if the flow says so itself."""
    error: ItemError | None = None
    """The first failure that the flow neither handled nor tolerated."""
    on_flush: Callable[[BlockResult, int | None], Awaitable[None]] | None = None
    """Takes what a long record has produced so far, and how many children that covers if it could resume there."""
    skipped_children = 0
    """Children of a streamed record that were settled before a resume."""
    replaying = False
    """Its records are settled, and run again only to rebuild the flow's state."""
    answered_from_record = False
    """Whether the call that ended last was."""
    failure_rows: Any = None
    """In place of its failures, if it ran in another process: the rows that the journal made of them there."""
    dropped = failed = pending = 0
    failed_records = 0
    _observers: tuple[Callable[[list[ItemError]], None], ...] = ()

    def __init__(self, session: Session) -> None:
        self.session = session
        self.succeeded = 0
        self.delivered: list[Any] = []
        """Bodies or batches, as the program was compiled."""
        self.failures: list[ItemError] = []
        self.appends: dict[BodySink, list[Any]] = {}
        self.held: Batch = []
        self.made: defaultdict[str, int] = defaultdict(int)
        """How many items each split made, by its name."""
        self.gathers: list[Gathered] = []
        """Splits that may have a failure beneath them, if the recorder keeps failures."""
        self.results: dict[int, int] = {}
        """Where in `delivered` the result of each record with such a split is, by the record's position."""

    # Few tasks need these, so they are made on first use.

    @cached_property
    def result_ranges(self) -> dict[int, tuple[str, int, int]]:
        """The file and the bytes that each of `results` was written to."""
        return {}

    @cached_property
    def ends(self) -> list[tuple[Lineage, dict[str, Any]]]:
        return []

    @cached_property
    def resumptions(self) -> dict[str, Resumption]:
        return {}

    @cached_property
    def occurrences(self) -> dict[str, int]:
        return {}

    @cached_property
    def _doomed(self) -> list[ItemError]:
        return []

    @property
    def is_observed(self) -> bool:
        return bool(self._observers)

    @property
    def has_only_results(self) -> bool:
        return not (self.failures or self.held or self.appends or self._observers)

    def effect(
        self, site: EffectSite, lineage: Lineage, request: Any, occurrences: dict[str, int] | None = None
    ) -> Awaitable[Any]:
        session = self.session
        if session.stopping:
            raise Interrupted
        return session.perform(Call(session, self, site, lineage, occurrences), request)

    async def wait(self, seconds: float, *, backoff: bool) -> None:
        """A wait that the run has already been through before a resume is not repeated."""
        if not (self.replaying or (backoff and self.answered_from_record)):
            await (self.session.back_off if backoff else self.session.sleep)(seconds)

    def append(self, sink: BodySink, body: Any) -> None:
        """Queues a line for a file beside the flow's output. It is written, in input order, with the results."""
        self.appends.setdefault(sink, []).append(body)

    def write_appends(self) -> None:
        for sink, bodies in self.appends.items():
            self.write(sink, bodies)
        self.appends.clear()

    def write(self, sink: BodySink, bodies: list[Any]) -> None:
        for _, error in sink.write_bodies(bodies) if bodies else ():
            self.error = self.error or error
            self.fail(error)

    def add_to_reply(self, *items: Item) -> None:
        if self.reply is None:
            self.reply = []
        self.reply += items

    def on_settled(self, callback: Callable[[list[ItemError]], None]) -> None:
        """Called once the results are confirmed and on record, with the failures. Never, if the run breaks off."""
        self._observers += (callback,)

    def settled(self) -> None:
        for observer in self._observers:
            observer(self.failures)

    def drop(self, count: int) -> None:
        self.succeeded -= count
        self.dropped += count

    def fail(self, error: ItemError) -> None:
        """Puts an error on record, with those of the split that it ended."""
        failures = error.siblings or (error,)
        self.failures.extend(failures)
        failures[0].unfinished = error.unfinished
        for other in failures[1:]:
            other.unfinished = 0
        self.failed += len(failures)
        self.pending += failures[0].unfinished
        self.succeeded -= len(failures) + failures[0].unfinished

    def fail_record(self, error: ItemError, succeeded_before: int) -> None:
        """Nothing of this record is delivered, so it is one failed item unless a split can say which failed."""
        if not error.siblings:
            self.succeeded = succeeded_before + 1
        self.error = self.error or error
        self.failed_records += 1
        self.fail(error)

    def dead_letter(self, item: Item) -> None:
        """A failed item reached the end. Children that inherited one error are one failure on record."""
        assert item.error is not None
        self.error = self.error or item.error.first
        weight = leaves(item.lineage)
        self.succeeded -= weight
        self.failed += weight
        self.held.append(item)
        for error in _causes(item):
            if not error.held:
                error.held = True
                self.failures.append(error)

    def doom(self, error: ItemError) -> None:
        """An item will be held back for this error, once its batch is through. A short batch is left to get there."""
        size, tally = self.succeeded + self.failed, self.session.tally
        if size > limits.WINDOW and tally is not None and not self.replaying:
            self._doomed.append(error)
            failed = max(len(self._doomed), self.failed)
            tally.check_open(self, Counts(0, failed, self.dropped, size - failed), self._doomed, size - failed)

    def note_result(self, lineage: Lineage) -> None:
        """The next body is this record's, and a retry may have to replace it."""
        position = index_path(lineage)[0]
        if index_path(self.gathers[-1].origin)[0] == position:
            self.results[position] = len(self.delivered)

    def rebatched(self, batch: Batch, batches: list[Batch]) -> None:
        """Counts the items that a step on the whole batch left out or added."""
        if len(batch) != sum(map(len, batches)):
            added = sum(map(leaves_in, batches)) - leaves_in(batch)
            self.succeeded += added
            self.dropped += max(0, -added)

    async def chunks(self, elements: Any, *, resumable: bool, multiple: int = 1) -> AsyncGenerator[tuple[int, Any]]:
        """Elements a few at a time, each lot with its first index. What one lot led to leaves before the next."""
        start, seed = 0, seed_for_children() if resumable else None
        skipped = self.skipped_children if resumable else 0
        async with aclosing(chunks_of(elements) if multiple == 1 else multiples_of(elements, multiple)) as chunks:
            async for chunk in chunks:
                if self.session.stopping:
                    raise Interrupted
                end = start + len(chunk)
                if end > skipped:
                    if seed is not None:
                        draw_from(seed, start)
                    yield (start, chunk) if start >= skipped else (skipped, chunk[skipped - start :])
                    if self.on_flush is not None:
                        await self.on_flush(self, end if resumable else None)
                start = end

    def gathered_chunks(self, elements: Any, outcomes: Outcomes) -> AsyncGenerator[tuple[int, Any]]:
        """The same for a split, which adds to `outcomes` as it goes."""
        return self.chunks(elements, resumable=False)

    def taken(self) -> BlockResult:
        """What it holds so far. It starts afresh."""
        part = BlockResult(self.session)
        part.absorb(self)
        self._doomed.clear()
        return part

    def add_counts(self, other: BlockResult) -> None:
        self.succeeded += other.succeeded
        self.failed += other.failed
        self.dropped += other.dropped
        self.pending += other.pending
        self.failed_records += other.failed_records
        for step, items in other.made.items():
            self.made[step] += items

    def absorb(self, other: BlockResult) -> None:
        """Takes over what another task left, which then starts afresh."""
        if other.results:
            self.results.update({position: at + len(self.delivered) for position, at in other.results.items()})
        if other.gathers:
            self.gathers += other.gathers
            self.ends.extend(other.ends)
            other.gathers.clear()
        self.add_counts(other)
        other.made.clear()
        self.held += other.held
        other.held.clear()
        self.delivered += other.delivered
        self.failures += other.failures
        for sink, bodies in other.appends.items():
            self.appends.setdefault(sink, []).extend(bodies)
        self.error = self.error or other.error
        self._observers, other._observers = self._observers + other._observers, ()
        other.succeeded = other.failed = other.dropped = other.pending = other.failed_records = 0
        other.delivered.clear()
        other.failures.clear()
        other.appends.clear()


def _causes(item: Item) -> list[ItemError]:
    """An item's first error, or for a merged item the first error of each part that failed."""
    parts: Batch = item.lineage[ELEMENT] if item.lineage[SITE].kind == "merge" else []
    errors = [error for part in parts if part.error is not None for error in _causes(part)]
    if not errors and item.error is not None:
        errors = [item.error.first]
        errors[0].lineage = errors[0].lineage or item.lineage
    return errors
