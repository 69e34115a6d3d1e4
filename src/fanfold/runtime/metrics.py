"""The numbers that a flow keeps of its own accord. They go nowhere unless the command line serves metrics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

Kind = Literal["counter", "counter_by", "gauge", "timing"]
MetricHandler = Callable[[Kind, str, dict[str, str], float], None]

PATHS = ("/metrics", "/stats")
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_handler: MetricHandler | None = None


def send_metrics_to(handler: MetricHandler | None) -> None:
    global _handler
    _handler = handler


def collected() -> bool:
    return _handler is not None


def record_metric(kind: Kind, name: str, labels: dict[str, str], value: float) -> None:
    """A `timing` is in nanoseconds."""
    if _handler is not None:
        _handler(kind, name, labels, value)
