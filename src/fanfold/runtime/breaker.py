"""Tells a service's trouble from an item's, by how many items fail there in a row. It has no I/O and no clock.

    closed -> open    So many items in a row found the service unavailable. Calls wait, and one at a time probes.
    open -> closed    A call that began since has had an answer.

Failures are numbered. A call knows how many there had been when it began, so that a reply which was already on its way
says nothing about a later failure.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Literal

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.runtime.retries import ConnectTimeout, PermanentError, ServiceRefusal

Trouble = Literal["unavailable", "unauthorized"]
_TROUBLES: dict[int | None, Trouble] = {
    **dict.fromkeys((429, 502, 503, 504), "unavailable"),
    **dict.fromkeys((401, 403), "unauthorized"),
}
_FIRST_PROBE_SECONDS, _MOST_PROBE_SECONDS = 0.25, 5


def trouble_of(error: Exception) -> Trouble | None:
    """What the error would say of the service, if all items met it."""
    if not isinstance(error, ItemError):
        return None
    if isinstance(error, ServiceRefusal):
        return "unauthorized"
    if isinstance(error, ConnectTimeout):
        return "unavailable"
    if error.status is None and error.kind == "target" and not isinstance(error, PermanentError):
        return "unavailable"
    return _TROUBLES.get(error.status)


class CircuitBreaker:
    def __init__(self) -> None:
        self.failures = 0
        self.is_troubled = False
        """Whether any failure has not been followed by an answer."""
        self.opened_at: float | None = None
        self.next_probe = 0.0
        self.impatient_until = float("-inf")
        """Until then, no failure is held for the sake of a record that has yet to arrive."""
        self.cause = ""
        """The text of the latest failure."""
        self._in_a_row: dict[Trouble, set[Hashable]] = {"unavailable": set(), "unauthorized": set()}
        self._answered_after = self._opened_after = self._outage_through = 0
        self._between_probes = _FIRST_PROBE_SECONDS

    @property
    def failed_in_a_row(self) -> int:
        return max(map(len, self._in_a_row.values()))

    @property
    def refuses_credentials(self) -> bool:
        return len(self._in_a_row["unauthorized"]) >= limits.FAILURES_IN_A_ROW

    def note_answer(self, began_after: int) -> None:
        """The service has dealt with a call, if only to say that the item is wrong."""
        self._in_a_row["unauthorized"].clear()
        self._note_available(began_after)
        self._answered_after = max(self._answered_after, began_after)
        self.is_troubled = self._answered_after < self.failures

    def note_failure(self, trouble: Trouble, items: Iterable[Hashable], began_after: int, now: float) -> int:
        """Gives the failure's number."""
        self.failures += 1
        self.is_troubled = True
        if len(in_a_row := self._in_a_row[trouble]) < limits.FAILURES_IN_A_ROW:
            in_a_row.update(items)
        if trouble == "unauthorized":
            self._note_available(began_after)
        elif self.opened_at is None and len(in_a_row) >= limits.FAILURES_IN_A_ROW:
            self.opened_at, self._opened_after = now, self.failures
            self.next_probe, self._between_probes = now + _FIRST_PROBE_SECONDS, _FIRST_PROBE_SECONDS
        if self.opened_at is not None:
            self._outage_through = self.failures
        return self.failures

    def _note_available(self, began_after: int) -> None:
        self._in_a_row["unavailable"].clear()
        if began_after >= self._opened_after:
            self.opened_at = None

    def is_part_of_outage(self, failure: int) -> bool:
        return failure <= self._outage_through

    def was_answered_since(self, failure: int) -> bool:
        return failure <= self._answered_after

    def admits(self, now: float) -> bool:
        """While it is open, a call that it admits is the probe."""
        if self.opened_at is None:
            return True
        if now < self.next_probe:
            return False
        self._between_probes = min(2 * self._between_probes, _MOST_PROBE_SECONDS)
        self.next_probe = now + self._between_probes
        return True
