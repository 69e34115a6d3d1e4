"""Counts what each component of a pipeline does, under the names that Benthos gives its metrics."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any

from fanfold.runtime.metrics import Labels, Series, registry


def _counters(labels: Labels, *names: str) -> list[Series]:
    return [registry.get("counter", name, labels) for name in names]


class ProcessorMeter:
    """`batch` is a set that the messages of one batch share, so that the batch counts once."""

    def __init__(self, labels: Labels) -> None:
        self._received, self._batches_received = _counters(labels, "processor_received", "processor_batch_received")
        self._sent, self._batches_sent = _counters(labels, "processor_sent", "processor_batch_sent")
        self.errors = registry.get("counter", "processor_error", labels)
        self._latency = registry.get("timing", "processor_latency_ns", labels)
        self._began: int | None = None

    def enter(self, batch: set[Series] | None) -> int:
        """Gives the time."""
        self._received.value += 1
        if batch is None or self._batches_received not in batch:
            _count_batch(self._batches_received, batch)
        self._began = began = perf_counter_ns()
        return began

    def leave(self, batch: set[Series] | None, began: int | None) -> None:
        """Without `began`, as after a step on the whole batch, it is timed from when the last message entered."""
        if began := began or self._began:
            self._latency.observe(perf_counter_ns() - began)
        self._began = None
        self._sent.value += 1
        if batch is None or self._batches_sent not in batch:
            _count_batch(self._batches_sent, batch)


def _count_batch(batches: Series, batch: set[Series] | None) -> None:
    batches.value += 1
    if batch is not None:
        batch.add(batches)


class InputMeter:
    def __init__(self, kind: str, labels: Labels) -> None:
        self.kind, self.labels = kind, labels
        self._received = registry.get("counter", "input_received", labels)
        self.latency = registry.get("timing", "input_latency_ns", labels)

    def receive(self) -> None:
        self._received.value += 1


class OutputMeter:
    def __init__(self, kind: str, labels: Labels) -> None:
        self.kind, self.labels = kind, labels
        self._sent, self._batches, self._errors = _counters(labels, "output_sent", "output_batch_sent", "output_error")
        self._latency = registry.get("timing", "output_latency_ns", labels)

    def note_write(self, began: int, batches: int, sent: int, errors: int) -> None:
        self._sent.value += sent
        self._batches.value += batches
        self._errors.value += errors
        if sent:
            self._latency.observe(perf_counter_ns() - began)


class CacheMeter:
    def __init__(self, labels: Labels) -> None:
        by_operation = {name: (*labels, ("operation", name)) for name in ("get", "set", "add", "delete", "exists")}
        self._successes = {name: registry.get("counter", "cache_success", each) for name, each in by_operation.items()}
        self._errors = {name: registry.get("counter", "cache_error", each) for name, each in by_operation.items()}
        self._latency = {name: registry.get("timing", "cache_latency_ns", each) for name, each in by_operation.items()}
        self._not_found = registry.get("counter", "cache_not_found", by_operation["get"])
        self._duplicates = registry.get("counter", "cache_duplicate", by_operation["add"])

    def note_answer(self, request: Any, answer: Any, began: int) -> None:
        """`request` is a `connectors.caches.CacheRequest`."""
        self._latency[request.operation].observe(perf_counter_ns() - began)
        if request.operation == "get" and answer is None:
            self._not_found.value += 1
        elif request.operation == "add" and not answer:
            self._duplicates.value += 1
        else:
            self._successes[request.operation].value += 1

    def note_error(self, request: Any) -> None:
        self._errors[request.operation].value += 1


class RateLimitMeter:
    def __init__(self, labels: Labels) -> None:
        names = "rate_limit_checked", "rate_limit_triggered", "rate_limit_error"
        self._checked, self._triggered, _ = _counters(labels, *names)

    def note_check(self, *, is_triggered: bool) -> None:
        self._checked.value += 1
        self._triggered.value += is_triggered


class BatchMeter:
    def __init__(self, labels: Labels) -> None:
        self._created = {
            mechanism: registry.get("counter", "batch_created", (*labels, ("mechanism", mechanism)))
            for mechanism in ("count", "size", "period", "check")
        }

    def note_batch(self, mechanism: str) -> None:
        self._created[mechanism].value += 1
