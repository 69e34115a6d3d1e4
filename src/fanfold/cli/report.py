"""What a run says on standard error."""

from __future__ import annotations

import time
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import asdict

from fanfold.base.diagnostics import FlowError
from fanfold.base.secrets import mask
from fanfold.jobs.reporting import CAUSES_SHOWN, conclusion, describe_cause, describe_sample
from fanfold.jobs.summary import Summary
from fanfold.runtime.log import Severity, with_fields
from fanfold.runtime.tally import Cause
from fanfold.watching.bar import print_line

LEVELS = get_args(Severity)


class LogSettings(Struct):
    level: Severity = "info"
    as_json: bool = False

    def shows(self, level: Severity) -> bool:
        return LEVELS.index(level) >= LEVELS.index(self.level)


settings = LogSettings()
"""The command's options set these."""


def say(text: str) -> None:
    print_line(mask(text))


def print_log(level: Severity, message: str, fields: dict[str, Any]) -> None:
    if settings.shows(level):
        plain = ("" if level == "info" else f"{level}: ") + with_fields(message, fields)
        print_line(_as_json(level, message, fields) if settings.as_json else plain)


def report(level: Severity, text: str, message: str, fields: dict[str, Any]) -> None:
    """What people read as `text`, and programs as a message with fields."""
    if settings.as_json:
        print_log(level, message, fields)
    elif settings.shows(level):
        say(text)


def print_error(error: BaseException) -> None:
    """One that ends a command. Diagnostics start with their place."""
    report("error", str(error) if isinstance(error, FlowError) else f"error: {error}", str(error), {})


def _as_json(level: Severity, message: str, fields: dict[str, Any]) -> str:
    """Each text is masked apart, so that the line stays JSON."""
    import json

    now = time.time()
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
    own = {"time": stamp, "level": level, "message": mask(message)}
    return json.dumps(own | {mask(name) + "_" * (name in own): _masked(value) for name, value in fields.items()})


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_masked, value))
    return value if isinstance(value, int | float | None) else mask(str(value))


def print_cause(cause: Cause) -> None:
    error = cause.samples[0]
    fields = {"count": cause.count, "step": error.step, "location": error.span, "error": error}
    samples = [describe_sample(sample, error).strip() for sample in cause.samples]
    report("error", describe_cause(cause), "items failed", fields | {"samples": samples})


def print_failures(summary: Summary) -> None:
    causes = sorted(summary.causes, key=lambda cause: -cause.count)
    for cause in causes[:CAUSES_SHOWN]:
        print_cause(cause)
    if rest := sum(cause.count for cause in causes[CAUSES_SHOWN:]):
        report("error", f"{rest:,} more failed for other causes", "more items failed", {"count": rest})
    if summary.status == "failed" and summary.reason is not None:
        print_log("error", str(summary.reason), {})


def print_summary(summary: Summary) -> None:
    """However quiet the log, it says how a run ended unless that was well."""
    print_failures(summary)
    fields = {"run": summary.run, "status": summary.status, "seconds": round(summary.seconds, 3)}
    fields |= {**asdict(summary.counts), "resumable": summary.resumable} | (
        {"answered": summary.answered} if summary.answered else {}
    )
    if summary.tokens:
        fields |= {f"tokens_{name}": count for name, count in asdict(summary.tokens).items()}
    report("info" if summary.status == "succeeded" else "error", "\n".join(conclusion(summary)), "run ended", fields)
