"""Writes the series of a flow's components, and the flow's own, in Prometheus's text format."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from math import nan

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from fanfold.base.secrets import mask
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.metrics import Kind, Labels, Registry, Series

_QUANTILES = (0.5, 0.9, 0.99)
_Key = tuple[Kind, str, Labels]


class ComponentMetrics(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry, self._shown_as = registry, cache(self._name_and_labels)

    def as_text(self) -> bytes:
        """The library would add `_total` to a counter's name, so it is told of no type."""
        return re.sub(rb"(?m)^(# TYPE \w+) untyped$", rb"\1 counter", generate_latest(self))

    def collect(self) -> Iterator[Metric]:
        merged: dict[_Key, list[Series]] = {}
        for (kind, name, labels), series in (*self._registry.series.copy().items(), *self._of_ports()):
            if shown := self._shown_as(name, labels):
                merged.setdefault((kind, shown[0], tuple((key, mask(text)) for key, text in shown[1])), []).append(
                    series
                )
        families: dict[str, Metric] = {}
        for (kind, name, labels), alike in merged.items():
            type_ = {"counter": "unknown", "gauge": "gauge"}.get(kind, "histogram" if alike[0].bounds else "summary")
            family = families.setdefault(name, Metric(name, "Kept by the flow.", type_))
            if family.type == type_:
                for suffix, more, value in _samples(type_, alike):
                    family.add_sample(name + suffix, dict(labels) | more, value)
        yield from families.values()

    def _name_and_labels(self, name: str, labels: Labels) -> tuple[str, Labels] | None:
        rename = self._registry.rename
        if (shown := rename(name, dict(labels)) if rename else (name, dict(labels))) is None:
            return None
        return _legal(shown[0]), tuple(sorted((_legal(key), text) for key, text in shown[1].items()))

    def _of_ports(self) -> Iterator[tuple[_Key, Series]]:
        """One that keeps no connection counts as having connected once."""
        found: dict[tuple[str, str, Labels], list[ConnectionStatus]] = {}
        for side, kind, labels, connections in list(self._registry.ports):
            found.setdefault((side, kind, labels), []).extend(connections())
        for (side, kind, labels), statuses in found.items():
            for event in ("up", "failed", "lost"):
                times = sum(getattr(status, f"times_{event}") for status in statuses) if statuses else event == "up"
                yield ("counter", f"{side}_connection_{event}", labels), _holding(times)
            for (topic, partition), records in lag_of(statuses).items() if kind == "redpanda" else ():
                yield (
                    ("gauge", "redpanda_lag", (*labels, ("topic", topic), ("partition", partition))),
                    _holding(records),
                )


def lag_of(statuses: Iterable[ConnectionStatus]) -> Counter[tuple[str, str]]:
    lag = Counter[tuple[str, str]]()
    for status in statuses:
        lag.update(status.lag)
    return lag


def _holding(value: float) -> Series:
    series = Series()
    series.value = value
    return series


def _samples(type_: str, alike: list[Series]) -> Iterator[tuple[str, dict[str, str], float]]:
    """Series that a mapping has given the same name and labels are added up. A histogram is in seconds."""
    total = sum(series.value for series in alike)
    if type_ == "summary":
        recent = sorted(value for series in alike for value in series.recent.copy())
        for quantile in _QUANTILES:
            yield "", {"quantile": str(quantile)}, recent[int(quantile * len(recent))] if recent else nan
    elif type_ == "histogram":
        bounds = [*(repr(bound / 1e9).removesuffix(".0") for bound in alike[0].bounds), "+Inf"]
        counts = accumulate(map(sum, zip(*(series.buckets for series in alike), strict=True)))
        yield from (("_bucket", {"le": bound}, count) for bound, count in zip(bounds, counts, strict=True))
    else:
        yield "", {}, total
        return
    yield "_sum", {}, total / 1e9 if type_ == "histogram" else total
    yield "_count", {}, sum(series.count for series in alike)


def _legal(name: str) -> str:
    return re.sub(r"^(?=\d|$)|\W", "_", name, flags=re.ASCII)
