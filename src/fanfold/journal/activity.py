"""What a run records only so that it can be looked at. Field names are part of the stored format."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from math import ceil, log2
from typing import Literal

from msgspec import Struct, field

from fanfold.runtime.tally import Counts, Status

ExecutionKind = Literal["run", "resume", "retry"]
EXECUTIONS_KEPT = 50
_BUCKETS_IN_A_DOUBLING = 8
_SHORTEST_SECONDS = 1e-6


class Execution(Struct):
    """The work of one process on a run: its first start, a resume or a retry."""

    kind: ExecutionKind
    started: float
    version: str
    """Of the flow."""
    status: Status = "running"
    seconds: float = 0.0
    counts: Counts = field(default_factory=Counts)
    """Those of the whole run, as this execution left them."""


def latest_executions(executions: Iterable[Execution]) -> list[Execution]:
    """Gives them oldest first. Of two that began at the same time, and so are the same, the one given later counts."""
    by_start = {each.started: each for each in executions}
    return [by_start[started] for started in sorted(by_start)[-EXECUTIONS_KEPT:]]


class CallTimes(Struct):
    """How long the calls of one step took."""

    seconds: float = 0.0
    """The sum over all calls, without their waits for a turn."""
    waited: float = 0.0
    """The sum of those waits, which a limit on the rate or on open calls causes."""
    longest: float = 0.0
    buckets: dict[int, int] = {}
    """A histogram of the calls' times, by the logarithm of each bucket's upper bound."""

    def add(self, latencies: list[float]) -> None:
        """Sorts them, so that the work in Python is for each bucket and not for each call."""
        latencies.sort()
        self.seconds += sum(latencies)
        self.longest = max(self.longest, latencies[-1])
        start = 0
        while start < len(latencies):
            bucket = ceil(log2(max(latencies[start], _SHORTEST_SECONDS)) * _BUCKETS_IN_A_DOUBLING)
            end = bisect_right(latencies, _upper_bound(bucket), start + 1)
            self.buckets[bucket] = self.buckets.get(bucket, 0) + end - start
            start = end

    def quantile(self, share: float) -> float:
        """Gives the time within which that share of the calls ended. It is at most a tenth too high."""
        left = share * sum(self.buckets.values())
        for bucket, calls in sorted(self.buckets.items()):
            if (left := left - calls) <= 0:
                return min(_upper_bound(bucket), self.longest)
        return self.longest


def _upper_bound(bucket: int) -> float:
    return 2 ** (bucket / _BUCKETS_IN_A_DOUBLING)


class Conditions(Struct, frozen=True):
    """What a run that is going is connected to, and what it waits for."""

    addresses: list[str] = []
    """Where its server listens."""
    connections: dict[str, bool] = {}
    """Whether each is up, by name."""
    lag: int | None = None
    """The records that its consumer has yet to finish."""
    paused: dict[str, str] = {}
    """The latest error of each service whose outage it waits out."""
    waiting_on: str | None = None
    """The limit that holds its items back, in words."""


class Refusals(Struct):
    """The requests that a server has answered with an error of one cause. Their items are not kept."""

    step: str | None
    details: bytes
    """The text and place of the first one's error, encrypted."""
    count: int = 0
    are_items: bool = True
    """False if the server refused them on its own, so that they are not among the run's failed items."""
