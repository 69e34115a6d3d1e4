"""Timestamps written and read by a layout: Go's reference time (`2006-01-02`) or `%` codes (`%Y-%m-%d`)."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from operator import itemgetter
from time import strftime, struct_time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.functions.timestamps import (
    DAY_SECONDS,
    SECOND,
    Timestamp,
    clock_seconds,
    match_rfc_3339,
    offset_text,
    parse_fraction,
    parse_offset,
)

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_RFC_3339_LAYOUTS = ("2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05.999999999Z07:00")
_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _WEEKDAY, _DAY_OF_YEAR, _IS_SUMMER, _CLOCK_FIELDS = range(10)

_Value = int | Callable[[struct_time, Timestamp], object]
"""What a token writes: the position of a field of the clock, or a function that works it out."""


class _Token(Struct, frozen=True):
    value: _Value | None
    pattern: str
    field: str = ""
    read: Callable[[str], Any] = int
    template: str = "%s"


def _literal(text: str) -> _Token:
    return _Token(None, re.sub(r"(\\ )+", " ++", re.escape(text)), template=text.replace("%", "%%"))


def _number(field: str, padding: str) -> _Token:
    value, width = _NUMBERS[field]
    pattern = rf"\d{{{width}}}" if padding == "0" else rf" {{0,{width - 1}}}\d{{1,{width}}}+"
    return _Token(value, pattern, field, template=f"%{padding.strip()}{width}d" if padding else "%d")


def _named(field: str, names: list[str], position: Callable[[struct_time], int]) -> _Token:
    lowered = [name.lower() for name in names]
    pattern = f"(?i:{'|'.join(names)})"
    return _Token(lambda clock, _: names[position(clock)], pattern, field, lambda name: lowered.index(name.lower()) + 1)


def _offset(layout: str) -> _Token:
    separator, parts, has_z = ":" * (":" in layout), len(layout.replace(":", "")) // 2, layout[0] == "Z"
    return _Token(
        lambda _, moment: "Z" if has_z and not moment.offset else offset_text(moment.offset, separator, parts),
        "Z|" * has_z + "[-+]" + separator.join([r"\d\d"] * parts),
        "offset",
        parse_offset,
    )


def _fraction(layout: str) -> _Token:
    def write(_: struct_time, moment: Timestamp) -> str:
        text = f"{layout[0]}{moment.nanoseconds % SECOND:09}"[: len(layout)]
        return text.rstrip("0").rstrip(".,") if layout[1] == "9" else text

    pattern = r"(?:[.,]\d++)?" if layout[1] == "9" else rf"[.,]\d{{{len(layout) - 1}}}"
    return _Token(write, pattern, "fraction", lambda text: parse_fraction(text[1:]))


_NUMBERS: dict[str, tuple[_Value, int]] = {
    "year": (_YEAR, 4),
    "short_year": (lambda clock, _: clock.tm_year % 100, 2),
    "month": (_MONTH, 2),
    "day": (_DAY, 2),
    "day_of_year": (_DAY_OF_YEAR, 3),
    "hour": (_HOUR, 2),
    "hour_of_12": (lambda clock, _: clock.tm_hour % 12 or 12, 2),
    "minute": (_MINUTE, 2),
    "second": (_SECOND, 2),
}
_NAMES: dict[str, tuple[str, list[str], Callable[[struct_time], int]]] = {
    "January": ("month", _MONTHS, lambda clock: clock.tm_mon - 1),
    "Jan": ("month", [name[:3] for name in _MONTHS], lambda clock: clock.tm_mon - 1),
    "Monday": ("", _WEEKDAYS, lambda clock: clock.tm_wday),
    "Mon": ("", [name[:3] for name in _WEEKDAYS], lambda clock: clock.tm_wday),
    "PM": ("half", ["AM", "PM"], lambda clock: clock.tm_hour // 12),
    "pm": ("half", ["am", "pm"], lambda clock: clock.tm_hour // 12),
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
        return _named(*_NAMES[text])
    if text == "MST":
        pattern = r"[A-Z]{3,5}|[-+]\d\d(?:\d\d)?"
        return _Token(lambda _, moment: moment.abbreviation or offset_text(moment.offset, ""), pattern, "zone", str)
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
        return replace(_offset("-07:00" if flag else "-0700"), pattern=r"Z|[-+]\d\d(?::?\d\d)?")
    if code == "f":
        return _Token(
            lambda _, moment: f"{moment.nanoseconds % SECOND // 1000:06}", r"\d{1,9}", "fraction", parse_fraction
        )
    if code == "s":
        return _Token(lambda _, moment: str(moment.nanoseconds // SECOND), r"-?\d{1,12}", "unix")
    if code in "CGgUuVWw":
        return _Token(lambda clock, _: strftime("%" + code, clock), r"\d{1,4}")
    return _literal("%" if code == "%" else f"%{flag}{code}")


class Layout:
    def __init__(self, text: str, tokens: list[_Token], *, is_rfc_3339: bool = False, year: int = 0) -> None:
        """`year` is that of a text which names none."""
        self._year = year
        self._text, self._tokens, self._is_rfc_3339 = text, tokens, is_rfc_3339
        self._template = "".join(token.template for token in tokens)
        values = [token.value for token in tokens if token.value is not None]
        self._computed = [value for value in values if callable(value)]
        positions = [_CLOCK_FIELDS + self._computed.index(value) if callable(value) else value for value in values]
        self._pick = itemgetter(*positions) if positions else itemgetter(slice(0))

    def write(self, moment: Timestamp) -> str:
        clock = moment.clock()
        values: tuple[object, ...] = clock
        for compute in self._computed:
            values += (compute(clock, moment),)
        text: str = self._template % self._pick(values)
        return text

    def read(self, text: str) -> Timestamp:
        """Without a zone in the text, it is in UTC."""
        if self._is_rfc_3339 and (moment := match_rfc_3339(text)):
            return moment
        tokens, pattern = self._reader
        found = pattern.fullmatch(text)
        if found is None:
            raise ItemError(f"`{text[:80]}` does not fit the layout `{self._text}`")
        parts = zip(tokens, found.groups(), strict=True)
        fields = {token.field: token.read(part) for token, part in parts if token.field and part}
        return _assemble(fields, self._year)

    @cached_property
    def _reader(self) -> tuple[list[_Token], re.Pattern[str]]:
        """Seconds may always have a fraction."""
        tokens = []
        for token in self._tokens:
            tokens.append(token)
            if token.field == "second" and all(other.field != "fraction" for other in self._tokens):
                tokens.append(_fraction(".9"))
        return tokens, re.compile("".join(f"((?>{token.pattern}))" for token in tokens), re.ASCII)


def _assemble(fields: dict[str, Any], default_year: int) -> Timestamp:
    year, hour = fields.get("year", default_year), fields.get("hour", fields.get("hour_of_12", 0))
    if "short_year" in fields:
        year = fields["short_year"] + (1900 if fields["short_year"] >= 69 else 2000)
    if fields.get("hour_of_12", 0) > 12 or not 1 <= fields.get("day_of_year", 1) <= 366:
        raise ItemError("the hour or the day of the year is out of range")
    if "half" in fields and hour <= 12:
        hour = hour % 12 + 12 * (fields["half"] - 1)
    date = fields.get("month", 1), fields.get("day", 1)
    seconds = clock_seconds(year, *date, hour, fields.get("minute", 0), fields.get("second", 0))
    if date == (1, 1):
        seconds += (fields.get("day_of_year", 1) - 1) * DAY_SECONDS
    zone = fields.get("zone", "")
    offset = fields.get("offset", parse_offset(zone) if zone.startswith(("+", "-")) else 0)
    nanoseconds = fields.get("unix", seconds - offset) * SECOND + fields.get("fraction", 0)
    return Timestamp(nanoseconds, offset, zone or ("" if offset else "UTC"))


@lru_cache(256)
def go_layout(text: str) -> Layout:
    pieces = enumerate(re.split(_GO_TOKENS, text))
    tokens = [_go_token(piece) if position % 2 else _literal(piece) for position, piece in pieces if piece]
    return Layout(text, tokens, is_rfc_3339=text in _RFC_3339_LAYOUTS)


@lru_cache(256)
def percent_layout(text: str) -> Layout:
    return Layout(text, _percent_tokens(text), year=1900)
