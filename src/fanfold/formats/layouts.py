"""Finds the delimiter and the header of a table as people save it, and refuses one that reads in two ways.

Rows above the header are left out only if they are plainly titles. Every refusal names the option that settles it.
"""

from __future__ import annotations

import io
import re
from collections import Counter
from itertools import islice

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.cells import count_column_words, header_evidence, is_empty, looks_like_units, may_hold_units
from fanfold.formats.csv import DELIMITERS, SheetOptions
from fanfold.formats.csv_rows import CsvSyntax, cut_rows

SAMPLED_LINES = 100
_MOST_TITLE_ROWS = 20
_MOST_UNPROVEN_TITLE_ROWS = 3
_COMPARED_ROWS = 20
_COMPARED_COLUMNS = 50
_WORDS_IN_A_TITLE = 3
_DECLARED_DELIMITER = r'"?sep=([^"\r\n])"?[\r\n]'


class TwoReadings(ItemError):
    """The table can be read in more than one way."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause}; {cure}", kind="input")
        self.cause = cause


class SheetLayout(Struct, frozen=True):
    """Describes how a table is laid out in its file."""

    delimiter: str
    title_rows: int = 0
    """Rows above the header."""
    width: int = 0
    """The number of cells in a row, with the empty ones that pad every row."""
    spaced: bool = False
    """A space follows each delimiter of the header, so in other rows too it is no part of the cell."""
    has_units: bool = False
    """The first row below the header looks like units, or like more names."""
    is_plain: bool = False
    """The start of the table leaves no doubt, so a reader need not wait for more of it."""


def find_layout(sample: str, usual: str, options: SheetOptions) -> SheetLayout:
    """`usual` is the delimiter that the file's name implies. Raises ItemError unless there is one way to read it."""
    declared = re.match(_DECLARED_DELIMITER, sample) if "sep=" in sample[:5] else None
    skipped = options.header_row - 1 if options.header_row else int(declared is not None)
    lines = list(islice(io.StringIO(sample, ""), skipped + SAMPLED_LINES))
    sample, goes_on = "".join(lines), len(lines) == skipped + SAMPLED_LINES
    given = options.delimiter or (declared and declared[1])
    candidates = given or [mark for mark in DELIMITERS if mark == usual or mark in sample]
    tables = [_Table(sample, delimiter, skipped, options, goes_on=goes_on) for delimiter in candidates]
    table = tables[0] if given else _likeliest(tables, usual)
    if options.header_row and skipped not in table.rows:
        raise ItemError(f"row {skipped + 1:,}, which --header-row names, is empty or past the end", kind="input")
    if not table.rows and goes_on:
        raise TwoReadings(f"the first {SAMPLED_LINES} rows are empty", "give the header's row with --header-row")
    if not table.rows:
        return SheetLayout(table.delimiter, skipped)
    is_settled = options.header_row is not None or options.no_header
    return table.layout(table.first if is_settled else _find_header(table), options)


class _Table:
    """The start of a table, as one delimiter cuts it. Rows are numbered from 0, and empty ones are left out."""

    def __init__(self, sample: str, delimiter: str, skipped: int, options: SheetOptions, *, goes_on: bool) -> None:
        self.delimiter, self._texts = delimiter, list[str]()
        self.rows: dict[int, list[str]] = {}
        for block in cut_rows([sample], CsvSyntax(delimiter, "none" if options.no_quotes else "lazy", spaced=True)):
            for number, row in enumerate(block.rows, len(self._texts)):
                if number >= skipped and not is_empty(row):
                    self.rows[number] = [cell.strip() for cell in row]
            self._texts += block.texts
            if goes_on and self.rows:
                break  # What is left is the start of a row that ends below the sample.
        self.first = next(iter(self.rows), skipped)
        self._widths = [len(row) for row in self.rows.values()] or [1]
        counts = Counter(width for width in self._widths if width > 1)
        self.width = max(counts, key=lambda width: (counts[width], width), default=1)
        self.fitting = counts[self.width]
        if self._widths[0] == 1 and (options.header_row or options.no_header or not self._is_table_below_titles()):
            self.width = 1

    def _is_table_below_titles(self) -> bool:
        has_names = any(self.filled(number) > 1 for number in islice(self.rows, _MOST_TITLE_ROWS + 1))
        return has_names and self.fitting > 1 and self._balance() > 0

    def _balance(self) -> int:
        """Gives the rows that fit, less those that do not, from the first that fits."""
        return 2 * self.fitting - len(self._widths) + self._widths.index(self.width)

    def likelihood(self) -> tuple[bool, int, int]:
        """A wrong delimiter leaves rows that do not fit, and cuts quoted cells apart."""
        fits_at_once = set(self._widths[:2]) == {self.width} and 2 * self.fitting > len(self._widths)
        return fits_at_once, self._balance(), -sum("".join(row).count('"') for row in self.rows.values())

    def text(self, number: int) -> str:
        return self._texts[number]

    def filled(self, number: int) -> int:
        return sum(map(bool, self.rows[number]))

    def below(self, number: int, end: int | None = None) -> list[list[str]]:
        rows = (row[:_COMPARED_COLUMNS] for at, row in self.rows.items() if number < at < (end or at + 1))
        return list(islice(rows, _COMPARED_ROWS))

    def evidence(self, number: int) -> int:
        return header_evidence(self.rows[number], self.below(number))

    def is_comment(self, number: int) -> bool:
        row = self.rows[number]
        return row[0].startswith("#") and (len(row) != self.width or self.width == 1) and row[0] != "#"

    def layout(self, header: int, options: SheetOptions) -> SheetLayout:
        names, below = self.rows[header], [row for number, row in self.rows.items() if number > header]
        mark = re.escape(self.delimiter)
        unquoted = re.sub('"[^"]*"', '""', self.text(header))
        spaced = len(names) > 1 and not options.no_header and not re.search(f"{mark}(?! )", unquoted)
        is_padded = all(len(row) >= self.width and not any(row[len(names) :]) for row in below if any(row[1:]))
        width = self.width if options.no_header else max(len(names), self.width * is_padded)
        if options.no_header:
            return SheetLayout(self.delimiter, header, width, is_plain=width > 1 or options.delimiter is not None)
        has_units = bool(below) and looks_like_units(below[0], below[1:_COMPARED_ROWS])
        is_sure = options.header_row is not None or (header == 0 and self.filled(0) == self.width > 1)
        is_plain = is_sure and bool(below) and len(below[0]) == width and not may_hold_units(below[0])
        return SheetLayout(self.delimiter, header, width, spaced, has_units, is_plain)


