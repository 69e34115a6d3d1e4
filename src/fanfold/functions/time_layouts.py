"""Timestamps written and read by a layout.

A layout is compiled once: to a function that writes it with one f-string, and one that reads it with one regex.
Data repeats the parts of a time, such as its date, far more often than the whole, so those are remembered.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import groupby
from time import strftime
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.functions.memos import Memo
from fanfold.functions.time_tokens import OPTIONAL_FRACTION, Token, go_tokens, percent_tokens
from fanfold.functions.timestamps import MONTHS, SECOND, TWO_DIGITS, WEEKDAYS, Timestamp, date_of, day_number
from fanfold.functions.zones import DAY_SECONDS, FixedZone, Zone, offset_text, parse_offset

_WRITER = """
def compiled(moment, zone=None):
    seconds = moment.nanoseconds // SECOND
    offset, abbreviation = (zone or moment.zone).rule(seconds)
    day, clock = divmod(seconds + offset, DAY_SECONDS)
    return ({text})
"""
_DATE_WRITER = """
def compiled(day):
    date = date_of(day)
    return ({text})
"""
_READER = """
def compiled(text):
    if (found := fullmatch(text)) is None:
        raise ItemError(f"`{{text[:80]}}` does not fit the layout `{{layout}}`")
    [{variables}] = found.groups()
    try:
        east, found_zone = zone[{zone}]
        unix_seconds = int(unix) if unix else date[{date}] + minutes[{minutes}] + seconds[{seconds}] - east
    except ValueError:
        raise ItemError(f"there is no such time as `{{text[:80]}}`") from None
    if fraction:
        return Timestamp(unix_seconds * SECOND + int(fraction.lstrip(".,")[:9].ljust(9, "0")), found_zone)
    return Timestamp(unix_seconds * SECOND, found_zone)
