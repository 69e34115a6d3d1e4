"""Puts how a run ended, and why its items failed, into words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fanfold.base.diagnostics import excerpt
from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.formats.json import shown_json
from fanfold.jobs.summary import Summary
from fanfold.runtime.lineage import element_to_show, index_path
from fanfold.runtime.tally import Cause

CAUSES_SHOWN = 10
_SAMPLE_WIDTH = 160


def described_causes(summary: Summary) -> list[str]:
    return list(map(describe_cause, sorted(summary.causes, key=lambda cause: -cause.count)[:CAUSES_SHOWN]))


def conclusion(summary: Summary) -> Iterator[str]:
    counts = summary.counts
    yield (
        f"{summary.status.replace('_', ' ')} in {summary.seconds:.2f} s: {counts.read:,} read = "
        f"{counts.succeeded:,} succeeded + {counts.failed:,} failed + {counts.dropped:,} dropped + "
        f"{counts.pending:,} pending"
    )
    if summary.tokens:
        yield f"tokens: {summary.tokens}"
    if summary.answered:
        calls = f"{summary.answered:,} call{'s' * (summary.answered != 1)}"
        yield f"{calls} that had succeeded came from the record; --fresh makes such calls again"
    if summary.run and summary.resumable and (counts.read or summary.status != "failed"):
        yield f"to carry on: fanfold runs resume {summary.run}"
    elif summary.run and counts.failed > summary.refused:
        yield f"to list the failures: fanfold runs failures {summary.run}"
        yield f"to run them again:    fanfold runs retry {summary.run}"


def describe_cause(cause: Cause) -> str:
    error = cause.samples[0]
    step = f" in step {error.step}" if error.step else ""
    lines = [f"{f'{error.span}: ' if error.span else ''}{cause.count:,} failed{step}: {error}"]
    if error.span:
        lines.append(excerpt(error.span))
    is_excerpt = error.span and f'{error.span.source.name}", line {error.span.line},' in (error.traceback or "")
    if error.traceback and not (is_excerpt and error.traceback.count('  File "') == 1):
        lines.append(mask(error.traceback))
    lines += [describe_sample(sample, error) for sample in cause.samples]
    return "\n".join(lines)


def describe_sample(error: ItemError, first: ItemError) -> str:
    record, *ordinals = index_path(error.lineage) or (None,)
    where = (
        "" if record is None else f"record {record}" + (f", item {'.'.join(map(str, ordinals))}" if ordinals else "")
    )
    cause = f" ({error})" if error.message != first.message else ""
    return f"  {where}: {_preview(element_to_show(error.lineage)) if error.lineage else ''}{cause}"


def _preview(item: Any) -> str:
    if isinstance(item, dict):  # A streamed document must not be read again for this.
        item = {
            key: "..." if isinstance(value, dict) or hasattr(value, "chunks") else value for key, value in item.items()
        }
    try:
        text = (item[:10_000] if isinstance(item, bytes) else shown_json(item)).decode(errors="replace")
    except (TypeError, ValueError, RecursionError):
        text = type(item).__name__
    text = "".join(character if character.isprintable() else " " for character in mask(text)[: _SAMPLE_WIDTH + 1])
    return text if len(text) <= _SAMPLE_WIDTH else text[:_SAMPLE_WIDTH] + "..."
