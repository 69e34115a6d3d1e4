"""Handles tables as spreadsheets save them: finds the header and the delimiter, and escapes formulas."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress, islice
from typing import Literal

from msgspec import Struct

from fanfold.formats.csv import row_reader

_DELIMITERS = ",;\t|"
_SAMPLED_ROWS = 100
_MOST_TITLE_ROWS = 20
_FORMULA_OPENINGS = ("=", "+", "-", "@", "\t", "\r")

# Patterns are compiled on first use, which most tables never come to.
_DECLARED_DELIMITER = r'"?sep=([^"\r\n])"?[\r\n]'
_NUMBER = r"[-+](?:[0-9]++[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FIGURE = r"[\W_]*+\d[\d\W]*+"
_YEAR = r"(?:19|20)\d\d\b"
_NO_VALUE = r"(?i)[(\[]?(?:[-?\u2013\u2014]*|n[./]?a\.?|nan|null|none|nil|blank|empty|tbd|unknown|#.*)[)\]]?"
_UNIT = (
    r"[(\[].+[)\]]|\D*[$\u20ac\u00a3\u00a5%\u00b0\u00b2\u00b3]\D*|(?i:usd|eur|gbp|chf|jpy|cny|pcs|units|days|years)"
    r"|(?:[gmslhVW]|(?i:[kmgc\u00b5][gmslvwb]|[kmg]?(?:wh|hz|pa)|min|sec|lbs?|oz|ft))(?:/\w+)?"
)
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "итого", "合计", "合計"}

HeaderKind = Literal["header", "no header", "units", "two headers", "doubtful"]
"""How a table starts. The last three tell of its second row."""


class SheetLayout(Struct, frozen=True):
    """Describes how a table is laid out in its file."""

    delimiter: str
    title_rows: int
    """Rows above the header."""
    spaced: bool
    """A space follows each delimiter of the header, so in other rows too it is no part of the cell."""
    top: HeaderKind


def find_layout(sample: str, usual: str) -> SheetLayout:
    """The delimiter that makes most of the sample a table. The usual one wins a tie."""
    declared = re.match(_DECLARED_DELIMITER, sample) if "sep=" in sample[:5] else None
    candidates = declared[1] if declared else usual + _DELIMITERS.replace(usual, "")
    samples = {delimiter: _sample_rows(sample, delimiter) for delimiter in candidates}
    delimiter = max(candidates, key=lambda candidate: _tidiness(samples[candidate]))
    skipped = 1 if declared else 0
    title_rows = skipped + _count_title_rows(samples[delimiter][skipped:])
    header = next(iter(_sample_rows(sample, delimiter, spaced=False)[title_rows:]), [])
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    return SheetLayout(delimiter, title_rows, spaced, _top(samples[delimiter][title_rows:]))


def _top(rows: list[list[str]]) -> HeaderKind:
    """It shows in what the first two rows have above the columns of figures."""
    table = [list(map(str.strip, row)) for row in rows if not is_empty(row)]
    if len(table) < 3 or not len(table[0]) == len(table[1]) == len(table[2]):
        return "header"
    first, second, *below = [row for row in table if len(row) == len(table[0])]
    figures = [any(column) and all(map(_is_figure, filter(None, column))) for column in zip(*below, strict=True)]
    names, cells = list(compress(first, figures)), list(compress(second, figures))
    if names and all(map(_is_figure, names)) and not all(re.match(_YEAR, name) for name in names):
        return "no header"
    if not any(cells) or any(map(_is_figure, cells)):
        return "header"
    return _with_words_above_figures(first, second, set(cells))


def _with_words_above_figures(first: list[str], second: list[str], above_figures: set[str]) -> HeaderKind:
    words = {cell for cell in second if not re.fullmatch(_NO_VALUE, cell)}
    if all(re.fullmatch(_UNIT, word) for word in words):
        return "units" if words and words <= above_figures and len(second) > 1 else "doubtful"
    if not words >= above_figures:
        return "header"
    below_gaps = {lower for upper, lower in zip(first[1:], second[1:], strict=True) if not upper}
    return "two headers" if below_gaps & above_figures else "doubtful"  # A merged cell is saved as a name and gaps.


def _is_figure(cell: str) -> bool:
    return re.fullmatch(_FIGURE, cell) is not None


def looks_like_totals(row: Iterable[str]) -> bool:
    label, *others = [cell for cell in row if cell.strip()] or [""]
    return label.strip(" :").casefold() in _TOTALS and all(map(_is_figure, others))


def adds_up(totals: Sequence[str], table: Iterable[Iterable[str]]) -> bool:
    """Whether a figure in the table's last row is the sum of two or more above it, with either decimal mark."""
    sums = {(at, mark): 0.0 for at, cell in enumerate(totals) for mark in ".," if _amount(cell, mark)}
    count = 0
    for row in map(list, table):
        count += 1
        for at, mark in sums:
            sums[at, mark] += _amount(row[at], mark)
    return count > 2 and any(abs(found - 2 * _amount(totals[at], mark)) < 0.005 for (at, mark), found in sums.items())


