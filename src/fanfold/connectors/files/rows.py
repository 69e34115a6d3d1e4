"""Cuts text into rows, and those into blocks of records. A bad row fails alone, with its number."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import ByteChunks
from fanfold.connectors.files.unreadable import unreadable
from fanfold.formats.csv import CsvOptions, describe, objects_maker, row_reader
from fanfold.formats.sheets import is_empty
from fanfold.runtime.ports import Records

_BLOCK_ROWS = 1000


def whole_lines(chunks: ByteChunks, hint: str) -> Iterator[str]:
    """Whole lines, as many at a time as have arrived."""
    decoder, offset = codecs.getincrementaldecoder("utf-8-sig")(), 0
    held: list[str] = []
    for chunk in chain(chunks, [b""]):
        offset += len(chunk)
        try:
            text = decoder.decode(chunk, not chunk)
        except UnicodeDecodeError as error:
            at = offset - len(error.object) + error.start
            raise ItemError(f"byte {at:,} is not UTF-8; {hint}", kind="input") from None
        cut = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if cut or not chunk:
            yield "".join([*held, text[:cut]])
            held.clear()
        held.append(text[cut:])
        _check_row_size(sum(map(len, held)), "a line")


def _check_row_size(size: int, what: str) -> None:
    if size > limits.ROW_CHARACTERS:
        raise ItemError(f"{what} is over the row size limit of {limits.ROW_CHARACTERS:,} characters", kind="input")


class TableReader:
    """Reads the header and the rows of one CSV input."""

    _is_padded = False
    """Whether empty rows, and empty cells past the last column, mean nothing."""

    def __init__(self, name: str, texts: Iterable[str], fields: CsvOptions, *, spaced: bool = False) -> None:
        self._name, self._fields = name, fields
        self._lines_arrived, self._last_line_ended, self._exhausted = 0, True, False
        lines = chain.from_iterable(self._lines(texts))
        self._reader = row_reader(lines, fields.delimiter, lazy_quotes=fields.lazy_quotes, spaced=spaced)
        self._number = self._width = self._empty_rows = 0
        self._rows: list[list[str]] = []
        """Those that have yet to leave in a block."""

    def _lines(self, texts: Iterable[str]) -> Iterator[list[str]]:
        open_row = 0
        for text in filter(None, texts):
            number = self._number
            lines = io.StringIO(text, "").readlines()
            self._lines_arrived, self._last_line_ended = self._lines_arrived + len(lines), text[-1] in "\r\n"
            yield lines
            open_row = open_row + len(text) if self._number == number else 0
            _check_row_size(open_row, f"row {number + 1:,}")
        self._exhausted = True

    def read_header(self, title_rows: int = 0) -> list[str]:
        while True:
            self._number += 1
            try:
                row = next(self._reader, None)
            except csv.Error as error:
                if self._number > title_rows:
                    raise ItemError(f"row {self._number:,}, the header: {describe(error)}", kind="input") from None
                continue
            if row and len(row) > limits.READ_COLUMNS:
                raise ItemError(f"the table is over the limit of {limits.READ_COLUMNS:,} columns", kind="input")
            if row is None or (self._number > title_rows and row and not (self._is_padded and is_empty(row))):
                return row or []

    def blocks(self, names: list[str] | None) -> Iterator[Records]:
        self._width, bodies_of = len(names or ()), objects_maker(names) if names else list
        try:
            for bad_row in self._read():
                if self._rows:
                    yield Records(bodies_of(self._rows))
                    self._rows.clear()
                if bad_row is not None:
                    yield bad_row
        except ItemError:
            yield from [Records(bodies_of(self._rows))] if self._rows else ()
            raise

    def _read(self) -> Iterator[Records | None]:
        """Yields when the rows so far must leave: they are many, the next has yet to arrive, or it is a bad one."""
        reader, rows = self._reader, self._rows
        while not self._exhausted:
            try:
                for row in reader:
                    self._number += 1
                    if len(row) == self._width > 0 and row[0].strip() and not self._empty_rows:
                        rows.append(row)
                    else:
                        yield from self._take_unusual(row)
                    if reader.line_num == self._lines_arrived or len(rows) >= _BLOCK_ROWS:
                        yield None
            except csv.Error as error:
                self._number += 1
                cause = f"the table is truncated: {describe(error)}" if self._exhausted else describe(error)
                yield self._bad_row([], cause, is_fatal=self._exhausted or "field limit" in str(error))

    def _take_unusual(self, row: list[str]) -> Iterator[Records | None]:
        """Empty rows count only if another row follows them."""
        width = self._width = self._width or len(row)
        if is_empty(row) and (width > 1 or self._is_padded or not row):
            self._empty_rows += len(row) == width and not self._is_padded
            return
        while self._empty_rows:
            self._empty_rows -= 1
            self._rows.append([""] * width)
            yield from [None] * (len(self._rows) >= _BLOCK_ROWS)
        if len(row) == width or (self._is_padded and len(row) > width and is_empty(row[width:])):
            self._rows.append(row[:width])
            return
        cause = f"it has {len(row)} cell{'s' * (len(row) != 1)}, and the table has {width} column{'s' * (width != 1)}"
        is_cut = len(row) < width and not self._last_line_ended and self._reader.line_num == self._lines_arrived
        yield self._bad_row(row, f"the table is truncated: {cause}" if is_cut else cause, is_fatal=is_cut)

    def _bad_row(self, row: list[str], cause: str, *, is_fatal: bool) -> Records:
        if is_fatal or not self._fields.continue_on_error:
            raise ItemError(f"row {self._number:,}: {cause}", kind="input")
        return unreadable(row[: limits.READ_COLUMNS], f"{self._name}, row {self._number}", cause)
