"""How items end. Every transition is a method here, and a run's counts are sums of them.

    pending -> succeeded   It reached its gather, or the output confirmed it.
    pending -> dropped     The flow removed it while it had no error, or after a decision on its error.
    pending -> failed      It is dead-lettered: it reached the end, or was removed, with an error that nothing handled.
    pending -> replaced    It was split, and its children count in its place. It counts only if it then fails or drops.

A split that fails hands its failed and unrun items to its error. They are in doubt until that error is dead-lettered,
which leaves them failed and pending, or handled, which leaves them succeeded and dropped.

Outcomes become the run's when their block is committed. Until then the `show_` methods keep the run's live counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from msgspec import Struct, field

from fanfold.base.errors import ItemError
from fanfold.formats.lazy_array import is_repeatable
from fanfold.runtime.gather import ClosedSplit, Gather
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import (
    ELEMENT,
    SITE,
    Lineage,
    ancestry,
    children_prefix,
    index_path,
    key_of,
    leaves,
    leaves_in,
)
from fanfold.runtime.tally import Counts, Tally, cause_of


class Descendants(Struct, gc=False):
    """How the items beneath one item have ended so far. Only an item that may be split has this."""

    above: Descendants | None = None
    exist: bool = False
    succeeded: int = 0
    dropped: int = 0
    failed: int = 0

    def add(self, succeeded: int, dropped: int, failed: int) -> None:
        level: Descendants | None = self
        while level is not None:
            level.succeeded += succeeded
            level.dropped += dropped
            level.failed += failed
            level = level.above


class ReleasedKey(Struct, frozen=True):
    """A dedupe key that a failed item gave back, and that its retry has to claim again."""

    store: str
    key: Any
    seconds: float | None
    owner: str
    item: Lineage


class Outcomes(Struct, kw_only=True, eq=False):
    """What became of a block of records, as the journal takes it."""

    entry: str = ""
    seed: str | None = None
    delivered: list[Any] = []
    """The results for the output: bodies or batches, as the program was compiled."""
    error: ItemError | None = None
    """The first failure that the flow neither handled nor tolerated."""
    failures: list[ItemError] = []
    dead_letters: Batch = []
    closed_splits: list[ClosedSplit] = []
    incomplete: set[str] = set()
    """The keys of the items, other than records, whose results lack those of children that failed."""
    released: Sequence[ReleasedKey] = ()
    fork_ends: list[tuple[Lineage, dict[str, Any]]] = []
    """The slots of branches that ended beside a split with failures."""
    failure_rows: Any = None
    """In place of its failures, if it ran in another process: the rows that the journal made of them there."""
    is_streamed: bool = False
    """Its record has an array that is too large for the journal."""
    keeps_splits: bool = False
    """Whether a split that has a failure beneath it is kept for a retry."""
    made: defaultdict[str, int] = field(default_factory=partial(defaultdict, int))
    """How many items each split made, by its name."""
    arrived: int = 0
    """Items that reached a gather or were confirmed by the output."""
    not_own: int = 0
    """Those of them that are no success: parents that their children replace, and items that are counted elsewhere."""
    merged: int = 0
    """How many more items the delivered bodies stand for than there are bodies."""
    dropped: int = 0
    failed: int = 0
    pending: int = 0
    failed_records: int = 0
    tally: Tally | None = None
    _in_doubt: set[ItemError] | None = None
    _unrun: int = 0
    _live: Counts | None = None
    _shown: list[ItemError] = []
    _unwritten: int = 0
    _split_records: int = 0

    @property
    def succeeded(self) -> int:
        return self.arrived - self.not_own

    @property
    def counts(self) -> Counts:
        return Counts(self.arrived - self.not_own, self.failed, self.dropped, self.pending)

    # At the output.

    def confirm(self, written: int, refused: Batch) -> None:
        """The output was given that many items, and has taken all but these."""
        self.arrived += written - leaves_in(refused) if refused else written
        for item in refused:
            self.dead_letter(item)

    def refuse_body(self, error: ItemError) -> None:
        """A body could not be encoded. Nothing says which item it was."""
        self.error = self.error or error
        self.fail(error)

    def discard(self, count: int) -> None:
        """That many of the items that arrive are dropped there on purpose."""
        self.not_own += count
        self.dropped += count

    # On the way.

    def drop(self, count: int) -> None:
        self.dropped += count

    def remove(self, item: Item) -> None:
        """A step takes the item out of its batch without having looked at its error."""
        if item.error is None:
            self.dropped += leaves(item.lineage)
        else:
            self.dead_letter(item)

    def remove_missing(self, batch: Batch, results: Iterable[Item], *, handled: bool) -> None:
        """Removes the items of a batch that led to none of the results. If their errors are `handled`, they drop."""
        kept = {id(level) for result in results for level in ancestry(result.lineage)}
        for item in (item for item in batch if id(item.lineage) not in kept):
            self.drop(leaves(item.lineage)) if handled else self.remove(item)

    def dead_letter(self, item: Item) -> None:
        """Children that inherited one error are one failure on record."""
        assert item.error is not None
        self.error = self.error or item.error.first
        self.failed += leaves(item.lineage)
        self.dead_letters.append(item)
        for error in _causes(item):
            if not error.dead_lettered:
                error.dead_lettered = True
                self.failures.append(error)

    def fail(self, error: ItemError) -> None:
        """Puts an error on record, with those of the split that it ended."""
        failures, unfinished = self._resolve(error)
        self.failures += failures
        for failure in failures:
            failure.unfinished = 0
        failures[0].unfinished = unfinished
        self.failed += len(failures)
        self.pending += unfinished

    def fail_record(self, error: ItemError, descendants: Descendants | None = None) -> None:
        """Nothing of this record is delivered, so it is one failed item unless a split can say which failed."""
        self.error = self.error or error
        self.failed_records += 1
        self.fail(failed_after(error, descendants))

    def fail_item(self, item: Item, descendants: Descendants | None, *, is_live: bool) -> None:
        """An error has reached the item's `ErrorBoundary`."""
        error = item.error
        assert error is not None
        for failure in error.siblings or (error,):
            failure.contained_by = "boundary"
        if is_live:
            self.show_failure(error)
        if descendants is not None and descendants.exist:
            self.error = self.error or error
            self.fail(failed_after(error, descendants))
        else:
            self.dead_letter(item)

    # In a split.

    def replace_item(self, item: Lineage, descendants: Descendants) -> None:
        """An item that was split inside an `ErrorBoundary` has ended well."""
        self.not_own += leaves(item)
        if descendants.failed and self.keeps_splits:
            self.incomplete.add(key_of(item))

    def regroup(self, count: int, descendants: Descendants) -> tuple[int, int]:
        """That many items are made of the results of a split, and will count in place of as many of those.

        Gives how many had succeeded and were dropped before.
        """
        before = descendants.succeeded, descendants.dropped
        self.not_own += count
        descendants.add(-count, 0, 0)
        return before

    def end_regrouping(self, parent: Lineage, descendants: Descendants, before: dict[str, tuple[int, int]]) -> None:
        """A retry runs again all that follows the first of these splits with a failure, so that will count again."""
        for name, (succeeded, dropped) in before.items() if descendants.failed else ():
            beneath = children_prefix(key_of(parent), name)
            for error in reversed(self.failures):
                if key_of(error.lineage).startswith(beneath):
                    error.counted = (
                        error.counted[0] + descendants.succeeded - succeeded,
                        error.counted[1] + descendants.dropped - dropped,
                    )
                    return

    def replace(self, descendants: Descendants) -> None:
        """An item that was split has ended well."""
        self.not_own += 1
        if descendants.above is not None:
            descendants.above.add(-1, 0, 0)

    def counted_before(self, count: int) -> None:
        """That many items come to their gather again, with the results that they had when they first ran."""
        self.not_own += count

    def gathered(self, name: str, gather: Gather, size: int, unfinished: int, parent: Descendants | None) -> None:
        """Counts a split of that size, of whose items all but the `unfinished` arrived or were dropped."""
        gather.size, arrived = size, size - unfinished - gather.dropped
        self.arrived += arrived
        self.made[name] += size
        if parent is not None and size:
            parent.exist = True
            parent.add(arrived, gather.dropped, unfinished)

    def close_split(self, split: ClosedSplit, parent: Descendants | None) -> None:
        """Closes any split, and raises if its failures fail it."""
        gather, policy = split.gather, split.policy
        cut_short = gather.cause is not None
        size = len(split.elements) if cut_short and is_repeatable(split.elements) else max(gather.size, split.ended)
        if (gather.failures or gather.timed_out or self.failures) and self.keeps_splits:
            self.closed_splits.append(split)
        self.gathered(split.origin[SITE].name, gather, size, size - split.ended + len(gather.failures), parent)
        errors = [failed.error for failed in (*gather.failures, *gather.timed_out)]
        if (cause := gather.error_to_raise(policy)) is not None:
            raise self._in_doubt_with(cause, errors, size - split.ended - len(gather.timed_out))
        for position, error in enumerate(errors):
            if policy.failures == "drop" and position < len(gather.failures):
                failures, unfinished = self._resolve(error)
                self.dropped += len(failures) + unfinished
            else:
                for failure in error.siblings or (error,):
                    failure.contained_by = "split"
                self.fail(error)

    def _in_doubt_with(self, error: ItemError, errors: list[ItemError], unrun: int) -> ItemError:
        errors += [error] * (error not in errors)  # The stream itself failed.
        siblings = [inner for outer in errors for inner in outer.siblings or (outer,)]
        error.siblings, error.unfinished = siblings, unrun + sum(each.unfinished for each in errors)
        self._in_doubt = self._in_doubt or set()
        self._in_doubt.update(siblings)
        self._unrun += unrun
        return error

    def _resolve(self, error: ItemError) -> tuple[Sequence[ItemError], int]:
        """The failed items that an error stands for, and how many never ran. They are no longer in doubt."""
        failures = error.siblings or (error,)
        if self._in_doubt:
            self._in_doubt.difference_update(failures)
        self._unrun -= error.unfinished
        return failures, error.unfinished

    def finish(self) -> None:
        """The steps have run, so an error that has not been dead-lettered was handled."""
        if self._in_doubt is not None:
            self.arrived += len(self._in_doubt)
            self.dropped += max(self._unrun, 0)
            self._in_doubt, self._unrun = None, 0

    # The live counts.

    def show_split(self, size: int, *, replaces: bool) -> None:
        if self.tally is not None and size:
            self._show(Counts(pending=size - replaces))
            if replaces and not self._split_records:
                self._split_records = 1
                self.tally.split_records += 1

    def show_successes(self, count: int, *, unwritten: bool = False) -> None:
        if (tally := self.tally) is not None:
            live = self._live = self._live or Counts()
            for counts in (live, tally.live):
                counts.succeeded += count
                counts.pending -= count
            if unwritten:
                self._unwritten += count
                tally.unwritten += count

    def show_drop(self) -> None:
        self._show(Counts(dropped=1, pending=-1))

    def show_failure(self, error: ItemError) -> None:
        """The item will be dead-lettered, though maybe only once its batch or split is through."""
        if self.tally is not None:
            self._show(Counts(failed=(new := self._show_causes(error.siblings or (error.first,))), pending=-new))
            self.tally.judge()

    def show_all(self, records: int, results: int, *, at_output: bool) -> None:
        """Its steps have run on that many records, with that many results. Those `at_output` are pending."""
        if (tally := self.tally) is not None:
            self._hide_counts(tally)
            self._unwritten = 0 if at_output else results
            tally.unwritten += self._unwritten
            counts = self.counts
            counts.add(Counts(succeeded=self._unwritten, pending=results - self._unwritten - records))
            self._show(counts)
            if self.failures:
                self._show_causes(self.failures)
                tally.judge()

    def _show(self, change: Counts) -> None:
        if self.tally is not None:
            self._live = self._live or Counts()
            self._live.add(change)
            self.tally.live.add(change)

    def _show_causes(self, errors: Iterable[ItemError]) -> int:
        assert self.tally is not None
        new = [error for error in errors if error not in self.tally.open_failures]
        for error in new:
            self.tally.open_failures[error] = self.tally.add_cause(cause_of(error), error)
        self._shown += new
        return len(new)

    def _hide_counts(self, tally: Tally) -> None:
        if self._live is not None:
            tally.live.add(self._live, -1)
            tally.unwritten -= self._unwritten
            tally.split_records -= self._split_records
            self._live, self._unwritten, self._split_records = None, 0, 0

    def hide(self) -> Sequence[ItemError]:
        """Takes it out of the live counts, and gives the failures that were shown."""
        if self._live is None and not self._shown:
            return ()
        shown, self._shown = self._shown, []
        if (tally := self.tally) is not None:
            self._hide_counts(tally)
            for error in shown:
                tally.causes[tally.open_failures.pop(error)].count -= 1
        return shown

    def count_in(self, tally: Tally, *, on_record: bool) -> None:
        """Adds it to the run's counts for good."""
        tally.counts.add(self.counts)
        if on_record:
            tally.failed_records += self.failed_records
        else:
            tally.refused += self.failed
        for error in self.failures:
            tally.add_cause(cause_of(error), error)
        tally.needing_input += self.needing_input

    @property
    def needing_input(self) -> int:
        """The journal holds a child that failed, but of a streamed record only what lies around its array."""
        return sum(
            not is_retriable(error) or (self.is_streamed and (error.unfinished > 0 or self._fails_whole(error)))
            for error in self.failures
        )

    def _fails_whole(self, error: ItemError) -> bool:
        return len(index_path(error.lineage)) == 1 or self.failed_records > 0

    # Blocks that travel together.

    def absorb(self, other: Outcomes) -> None:
        """Takes over the outcomes of another block, which starts afresh. Its containers stay the same objects."""
        self.add_counts(other)
        self.error = self.error or other.error
        self.delivered += other.delivered
        other.delivered.clear()
        if other.failures or other.dead_letters or other.closed_splits or other._shown:
            self._absorb_failures(other)
        if other._live is not None:
            self._live = self._live or Counts()
            self._live.add(other._live)
            self._unwritten += other._unwritten
            self._split_records += other._split_records
            other._live, other._unwritten, other._split_records = None, 0, 0
        other.arrived = other.not_own = other.merged = other.dropped = other.failed = other.pending = 0
        other.failed_records = 0
        other.made.clear()

    def _absorb_failures(self, other: Outcomes) -> None:
        for name in ("failures", "dead_letters", "closed_splits", "fork_ends", "_shown"):
            getattr(self, name).extend(getattr(other, name))
            getattr(other, name).clear()

    def add_counts(self, other: Outcomes) -> None:
        self.arrived += other.arrived
        self.not_own += other.not_own
        self.merged += other.merged
        self.dropped += other.dropped
        self.failed += other.failed
        self.pending += other.pending
        self.failed_records += other.failed_records
        for step, items in other.made.items():
            self.made[step] += items

    def note_fork_end(self, lineage: Lineage, slots: dict[str, Any]) -> None:
        if self.keeps_splits:
            self.fork_ends.append((lineage, slots))

    def result_count(self, *, bodies_only: bool) -> int:
        """How many items the results for the output stand for."""
        return len(self.delivered) + self.merged if bodies_only else leaves_in(chain.from_iterable(self.delivered))


def is_retriable(error: ItemError) -> bool:
    """Only its source could give again a record that could not be read, or a result that could not be encoded."""
    return error.lineage is not None and not (error.kind == "input" and error.span is None)


def failed_after(error: ItemError, descendants: Descendants | None) -> ItemError:
    """An item that fails after all its children ended well is retried from its start, and they will count again."""
    if descendants is not None and descendants.exist and not descendants.failed and not error.siblings:
        error.counted = descendants.succeeded, descendants.dropped
    return error


def _causes(item: Item) -> list[ItemError]:
    """An item's first error, or for a merged item the first error of each part that failed."""
    parts: Batch = item.lineage[ELEMENT] if item.lineage[SITE].kind == "merge" else []
    errors = [error for part in parts if part.error is not None for error in _causes(part)]
    if not errors and item.error is not None:
        errors = [item.error.first]
        errors[0].lineage = errors[0].lineage or item.lineage
    return errors
