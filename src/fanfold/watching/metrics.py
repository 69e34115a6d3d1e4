"""Serves Prometheus metrics, health and readiness. Counts are read on request, so items pay nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache
from time import perf_counter
from typing import Any

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.jobs.job import Job
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call, Perform
from fanfold.runtime.metrics import CONTENT_TYPE, PATHS, registry
from fanfold.watching.components import ComponentMetrics, lag_of
from fanfold.watching.pages import Page, PageRequest
from fanfold.watching.readings import Meter

_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """Collects a run's metrics. It can answer before the job exists, so that a port in use stops the run early."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._job: Job | None = None
        self._components = ComponentMetrics(registry)
        ProcessCollector(registry=self._registry)

    def follow(self, job: Job, meter: Meter) -> None:
        self._registry.register(_RunMetrics(job, meter))
        job.session.perform = _timed(job.session.perform, self._registry)
        self._job = job

    def as_text(self) -> bytes:
        return generate_latest(self._registry) + self._components.as_text()

    def answer(self, asked: PageRequest) -> Page:
        if asked.path in PATHS:
            return Page(self.as_text(), CONTENT_TYPE)
        if asked.path == "/ready" and (reason := self._job.why_not_ready() if self._job else "the run is starting"):
            return Page(f"{mask(reason)}\n".encode(), status=503)
        if asked.path in ("/ready", "/ping", "/health"):
            return Page(b"OK\n")
        return Page(b"try /metrics, /ping or /ready\n", status=404)


def _timed(perform: Perform, collectors: CollectorRegistry) -> Perform:
    help = "How long each call took, with its wait for a turn."
    histogram = Histogram("fanfold_call_seconds", help, ["step", "outcome"], registry=collectors, buckets=_BUCKETS)
    series = cache(histogram.labels)

    def observe(call: Call, outcome: str, began: float) -> None:
        if not call.block.answered_from_record:
            series(call.site.name, outcome).observe(perf_counter() - began)

    async def perform_timed(call: Call, request: Any) -> Any:
        began = perf_counter()
        try:
            result = await perform(call, request)
        except ItemError:
            observe(call, "failed", began)
            raise
        observe(call, "succeeded", began)
        return result

    return perform_timed


class _RunMetrics(Collector):
    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self._meter = job, meter

    def collect(self) -> Iterator[Metric]:
        tally, reading = self._job.tally, self._meter.read()
        committed = {outcome: count for outcome, count in asdict(tally.counts).items() if outcome != "pending"}
        by_step = Counter[str]()
        for key, cause in list(tally.causes.items()):
            by_step[(cause.samples[0].step or "") if key and cause.samples else ""] += cause.count
        items = GaugeMetricFamily("fanfold_items", "Items now, those of open splits included.", labels=["state"])
        yield _filled(items, asdict(reading.counts))
        yield _filled(
            CounterMetricFamily("fanfold_settled_items", "Items whose outcome is committed.", labels=["outcome"]),
            committed,
        )
        yield _filled(CounterMetricFamily("fanfold_failures", "Failures, by step.", labels=["step"]), by_step)
        if tokens := self._job.session.tokens:
            family = CounterMetricFamily("fanfold_tokens", "Tokens that language models have billed.", labels=["kind"])
            yield _filled(family, {"read": tokens.read, "written": tokens.written})
        yield GaugeMetricFamily("fanfold_waiting", "1 while items wait on a limit.", reading.waiting_on is not None)
        yield GaugeMetricFamily("fanfold_ready", "1 while /ready answers 200.", self._job.ready)
        yield from _of_connections(self._job.connections())
        if reading.total:
            yield GaugeMetricFamily(
                "fanfold_done_ratio", "An estimate of the share done.", reading.done / reading.total
            )


def _of_connections(statuses: list[ConnectionStatus]) -> Iterator[Metric]:
    down = {status.name for status in statuses if not status.is_up}
    connected = GaugeMetricFamily("fanfold_connected", "1 while an input or output is connected.", labels=["to"])
    yield _filled(connected, {mask(status.name): status.name not in down for status in statuses})
    lag = GaugeMetricFamily("fanfold_consumer_lag", "Records still to be finished.", labels=["topic", "partition"])
    for place, records in lag_of(statuses).items():
        lag.add_metric(place, records)
    yield lag


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: dict[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
