"""The numbers that are kept of a flow's components, and those that a flow keeps of its own accord.

Nothing is kept unless the command line serves metrics. Otherwise a flow has no code for them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.log import log

Kind = Literal["counter", "gauge", "timing"]
Labels = tuple[tuple[str, str], ...]
Serving = Literal["never", "if asked", "always"]
"""Whether metrics are served: `if asked` leaves it to the flow."""

PATHS = ("/metrics", "/stats")
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_SERIES = 10_000
"""The labels of a flow's own metrics may come from data."""
_RECENT = 500


class Series:
    """A counter's or a gauge's value, or the sum of a timing's nanoseconds."""

    __slots__ = ("bounds", "buckets", "count", "recent", "value")

    def __init__(self, bounds: Sequence[float] = ()) -> None:
        self.value: float = 0
        self.count, self.bounds, self.buckets = 0, bounds, [0] * (len(bounds) + 1)
        self.recent: deque[float] = deque(maxlen=_RECENT)
        """The latest timings, from which quantiles are taken."""

    def observe(self, nanoseconds: float) -> None:
        self.value += nanoseconds
        self.count += 1
        self.recent.append(nanoseconds)
        if self.bounds:
            self.buckets[bisect_left(self.bounds, nanoseconds)] += 1


class Registry:
    """The series of the process. Other threads may read them."""

    def __init__(self) -> None:
        self.serving: Serving = "never"
        self.series: dict[tuple[Kind, str, Labels], Series] = {}
        self.bounds: Sequence[float] = ()
        """Those of each timing's buckets, in nanoseconds, if timings are histograms."""
        self.rename: Callable[[str, dict[str, str]], tuple[str, dict[str, str]] | None] | None = None
        """Gives the name and the labels under which a series is shown, if it is."""
        self.ports: list[tuple[str, str, Labels, Callable[[], Sequence[ConnectionStatus]]]] = []
        """Of each input and output: which of the two it is, its kind, its labels and its connections."""
        self._is_full = False

    def get(self, kind: Kind, name: str, labels: Labels) -> Series:
        if (series := self.series.get((kind, name, labels))) is None:
            series = Series(self.bounds if kind == "timing" else ())
            if len(self.series) < MOST_SERIES:
                self.series[kind, name, labels] = series
            elif not self._is_full:
                self._is_full = True
                log("warning", f"the metrics are at the limit of {MOST_SERIES:,} series, so new ones are left out")
        return series

    def take_changes(self) -> list[Any]:
        """For a worker process, which starts each series afresh and gives what it had to its parent's `add_changes`."""
        changes = []
        for key, series in self.series.items():
            if series.value or series.count:
                changes.append((key, series.value, series.count, series.buckets, list(series.recent)[-8:]))
                series.value, series.count, series.buckets = 0, 0, [0] * len(series.buckets)
                series.recent.clear()
        return changes

    def add_changes(self, changes: list[Any]) -> None:
        for key, value, count, buckets, recent in changes:
            series = self.get(*key)
            series.value, series.count = value if key[0] == "gauge" else series.value + value, series.count + count
            series.buckets = [own + more for own, more in zip(series.buckets, buckets, strict=True)]
            series.recent += recent


registry = Registry()


def record_metric(kind: Kind, name: str, labels: dict[str, str], value: float) -> None:
    """A counter is added to and a gauge is set. A timing is in nanoseconds."""
    if registry.serving == "never":
        return
    series = registry.get(kind, name, tuple(labels.items()))
    if kind == "timing":
        series.observe(value)
    else:
        series.value, series.count = value if kind == "gauge" else series.value + value, 1
