"""Datetimes, times of day and durations. A `moment` is a datetime or ISO 8601 text."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.functions.timestamps import MONTHS, WEEKDAYS
from fanfold.functions.zones import tzinfo_named
from fanfold.languages.tracecat.datetime_layouts import reader_of, writer_of
from fanfold.languages.tracecat.library.calling import function

Moment = datetime | date | str

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WINDOWS_EPOCH = datetime(1601, 1, 1, tzinfo=UTC)
_UNITS = {"s": timedelta(seconds=1), "ms": timedelta(milliseconds=1)}
_SATURDAY = 5
_SUNDAY_AFTERNOON = "2031-03-09T14:05:30Z"


def _example(source: str, gives: Any) -> Example:
    return Example(source, gives, given=_SUNDAY_AFTERNOON)


def _datetime(moment: Moment) -> datetime:
    if isinstance(moment, str):
        try:
            return datetime.fromisoformat(moment)
        except ValueError:
            raise ItemError(f"`{moment}` is not an ISO 8601 time such as {_SUNDAY_AFTERNOON}") from None
    return moment if isinstance(moment, datetime) else datetime.combine(moment, time())


def _aware(moment: Moment) -> datetime:
    value = _datetime(moment)
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def _unit(name: str) -> timedelta:
    if name not in _UNITS:
        raise ItemError(f"`unit` must be s or ms, not `{name}`")
    return _UNITS[name]


@function("now", Example("FN.get_year(FN.now()) > 2000", True), aliases=("wall_clock",), impure=True, beyond_json=True)
def now(as_isoformat: Any = False, timespec: str = "auto") -> datetime | str:
    """The local time, without a zone."""
    return datetime.now().isoformat(timespec=timespec) if as_isoformat else datetime.now()


@function("utcnow", Example("FN.endswith(FN.utcnow(True), '+00:00')", True), impure=True, beyond_json=True)
def utcnow(as_isoformat: Any = False, timespec: str = "auto") -> datetime | str:
    """The time in UTC."""
    return datetime.now(UTC).isoformat(timespec=timespec) if as_isoformat else datetime.now(UTC)


@function("today", Example("FN.length(str(FN.today()))", 10), impure=True, beyond_json=True)
def today() -> date:
    """The local date."""
    return date.today()


@function("datetime", Example("FN.datetime(2031, 3, 9, 14)", "2031-03-09T14:00:00"), beyond_json=True)
def from_parts(year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0) -> datetime:
    """A datetime without a zone."""
    return datetime(year, month, day, hour, minute, second)


@function("parse_datetime", Example("FN.parse_datetime('9.3.31', '%d.%m.%y')", "2031-03-09T00:00:00"), beyond_json=True)
def parse_datetime(text: str, format: str) -> datetime:
    """Reads text with Python's `strptime`."""
    return reader_of(format)(text)


@function("to_datetime", Example("FN.to_datetime(0, 'Asia/Tokyo')", "1970-01-01T09:00:00+09:00"), beyond_json=True)
def to_datetime(moment: Moment | int, zone: str | None = None) -> datetime:
    """A datetime from ISO 8601 text or from whole seconds since 1970, moved to the zone if one is given."""
    value = from_timestamp(moment) if isinstance(moment, int) else _datetime(moment)
    return set_timezone(value, zone) if zone else value


@function("from_timestamp", Example("FN.from_timestamp('1500', 'ms')", "1970-01-01T00:00:01.500000Z"), beyond_json=True)
def from_timestamp(number: float | str, unit: str = "s") -> datetime:
    """The time in UTC that many seconds (`s`) or milliseconds (`ms`) after 1970."""
    try:
        return _EPOCH + _unit(unit) * float(number)
    except OverflowError:
        raise ItemError(f"{number} {unit} after 1970 is outside the years 1 to 9999") from None


@function("format_datetime", _example("FN.format_datetime(TRIGGER, '%d/%m/%Y')", "09/03/2031"))
def format_datetime(moment: Moment, format: str) -> str:
    """Writes a time with Python's `strftime`."""
    return writer_of(format)(_datetime(moment))


@function("to_isoformat", _example("FN.to_isoformat(TRIGGER, 'minutes')", "2031-03-09T14:05+00:00"))
def to_isoformat(moment: Moment, timespec: str = "auto") -> str:
    """Writes a time with Python's `isoformat`."""
    return _datetime(moment).isoformat(timespec=timespec)


@function("to_timestamp", _example("FN.to_timestamp(TRIGGER)", 1930831530))
def to_timestamp(moment: Moment, unit: str = "s") -> int:
    """Whole seconds (`s`) or milliseconds (`ms`) since 1970. A time without a zone is in UTC."""
    return (_aware(moment) - _EPOCH) // _unit(unit)


