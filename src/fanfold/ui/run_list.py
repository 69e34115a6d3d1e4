"""The list of runs, which can be searched and filtered."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from fanfold import runs
from fanfold.base.errors import Abort, UsageError
from fanfold.journal import folder
from fanfold.journal.database import Database
from fanfold.journal.state import RunState
from fanfold.ui.previews import as_text

RUNS_ON_A_PAGE = 50
_INPUTS_NAMED = 3
_REMEMBERED_SECONDS = 30
"""A run on Temporal, or one that could not be read, may change while its files do not."""
_SECONDS_TO_BEGIN = 5

Answer = dict[str, Any]


class _Listed(Struct, frozen=True):
    stamp: object
    """Changes when the run has to be read again."""
    summary: Answer


_listed: dict[str, _Listed] = {}
"""By the journal's path. The page asks every second, and there may be a thousand."""


def list_runs(*, skip: int, search: str, status: str, flow: str) -> Answer:
    """Those that are going come first, then the newest."""
    summaries = _summaries()
    found = [
        run
        for run in summaries
        if status in ("", run["status"]) and flow in ("", run["flow"]) and _has_words(run, search)
    ]
    found.sort(key=lambda run: (run["status"] != "running", -run["started"]))
    return {
        "runs": found[skip : skip + RUNS_ON_A_PAGE],
        "page_size": RUNS_ON_A_PAGE,
        "found": len(found),
        "total": len(summaries),
        "unreadable": sum(run["status"] == "unreadable" for run in summaries),
        "flows": sorted({run["flow"] for run in summaries} - {""}),
    }


def _has_words(run: Answer, search: str) -> bool:
    text = " ".join(run.get(field) or "" for field in ("id", "flow", "input", "output", "reason")).casefold()
    return all(word in text for word in search.casefold().split())


def _summaries() -> list[Answer]:
    global _listed
    listed = {}
    for path in folder.run_paths():
        stamp, known = _stamp(path), _listed.get(path)
        if known is not None and known.stamp == stamp and known.summary["status"] != "running":
            listed[path] = known
        elif (summary := _read(path)) is not None:
            listed[path] = _Listed(stamp, summary)
    _listed = listed
    return [each.summary for each in listed.values()]


def _stamp(path: str) -> object:
    """The path's hash spreads over time the moments at which runs are read again anyway."""
    stamp = [(time.monotonic() + hash(path) % _REMEMBERED_SECONDS) // _REMEMBERED_SECONDS]
    for file in (path, f"{path}-wal"):
        with suppress(OSError):
            status = os.stat(file)
            stamp += status.st_mtime_ns, status.st_size
    return stamp


def _read(path: str) -> Answer | None:
    """Gives None for a run that has just moved or is only beginning. The next listing has it."""
    try:
        run = runs.read_run(path)
        with Database(path) as database:
            return summary_of(run, database.read_state())
    except (Abort, UsageError) as error:
        started = 0.0
        with suppress(ValueError):
            started = folder.started_at(path)
        if not os.path.exists(path) or 0 <= time.time() - started < _SECONDS_TO_BEGIN:
            return None
        reason = as_text(str(error))
        return {
            "id": as_text(folder.id_of(path)),
            "status": "unreadable",
            "flow": "",
            "started": started,
            "reason": reason,
        }


def summary_of(run: runs.Run, state: RunState) -> Answer:
    inputs, output = state.request.get("input") or (), state.request.get("output")
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    names = inputs[:_INPUTS_NAMED] + [f"{len(inputs) - _INPUTS_NAMED:,} more"] * (len(inputs) > _INPUTS_NAMED)
    return asdict(run) | {
        "flow": as_text(run.flow),
        "reason": run.reason and as_text(run.reason),
        "input": as_text(", ".join(names)) or (None if state.request.get("data") is None else "--data"),
        "output": output and as_text(output),
        "is_service": state.is_service,
    }
