"""Reads the cells of a workbook's sheet as the values of a flow. The sheet is held in memory, outside Python."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import chain, islice, repeat
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import python_calamine as calamine

from fanfold.base import limits
from fanfold.base.diagnostics import suggestion
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import SURE_DIGITS
from fanfold.formats.sheets import iso_duration
from fanfold.formats.xlsx.markup import SheetMarkup

_BLOCK_CELLS = 8192
_LARGEST_WHOLE = 10.0**SURE_DIGITS


class Workbook:
    """An open workbook. Whatever is wrong with it raises ItemError."""

    def __init__(self, file: IO[bytes]) -> None:
        with _reading():
            self._archive = ZipFile(file)
            if sum(entry.file_size for entry in self._archive.infolist()) > limits.WORKBOOK_BYTES:
                limit = limits.named("workbook size", limits.WORKBOOK_BYTES)
                raise ItemError(f"it unpacks to over {limit}", kind="input")
            file.seek(0)
            self._book = calamine.CalamineWorkbook.from_filelike(file)
        sheets = [each for each in self._book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        self.names = [each.name for each in sheets]
        self.visible = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]

    @property
    def last_change(self) -> tuple[str | None, datetime | None]:
        """Says who saved it last, and when."""
        with _reading():
            return self._book.workbook_properties.last_modified_by, self._book.workbook_properties.modified

    def sheet(self, name: str | None) -> Worksheet:
        """Without a name, it gives the first that is neither hidden nor empty."""
        if name is not None and name not in self.names:
            hint = suggestion(name, self.names) or f"it has {', '.join(f'`{each}`' for each in self.names)}"
            raise ItemError(f"the workbook has no sheet `{name}`; {hint}", kind="input")
        sheet = None
        for candidate in (self.visible or self.names) if name is None else [name]:
            with _reading():
                cells = self._book.get_sheet_by_name(candidate, load_merged_cells=False)
                sheet = Worksheet(cells, SheetMarkup(self._archive, candidate).uncalculated())
            if sheet.height:
                break
        if sheet is None:
            raise ItemError("the workbook has no sheet of cells", kind="input")
        return sheet


class Worksheet:
    """The rows of a sheet from its first, and its columns from the first that is not empty."""

    def __init__(self, cells: calamine.CalamineSheet, uncalculated: dict[int, str]) -> None:
        self._cells, self.name, self.uncalculated = cells, cells.name, uncalculated
        """For each row, from 1, a cell whose formula has no stored result, and which is read as an empty one."""
        self.height = max([cells.end[0] + 1, *uncalculated]) if cells.end else 0
        self.width, self.size = cells.width, cells.width * cells.height
        self.first_column = cells.start[1] if cells.start else 0

    def blocks(self) -> Iterator[list[Sequence[Any]]]:
        """An empty cell is None, and an error such as `#N/A` is that text."""
        rows = self._cells.iter_rows(preserve_errors=True, empty_as_none=True) if self.height else iter(())
        rows = islice(chain(rows, repeat([None] * self.width)), self.height)
        while block := list(islice(rows, _BLOCK_CELLS // (self.width or 1) + 1)):
            yield list(zip(*map(_values, zip(*block, strict=True)), strict=True))


def _values(column: Sequence[Any]) -> Sequence[Any]:
    kinds = set(map(type, column))
    if float in kinds:
        column = [int(c) if type(c) is float and c.is_integer() and abs(c) < _LARGEST_WHOLE else c for c in column]
    for kind in kinds.intersection(_AS_TEXT):
        as_text = _AS_TEXT[kind]
        column = [as_text(cell) if type(cell) is kind else cell for cell in column]
    return column


_AS_TEXT: dict[type, Any] = {
    date: date.isoformat,
    datetime: datetime.isoformat,
    time: time.isoformat,
    timedelta: lambda duration: iso_duration(duration // timedelta(microseconds=1), 6),
    calamine.CellError: lambda error: error.value,
}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (calamine.CalamineError, BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, RuntimeError) as error:
        if "Cell limit" in str(error):
            hint = "delete any stray cell far below or right of the table"
            raise ItemError(f"the sheet spans too many cells ({error}); {hint}", kind="input") from None
        raise ItemError(f"it is not an .xlsx workbook, or it is damaged: {error}", kind="input") from None
