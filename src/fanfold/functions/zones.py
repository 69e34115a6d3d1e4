"""Time zones: what a place's clocks show at each moment."""

from __future__ import annotations

import time
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from fanfold.base.errors import ItemError
from fanfold.functions.memos import Memo

if TYPE_CHECKING:
    from datetime import tzinfo

DAY_SECONDS = 86_400
ZoneRule = tuple[int, str]
"""Seconds east of UTC, and an abbreviation, which may be empty."""

_EARLIEST, _LATEST = -62_135_000_000, 253_402_000_000  # Within the years that `datetime` has.


class Zone:
    def rule(self, seconds: int) -> ZoneRule:
        """The rule that holds at that Unix time."""
        raise NotImplementedError


class FixedZone(Zone):
    def __init__(self, offset: int, abbreviation: str = "") -> None:
        self._rule = offset, abbreviation or ("" if offset else "UTC")

    def rule(self, seconds: int) -> ZoneRule:
        return self._rule


class _LocalZone(Zone):
    def rule(self, seconds: int) -> ZoneRule:
        local = time.localtime(min(max(seconds, _EARLIEST), _LATEST))
        return local.tm_gmtoff, local.tm_zone


class _NamedZone(Zone):
    def __init__(self, name: str) -> None:
        self._name, self._rules, self._rules_of_days = name, tzinfo_named(name), Memo(self._rule_all_day)

    def __reduce__(self) -> tuple[object, ...]:
        return zone_named, (self._name,)

    def rule(self, seconds: int) -> ZoneRule:
        return self._rules_of_days[seconds // DAY_SECONDS] or self._rule_at(seconds)

    def _rule_all_day(self, day: int) -> ZoneRule | None:
        """None on a day when the clocks change. No zone changes them and back within a day."""
        first = self._rule_at(day * DAY_SECONDS)
        return first if first == self._rule_at((day + 1) * DAY_SECONDS - 1) else None

    def _rule_at(self, seconds: int) -> ZoneRule:
        from datetime import datetime

        there = datetime.fromtimestamp(min(max(seconds, _EARLIEST), _LATEST), self._rules)
        offset = there.utcoffset()
        return int(offset.total_seconds()) if offset else 0, there.tzname() or ""


UTC, LOCAL = FixedZone(0), _LocalZone()


@cache
def zone_named(name: str) -> Zone:
    """An IANA name, or `Local`."""
    return UTC if name in ("UTC", "") else LOCAL if name == "Local" else _NamedZone(name)


@cache
def tzinfo_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ItemError(f"unknown time zone `{name}`; use a name such as UTC or Europe/Paris") from None


@lru_cache(256)
def offset_text(offset: int, separator: str, parts: int = 2) -> str:
    size = abs(offset)
    return "+-"[offset < 0] + separator.join([f"{n:02}" for n in (size // 3600, size // 60 % 60, size % 60)[:parts]])


def parse_offset(text: str) -> int:
    """Of `Z`, `+05`, `-0530` or `+05:30`."""
    digits = text[1:].replace(":", "").ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if hours > 24 or minutes > 60:
        raise ItemError(f"`{text}` is not an offset from UTC")
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if text[0] == "-" else 1)
