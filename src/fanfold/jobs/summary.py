"""How a job ended."""

from __future__ import annotations

from msgspec import Struct

from fanfold.runtime.tally import Cause, Counts, Status
from fanfold.runtime.tokens import Tokens

_EXIT_CODES = {"succeeded": 0, "failed": 1, "finished_with_failures": 3, "interrupted": 130}


class Summary(Struct, frozen=True):
    status: Status
    counts: Counts
    causes: list[Cause]
    seconds: float
    reason: BaseException | None = None
    """Why it ended before its input did."""
    run: str | None = None
    """Its id in the journal."""
    resumable: bool = False
    refused: int = 0
    """Failed items whose callers were told so."""
    answered: int = 0
    """Calls that a retry has answered from the record."""
    tokens: Tokens | None = None
    """What language models have read and written for the whole run, if it asked any."""

    @property
    def succeeded(self) -> int:
        return self.counts.succeeded

    @property
    def failed(self) -> int:
        return self.counts.failed

    @property
    def dropped(self) -> int:
        return self.counts.dropped

    @property
    def pending(self) -> int:
        return self.counts.pending

    @property
    def exit_code(self) -> int:
        """A server that is stopped has nothing left to do for the requests that it refused."""
        is_over = self.status == "finished_with_failures" and 0 < self.refused == self.counts.failed
        return 0 if is_over else _EXIT_CODES[self.status]
