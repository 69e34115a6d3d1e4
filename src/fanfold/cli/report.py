"""What a run says on standard error."""

from __future__ import annotations

import sys
from typing import Any

from fanfold.base.diagnostics import excerpt
from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.formats.json import compact_json
from fanfold.jobs.summary import Summary
from fanfold.runtime.log import Level, with_fields
from fanfold.runtime.places import ELEMENT, index_path
from fanfold.runtime.tally import Cause

_CAUSES_SHOWN = 10
_SAMPLE_WIDTH = 160


def say(text: str) -> None:
    print(mask(text), file=sys.stderr, flush=True)


def print_log(level: Level, message: str, fields: dict[str, Any]) -> None:
    if level != "debug":
        say(("" if level == "info" else f"{level}: ") + with_fields(message, fields))


def print_failures(summary: Summary) -> None:
    causes = sorted(summary.causes, key=lambda cause: -cause.count)
    for cause in causes[:_CAUSES_SHOWN]:
        say(_describe_cause(cause))
    if rest := causes[_CAUSES_SHOWN:]:
        say(f"{sum(cause.count for cause in rest):,} more failed for other causes")
    if summary.status == "failed" and summary.reason is not None:
        say(f"error: {summary.reason}")


def print_summary(summary: Summary) -> None:
    print_failures(summary)
    counts = summary.counts
    say(
        f"{summary.status.replace('_', ' ')} in {summary.seconds:.2f} s: {counts.read:,} read = "
        f"{counts.succeeded:,} succeeded + {counts.failed:,} failed + {counts.dropped:,} dropped + "
        f"{counts.pending:,} pending"
    )
    if summary.run and summary.resumable:
        say(f"to carry on: fanfold runs resume {summary.run}")
    elif summary.run and counts.failed and summary.status != "succeeded":
        say(f"to list the failures: fanfold runs failures {summary.run}")
        say(f"to run them again:    fanfold runs retry {summary.run}")


def _describe_cause(cause: Cause) -> str:
    error = cause.samples[0]
    step = f" in step {error.step}" if error.step else ""
    lines = [f"{f'{error.span}: ' if error.span else ''}{cause.count:,} failed{step}: {error}"]
    if error.span:
        lines.append(excerpt(error.span))
    lines += [_describe_sample(sample, error) for sample in cause.samples]
    return "\n".join(lines)


def _describe_sample(error: ItemError, first: ItemError) -> str:
    record, *ordinals = index_path(error.place) or (None,)
    where = (
        "" if record is None else f"record {record}" + (f", item {'.'.join(map(str, ordinals))}" if ordinals else "")
    )
    cause = f" ({error})" if error.message != first.message else ""
    return f"  {where}: {_preview(error.place[ELEMENT]) if error.place else ''}{cause}"


def _preview(item: Any) -> str:
    if isinstance(item, dict):  # A streamed document must not be read again for this.
        item = {
            key: "..." if isinstance(value, dict) or hasattr(value, "windows") else value for key, value in item.items()
        }
    try:
        text = (item[:10_000] if isinstance(item, bytes) else compact_json(item)).decode(errors="replace")
    except (TypeError, ValueError, RecursionError):
        text = type(item).__name__
    text = "".join(character if character.isprintable() else " " for character in mask(text)[: _SAMPLE_WIDTH + 1])
    return text if len(text) <= _SAMPLE_WIDTH else text[:_SAMPLE_WIDTH] + "..."