def _likeliest(tables: list[_Table], usual: str) -> _Table:
    implied = next(table for table in tables if table.delimiter == usual)
    likelihoods = {table: table.likelihood() for table in tables if table.width > 1}
    best = [table for table, likelihood in likelihoods.items() if likelihood == max(likelihoods.values())]
    if not best or (usual == "\t" and implied in best):  # Many a .csv has no commas, but a .tsv means what it says.
        return implied
    if len(best) > 1:
        choices = " or ".join(repr(table.delimiter) for table in best)
        raise TwoReadings(f"the delimiter could be {choices}", "say which with --delimiter")
    return best[0]


def _find_header(table: _Table) -> int:
    first, later = table.first, _later_header(table)
    if later is not None and _are_titles_above(table, later):
        return later
    if table.width > 1 and len(table.rows[first]) == 1:
        other = ";" if table.delimiter == "," else ","
        raise TwoReadings(
            f"row {first + 1} could be a title, or the name of one column whose cells hold {table.delimiter!r}",
            f"give the header's row with --header-row, or read one column with --delimiter {other!r}",
        )
    if later is not None:
        raise TwoReadings(f"the header could be row {first + 1} or row {later + 1}", "say which with --header-row")
    if table.evidence(first) < 0:
        raise TwoReadings(
            f"row {first + 1} looks like data, and not like the names of columns",
            f"give --no-header if it is data, or else --header-row {first + 1}",
        )
    if table.filled(first) == 1 < table.width and first + 1 not in table.rows and table.below(first):
        raise TwoReadings(f"row {first + 1} looks like a title", "give the header's row with --header-row")
    return first


def _later_header(table: _Table) -> int | None:
    """Finds a row below the first that could be the header. Of several, it is the fullest."""
    numbers = list(islice(table.rows, _MOST_TITLE_ROWS + 1))
    if table.width == 1:
        return numbers[1] if len(numbers) > 2 and _may_be_title_of_one_column(table, *numbers[:3]) else None
    found, most_filled, above = None, 0, list[list[str]]()
    for number in numbers:
        row, filled = table.rows[number], table.filled(number)
        if above and filled > 1 and filled >= most_filled and row not in above:
            is_apart = number - 1 not in table.rows
            is_fuller = filled > most_filled
            fills_gap = len(above) == 1 and any(name and not upper for upper, name in zip(above[0], row, strict=False))
            if most_filled <= 1 or (is_apart and is_fuller):
                found = number if table.evidence(number) >= 0 else found
            elif is_apart or is_fuller or fills_gap or count_column_words(row) > max(map(count_column_words, above)):
                found = number if table.evidence(number) > 0 else found
        most_filled = max(most_filled, 0 if table.is_comment(number) else filled)
        above.append(row)
    return found


def _may_be_title_of_one_column(table: _Table, first: int, second: int, third: int) -> bool:
    if table.is_comment(first) or (table.evidence(second) > 0 and table.rows[second] != table.rows[first]):
        return table.evidence(second) >= 0
    return second > first + 1 and third == second + 1 and table.evidence(second) >= 0


def _are_titles_above(table: _Table, header: int) -> bool:
    """Tells whether the rows above are plainly no part of the table."""
    if table.width == 1:
        return False
    above = [number for number in table.rows if number < header and not table.is_comment(number)]
    if not above:
        return True
    is_proven, is_apart = table.evidence(header) > 0, header - above[0] > len(above)
    most_filled = max(map(table.filled, above))
    if most_filled == 1:
        top = table.rows[above[0]]
        if count_column_words(top) and len("".join(top).split()) == 1 and not (is_proven and is_apart):
            return False
        is_few = len(above) <= _MOST_UNPROVEN_TITLE_ROWS
        return is_proven or (is_few and (is_apart or _reads_as_title(table, above[0], header)))
    # Such rows are labels with their values, unless they are a table of their own.
    is_narrow = all(len(table.rows[number]) < table.width for number in above)
    is_sparse = most_filled < table.filled(header) and most_filled <= max(2, table.filled(header) // 2)
    is_table = header_evidence(table.rows[above[0]], table.below(above[0], header)) > 0 and len(above) > 1
    return is_sparse and is_proven + is_apart + is_narrow >= 2 and not (is_table and table.filled(above[0]) > 1)


def _reads_as_title(table: _Table, number: int, header: int) -> bool:
    """The header has the words of one and the title fewer, or the title is a phrase, which a name seldom is."""
    title = table.rows[number]
    if f"{table.delimiter} " in table.text(header):
        return False
    if count_column_words(table.rows[header]) > count_column_words(title):
        return True
    return header == number + 1 and len("".join(title).split()) >= _WORDS_IN_A_TITLE and not count_column_words(title)
