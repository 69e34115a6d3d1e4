"""OpenTelemetry traces: a span for the run, and under it one for each call. Needs the `traces` extra."""

from __future__ import annotations

import logging
import os
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from fanfold.base.errors import ItemError
from fanfold.jobs.job import Job
from fanfold.jobs.summary import Summary
from fanfold.runtime.effects import Call, Perform
from fanfold.runtime.lineage import index_path
from fanfold.runtime.log import RepeatedLog

_EXPORT_SECONDS = 3  # A collector that is down delays the end of a run by about this much.


class Traces:
    def __init__(self, url: str) -> None:
        """`url` is a collector's OTLP/HTTP endpoint. The library reads the `OTEL_*` variables for the rest."""
        endpoint = url if urlsplit(url).path.strip("/") else f"{url.rstrip('/')}/v1/traces"
        self._provider = TracerProvider(
            resource=Resource.create({SERVICE_NAME: "fanfold"}).merge(OTELResourceDetector().detect())
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)))
        self._tracer = self._provider.get_tracer("fanfold")
        logging.getLogger("opentelemetry").addHandler(_Complaints())

    def follow(self, job: Job) -> None:
        flow, dialect = os.path.basename(job.prepared.request.flow), job.prepared.plan.dialect
        self._run = self._tracer.start_span(f"run {flow}", attributes={"fanfold.dialect": dialect})
        job.session.perform = self._traced(job.session.perform)

    def _traced(self, perform: Perform) -> Perform:
        parent = set_span_in_context(self._run)

        async def perform_traced(call: Call, request: Any) -> Any:
            item = ".".join(map(str, index_path(call.lineage)))
            span = self._tracer.start_span(str(call.site.name), parent, SpanKind.CLIENT, {"fanfold.item": item})
            try:
                return await perform(call, request)
            except ItemError as error:
                _mark_failed(span, error)
                raise
            finally:
                if call.block.answered_from_record:
                    span.set_attribute("fanfold.replayed", True)
                span.end()

        return perform_traced

    def end(self, summary: Summary) -> None:
        counts = {f"fanfold.{name}": count for name, count in asdict(summary.counts).items()}
        self._run.set_attributes({"fanfold.status": summary.status, "fanfold.run": summary.run or "", **counts})
        if summary.status != "succeeded":
            self._run.set_status(StatusCode.ERROR, str(summary.reason or summary.status))
        self._run.end()
        self._provider.shutdown()


def _mark_failed(span: Span, error: ItemError) -> None:
    """The exception is not recorded whole, since only its text is masked."""
    span.set_status(StatusCode.ERROR, str(error))
    span.set_attribute("error.type", error.kind)
    if error.status is not None:
        span.set_attribute("http.response.status_code", error.status)


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._log = RepeatedLog(at_once=1)

    def emit(self, record: logging.LogRecord) -> None:
        self._log(str(record.msg), "warning", f"traces: {record.getMessage()}")
