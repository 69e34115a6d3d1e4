"""Tells what the cells of a row look like: names of columns, data, units or totals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

# Patterns are compiled on first use, which many tables never come to.
_KINDS = {
    "date": r"(?:19|20)\d\d(?:[-/]\d\d?)?|\d{1,4}([-/.])\d\d?\1(?:\d\d|\d{4})\b[\d\WTZ]*+|\d{4}-\d\d-\d\dT.*",
    "figure": r"[\W_]*+\d[\d\W]*+",
    "address": r"[^\s@]++@[^\s@.]++\.\S++|\w++://\S++",
}
_NO_VALUE = r"(?i)[(\[]?(?:[-?\u2013\u2014]*|n[./]?a\.?|nan|null|none|nil|blank|empty|tbd|unknown|#.*)[)\]]?"
_UNIT = (
    r"[(\[].+[)\]]|\D*[$\u20ac\u00a3\u00a5%\u00b0\u00b2\u00b3]\D*|(?i:usd|eur|gbp|chf|jpy|cny|pcs|units|days|years)"
    r"|(?:[gmslhVW]|(?i:[kmgc\u00b5][gmslvwb]|[kmg]?(?:wh|hz|pa)|min|sec|lbs?|oz|ft))(?:/\w+)?"
)
_TOTALS = (
    *("total", "totals", "grand total", "subtotal", "sum"),
    *("summe", "gesamt", "totale", "totaal", "итого", "合计", "合計"),
)
_COLUMN_WORD = (
    r"(?i)(?<![^\W_])(?:id|key|code|sku|name|surname|description|note|comment|text|value|type|kind|category|tag"
    r"|status|state|role|team|group|user|owner|customer|company|item|product|host|e-?mail|phone|url|address|city|town"
    r"|country|region|date|time|year|amount|price|qty|quantity|nom|nombre|nome|naam|navn|namn|datum)(?![^\W_])"
)
_LONGEST_JUDGED = 200
_LONGEST_NAME = 30

TOTALS_LABELS = frozenset(
    spelled(label) + end
    for label in _TOTALS
    for spelled in (str.lower, str.upper, str.title, str.capitalize)
    for end in ("", ":", " :")
)


def as_texts(row: Iterable[Any]) -> list[str]:
    """The cells of a workbook have types, and are judged as they would be in CSV."""
    return ["" if cell is None else str(cell) for cell in row]


def is_empty(row: Sequence[Any]) -> bool:
    try:
        return not "".join(row).strip()
    except TypeError:
        return is_empty(as_texts(row))


def _has_value(cell: str) -> bool:
    return not re.fullmatch(_NO_VALUE, cell)


def _kind(cell: str) -> str | None:
    """Words have none. That of a code is its letters, so that `web1` and `web22` are of one kind."""
    if len(cell) > _LONGEST_JUDGED or not re.search(r"[\d@/]", cell):
        return None
    named = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, cell)), None)
    shape, digits = re.subn(r"\d+", "0", cell)
    return named or (shape if digits else None)


def _column_kind(column: Iterable[str]) -> str | None:
    """Gives the kind of two thirds of the values, if they have one."""
    kinds = Counter(map(_kind, filter(_has_value, column)))
    return next((kind for kind, count in kinds.items() if 3 * count >= 2 * kinds.total()), None)


def _above_kinds(row: Sequence[str], below: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Gives each value of the row that stands above a column of one kind, with that kind."""
    kinds = map(_column_kind, zip_longest(*below, fillvalue=""))
    return [(cell, kind) for cell, kind in zip(row, kinds, strict=False) if kind and _has_value(cell)]


def header_evidence(row: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    """Is 1 if the row looks like the names of the columns below it, -1 if it looks like data, and else 0.

    A year or a date above figures may be either.
    """
    if not below:
        return -any(_kind(cell) in ("figure", "address") for cell in row)
    pairs = [(_kind(cell), kind) for cell, kind in _above_kinds(row, below)]
    values = sum(own == kind for own, kind in pairs)
    names = sum(own is None or (own not in _KINDS and kind in _KINDS) for own, kind in pairs)
    return -1 if values >= max(names, 1) else min(names, 1)


def count_column_words(row: Iterable[str]) -> int:
    """Counts the cells with a word that names of columns often have. Among words alone, nothing else tells a header."""
    return sum(len(cell) < _LONGEST_NAME and re.search(_COLUMN_WORD, cell) is not None for cell in row)


def may_hold_units(row: Sequence[str]) -> bool:
    words = list(filter(_has_value, row))
    return len(row) > 1 and bool(words) and (not row[0] or all(re.fullmatch(_UNIT, word) for word in words))


def looks_like_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Units stand above figures. So do the names in a second row of the header, which leaves other cells empty."""
    if not may_hold_units(row):
        return False
    words = list(filter(_has_value, row))
    above_figures = [cell for cell, kind in _above_kinds(row, below) if kind == "figure"]
    if not above_figures or any(_kind(cell) in _KINDS for cell in words):
        return False
    return words == above_figures or all(re.fullmatch(_UNIT, word) for word in words)


def looks_like_totals(row: Sequence[str]) -> bool:
    label, *others = [cell.strip() for cell in row if cell.strip()] or [""]
    if label not in TOTALS_LABELS or len(row) == 1:
        return False
    return all(
        _kind(cell) in ("figure", "date") or re.fullmatch(r"\W*\d.{0,24}", cell) for cell in filter(_has_value, others)
    )
