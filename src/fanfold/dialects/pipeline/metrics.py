"""Where the `metric` processor's numbers go."""

from __future__ import annotations

from fanfold.runtime.log import log


def record_metric(kind: str, name: str, labels: dict[str, str], value: float) -> None:
    """`kind` is `counter`, `counter_by`, `gauge` or `timing` (in nanoseconds)."""
    log("debug", f"{kind} {name} {value:g}", labels)
