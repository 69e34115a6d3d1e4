"""Wraps sources and sinks so that they are counted and timed."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any

from msgspec.structs import replace

from fanfold.connectors.combining import MappedFeed
from fanfold.connectors.files import FileSink
from fanfold.connectors.routing.composite import Composite, Outcome, items_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.meters import InputMeter, OutputMeter
from fanfold.runtime.metrics import Series, registry
from fanfold.runtime.ports import Combined, Feed, Receipt, Records, Sink, Source


def metered_source(source: Source, meter: InputMeter) -> Source:
    """Only a server or a consumer waits for an acknowledgement, so no other is timed."""
    registry.ports.append(("input", meter.kind, meter.labels, source.connections))
    return _TimedSource(source, meter.latency) if source.endless else source


def metered_sink(sink: Sink, meter: OutputMeter) -> Sink:
    """A file counts for itself, since only then can it take bare bodies, or be shared with workers."""
    registry.ports.append(("output", meter.kind, meter.labels, sink.connections))
    if not isinstance(sink, FileSink):
        return _MeteredSink(sink, meter)
    sink.meter = meter
    return sink


class _TimedSource(Combined):
    def __init__(self, source: Source, latency: Series) -> None:
        super().__init__(source)
        self._latency = latency

    async def run(self, feed: Feed, cursor: Any) -> None:
        await self.sources[0].run(_TimedFeed(feed, self._latency), cursor)


class _TimedFeed(MappedFeed):
    def __init__(self, feed: Feed, latency: Series) -> None:
        super().__init__(feed, self._timed)
        self._latency = latency

    def _timed(self, records: Records) -> Records:
        began, acknowledge = perf_counter_ns(), records.acknowledge
        if acknowledge is None:
            return records

        def observe(receipt: Receipt) -> None:
            self._latency.observe(perf_counter_ns() - began)
            acknowledge(receipt)

        return replace(records, acknowledge=observe)

    async def request(self, records: Records) -> Receipt:
        began, receipt = perf_counter_ns(), await self.feed.request(records)
        self._latency.observe(perf_counter_ns() - began)
        return receipt


class _MeteredSink(Composite):
    def __init__(self, sink: Sink, meter: OutputMeter) -> None:
        super().__init__(sink)
        self._meter = meter

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        began = perf_counter_ns()

        async def count(refusals: Batch) -> Batch:
            refused = {id(item.lineage) for item in refusals}
            failed = sum(any(id(item.lineage) in refused for item in batch) for batch in batches) if refused else 0
            sent = sum(1 for _ in items_of(batches)) - len(refusals)
            self._meter.note_write(began, len(batches) - failed, sent, failed)
            return refusals

        return await self.then([await self.children[0].write(block, batches)], count)
