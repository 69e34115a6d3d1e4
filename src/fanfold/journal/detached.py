"""The recorder of a process that runs part of a run, and whose parent or client has the journal."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fanfold.journal.call_groups import CallGroup, RecordedCalls
from fanfold.journal.calls import CallLog, Replay
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.outcomes import Outcomes
from fanfold.runtime.recorder import Recorder

_PAST_ALL = (2**63, 0)


class DetachedRecorder(Recorder):
    """It makes generated code keep what a retry needs, and notes which lines the items have written."""

    def __init__(self, seed: str | None, *, keeps_failures: bool) -> None:
        self.seed, self.keeps_failures = seed, keeps_failures
        self.calls = CallLog(RecordedCalls((), lambda _: None), Replay(), lambda: None, replayable=True)

    def note_delivered(self, outcomes: Outcomes, output: str, items: list[Lineage], bodies: list[Any] | None) -> None:
        self.calls.note_delivered(outcomes.entry, outcomes.seed, output, items, bodies)

    def has_delivered(self, outcomes: Outcomes, output: str, item: Lineage, body: Any = None) -> bool:
        return self.calls.has_delivered(outcomes.seed, output, item, body)

    def notes_of(self, entry: str, failed: Collection[int]) -> list[CallGroup]:
        """Takes the notes, and gives those of the records at these positions."""
        self.calls.oldest_open[entry] = lambda: _PAST_ALL
        return list(self.calls.take_groups(failed))