"""
_CLOCK_FIELDS = ("hour", "hour_of_12", "half", "minute", "second", "fraction", "unix", "offset", "zone")
_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(MONTHS, 1)}
_NAMES_IN_SOURCE = {
    "SECOND": SECOND,
    "DAY_SECONDS": DAY_SECONDS,
    "MONTHS": MONTHS,
    "WEEKDAYS": WEEKDAYS,
    "TWO_DIGITS": TWO_DIGITS,
    "date_of": date_of,
    "offset_text": offset_text,
    "strftime": strftime,
    "ItemError": ItemError,
    "Timestamp": Timestamp,
}


class TimeLayout:
    def __init__(self, text: str, tokens: list[Token], default_year: int) -> None:
        self._text, self._tokens, self._default_year = text, tokens, default_year

    @cached_property
    def write(self) -> Callable[..., str]:
        """Takes a timestamp, and a zone if it is to be written in another than its own."""
        names, pieces = dict[str, Any](), ["''"]
        for reads_clock, tokens in groupby(self._tokens, lambda token: token.field in _CLOCK_FIELDS):
            run = list(tokens)
            text, name = " ".join([token.source for token in run]), f"dates_{len(names)}"
            if not reads_clock and any(token.field for token in run):
                names[name], text = Memo(_compiled(_DATE_WRITER.format(text=text), {})), f'f"{{{name}[day]}}"'
            pieces.append(text)
        return _compiled(_WRITER.format(text=" ".join(pieces)), names)

    @cached_property
    def read(self) -> Callable[[str], Timestamp]:
        """Without a zone in the text, it is in UTC."""
        names: dict[str, Any] = {"layout": self._text, "fraction": "", "unix": ""}
        runs = self._runs()
        pattern = "".join([f"({_pattern_of(tokens)})" for _, tokens in runs])
        names["fullmatch"] = re.compile(pattern, re.ASCII).fullmatch
        variables = [part if part in ("fraction", "unix") else f"run_{at}" for at, (part, _) in enumerate(runs)]
        keys = {}
        for part, function in (_OTHER_PARTS | {"date": partial(_date, self._default_year)}).items():
            own = [at for at, run in enumerate(runs) if run[0] == part]
            names[part] = Memo(partial(_part_from, function, [runs[at][1] for at in own]))
            keys[part] = f"({', '.join([variables[at] for at in own])})"
        return _compiled(_READER.format(variables=", ".join(variables), **keys), names)

    def _runs(self) -> list[tuple[str, list[Token]]]:
        """Stretches of tokens that are about one part of a time. Literal text goes with the part before it."""
        runs: list[tuple[str, list[Token]]] = []
        for token in self._tokens_to_read():
            before = runs[-1][0] if runs and runs[-1][0] not in ("fraction", "unix") else ""
            if (part := _PART_OF.get(token.field, before)) != before or not part:
                runs.append((part, []))
            runs[-1][1].append(token)
        return runs

    def _tokens_to_read(self) -> Iterator[Token]:
        """Seconds may always have a fraction."""
        has_fraction = any(token.field == "fraction" for token in self._tokens)
        for token in self._tokens:
            yield token
            if token.field == "second" and not has_fraction:
                yield OPTIONAL_FRACTION


def _pattern_of(tokens: list[Token], *, with_groups: bool = False) -> str:
    return "".join([f"({token.pattern})" if with_groups and token.field else token.pattern for token in tokens])


def _part_from(function: Callable[..., Any], runs: list[list[Token]], key: str | tuple[str, ...]) -> Any:
    """Calls the function with the fields in the text of each run."""
    fields: dict[str, str] = {}
    for tokens, text in zip(runs, [key] if isinstance(key, str) else key, strict=True):
        found = re.fullmatch(_pattern_of(tokens, with_groups=True), text, re.ASCII)
        assert found
        fields |= zip([token.field for token in tokens if token.field], found.groups(), strict=True)
    fields.pop("unread", None)
    return function(**fields)


def _compiled(source: str, names: dict[str, Any]) -> Callable[..., Any]:
    names |= _NAMES_IN_SOURCE
    exec(source, names)
    function: Callable[..., Any] = names["compiled"]
    return function


# The parts of a time, in seconds, from the texts of their fields. ValueError says that there is no such time.


def _date(
    default_year: int, year: str = "", short_year: str = "", month: str = "1", day: str = "1", day_of_year: str = "1"
) -> int:
    number = 1969 + (int(short_year) - 69) % 100 if short_year else int(year or default_year)
    date = number, _MONTH_NUMBERS.get(month[:3].lower()) or int(month), int(day)
    if date_of(day_number(*date))[:3] != date or date_of(day_number(number, 1, int(day_of_year))).tm_year != number:
        raise ValueError
    return (day_number(number, 1, int(day_of_year)) if date[1:] == (1, 1) else day_number(*date)) * DAY_SECONDS


def _minutes(hour: str = "", hour_of_12: str = "0", half: str = "", minute: str = "0") -> int:
    hours = int(hour or hour_of_12)
    if hours > 23 or int(hour_of_12) > 12 or int(minute) > 59:
        raise ValueError
    return (hours % 12 + 12 * (half.lower() == "pm") if half and hours <= 12 else hours) * 3600 + int(minute) * 60


def _seconds(second: str = "0") -> int:
    if int(second) > 59:
        raise ValueError
    return int(second)


def _zone(offset: str = "", zone: str = "") -> tuple[int, Zone]:
    east = parse_offset(offset or zone) if offset or zone.startswith(("+", "-")) else 0
    return east, FixedZone(east, zone)


_OTHER_PARTS: dict[str, Callable[..., Any]] = {"minutes": _minutes, "seconds": _seconds, "zone": _zone}
_PART_OF = {
    **dict.fromkeys(("year", "short_year", "month", "day", "day_of_year"), "date"),
    **dict.fromkeys(("hour", "hour_of_12", "half", "minute"), "minutes"),
    "second": "seconds",
    "offset": "zone",
    "zone": "zone",
    "fraction": "fraction",
    "unix": "unix",
}


@lru_cache(256)
def go_layout(text: str) -> TimeLayout:
    return TimeLayout(text, go_tokens(text), 0)


@lru_cache(256)
def percent_layout(text: str) -> TimeLayout:
    return TimeLayout(text, percent_tokens(text), 1900)


def parse_rfc_3339(text: str) -> Timestamp:
    return go_layout("2006-01-02T15:04:05Z07:00").read(text)
