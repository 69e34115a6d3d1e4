"""The parts of a layout of times, spelled as Go's reference time (`2006-01-02`) or as `%` codes (`%Y-%m-%d`)."""

from __future__ import annotations

import re

from msgspec import Struct
from msgspec.structs import replace

from fanfold.functions.timestamps import MONTHS, WEEKDAYS


class Token(Struct, frozen=True):
    source: str
    """A Python string literal that writes it, from the names that `time_layouts` gives."""
    pattern: str
    """It never gives back what it has matched, so no text makes a layout backtrack."""
    field: str = ""
    """Empty for literal text."""


def _computed(code: str, pattern: str, field: str) -> Token:
    return Token(f'f"{{{code}}}"', pattern, field)


def _literal(text: str) -> Token:
    return Token(ascii(text), re.sub(r"(\\ )+", " ++", re.escape(text)))


def _number(field: str, padding: str) -> Token:
    code, width = _NUMBERS[field]
    if (padding, width) == ("0", 2):
        code = f"TWO_DIGITS[{code}]"
    elif padding:
        code = f"str({code}).{'zfill' if padding == '0' else 'rjust'}({width})"
    return _computed(code, rf"\d{{{width}}}" if padding == "0" else rf" {{0,{width - 1}}}\d{{1,{width}}}+", field)


def _offset(layout: str) -> Token:
    separator, parts, has_z = ":" * (":" in layout), len(layout.replace(":", "")) // 2, layout[0] == "Z"
    code = f"offset_text(offset, '{separator}', {parts})" + " if offset else 'Z'" * has_z
    pattern = "[-+]" + separator.join([r"\d\d"] * parts)
    return _computed(code, f"(?:Z|{pattern})" if has_z else pattern, "offset")


def _fraction(layout: str) -> Token:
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


def go_tokens(layout: str) -> list[Token]:
    pieces = enumerate(re.split(_GO_TOKENS, layout))
    return [_go_token(piece) if position % 2 else _literal(piece) for position, piece in pieces if piece]


def _go_token(text: str) -> Token:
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


def percent_tokens(layout: str) -> list[Token]:
    tokens = []
    for text, flag, code in re.findall(r"(?s)([^%]+|%\Z)|%([-_0:]?)(.)", layout):
        if code in _PERCENT_SHORTHANDS:
            tokens += percent_tokens(_PERCENT_SHORTHANDS[code])
        else:
            tokens.append(_literal(text) if text else _percent_token(flag, code))
    return tokens


def _percent_token(flag: str, code: str) -> Token:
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


OPTIONAL_FRACTION = _fraction(".9")
