"""How a job ended."""

from __future__ import annotations

from msgspec import Struct

from fanfold.runtime.tally import Cause, Counts, Status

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

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]
