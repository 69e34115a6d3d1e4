"""Lets a retry use a run's journal while the run's own server or consumer is at work.

The run's row belongs to that process. Each of the two adds what it has changed since its last commit to what is stored
now, within the transaction that stores the result, so neither overwrites the other.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from fanfold.journal.activity import latest_executions
from fanfold.journal.state import RunState
from fanfold.runtime.tally import Counts
from fanfold.runtime.tokens import Tokens


class Totals(Struct, frozen=True):
    """Those of a run that both processes add to."""

    counts: Counts
    tokens: Tokens

    @classmethod
    def of(cls, state: RunState) -> Totals:
        return cls(replace(state.committed), replace(state.tokens))

    def since(self, before: Totals) -> Totals:
        counts, now, then = replace(self.counts), self.tokens, before.tokens
        counts.add(before.counts, -1)
        return Totals(
            counts, Tokens(now.read - then.read, now.written - then.written, now.unconfirmed - then.unconfirmed)
        )

    def add_to(self, state: RunState) -> None:
        state.committed.add(self.counts)
        state.counts.add(self.counts)
        state.tokens.add(self.tokens)


def with_retry(stored: RunState, retry: RunState, change: Totals, holders: list[str]) -> RunState:
    """Gives the run's row with what a retry has done since its last commit."""
    take_in_retry(stored, retry, change)
    stored.holders += [name for name in holders if name not in stored.holders]
    if stored.status == "finished_with_failures" and not stored.committed.failed:  # The service has stopped meanwhile.
        stored.status = "succeeded"
    return stored


def take_in_retry(state: RunState, retried: RunState, change: Totals) -> None:
    """Gives the stored row, or the service's own state, what a retry has done."""
    change.add_to(state)
    state.retries, state.retrying = retried.retries, retried.retrying
    retries = [each for each in retried.executions if each.kind == "retry"]
    state.executions = latest_executions([*state.executions, *retries])
    state.needs_input |= retried.needs_input
    state.hidden_slots = sorted({*state.hidden_slots, *retried.hidden_slots})
