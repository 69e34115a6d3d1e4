"""Moments in time, to the nanosecond and with an offset. `datetime` stops at microseconds."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from fanfold.base.errors import ItemError

if TYPE_CHECKING:
    from datetime import datetime, tzinfo

SECOND = 10**9
DAY_SECONDS = 86_400
_RFC_3339 = r"(\d{4}-\d\d-\d\d)T(\d\d):(\d\d:\d\d)(?:[.,](\d+))?(Z|[-+]\d\d:\d\d)"
_DATE_AND_TIME = "%04d-%02d-%02dT%02d:%02d:%02d"
_AMOUNT = r"(\d{1,18}(?:[.,]\d+)?)"
_ISO_DURATION = "([-+]?)P(?=.)(?:#Y)?(?:#M)?(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace("#", _AMOUNT)


class Timestamp:
    __slots__ = ("abbreviation", "nanoseconds", "offset", "zone")

    def __init__(self, nanoseconds: int, offset: int = 0, abbreviation: str = "UTC", zone: str | None = None) -> None:
        self.nanoseconds = nanoseconds
        """Since 1970 began in UTC."""
        self.offset = offset
        """Seconds east of UTC."""
        self.abbreviation, self.zone = abbreviation, zone

    @classmethod
    def in_zone(cls, nanoseconds: int, zone: str = "Local") -> Timestamp:
        if zone in ("UTC", ""):
            return cls(nanoseconds)
        if zone == "Local":
            local = time.localtime(nanoseconds // SECOND)
            return cls(nanoseconds, local.tm_gmtoff, local.tm_zone, zone)
        read_clock, rules = _clock_in(zone)
        there = read_clock(nanoseconds // SECOND, rules)
        offset = rules.utcoffset(there)
        return cls(nanoseconds, int(offset.total_seconds()) if offset else 0, rules.tzname(there) or "", zone)

    def at(self, nanoseconds: int) -> Timestamp:
        """Another moment in the same zone."""
        if self.zone:
            return Timestamp.in_zone(nanoseconds, self.zone)
        return Timestamp(nanoseconds, self.offset, self.abbreviation)

    def clock(self) -> time.struct_time:
        """What a calendar and clock show in its zone."""
        return time.gmtime(self.nanoseconds // SECOND + self.offset)

    def plus_calendar(self, years: int, months: int, days: int) -> Timestamp:
        """The same time of day. A day past the end of its month runs on into the next."""
        year, month, day = self.clock()[:3]
        shift = _day_number(year + years, month + months, day + days) - _day_number(year, month, day)
        moved = self.at(self.nanoseconds + shift * DAY_SECONDS * SECOND)
        return self.at(moved.nanoseconds + (self.offset - moved.offset) * SECOND)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timestamp) and self.nanoseconds == other.nanoseconds

    def __hash__(self) -> int:
        return hash(self.nanoseconds)

    def __json__(self) -> str:
        """RFC 3339, without trailing zeros in the fraction."""
        fraction = f".{self.nanoseconds % SECOND:09}".rstrip("0").rstrip(".")
        zone = offset_text(self.offset, ":") if self.offset else "Z"
        return _DATE_AND_TIME % self.clock()[:6] + fraction + zone


@cache
def find_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ItemError(f"unknown time zone `{name}`; use a name such as UTC or Europe/Paris") from None


@cache
def _clock_in(zone: str) -> tuple[Callable[[int, tzinfo], datetime], tzinfo]:
    from datetime import datetime

    return datetime.fromtimestamp, find_zone(zone)


@lru_cache(256)
def offset_text(offset: int, separator: str, parts: int = 2) -> str:
    size = abs(offset)
    return "+-"[offset < 0] + separator.join([f"{n:02}" for n in (size // 3600, size // 60 % 60, size % 60)[:parts]])


@lru_cache(256)
def parse_offset(text: str) -> int:
    """Of `Z`, `+05`, `-0530` or `+05:30`."""
    digits = text[1:].replace(":", "").ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if hours > 24 or minutes > 60:
        raise ItemError(f"`{text}` is not an offset from UTC")
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if text[0] == "-" else 1)


def parse_fraction(digits: str) -> int:
    return int(digits[:9].ljust(9, "0"))


def _day_number(year: int, month: int, day: int) -> int:
    """Days since 1970. Counting years from March puts the leap day last."""
    year, month = divmod(year * 12 + month - 3, 12)
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469


def clock_seconds(year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0) -> int:
    """Unix time of that reading of a clock in UTC, which must be a real one."""
    seconds = _day_number(year, month, day) * DAY_SECONDS + hour * 3600 + minute * 60 + second
    if time.gmtime(seconds)[:6] != (year, month, day, hour, minute, second):
        raise ItemError(f"there is no such time as {year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
    return seconds


# Data repeats the parts of a timestamp far more often than the whole.
@lru_cache(4096)
def _date_seconds(date: str) -> int:
    return clock_seconds(*map(int, date.split("-")))


@cache
def _hour_seconds(hour: str) -> int:
    return clock_seconds(1970, 1, 1, int(hour))


@cache
def _minute_seconds(minute_and_second: str) -> int:
    return clock_seconds(1970, 1, 1, 0, *map(int, minute_and_second.split(":")))


@cache
def _rfc_3339() -> re.Pattern[str]:
    return re.compile(_RFC_3339, re.ASCII)


def match_rfc_3339(text: str) -> Timestamp | None:
    """None if the text has another form."""
    found = _rfc_3339().fullmatch(text)
    if found is None:
        return None
    date, hour, rest, fraction, zone = found.groups()
    offset = parse_offset(zone)
    try:
        seconds = _date_seconds(date) + _hour_seconds(hour) + _minute_seconds(rest) - offset
    except ItemError:
        raise ItemError(f"there is no such time as {date} {hour}:{rest}") from None
    return Timestamp(seconds * SECOND + (parse_fraction(fraction) if fraction else 0), offset, "" if offset else "UTC")


def parse_rfc_3339(text: str) -> Timestamp:
    if moment := match_rfc_3339(text):
        return moment
    raise ItemError(f"`{text[:80]}` is not a timestamp such as 2024-03-05T07:08:09Z")


def parse_iso_duration(text: str) -> list[float]:
    """Years, months, weeks, days, hours, minutes and seconds."""
    found = re.fullmatch(_ISO_DURATION, text, re.ASCII)
    if found is None:
        raise ItemError(f"`{text[:80]}` is not an ISO 8601 duration such as P1DT2H")
    sign, *amounts = found.groups("0")
    return [float(sign + amount.replace(",", ".")) for amount in amounts]
