"""Makes records of the rows of a table. A bad row fails alone, with its number and its text."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import ByteChunks
from fanfold.connectors.files.unreadable import unreadable
from fanfold.formats.cells import TOTALS_LABELS, as_texts, is_empty, looks_like_totals
from fanfold.formats.csv import BYTE_ORDER_MARK, objects_maker
from fanfold.formats.csv_rows import NEVER_CLOSED, BadRow, RowBlock, check_row_size
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

TOTALS = "it looks like totals"
REPEATED_HEADER = "it repeats the header"
_BLOCK_ROWS = 1000
_first_cell = itemgetter(0)


def whole_lines(chunks: ByteChunks, hint: str, offset: int = 0) -> Iterator[str]:
    """Whole lines, as many at a time as have arrived. `offset` is how many bytes of the text precede the chunks."""
    decoder = codecs.getincrementaldecoder("utf-8" if offset else "utf-8-sig")()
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
        check_row_size(sum(map(len, held)), "a line")


class TableReader:
    """Reads the header and the rows of one CSV input, as a flow's fields describe it."""

    def __init__(self, name: str, blocks: Iterator[RowBlock], *, continue_on_error: bool = True) -> None:
        self._name, self._blocks, self._continue_on_error = name, blocks, continue_on_error
        self._number = self._width = self._empty_rows = 0
        self._header: list[str] = []
        self._bodies_of: Callable[[list[list[str]]], list[Any]] = list
        self._telling_cells = TOTALS_LABELS | {"", str(None)}
        """A row that starts with none of these, and has the table's width, is data."""
        self._warned: set[str] = set()

    def skip(self, count: int) -> None:
        while count > 0 and (block := next(self._blocks, None)) is not None:
            self._blocks = chain([block[count:]], self._blocks) if count < len(block.rows) else self._blocks
            self._number += min(count, len(block.rows))
            count -= len(block.rows)

    def read_header(self) -> list[str]:
        """Gives the cells of the next row that is no blank line."""
        for block in self._blocks:
            for at, row in enumerate(block.rows, 1):
                self._number += 1
                if isinstance(row, BadRow):
                    raise ItemError(f"row {self._number:,}, the header: {row.cause}{self._cure(row)}", kind="input")
                if len(row) > limits.READ_COLUMNS:
                    raise ItemError(f"the table is over the limit of {limits.READ_COLUMNS:,} columns", kind="input")
                if row := as_texts(row):
                    self._blocks, self._header = chain([block[at:]], self._blocks), [name.strip() for name in row]
                    name = self._header[0]
                    self._telling_cells |= {name, BYTE_ORDER_MARK + name, f'{BYTE_ORDER_MARK}"{name}"'}
                    return row
        return []

    def records(self, names: list[str]) -> Iterator[Records]:
        """Gives an object for each row, or without names an array."""
        if names:
            self._width, self._bodies_of = len(names), objects_maker(names)
        return self._records()

    def carry_on(self, cut: Callable[[int], Iterator[RowBlock]], above: int) -> Iterator[Records]:
        """Gives the records from a cursor on, below that many rows. `cut` is given the table's width."""
        self._blocks, self._number, self._empty_rows = cut(self._width), above, 0
        return self._records()

    def _records(self) -> Iterator[Records]:
        """A cursor is an offset and the number of the row there."""
        for block in self._blocks:
            cursor = None if block.offset is None or not self._is_settled() else (block.offset, self._number + 1)
            for records in self._records_of(block):
                records.cursor, cursor = cursor, None
                yield records

    def _records_of(self, block: RowBlock) -> Iterator[Records]:
        for at in range(0, len(block.rows), _BLOCK_ROWS):
            rows = block.rows[at : at + _BLOCK_ROWS]
            if self._are_data(rows):
                self._number += len(rows)
                yield Records(self._bodies_of(rows))
            else:
                yield from self._singly(block[at : at + _BLOCK_ROWS])

    def _is_settled(self) -> bool:
        """Whether the next row means the same whatever the rows above it were."""
        return bool(self._width) and not self._empty_rows

    def _are_data(self, rows: list[list[str]]) -> bool:
        if not self._is_settled() or not {self._width}.issuperset(map(len, rows)):
            return False
        return self._telling_cells.isdisjoint(map(str.strip, map(str, map(_first_cell, rows))))

    def _singly(self, block: RowBlock) -> Iterator[Records]:
        sound: list[list[str]] = []
        for row, text in zip(block.rows, block.texts, strict=True):
            self._number += 1
            self._width = self._width or len(row)
            if len(row) == self._width > 0 and not self._empty_rows and not self._may_be_no_data(row):
                sound.append(row)
                continue
            if sound:
                yield Records(self._bodies_of(sound))
                sound = []
            yield from self._unusual(row, text)
        if sound:
            yield Records(self._bodies_of(sound))

    def _may_be_no_data(self, row: list[str]) -> bool:
        return str(row[0]).strip() in self._telling_cells and (is_empty(row) or self._doubt(row) is not None)

    def _doubt(self, row: list[str]) -> str | None:
        """Says why a row of the right width may not be data."""
        row = as_texts(row)
        first = row[0].removeprefix(BYTE_ORDER_MARK).strip(' "')
        if [first] == self._header[:1] and [cell.strip() for cell in row[1:]] == self._header[1 : len(row)]:
            return REPEATED_HEADER
        return TOTALS if looks_like_totals(row) else None

    def _unusual(self, row: list[str], text: str) -> Iterator[Records]:
        """Rows of empty cells count only if another row follows them."""
        if (
            not isinstance(row, BadRow)
            and is_empty(row)
            and (len(row) != self._width or (not any(row) and len(row) != 1))
        ):
            self._empty_rows += len(row) == self._width > 0
            return
        while count := min(self._empty_rows, _BLOCK_ROWS):
            self._empty_rows -= count
            yield Records(self._bodies_of([[""] * self._width for _ in range(count)]))
        if isinstance(row, BadRow) or len(row) != self._width:
            yield self._misshapen(row, text)
            return
        if (doubt := self._doubt(row)) is not None:
            self._warn(doubt)
        yield Records(self._bodies_of([row]))

    def _warn(self, doubt: str) -> None:
        if doubt not in self._warned:
            self._warned.add(doubt)
            log("warning", f"{self._name}, row {self._number}: {doubt}, but is read as data")

    def _misshapen(self, row: list[str], text: str) -> Records:
        width = self._width
        if isinstance(row, BadRow):
            cause, is_short = row.cause, row.cause == NEVER_CLOSED
        else:
            cause = (
                f"it has {len(row)} cell{'s' * (len(row) != 1)}, and the table has {width} column{'s' * (width != 1)}"
            )
            is_short = len(row) < width
        if is_short and not text.endswith(("\r", "\n")):
            raise ItemError(f"row {self._number:,}: the table is truncated: {cause}{self._cure(row)}", kind="input")
        return self._failed(text, cause + self._cure(row))

    def _cure(self, row: list[str]) -> str:
        """Gives what to add to the cause of a misshapen row."""
        return ""

    def _failed(self, text: str, cause: str) -> Records:
        if not self._continue_on_error:
            raise ItemError(f"row {self._number:,}: {cause}", kind="input")
        return unreadable(text.rstrip("\r\n").encode(), f"{self._name}, row {self._number}", cause)
