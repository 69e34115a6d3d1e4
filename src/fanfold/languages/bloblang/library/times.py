"""The time, timestamps and durations. A timestamp may also be given as Unix seconds or as RFC 3339 text."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import Any

from msgspec import Struct

from fanfold.base.declarations import Example
from fanfold.base.durations import parse_nanoseconds
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, returns
from fanfold.functions.time_layouts import TimeLayout, go_layout, parse_rfc_3339, percent_layout
from fanfold.functions.timestamps import SECOND, Timestamp, parse_iso_duration
from fanfold.functions.zones import DAY_SECONDS, LOCAL, Zone, zone_named
from fanfold.languages.bloblang.parameters import as_string, converts, function, method
from fanfold.languages.bloblang.values import NUMBERS, mismatch, to_text

GoLayout = TimeLayout
PercentLayout = TimeLayout
_MOMENT = '"2024-03-05T07:08:09.5Z"'
_YEAR_ONE = -62_135_596_800 * SECOND
_MOST_SECONDS = 2**63
_YEAR_SECONDS = 31_556_952
_UNIT_SECONDS = (_YEAR_SECONDS, _YEAR_SECONDS // 12, 7 * DAY_SECONDS, DAY_SECONDS, 3600, 60, 1)
_parse_nanoseconds = lru_cache(4096)(parse_nanoseconds)


class IsoDuration(Struct, frozen=True):
    years: int
    months: int
    days: int
    rest: int
    """The nanoseconds beyond those."""
    nanoseconds: int
    """All of it, with years and months at their average lengths."""


@converts("Timestamp")
@returns(Timestamp)
@inline("{0}", Timestamp, None)
def as_timestamp(value: Any, what: str) -> Timestamp:
    kind = type(value)
    if kind is int and -_MOST_SECONDS < value < _MOST_SECONDS:
        return Timestamp(value * SECOND, LOCAL)
    if kind is str:
        return parse_rfc_3339(value)
    if isinstance(value, Timestamp):
        return value
    if kind in NUMBERS:
        if not -_MOST_SECONDS < value < _MOST_SECONDS:
            raise ItemError(f"{what}: the number is too large for seconds since 1970")
        return Timestamp(int(value) * SECOND + int((value - int(value)) * SECOND), LOCAL)
    if not isinstance(value, str | bytes):
        raise mismatch(what, "a timestamp", value)
    return parse_rfc_3339(to_text(value))


@converts("GoLayout")
def as_go_layout(value: Any, what: str) -> TimeLayout:
    return go_layout(as_string(value, what))


@converts("PercentLayout")
def as_percent_layout(value: Any, what: str) -> TimeLayout:
    return percent_layout(as_string(value, what))


@converts("Zone")
def as_zone(value: Any, what: str) -> Zone:
    return zone_named(as_string(value, what))


@converts("IsoDuration")
def as_iso_duration(value: Any, what: str) -> IsoDuration:
    try:
        return _iso_duration(as_string(value, what))
    except ValueError as error:
        raise ItemError(str(error)) from None


@lru_cache(4096)
def _iso_duration(text: str) -> IsoDuration:
    amounts = parse_iso_duration(text)
    whole = [int(amount) * unit * SECOND for amount, unit in zip(amounts, _UNIT_SECONDS, strict=True)]
    parts = [round((amount - int(amount)) * unit * SECOND) for amount, unit in zip(amounts, _UNIT_SECONDS, strict=True)]
    years, months, weeks, days = map(int, amounts[:4])
    return IsoDuration(years, months, weeks * 7 + days, sum(whole[4:] + parts), sum(whole + parts))


@function("now", Example("now().ts_unix() > 0", True), impure=True)
def now() -> str:
    """The time, as RFC 3339 text in the local zone."""
    return Timestamp(time.time_ns(), LOCAL).__json__()


@function(
    "timestamp_date", Example('timestamp_date("2006").length()', 4), aliases=("timestamp_unix_date",), impure=True
)
def timestamp_date(layout: GoLayout) -> str:
    """The time, written by a layout as for `ts_format`."""
    return layout.write(Timestamp(time.time_ns(), LOCAL))


def _declare_unix(suffix: str, unit: str, nanoseconds: int) -> None:
    clock, name = f"timestamp_unix{suffix}", f"ts_unix{suffix}"

    @function(clock, Example(f"{clock}() > 0", True), doc=f"The time, in {unit} since 1970.", impure=True)
    def current() -> int:
        return time.time_ns() // nanoseconds

    example = Example(f'"1970-01-01T00:00:02Z".{name}()', 2 * SECOND // nanoseconds)

    @method(name, example, aliases=(f"format_timestamp_unix{suffix}",), doc=f"The timestamp in {unit} since 1970.")
    @inline(f"{{0}}.nanoseconds // {nanoseconds}", None)
    def since_1970(subject: Timestamp) -> int:
        return subject.nanoseconds // nanoseconds


_declare_unix("", "seconds", SECOND)
_declare_unix("_milli", "milliseconds", 10**6)
_declare_unix("_micro", "microseconds", 10**3)
_declare_unix("_nano", "nanoseconds", 1)


@method("timestamp", Example(f"{_MOMENT}.timestamp().type()", "timestamp"))
def timestamp(subject: Any, default: Timestamp | None = None) -> Timestamp:
    """Unix seconds or RFC 3339 text as a timestamp. With a default, gives that where it would fail."""
    try:
        return as_timestamp(subject, "`timestamp`")
    except ItemError:
        if default is None:
            raise
        return default


@method("ts_tz", Example(f'{_MOMENT}.ts_tz("Asia/Tokyo")', "2024-03-05T16:08:09.5+09:00"))
def ts_tz(subject: Timestamp, tz: Zone) -> Timestamp:
    """The same moment in another zone."""
    return Timestamp(subject.nanoseconds, tz)


_written_inline = inline("{1}.write({0}, {2})", None, TimeLayout, None)


@method("ts_format", Example(f'{_MOMENT}.ts_format("2 Jan 2006")', "5 Mar 2024"), aliases=("format_timestamp",))
@_written_inline
def ts_format(subject: Timestamp, format: GoLayout | None = None, tz: Zone | None = None) -> str:
    """Formats a timestamp by a Go layout, such as `2006-01-02 15:04:05`. The default is RFC 3339."""
    return format.write(subject, tz) if format else Timestamp(subject.nanoseconds, tz or subject.zone).__json__()


@method("ts_strftime", Example(f'{_MOMENT}.ts_strftime("%d/%m")', "05/03"), aliases=("format_timestamp_strftime",))
@_written_inline
def ts_strftime(subject: Timestamp, format: PercentLayout, tz: Zone | None = None) -> str:
    """Writes a timestamp by `%` codes."""
    return ts_format(subject, format, tz)


@method("ts_parse", Example('"5/3/24".ts_parse("2/1/06")', "2024-03-05T00:00:00Z"), aliases=("parse_timestamp",))
@returns(Timestamp)
@inline("{1}.read({0})", None, None)
def ts_parse(subject: str, format: GoLayout) -> Timestamp:
    """Reads a timestamp by a layout as for `ts_format`. Without a zone it is in UTC."""
    return format.read(subject)


@method(
    "ts_strptime", Example('"2024".ts_strptime("%Y")', "2024-01-01T00:00:00Z"), aliases=("parse_timestamp_strptime",)
)
@returns(Timestamp)
@inline("{1}.read({0})", None, None)
def ts_strptime(subject: str, format: PercentLayout) -> Timestamp:
    """Reads a timestamp by `%` codes. Without a zone it is in UTC."""
    return format.read(subject)


@method("ts_sub", Example("3.ts_sub(1)", 2 * SECOND))
@inline("{0}.nanoseconds - {1}.nanoseconds", None, None)
def ts_sub(subject: Timestamp, t2: Timestamp) -> int:
    """The nanoseconds from `t2` to this timestamp."""
    return subject.nanoseconds - t2.nanoseconds


@method("ts_round", Example(f'{_MOMENT}.ts_round("1h".parse_duration())', "2024-03-05T07:00:00Z"))
def ts_round(subject: Timestamp, duration: int) -> Timestamp:
    """The nearest multiple of that many nanoseconds. A half goes up."""
    if duration <= 0:
        return subject
    return Timestamp((subject.nanoseconds - _YEAR_ONE + duration // 2) // duration * duration + _YEAR_ONE, subject.zone)


@method("ts_add_iso8601", Example(f'{_MOMENT}.ts_add_iso8601("P1MT1H")', "2024-04-05T08:08:09.5Z"))
def ts_add_iso8601(subject: Timestamp, duration: IsoDuration) -> Timestamp:
    """A later timestamp. Years, months and days follow the calendar."""
    return _moved(subject, duration, 1)


@method("ts_sub_iso8601", Example(f'{_MOMENT}.ts_sub_iso8601("P1Y")', "2023-03-05T07:08:09.5Z"))
def ts_sub_iso8601(subject: Timestamp, duration: IsoDuration) -> Timestamp:
    """An earlier timestamp. Years, months and days follow the calendar."""
    return _moved(subject, duration, -1)


def _moved(moment: Timestamp, by: IsoDuration, sign: int) -> Timestamp:
    if by.years or by.months or by.days:
        moment = moment.plus_calendar(sign * by.years, sign * by.months, sign * by.days)
    return Timestamp(moment.nanoseconds + sign * by.rest, moment.zone)


@method("parse_duration", Example('"1m30s".parse_duration()', 90 * SECOND))
def parse_duration(subject: str) -> int:
    """A duration such as `300ms` or `1h30m`, in nanoseconds."""
    return _parse_nanoseconds(subject)


@method("parse_duration_iso8601", Example('"PT2H".parse_duration_iso8601()', 7200 * SECOND))
def parse_duration_iso8601(subject: IsoDuration) -> int:
    """An ISO 8601 duration in nanoseconds. Years and months have their average lengths."""
    return subject.nanoseconds
