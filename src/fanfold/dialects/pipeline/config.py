"""The top of a pipeline's file: a Benthos config, alone or in an Expanso job."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import List, Map, span_of
from fanfold.base.settings import Doc, Settings, read
from fanfold.base.spans import Span
from fanfold.connectors.fields import Ignored
from fanfold.connectors.http.access import AccessSettings
from fanfold.dialects.pipeline.fields import (
    BUFFERS,
    CACHES,
    RATE_LIMITS,
    InputField,
    Nested,
    OutputField,
    ProcessorField,
)
from fanfold.dialects.pipeline.processors.logging import LogLevel

DEFAULT_ADDRESS = ":4195"

Note = Annotated[Any, Doc("Describes the job for readers and schedulers. It has no effect.")]


class PipelineSection(Settings, frozen=True, kw_only=True):
    threads: Annotated[
        int, Doc("How many input batches can wait on calls at once; -1 for the run's concurrency limit.")
    ] = -1
    processors: Annotated[list[ProcessorField], Doc("Run on each message, in order.")] = []


class ErrorHandling(Settings, frozen=True, kw_only=True):
    strict: Annotated[bool, Doc("A failed message skips all later processors, `catch` too.")] = False


class Logger(Settings, frozen=True, kw_only=True):
    level: Annotated[LogLevel, Doc("The lowest level at which a `log` processor's lines are written.")] = "INFO"
    static_fields: Annotated[dict[str, str], Doc("Added to each line of a `log` processor.")] = {}
    format: Ignored = None
    add_timestamp: Ignored = None
    level_name: Ignored = None
    timestamp_name: Ignored = None
    message_name: Ignored = None
    file: Ignored = None


class SharedServer(AccessSettings, frozen=True, kw_only=True):
    """The top-level `http`. Metrics are served there, and an `http_server` without an address listens there."""

    enabled: Annotated[bool, Doc("If false, no metrics are served.")] = True
    address: Annotated[str, Doc("`[HOST]:PORT`. Without a host, 127.0.0.1.")] = DEFAULT_ADDRESS
    root_path: Ignored = None
    debug_endpoints: Ignored = None


class PipelineConfig(Settings, frozen=True, kw_only=True):
    """A pipeline: an input, processors and an output."""

    input: Annotated[InputField, Doc("By default, lines of standard input.")] = None
    buffer: Annotated[Any, Nested(BUFFERS), Doc("By default, none.")] = None
    pipeline: Annotated[PipelineSection, Doc("The processors.")] = PipelineSection()
    output: Annotated[OutputField, Doc("By default, lines on standard output.")] = None
    input_resources: Annotated[list[InputField], Doc("Inputs with labels, for `resource`.")] = []
    processor_resources: Annotated[list[ProcessorField], Doc("Processors with labels, for `resource`.")] = []
    output_resources: Annotated[list[OutputField], Doc("Outputs with labels, for `resource`.")] = []
    cache_resources: Annotated[list[Annotated[Any, Nested(CACHES)]], Doc("Caches with labels.")] = []
    rate_limit_resources: Annotated[list[Annotated[Any, Nested(RATE_LIMITS)]], Doc("Rate limits with labels.")] = []
    error_handling: Annotated[ErrorHandling, Doc("What becomes of a failed message.")] = ErrorHandling()
    http: Annotated[SharedServer, Doc("Where an `http_server` without an address listens.")] = SharedServer()
    logger: Annotated[Logger, Doc("For the `log` processor.")] = Logger()
    metrics: Annotated[dict[str, Any], Doc("`prometheus`, which is served at `http.address`, and `mapping`.")] = {}
    tracer: Annotated[dict[str, Any], Doc("Naming an exporter draws a warning: use `--traces`.")] = {}
    shutdown_delay: Ignored = None
    shutdown_timeout: Ignored = None
    tests: Annotated[Any, Doc("Unit tests, which a run ignores.")] = None
    parallel: Annotated[bool, Doc("For unit tests. It has no effect.")] = False
    name: Note = None
    description: Note = None


class ExpansoJob(PipelineConfig, frozen=True, kw_only=True):
    """An Expanso job. Sections beside `config` count as if they were inside it."""

    type: Annotated[Literal["pipeline"], Doc("The only kind of job that fanfold runs.")] = "pipeline"
    config: Annotated[PipelineConfig, Doc("The pipeline.")] = PipelineConfig()
    namespace: Note = None
    labels: Note = None
    selector: Note = None
    priority: Note = None
    deployment: Note = None
    version: Note = None


def unwrapped(document: Any, span: Span) -> Map:
    """The config, with whatever a job has beside it."""
    if not isinstance(document, Map):
        raise flow_error("expected a map with `input`, `pipeline` or `output`", span_of(document, span))
    if "config" not in document:
        return document
    inner = read(dict[str, Any], document["config"], document.spans["config"])
    merged = document.without("config")
    for key, value in inner.items():
        if key in merged and key not in ("name", "description"):
            value = _joined(key, merged[key], value, document.span)
        merged[key], merged.spans[key] = value, document["config"].spans[key]
    return merged


def _joined(key: str, outer: Any, inner: Any, span: Span) -> List:
    if not (key.endswith("_resources") and isinstance(outer, List) and isinstance(inner, List)):
        raise flow_error(f"`{key}` is given both inside `config` and beside it", span_of(key, span))
    return List.at(outer + inner, inner.span, outer.spans + inner.spans)
