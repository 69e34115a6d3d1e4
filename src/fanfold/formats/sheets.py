"""Tables as spreadsheets save and open them: where the header is, what parts the cells, and what a cell may hold."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from fanfold.formats.csv import row_reader

_DELIMITERS = ",;\t|"
_SAMPLED_ROWS = 100
_MOST_TITLE_ROWS = 20
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[\r\n]')
_NUMBER = re.compile(r"[-+](?:[0-9]++[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FORMULA_OPENINGS = ("=", "+", "-", "@", "\t", "\r")


class Layout(Struct, frozen=True):
    delimiter: str
    title_rows: int = 0
    """Rows above the header."""
    spaced: bool = False
    """A space follows each delimiter of the header, so in other rows too it is no part of the cell."""


def find_layout(sample: str, usual: str) -> Layout:
    """The delimiter that makes most of the sample a table. The usual one wins a tie."""
    declared = _DECLARED_DELIMITER.match(sample)
    candidates = declared[1] if declared else usual + _DELIMITERS.replace(usual, "")
    samples = {delimiter: _sample_rows(sample, delimiter) for delimiter in candidates}
    delimiter = max(candidates, key=lambda candidate: _tidiness(samples[candidate]))
    skipped = 1 if declared else 0
    title_rows = skipped + _count_title_rows(samples[delimiter][skipped:])
    header = next(iter(_sample_rows(sample, delimiter, spaced=False)[title_rows:]), [])
    return Layout(delimiter, title_rows, len(header) > 1 and all(name.startswith(" ") for name in header[1:]))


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
    """As they look, without the empty ones at the end. A repeated or missing name is numbered, so no cell is lost."""
    visible = [name.strip() for name in header]
    while visible and not visible[-1]:
        visible.pop()
    names: dict[str, None] = {}
    for position, written in enumerate(visible, 1):
        name, copy = written or f"column_{position}", 1
        while name in names or (name != written and name in visible):
            name = f"{written or 'column'}_{(copy := copy + 1)}"
        names[name] = None
    return list(names)


def defuse(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return f"'{text}" if text.startswith(_FORMULA_OPENINGS) and not _NUMBER.fullmatch(text) else text
