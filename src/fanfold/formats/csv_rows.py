"""Cuts CSV text into rows, and keeps the text of each.

A quote that is left open would swallow the lines below it. Only its own line is bad: the others are read again.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError

if TYPE_CHECKING:
    from _csv import Reader

NEVER_CLOSED = "a quote is never closed"
_TEXT_AFTER_QUOTE = "text follows a closing quote"
_ACROSS_ROWS = "a quote opens a cell that would take in the rows below"
_STRAY_QUOTE = "it has a stray quote, which may close that of a row above"


class CsvSyntax(Struct, frozen=True):
    """Says how cells are written."""

    delimiter: str = ","
    quotes: Literal["strict", "lazy", "none"] = "strict"
    """Lazy quotes are text wherever they do not enclose a cell."""
    spaced: bool = False
    """Spaces after a delimiter are no part of the cell."""
    seldom_quoted: bool = False
    """Quotes around what look like whole rows are more likely stray ones than those of one cell."""


class BadRow(list[str]):
    """Stands for a row that cannot be read, such as one whose quotes are wrong. It has no cells."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


class RowBlock(Struct):
    """Rows, and the text of each. A blank line is a row of no cells."""

    rows: list[list[str]] = []
    texts: list[str] = []
    offset: int | None = None
    """The byte at which cutting can start again to give this block and those after it, if that is known."""

    def __getitem__(self, part: slice) -> RowBlock:
        return RowBlock(self.rows[part], self.texts[part])


def row_reader(lines: Iterable[str], syntax: CsvSyntax, *, strict: bool = True) -> Reader:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    quote = None if syntax.quotes == "none" else '"'
    return csv.reader(lines, delimiter=syntax.delimiter, quotechar=quote, strict=strict, skipinitialspace=syntax.spaced)


def check_delimiter(delimiter: str) -> None:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ItemError(f"a CSV delimiter is one character, and no quote or line break; found {delimiter!r}")


def check_row_size(size: int, what: str) -> None:
    if size > limits.ROW_CHARACTERS:
        raise ItemError(f"{what} is over the row size limit of {limits.ROW_CHARACTERS:,} characters", kind="input")


def cut_rows(
    texts: Iterable[str], syntax: CsvSyntax, width: int = 0, *, above: int = 0, offset: int | None = None
) -> Iterator[RowBlock]:
    """Each text is whole lines. `width` is the table's number of columns, by default that of its first row.

    `above` is how many rows precede the texts. Given their `offset` in UTF-8, each block says its own.
    """
    cutter, end = _Cutter(syntax, width, above), offset or 0
    lines: list[str] = []
    size = open_size = 0
    for text in texts:
        lines += io.StringIO(text, "").readlines()
        size += len(text)
        end += 0 if offset is None else _bytes_in(text)
        if open_size > limits.BLOCK_BYTES and size <= min(2 * open_size, limits.ROW_CHARACTERS):
            continue  # Reading a long open row again for each text would take quadratic time.
        block, lines = cutter.cut(lines, is_last=False)
        if offset is not None:
            block.offset, offset = offset, end - sum(map(_bytes_in, lines))
        yield block
        size = open_size = sum(map(len, lines))
        check_row_size(size, f"row {cutter.count + 1:,}")
    if lines:
        yield cutter.cut(lines, is_last=True)[0]


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