def _amount(cell: str, decimal_mark: str) -> float:
    try:
        return float(re.sub(rf"[^-\d{decimal_mark}]", "", cell).replace(",", "."))
    except ValueError:
        return 0


def _sample_rows(sample: str, delimiter: str, *, spaced: bool = True) -> list[list[str]]:
    lines = io.StringIO(sample, "")
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(row_reader(lines, delimiter, lazy_quotes=True, spaced=spaced), _SAMPLED_ROWS))
    return rows


def is_empty(row: list[str]) -> bool:
    return not "".join(row).strip()


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Titles and notes of one cell do not outvote a table."""
    widths = Counter(len(row) for row in rows if not is_empty(row))
    if widths[1] <= max(3, widths.total() // 2) and widths.total() - widths[1] > 1:
        del widths[1]
    return max(widths.items(), key=lambda counted: counted[1], default=(1, 0))


def _tidiness(rows: list[list[str]]) -> tuple[int, int]:
    width, count = _usual_width(rows)
    return (count, width) if width > 1 else (0, 0)


def _count_title_rows(rows: list[list[str]]) -> int:
    """The header is the first row that is no title: one much emptier than the table, or set apart from it."""
    width, _ = _usual_width(rows)
    filled = [sum(1 for cell in row if cell.strip()) for row in rows]
    fullest = max((count for row, count in zip(rows, filled, strict=True) if len(row) == width), default=0)
    for number, count in enumerate(filled[:_MOST_TITLE_ROWS]):
        below = filled[number + 1 : _MOST_TITLE_ROWS]
        has_index = count == fullest - 1 and rows[number][:1] == [""]  # Data frames leave their first column unnamed.
        sparse = (count == 1 or 2 * count <= fullest) and not has_index
        apart = 0 in below[:5] and any(below[below.index(0) :]) and max(below[: below.index(0)], default=0) < fullest
        if count and (count >= fullest or not (sparse or apart)):
            return number
    return 0


def column_names(header: list[str]) -> list[str]:
    """Gives the header's names, less the empty ones at the end. A repeated or missing name is numbered."""
    visible = [name.strip() for name in header]
    while visible and not visible[-1]:
        visible.pop()
    names: dict[str, None] = {}
    reserved, copies = set(visible), Counter[str]()
    for position, written in enumerate(visible, 1):
        name = written or f"column_{position}"
        while name in names or (name != written and name in reserved):
            copies[written] += 1
            name = f"{written or 'column'}_{copies[written] + 1}"
        names[name] = None
    return list(names)


def defused(cells: list[str]) -> list[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not re.search(r"\0[-=+@\t\r]", "\0".join(["", *cells])):
        return cells
    return [f"'{c}" if c.startswith(_FORMULA_OPENINGS) and not re.fullmatch(_NUMBER, c) else c for c in cells]
