"""Moments in time, to the nanosecond and in any year, and the calendar. `datetime` stops at microseconds."""

from __future__ import annotations

import re
import time
from functools import lru_cache

from fanfold.functions.memos import Memo
from fanfold.functions.zones import DAY_SECONDS, UTC, Zone, offset_text, zone_named

SECOND = 10**9
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
TWO_DIGITS = tuple([f"{number:02}" for number in range(100)])

_DAYS_IN_400_YEARS = 146_097
_AMOUNT = r"(\d{1,18}(?:[.,]\d+)?)"
_ISO_DURATION = "([-+]?)P(?=.)(?:#Y)?(?:#M)?(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace("#", _AMOUNT)


class Timestamp:
    __slots__ = ("nanoseconds", "zone")

    def __init__(self, nanoseconds: int, zone: Zone = UTC) -> None:
        self.nanoseconds = nanoseconds
        """Since 1970 began in UTC."""
        self.zone = zone

    @classmethod
    def in_zone(cls, nanoseconds: int, name: str = "Local") -> Timestamp:
        return cls(nanoseconds, zone_named(name))

    def plus_calendar(self, years: int, months: int, days: int) -> Timestamp:
        """The same time of day. A day past the end of its month runs on into the next."""
        seconds, rule = self.nanoseconds // SECOND, self.zone.rule
        offset = rule(seconds)[0]
        today = (seconds + offset) // DAY_SECONDS
        year, month, day = date_of(today)[:3]
        shift = (day_number(year + years, month + months, day + days) - today) * DAY_SECONDS
        return Timestamp(self.nanoseconds + (shift + offset - rule(seconds + shift)[0]) * SECOND, self.zone)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timestamp) and self.nanoseconds == other.nanoseconds

    def __hash__(self) -> int:
        return hash(self.nanoseconds)

    def __json__(self) -> str:
        """RFC 3339, without trailing zeros in the fraction."""
        seconds, part = divmod(self.nanoseconds, SECOND)
        offset = self.zone.rule(seconds)[0]
        day, clock = divmod(seconds + offset, DAY_SECONDS)
        return (
            f"{_DATE_TEXTS[day]}T{TWO_DIGITS[clock // 3600]}:{TWO_DIGITS[clock // 60 % 60]}:{TWO_DIGITS[clock % 60]}"
            f"{f'.{part:09}'.rstrip('0') if part else ''}{offset_text(offset, ':') if offset else 'Z'}"
        )


@lru_cache(1024)
def date_of(day: int) -> time.struct_time:
    """The date that many days after 1970 began. The calendar repeats, so the system's serves for any year."""
    cycles, day = divmod(day, _DAYS_IN_400_YEARS)
    year, *rest = time.gmtime(day * DAY_SECONDS)
    return time.struct_time((year + 400 * cycles, *rest))


_DATE_TEXTS = Memo[int, str](lambda day: "{:04}-{:02}-{:02}".format(*date_of(day)))


def day_number(year: int, month: int, day: int) -> int:
    """Days since 1970. Counting years from March puts the leap day last."""
    year, month = divmod(year * 12 + month - 3, 12)
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469


def parse_iso_duration(text: str) -> list[float]:
    """Years, months, weeks, days, hours, minutes and seconds."""
    found = re.fullmatch(_ISO_DURATION, text, re.ASCII)
    if found is None:
        raise ValueError(f"`{text[:80]}` is not an ISO 8601 duration such as P1DT2H")
    sign, *amounts = found.groups("0")
    return [float(sign + amount.replace(",", ".")) for amount in amounts]