class _Cutter:
    def __init__(self, syntax: CsvSyntax, width: int, above: int) -> None:
        check_delimiter(syntax.delimiter)
        self._syntax, self._width = syntax, width
        self._line_each = True
        """Each row of the last block was one line, so those of the next are likely to be."""
        self.count = above

    def cut(self, lines: list[str], *, is_last: bool) -> tuple[RowBlock, list[str]]:
        """Gives the rows, and the lines of one that is still open."""
        block, taken = self._one_for_each(lines), len(lines)
        if block is None:
            block = RowBlock()
            taken = self._cut_singly(block, lines, is_last)
        self._line_each = len(block.rows) == taken
        self._width = self._width or len(next(filter(None, block.rows), ()))
        self.count += len(block.rows)
        return block, lines[taken:]

    def _one_for_each(self, lines: list[str]) -> RowBlock | None:
        text = "".join(lines)
        if '"' not in text and not self._syntax.spaced and len(text) <= limits.CELL_CHARACTERS:
            bare = list(map(str.rstrip, lines, repeat("\r\n")))
            if all(bare):  # Such lines need no parser, and splitting them is faster.
                return RowBlock(list(map(str.split, bare, repeat(self._syntax.delimiter))), lines)
        with suppress(csv.Error):
            if self._line_each and len(rows := list(row_reader(lines, self._syntax))) == len(lines):
                return RowBlock(rows, lines)
        return None

    def _cut_singly(self, block: RowBlock, lines: list[str], is_last: bool) -> int:
        """Gives how many lines it took."""
        start, rows, texts, is_wary = 0, block.rows, block.texts, self._syntax.seldom_quoted
        while start < len(lines):
            first, cause = start, _ACROSS_ROWS
            reader = row_reader(map(lines.__getitem__, range(first, len(lines))) if first else lines, self._syntax)
            try:
                for row in reader:
                    end = first + reader.line_num
                    if is_wary or len(row) != self._width:
                        if end > start + 1 and self._are_rows(lines[start], lines[end - 1]):
                            break
                        self._width = self._width or len(row)
                    rows.append(row)
                    texts.append(lines[start] if end == start + 1 else "".join(lines[start:end]))
                    start = end
                else:
                    break
            except csv.Error as error:
                end = first + reader.line_num
                if "end of data" in str(error) and not is_last:
                    break
                cause = self._cause(error, end - start, len(block.rows))
            start += self._take_apart(block, lines[start:end], cause)
        return start

    def _cause(self, error: csv.Error, lines: int, above: int) -> str:
        if "field limit" in str(error) and lines == 1:
            limit = f"the cell size limit of {limits.CELL_CHARACTERS:,} characters"
            raise ItemError(f"row {self.count + above + 1:,}: a cell is over {limit}", kind="input")
        return NEVER_CLOSED if lines > 1 or "end of data" in str(error) else _TEXT_AFTER_QUOTE

    def _are_rows(self, first: str, last: str) -> bool:
        """Tells whether the first and last lines of a row with line breaks would be rows of their own."""
        delimiter = self._syntax.delimiter
        return first.count(delimiter) == last.count(delimiter) == self._width - 1

    def _take_apart(self, block: RowBlock, lines: list[str], cause: str) -> int:
        """Makes a row of each line, and gives how many. The last may well begin a sound row of several lines."""
        first, *others = lines
        if others and not self._has_stray_quote(others[-1]):
            others.pop()
        block.rows += [self._bad(first, cause), *map(self._alone, others)]
        block.texts += [first, *others]
        return 1 + len(others)

    def _alone(self, line: str) -> list[str]:
        with suppress(csv.Error):
            if not self._has_stray_quote(line):
                return next(row_reader([line], self._syntax))
        return self._bad(line, _STRAY_QUOTE)

    def _has_stray_quote(self, line: str) -> bool:
        mark = re.escape(self._syntax.delimiter)
        cell = rf'(?: *"(?:[^"]++|"")*+"?|[^"{mark}]*+)'
        return '"' in line and not re.fullmatch(rf"{cell}(?:{mark}{cell})*+", line.rstrip("\r\n"))

    def _bad(self, line: str, cause: str) -> list[str]:
        if self._syntax.quotes != "lazy":
            return BadRow(cause)
        mark, space = re.escape(self._syntax.delimiter), " *" * self._syntax.spaced
        pattern = rf'{space}(?:"((?:[^"]++|""(?!{mark}\Z)|"(?!{mark}))*+)"|([^{mark}]*+)){mark}'
        cells = re.findall(pattern, line.rstrip("\r\n") + self._syntax.delimiter)
        return [quoted.replace('""', '"') or bare for quoted, bare in cells]
