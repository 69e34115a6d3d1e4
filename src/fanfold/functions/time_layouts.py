"""Timestamps written and read by a layout: Go's reference time (`2006-01-02`) or `%` codes (`%Y-%m-%d`).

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

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.functions.memos import Memo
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
    [{fields}] = found.groups()
    try:
        east, place = {zone}
        seconds = {seconds}
    except ValueError:
        raise ItemError(f"there is no such time as `{{text[:80]}}`") from None
    if fraction:
        return Timestamp(seconds * SECOND + int(fraction.lstrip(".,")[:9].ljust(9, "0")), place)
    return Timestamp(seconds * SECOND, place)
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


class _Token(Struct, frozen=True):
    source: str
    """A Python string literal that writes it."""
    pattern: str
    """It never gives back what it has matched, so no text makes a layout backtrack."""
    field: str = ""
    """Empty for literal text."""


def _computed(code: str, pattern: str, field: str) -> _Token:
    return _Token(f'f"{{{code}}}"', pattern, field)


def _literal(text: str) -> _Token:
    return _Token(ascii(text), re.sub(r"(\\ )+", " ++", re.escape(text)))


def _number(field: str, padding: str) -> _Token:
    code, width = _NUMBERS[field]
    if (padding, width) == ("0", 2):
        code = f"TWO_DIGITS[{code}]"
    elif padding:
        code = f"str({code}).{'zfill' if padding == '0' else 'rjust'}({width})"
    return _computed(code, rf"\d{{{width}}}" if padding == "0" else rf" {{0,{width - 1}}}\d{{1,{width}}}+", field)


def _offset(layout: str) -> _Token:
    separator, parts, has_z = ":" * (":" in layout), len(layout.replace(":", "")) // 2, layout[0] == "Z"
    code = f"offset_text(offset, '{separator}', {parts})" + " if offset else 'Z'" * has_z
    return _computed(code, "Z|" * has_z + "[-+]" + separator.join([r"\d\d"] * parts), "offset")


def _fraction(layout: str) -> _Token:
    digits = len(layout) - 1
    code = f"'{layout[0]}' + str(moment.nanoseconds % SECOND).zfill(9)[:{digits}]"
    if layout[1] == "9":
        return _computed(f"({code}).rstrip('0').rstrip('.,')", r"(?>[.,]\d+|)", "fraction")
    return _computed(code, rf"[.,]\d{{{digits}}}", "fraction")


_NUMBERS = {
    "year": ("date.tm_year", 4),
    "short_year": ("date.tm_year % 100", 2),
    "month": ("date.tm_mon", 2),
    "day": ("date.tm_mday", 2),
    "day_of_year": ("date.tm_yday", 3),
    "hour": ("clock // 3600", 2),
    "hour_of_12": ("clock // 3600 % 12 or 12", 2),
    "minute": ("clock // 60 % 60", 2),
    "second": ("clock % 60", 2),
}
_NAMES = {
    "January": ("month", MONTHS, "MONTHS[date.tm_mon - 1]"),
    "Jan": ("month", [name[:3] for name in MONTHS], "MONTHS[date.tm_mon - 1][:3]"),
    "Monday": ("unread", WEEKDAYS, "WEEKDAYS[date.tm_wday]"),
    "Mon": ("unread", [name[:3] for name in WEEKDAYS], "WEEKDAYS[date.tm_wday][:3]"),
    "PM": ("half", ["AM", "PM"], "'AM' if clock < 43200 else 'PM'"),
    "pm": ("half", ["am", "pm"], "'am' if clock < 43200 else 'pm'"),
}
_GO_NUMBERS = {
    "2006": "year",
    "06": "short_year",
    "01": "month",
    "1": "month",
    "02": "day",
    "_2": "day",
    "2": "day",
    "002": "day_of_year",
    "__2": "day_of_year",
    "15": "hour",
    "03": "hour_of_12",
    "3": "hour_of_12",
    "04": "minute",
    "4": "minute",
    "05": "second",
    "5": "second",
}
_GO_TOKENS = (
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|PM|pm|2006|002|__2|_2(?!006)|0[1-6]|15|[1-5]"
    r"|[-Z]07(?::00:00|0000|:00|00)?|[.,](?:0+|9+)(?![0-9]))"
)
_PERCENT_TOKENS = {
    "Y": "2006",
    "y": "06",
    "m": "01",
    "d": "02",
    "e": "_2",
    "j": "002",
    "H": "15",
    "I": "03",
    "M": "04",
    "S": "05",
    "B": "January",
    "b": "Jan",
    "h": "Jan",
    "A": "Monday",
    "a": "Mon",
    "p": "PM",
    "P": "pm",
    "Z": "MST",
}
_PERCENT_SHORTHANDS = {
    "F": "%Y-%m-%d",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "r": "%I:%M:%S %p",
    "c": "%a %b %e %H:%M:%S %Y",
    "v": "%e-%b-%Y",
    "+": "%a %b %e %H:%M:%S %Z %Y",
    "k": "%_H",
    "l": "%_I",
    "n": "\n",
    "t": "\t",
}


def _go_token(text: str) -> _Token:
    if text in _GO_NUMBERS:
        padding = "" if len(text) == 1 else " " if text[0] == "_" else "0"
        token = _number(_GO_NUMBERS[text], padding)
        return replace(token, pattern=r"\d\d?+") if text == "15" else token
    if text in _NAMES:
        field, names, code = _NAMES[text]
        return _computed(code, f"(?i:{'|'.join(names)})", field)
    if text == "MST":
        return _computed("abbreviation or offset_text(offset, '')", r"(?>[A-Z]{3,5}|[-+]\d\d(?:\d\d)?)", "zone")
    return _fraction(text) if text[0] in ".," else _offset(text)


def _percent_tokens(layout: str) -> list[_Token]:
    tokens = []
    for text, flag, code in re.findall(r"(?s)([^%]+|%\Z)|%([-_0:]?)(.)", layout):
        if code in _PERCENT_SHORTHANDS:
            tokens += _percent_tokens(_PERCENT_SHORTHANDS[code])
        else:
            tokens.append(_literal(text) if text else _percent_token(flag, code))
    return tokens


def _percent_token(flag: str, code: str) -> _Token:
    if field := _GO_NUMBERS.get(_PERCENT_TOKENS.get(code, "")):
        padding = {"-": "", "_": " ", "0": "0"}.get(flag, " " if code == "e" else "0")
        return replace(_number(field, padding), pattern=_number(field, "").pattern)
    if code in _PERCENT_TOKENS:
        return _go_token(_PERCENT_TOKENS[code])
    if code == "z":
        return replace(_offset("-07:00" if flag else "-0700"), pattern=r"(?>Z|[-+]\d\d(?::?\d\d)?)")
    if code == "f":
        return _computed("str(moment.nanoseconds % SECOND // 1000).zfill(6)", r"\d{1,9}+", "fraction")
    if code == "s":
        return _computed("seconds", r"-?\d{1,12}+", "unix")
    if code in "CGgUuVWw":
        return _computed(f"strftime('%{code}', date)", r"\d{1,4}+", "unread")
    return _literal("%" if code == "%" else f"%{flag}{code}")


class Layout:
    def __init__(self, text: str, tokens: list[_Token], default_year: int) -> None:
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
        tokens = list(self._tokens_to_read())
        fields = [token.field for token in tokens if token.field]
        pattern = "".join([f"({token.pattern})" if token.field else token.pattern for token in tokens])
        names = {"fullmatch": re.compile(pattern, re.ASCII).fullmatch, "layout": self._text, "fraction": ""}

        part = partial(_remembered, fields, names)
        clock = f"{part(_date, self._default_year)} + {part(_minutes)} + {part(_seconds)} - east"
        seconds = "int(unix)" if "unix" in fields else clock
        return _compiled(_READER.format(fields=", ".join(fields), zone=part(_zone), seconds=seconds), names)

    def _tokens_to_read(self) -> Iterator[_Token]:
        """Seconds may always have a fraction."""
        has_fraction = any(token.field == "fraction" for token in self._tokens)
        for token in self._tokens:
            yield token
            if token.field == "second" and not has_fraction:
                yield _fraction(".9")


def _remembered(fields: list[str], names: dict[str, Any], function: Callable[..., Any], *arguments: int) -> str:
    """Code that gives the function's result for those of the fields that it takes."""
    given = [field for field in dict.fromkeys(fields) if field in function.__annotations__]

    def compute(key: Any) -> Any:
        return function(*arguments, **dict(zip(given, [key] if len(given) == 1 else key, strict=True)))

    names[function.__name__] = Memo(compute)
    return f"{function.__name__}[({', '.join(given)})]"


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


@lru_cache(256)
def go_layout(text: str) -> Layout:
    pieces = enumerate(re.split(_GO_TOKENS, text))
    return Layout(text, [_go_token(piece) if at % 2 else _literal(piece) for at, piece in pieces if piece], 0)


@lru_cache(256)
def percent_layout(text: str) -> Layout:
    return Layout(text, _percent_tokens(text), 1900)


def parse_rfc_3339(text: str) -> Timestamp:
    return go_layout("2006-01-02T15:04:05Z07:00").read(text)
