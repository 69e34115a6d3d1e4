"""Decides whether a failure still needs its input file, which must then not be deleted."""

from __future__ import annotations

from fanfold.runtime.session import Session
from fanfold.runtime.tally import Tally


class FailureWatch:
    """Follows the reading of one file. It looks at the run's counts, so no block needs a receipt."""

    def __init__(self, session: Session, *, resumed: bool) -> None:
        """All that came before the file must be committed. If it is `resumed`, any earlier failure may be its own."""
        self._tally, self._has_journal = session.tally or Tally(), session.recorder.keeps_failures
        self._failed, self._needing_input = self._tally.counts.failed, 0 if resumed else self._tally.needing_input

    def why_needed(self) -> str | None:
        """Gives the reason to keep the file, once all its records are committed."""
        if self._tally.needing_input > self._needing_input:
            return "a part of it could not be read, or failed in a way that a retry cannot run again without it"
        if self._tally.counts.failed > self._failed and not self._has_journal:
            return "some of its items failed, and no journal holds them"
        return None
