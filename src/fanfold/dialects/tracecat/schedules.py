"""Reads a workflow's schedules, and works out when each fires."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from math import floor, inf, nextafter
from typing import Annotated, Any, Literal

from msgspec import Struct

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.located_yaml import plain, span_of
from fanfold.base.settings import Doc, Parsed, Range, read
from fanfold.base.spans import Span
from fanfold.connectors.generate import cron_times
from fanfold.connectors.schedules import ScheduledRecord
from fanfold.dialects.tracecat.documents import OpenSettings, epoch_seconds
from fanfold.dialects.tracecat.expects import duration_seconds

TIMEOUT = "timeout"
"""The key of a scheduled record's metadata that has the seconds for its run, or null."""
_FIRST_YEAR, _LAST_YEAR = 1970, 9998


class _Cron(Struct, frozen=True):
    fields: str
    years: list[range]

    def next_after(self, moment: float) -> float:
        after = datetime.fromtimestamp(moment, UTC)
        while (found := next(cron_times(self.fields, after), None)) is not None:
            years = range(found.year, _LAST_YEAR + 1)
            year = next((year for year in years if any(year in allowed for allowed in self.years)), None)
            if year is None:
                break
            if year == found.year:
                return found.timestamp()
            after = datetime(year - 1, 12, 31, 23, 59, 59, tzinfo=UTC)
        return inf


def _cron(text: str) -> _Cron:
    fields = text.split()
    if len(fields) not in (5, 6) and not text.startswith("@"):
        raise ValueError("a cron schedule has five fields, from the minute to the weekday, and may add the year")
    cron = _Cron(" ".join(fields[:5]), [_years(part) for part in (fields[5] if fields[5:] else "*").split(",")])
    cron_times(cron.fields, datetime.now(UTC))
    return cron


def _years(text: str) -> range:
    found = re.fullmatch(r"(?:\*|(\d{4})(?:-(\d{4}))?)(?:/([1-9]\d*))?", text)
    if found is None:
        raise ValueError(f"the sixth field of a cron schedule is the year, such as 2031 or 2031-2035, and not `{text}`")
    first, last, step = found.groups()
    last = last or (first if first and not step else _LAST_YEAR)
    return range(int(first or _FIRST_YEAR), int(last) + 1, int(step or 1))


def _seconds(written: str | float) -> float:
    try:
        seconds = duration_seconds(plain(written))
    except (ValueError, OverflowError):
        seconds = -1
    if seconds < 0:
        raise ValueError(f"`{written}` is not a duration: write seconds, or ISO 8601 such as PT15M")
    return seconds


_SECONDS = Parsed(_seconds, str | float)


class Schedule(OpenSettings, frozen=True, kw_only=True):
    """The `args` of a trigger with `type: schedule`, or an entry of `schedules` in a file from Git sync."""

    cron: Annotated[
        _Cron | None, Doc("Five fields in UTC, and optionally the year. It wins over `every`."), Parsed(_cron)
    ] = None
    every: Annotated[float | None, Doc("Fires at each multiple of this since the Unix epoch."), _SECONDS] = None
    offset: Annotated[float, Doc("Added to each time of `every`."), _SECONDS] = 0
    start_at: Annotated[float | None, Doc("An ISO time before which it does not fire."), Parsed(epoch_seconds)] = None
    end_at: Annotated[float | None, Doc("An ISO time after which it does not fire."), Parsed(epoch_seconds)] = None
    status: Annotated[Literal["online", "offline"], Doc("An offline schedule never fires.")] = "online"
    inputs: Annotated[Any, Doc("The TRIGGER of each run; `{}` unless given.")] = None
    timeout: Annotated[float, Doc("Seconds for each run; 0 for no limit."), Range(0)] = 0

    def next_after(self, moment: float) -> float:
        if self.start_at is not None and moment < self.start_at:
            moment = self.start_at - 0.001
        if self.cron is not None:
            due = self.cron.next_after(moment)
        else:
            assert self.every
            due = (floor((moment - self.offset) / self.every) + 1) * self.every + self.offset
            due = max(due, nextafter(moment, inf))  # Rounding must not give the same time twice.
        return due if self.end_at is None or due <= self.end_at else inf


def scheduled_records(written: list[Any], span: Span) -> list[ScheduledRecord]:
    """Gives one for each schedule that is online."""
    schedules = read_all(lambda each: _read_schedule(each, span), written)
    return [
        ScheduledRecord(
            plain({} if each.inputs is None else each.inputs), {TIMEOUT: each.timeout or None}, each.next_after
        )
        for each in schedules
        if each.status == "online"
    ]


def _read_schedule(written: Any, span: Span) -> Schedule:
    schedule = read(Schedule, written, span_of(written, span))
    if schedule.cron is None and not schedule.every:
        raise flow_error("a schedule needs `cron`, or an `every` of more than 0", span_of(written, span))
    return schedule