@function("windows_filetime", Example("FN.windows_filetime('1601-01-01T00:00:01')", 10_000_000))
def windows_filetime(moment: Moment) -> int:
    """Ticks of 100 ns since 1601. A time without a zone is in UTC."""
    return (_aware(moment) - _WINDOWS_EPOCH) // timedelta(microseconds=1) * 10


@function("set_timezone", _example("FN.set_timezone(TRIGGER, 'CET')", "2031-03-09T15:05:30+01:00"), beyond_json=True)
def set_timezone(moment: Moment, zone: str) -> datetime:
    """The same instant in an IANA zone. A time without a zone is in UTC."""
    return _aware(moment).astimezone(tzinfo_named(zone))


@function("unset_timezone", _example("FN.unset_timezone(TRIGGER)", "2031-03-09T14:05:30"), beyond_json=True)
def unset_timezone(moment: Moment) -> datetime:
    """The same reading of the clock, without its zone."""
    return _datetime(moment).replace(tzinfo=None)


@function("to_time", _example("FN.to_time(TRIGGER)", "14:05:30"), beyond_json=True)
def to_time(moment: Moment) -> time:
    """The time of day."""
    return _datetime(moment).time()


@function("parse_time", Example("FN.parse_time('7:05')", "07:05:00"), beyond_json=True)
def parse_time(text: str) -> time:
    """A time of day from `HH:MM` or `HH:MM:SS`."""
    parts = text.split(":")
    if len(parts) not in (2, 3) or not all(part.strip().isdecimal() for part in parts):
        raise ItemError(f"`{text}` is not a time such as 09:30 or 09:30:15")
    hour, minute, second, *_ = *map(int, parts), 0
    return time(hour, minute, second)


def _part(name: str, gives: int) -> None:
    @function(f"get_{name}", _example(f"FN.get_{name}(TRIGGER)", gives), doc=f"The {name}, as a number.")
    def get(moment: Moment) -> int:
        return int(getattr(_datetime(moment), name))


_part("year", 2031)
_part("day", 9)
_part("hour", 14)
_part("minute", 5)
_part("second", 30)


@function("get_month", _example("FN.get_month(TRIGGER, 'short')", "Mar"))
def get_month(moment: Moment, format: str = "number") -> int | str:
    """The month from 1 to 12, or its English name, `full` or `short`."""
    month = _datetime(moment).month
    return _named(month, MONTHS[month - 1], format)


@function("get_day_of_week", _example("FN.get_day_of_week(TRIGGER, 'full')", "Sunday"))
def get_day_of_week(moment: Moment, format: str = "number") -> int | str:
    """The day of the week, with 0 for Monday, or its English name, `full` or `short`."""
    day = _datetime(moment).weekday()
    return _named(day, WEEKDAYS[day], format)


def _named(number: int, name: str, format: str) -> int | str:
    forms: dict[str, int | str] = {"number": number, "full": name, "short": name[:3]}
    if format not in forms:
        raise ItemError(f"`format` must be one of {', '.join(forms)}, not `{format}`")
    return forms[format]


def _duration(unit: str, one_and_a_half: str) -> None:
    length = timedelta(**{unit: 1})
    later = f"FN.to_datetime(TRIGGER) + FN.{unit}(3)"

    @function(unit, Example(f"FN.{unit}(1.5)", one_and_a_half), doc=f"That many {unit}.", beyond_json=True)
    def duration(count: float) -> timedelta:
        return length * count

    doc = f"The {unit} from `start` to `end`, with their fraction."

    @function(f"{unit}_between", _example(f"FN.{unit}_between(TRIGGER, {later})", 3.0), doc=doc)
    def between(start: Moment, end: Moment) -> float:
        first, last = _datetime(start), _datetime(end)
        if (first.tzinfo is None) != (last.tzinfo is None):
            raise ItemError("only one of the times has a zone")
        return ((last.astimezone(UTC) if last.tzinfo else last) - first) / length


_duration("seconds", "PT1.5S")
_duration("minutes", "PT1M30S")
_duration("hours", "PT1H30M")
_duration("days", "P1DT12H")
_duration("weeks", "P10DT12H")


@function("is_working_hours", _example("FN.is_working_hours(TRIGGER, '09:00', '17:00', True)", True))
def is_working_hours(
    moment: Moment, start: str, end: str, include_weekends: Any = False, zone: str | None = None
) -> bool:
    """Whether the time is on a weekday and within the bounds, which are inclusive and may span midnight."""
    local, opens, closes = to_datetime(moment, zone), parse_time(start), parse_time(end)
    if local.weekday() >= _SATURDAY and not include_weekends:
        return False
    return opens <= local.time() <= closes if opens <= closes else not closes < local.time() < opens
