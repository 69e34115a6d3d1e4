"""Decides whether a failure still needs its input file, which must then not be deleted."""

from __future__ import annotations

from collections.abc import Iterator

from fanfold.base.errors import ItemError
from fanfold.runtime.lineage import index_path
from fanfold.runtime.ports import Records
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Tally


class FailureWatch:
    """Follows the reading of one file. It looks at the run's causes of failure, so no block needs a receipt."""

    def __init__(self, session: Session, *, resumed: bool) -> None:
        """All that came before the file must be committed. With `resumed`, an earlier process began it."""
        self._tally, self._has_journal = session.tally, session.recorder.keeps_failures
        self._before = {key: cause.count for key, cause in self._tally.causes.items()} if self._tally else {}
        self._failed_unseen = resumed and self._tally is not None and self._tally.counts.failed > 0
        self._unreadable = self._streamed = False

    def note(self, block: Records) -> None:
        self._unreadable |= block.error is not None
        self._streamed |= block.lazy

    def why_needed(self) -> str | None:
        """Gives the reason to keep the file, once all its records are committed."""
        failures = list(self._new_failures(self._tally)) if self._tally else []
        if self._unreadable:
            return "a part of it could not be read"
        if failures and not self._has_journal:
            return "some of its items failed, and no journal holds them"
        if self._streamed and (self._failed_unseen or any(map(_concerns_whole_record, failures))):
            return "a retry may need a document in it that is too large for the journal"
        if any(map(_cannot_be_retried, failures)):
            return "some of its items failed in a way that a retry cannot run again"
        return None

    def _new_failures(self, tally: Tally) -> Iterator[ItemError]:
        for key, cause in tally.causes.items():
            if cause.count > self._before.get(key, 0):
                yield from cause.samples


def _concerns_whole_record(error: ItemError) -> bool:
    """The journal holds a child that failed, but of a streamed record only what lies around its array."""
    return error.lineage is None or len(index_path(error.lineage)) == 1 or bool(error.unfinished)


def _cannot_be_retried(error: ItemError) -> bool:
    return error.lineage is None or (error.kind == "input" and error.span is None)
