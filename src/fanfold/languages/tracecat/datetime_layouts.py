"""Speeds up `strftime` and `strptime` by compiling layouts that hold only numbers. Other layouts go to Python.

It gives exactly Python's results, which `functions.time_layouts`, with Go's rules, does not.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

_NUMBERS = {
    "Y": ("year", 4),
    "m": ("month", 2),
    "d": ("day", 2),
    "H": ("hour", 2),
    "M": ("minute", 2),
    "S": ("second", 2),
    "f": ("microsecond", 6),
}
_PATTERNS = {code: rf"(\d{{{width}}})" for code, (_, width) in _NUMBERS.items()} | {
    "H": r"([01]\d|2[0-3])",
    "z": r"(Z|[-+]\d\d:?[0-5]\d)",
}
_ISO_8601 = "%Y-%m-%dT%H:%M:%S.%f%z"
_MISSING = {"Y": "1900", "m": "01", "d": "01", "H": "00", "M": "00", "S": "00", "f": "0", "z": ""}
_CODE = "%(.?)"


@lru_cache(256)
def writer_of(layout: str) -> Callable[[datetime], str]:
    codes = re.findall(_CODE, layout)
    if not codes or not layout.isprintable() or not _NUMBERS.keys() >= set(codes):
        return lambda moment: moment.strftime(layout)
    template = re.sub(_CODE, lambda code: f"%0{_NUMBERS[code[1]][1]}d", layout)
    numbers = attrgetter(*[_NUMBERS[code][0] for code in codes])
    # Systems differ in how they pad an early year.
    return lambda moment: template % numbers(moment) if moment.year >= 1000 else moment.strftime(layout)


@lru_cache(256)
def reader_of(layout: str) -> Callable[[str], datetime]:
    """Text in which each number has its full width is rearranged for `fromisoformat`."""
    codes = re.findall(_CODE, layout)
    if not _PATTERNS.keys() >= set(codes) or len(set(codes)) < len(codes) or "%z" in layout[:-2]:
        return lambda text: datetime.strptime(text, layout)
    fullmatch = re.compile(re.sub(_CODE, lambda code: _PATTERNS[code[1]], re.escape(layout)), re.ASCII).fullmatch
    places = {code: f"{{{position}}}" for position, code in enumerate(codes)}
    arrange = re.sub(_CODE, lambda code: places.get(code[1], _MISSING[code[1]]), _ISO_8601).format

    def read(text: str) -> datetime:
        if found := fullmatch(text):
            try:
                return datetime.fromisoformat(arrange(*found.groups()))
            except ValueError:
                pass
        return datetime.strptime(text, layout)

    return read
