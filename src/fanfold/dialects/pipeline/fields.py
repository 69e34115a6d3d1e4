"""The catalogs of this dialect's components, and the kinds of field that they share."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Struct

from fanfold.base.declarations import Catalog


def _catalog(kind: str, *modules: str) -> Catalog:
    hint = f"fanfold has no such {kind}; docs/pipelines.md lists what it has"
    return Catalog(kind, "fanfold.dialects.pipeline", modules, hint=hint)


_PROCESSOR_TOPICS = (
    "content",
    "splitting",
    "logging",
    "batches",
    "control",
    "branching",
    "state",
    "parquet",
    "parsing",
)


# An entry is a `Settings` class with a method `lower(component)`, or, where the YAML is no map of fields, a function
# `(value, component)` that is declared with `takes=` the value's type.
PROCESSORS = _catalog(
    "processor",
    *(f"processors.{topic}" for topic in _PROCESSOR_TOPICS),
    "http_client",
    "connectors",
    "processors.models",
)
"""Each lowers to `Steps`. See `processors.lower_processor` for the options."""
INPUTS = _catalog("input", "inputs", "http_server", "http_client", "read_until", "inproc", "connectors")
"""Each lowers to an `inputs.LoweredInput`."""
SCANNERS = _catalog("scanner", "scanners")
"""Each lowers to a scanner of `connectors.files`."""
OUTPUTS = _catalog("output", "outputs", "http_client", "inproc", "connectors")
"""Each lowers to an expression that gives a `Sink`."""
CACHES = _catalog("cache", "caches", "redis")
"""Each lowers to a `caches.CacheAccess`."""
RATE_LIMITS = _catalog("rate limit", "caches")
"""Each lowers to a `runtime.limiters.RateLimit`."""
BUFFERS = _catalog("buffer", "inputs", "gathering")
"""Each lowers to an `inputs.LoweredInput` without a source."""


class Nested(Struct, frozen=True):
    """The field holds a component of that catalog, which is read when it is lowered."""

    catalog: Catalog


ProcessorField = Annotated[Any, Nested(PROCESSORS)]
InputField = Annotated[Any, Nested(INPUTS)]
OutputField = Annotated[Any, Nested(OUTPUTS)]
ScannerField = Annotated[Any, Nested(SCANNERS)]
