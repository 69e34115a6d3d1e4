"""Writes rows as a workbook of one sheet. Each cell has a type, so text is never a formula, a number or a link."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from io import BytesIO
from itertools import chain
from math import isfinite
from tempfile import TemporaryDirectory
from types import NoneType
from typing import IO, Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import SURE_DIGITS, ExactFloat
from fanfold.formats.json import compact_json, parse_json
from fanfold.formats.tables import ColumnBlock, Row, TableWriter, check_width
from fanfold.formats.xlsx.reading import Workbook

MOST_ROWS = 1_048_576
_MOST_CHARACTERS = 32_767
_TOO_LONG = 10**SURE_DIGITS
"""A spreadsheet shows zeros for the digits of an integer after that many."""
_AUTHOR, _SAVED = "fanfold", datetime(2000, 1, 1, tzinfo=UTC)
"""With a fixed time, equal rows give an equal file, and a file that another program has saved can be told."""


class WorkbookWriter(TableWriter):
    opening = b"PK\x03\x04"

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._rows = 1

    def admit(self, block: ColumnBlock) -> None:
        names = self._names | dict.fromkeys(block.columns)
        check_width(len(names))
        if self._rows + block.size > MOST_ROWS:
            raise ItemError(f"the sheet is full: it holds {MOST_ROWS:,} rows; write CSV or Parquet", kind="output")
        _cells(list(block.columns), "the header")
        block.columns = {name: _cells(values, f"`{name[:100]}`") for name, values in block.columns.items()}
        self._names, self._rows = names, self._rows + block.size

    def read(self, file: IO[bytes]) -> tuple[Any, Iterator[Row]]:
        book = Workbook(file)
        if book.last_change != (_AUTHOR, _SAVED):
            cause = "another program has saved this workbook, and adding rows would lose its formats and formulas"
            raise ItemError(cause, kind="output")
        rows = chain.from_iterable(book.sheet(None).blocks())
        names = [name or "" for name in next(rows, ())]
        return None, (dict(zip(names, row, strict=True)) for row in rows)

    def write(self, file: IO[bytes], blocks: Iterable[ColumnBlock]) -> None:
        with TemporaryDirectory(prefix="fanfold-") as folder, closing(_Lent(file)) as lent:
            book = xlsxwriter.Workbook(lent, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
            book.set_properties({"author": _AUTHOR, "created": _SAVED})
            self._fill(book, blocks)
            try:
                book.close()
            except FileCreateError as error:
                raise error.args[0] from None

    def _fill(self, book: Any, blocks: Iterable[ColumnBlock]) -> None:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(self._names):
            sheet.write_string(0, column, name, bold)
        writers = {
            str: sheet.write_string,
            bool: sheet.write_boolean,
            int: sheet.write_number,
            float: lambda row, column, number: sheet.write_number(row, column, _Unrounded(number)),
        }
        rows = chain.from_iterable(zip(*map(block.column, self._names), strict=True) for block in blocks)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells):
                if cell is not None:
                    writers[type(cell)](row, column, cell)


class _Lent:
    """A file that can be taken back. After an error XlsxWriter leaves its archive open, to write again at any time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        self._file = _Scrap()


class _Scrap(BytesIO):
    def close(self) -> None:
        """The garbage collector may come to it before the archive."""


class _Unrounded(float):
    """XlsxWriter formats a number with 16 digits, and some floats need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def _cells(values: list[Any], where: str) -> list[Any]:
    """Gives None, text, a boolean or a number for each value."""
    cells = values if {str, bool, NoneType}.issuperset(map(type, values)) else [_cell(each, where) for each in values]
    texts = [cell for cell in cells if type(cell) is str]
    if _length("".join(texts)) > _MOST_CHARACTERS and max(map(_length, texts)) > _MOST_CHARACTERS:
        raise ItemError(f"{where} is over a cell's limit of {_MOST_CHARACTERS:,} characters", kind="output")
    return cells


def _length(text: str) -> int:
    """Counts as a spreadsheet does, for which an emoji is two. A lone surrogate raises ValueError."""
    return len(text.encode("utf-16-le")) // 2


def _cell(value: Any, where: str) -> Any:
    kind = type(value)
    if kind is int:
        return value if abs(value) < _TOO_LONG else str(value)
    if kind is float and not isfinite(value):
        raise ItemError(f"{where} is {value}, which no cell can hold", kind="output")
    if kind in (NoneType, str, bool, float):
        return value
    if kind is ExactFloat or kind is bytes:
        return value.decode() if kind is bytes else value.text
    written = compact_json(value)
    return written.decode() if written.startswith((b"[", b"{")) else _cell(parse_json(written), where)
