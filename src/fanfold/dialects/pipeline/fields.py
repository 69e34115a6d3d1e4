"""The catalogs of this dialect's components, and the kinds of field that they share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Struct

from fanfold.base.declarations import Catalog
from fanfold.base.durations import parse_seconds
from fanfold.base.settings import Doc, Parsed, Range, Settings, fields_of
from fanfold.runtime.retries import Backoff, RetryPolicy, any_item_error


def _catalog(kind: str, *modules: str) -> Catalog:
    hint = f"fanfold has no such {kind}; docs/pipelines.md lists what it has"
    return Catalog(kind, "fanfold.dialects.pipeline", modules, hint=hint)


_PROCESSOR_TOPICS = ("content", "splitting", "logging", "batches", "control", "branching", "state")


# An entry is a `Settings` class with a method `lower(component)`, or, where the YAML is no map of fields, a function
# `(value, component)` that is declared with `takes=` the value's type.
PROCESSORS = _catalog("processor", *(f"processors.{topic}" for topic in _PROCESSOR_TOPICS), "http_client", "sql")
"""Each lowers to `Steps`. See `processors.lower_processor` for the options."""
INPUTS = _catalog("input", "inputs", "http_server", "kafka", "http_client", "sql", "buckets")
"""Each lowers to an `inputs.Inlet`."""
SCANNERS = _catalog("scanner", "scanners")
"""Each lowers to a scanner of `connectors.files`."""
OUTPUTS = _catalog("output", "outputs", "http_client", "kafka", "sql", "buckets")
"""Each lowers to an expression that gives a `Sink`."""
CACHES = _catalog("cache", "caches", "redis")
"""Each lowers to a `caches.Store`."""
RATE_LIMITS = _catalog("rate limit", "caches")
"""Each lowers to a `runtime.limiters.RateLimit`."""
BUFFERS = _catalog("buffer", "inputs")
"""Each lowers to an `inputs.Inlet` without a source."""


class Nested(Struct, frozen=True):
    """The field holds a component of that catalog, which is read when it is lowered."""

    catalog: Catalog


class NoEffect:
    """Marks a field that only tunes the original. Setting it draws a warning."""


def _seconds(text: str) -> float:
    seconds = parse_seconds(text) if text else 0.0
    if seconds < 0:
        raise ValueError("a duration cannot be negative here")
    return seconds


def is_switched_on(value: object) -> bool:
    return bool(value.get("enabled", any(value.values())) if isinstance(value, dict) else value)


def _refuse(value: object) -> None:
    if is_switched_on(value):
        raise ValueError("fanfold does not support this setting, and will not run as if it were not there")


Duration = Annotated[float, Parsed(_seconds)]
"""Seconds. The empty string is 0."""
Unsupported = Annotated[Any, Parsed(_refuse, Any), Doc("Not supported: a flow that switches it on is refused.")]
Ignored = Annotated[Any, NoEffect, Doc("Has no effect, and draws a warning.")]
MaxInFlight = Annotated[int, Doc("Most writes that wait to be confirmed. A crash may repeat them."), Range(1)]
Processor = Annotated[Any, Nested(PROCESSORS)]
Input = Annotated[Any, Nested(INPUTS)]
Output = Annotated[Any, Nested(OUTPUTS)]
Scanner = Annotated[Any, Nested(SCANNERS)]


class RetryWaits(Settings, frozen=True, kw_only=True):
    initial_interval: Annotated[Duration, Doc("The first wait. Each is half as long again as the last.")] = 0.5
    max_interval: Annotated[Duration, Doc("The longest wait.")] = 10.0
    max_elapsed_time: Annotated[Duration, Doc("Give up after this long; 0s for never.")] = 60.0

    def policy(self, retries: int | None) -> RetryPolicy:
        backoff = Backoff(self.initial_interval, 1.5, self.max_interval)
        return RetryPolicy(retries=retries, seconds=self.max_elapsed_time or None, backoff=backoff, on=any_item_error)


def ignored_fields(settings: Settings) -> Iterator[str]:
    """The keys that are set to no effect, here or in a map of fields below."""
    for key, field in fields_of(type(settings)).items():
        value = getattr(settings, field.attribute)
        if isinstance(value, Settings):
            yield from ignored_fields(value)
        elif value is not field.default and field.annotation is Ignored and is_switched_on(value):
            yield next(written for written in settings.written if written == key)
