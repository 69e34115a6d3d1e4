"""Reads a workbook's sheet as records, by the rules that a CSV table is read by."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from fanfold.connectors.files.columns import check_columns
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.files.seekable import seekable
from fanfold.connectors.files.sheets import SavedTable, note_titles
from fanfold.formats.cells import as_texts, is_empty
from fanfold.formats.csv import SheetOptions, write_rows
from fanfold.formats.csv_rows import BadRow, RowBlock
from fanfold.formats.layouts import SAMPLED_LINES, SheetLayout, TwoReadings, find_layout
from fanfold.formats.xlsx.reading import Workbook, Worksheet
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_PICK = "say which with --sheet"


def scan_workbook(source: ByteInput, options: SheetOptions) -> Iterator[Records]:
    with seekable(source) as file:
        book = Workbook(file)
        sheet = book.sheet(options.sheet)
        if options.sheet is None:
            _check_first_sheet(source.name, book, sheet)
        layout = _layout_of(sheet, options)
        note_titles(source.name, layout, options)
        margin = 0 if options.no_header else sheet.first_column + _empty_columns(sheet, layout.title_rows)
        layout = replace(layout, width=layout.width and layout.width + sheet.first_column - margin)
        table = _SheetTable(source.name, _blocks(source, sheet, margin), layout, options, margin)
        check_columns(source, table.names)
        yield from table.rows()


def _check_first_sheet(name: str, book: Workbook, first: Worksheet) -> None:
    """A short sheet before one that is wider and has more cells may well be a cover."""
    others = book.visible[book.visible.index(first.name) + 1 :] if first.name in book.visible else []
    if first.height < SAMPLED_LINES:
        sheets = [sheet for sheet in map(book.sheet, others) if sheet.height]
        others = [sheet.name for sheet in sheets]
        if larger := [sheet for sheet in sheets if sheet.size > first.size and sheet.width > first.width]:
            raise TwoReadings(f"the table could be on the sheet `{first.name}` or `{larger[0].name}`", _PICK)
    if others:
        unread = ", ".join(f"`{other}`" for other in others)
        log("warning", f"{name}: the sheet `{first.name}` is read, and not {unread}; {_PICK}")


def _rows(sheet: Worksheet) -> Iterator[Any]:
    return chain.from_iterable(sheet.blocks())


def _layout_of(sheet: Worksheet, options: SheetOptions) -> SheetLayout:
    """Judges the start of the sheet as it would look if it were saved as CSV, with a line for each row."""
    sample = islice(_rows(sheet), SAMPLED_LINES + (options.header_row or 1))
    text = write_rows([" ".join(cell.split()) for cell in as_texts(row)] for row in sample)
    return find_layout(text, ",", replace(options, delimiter=",", no_quotes=False))


def _empty_columns(sheet: Worksheet, title_rows: int) -> int:
    """Counts the columns left of the table in which only titles stand."""
    count = None
    for row in islice(_rows(sheet), title_rows, None):
        count = next((at for at, cell in enumerate(row[:count]) if cell is not None), count)
        if count == 0:
            break
    return count or 0


def _blocks(source: ByteInput, sheet: Worksheet, margin: int) -> Iterator[RowBlock]:
    """Leaves out the first `margin` columns of the sheet."""
    done, shift = 0, margin - sheet.first_column
    for block in sheet.blocks():
        rows: list[Any] = [(None,) * -shift + tuple(row[max(shift, 0) :]) for row in block] if shift else block
        texts = [""] * len(rows)
        if sheet.uncalculated:
            for at in (at for at in range(len(rows)) if done + at + 1 in sheet.uncalculated):
                cause = f"the formula in {sheet.uncalculated[done + at + 1]} has no stored result"
                rows[at], texts[at] = BadRow(cause), _text_of(rows[at])
        done += len(rows)
        source.note_share(done / sheet.height)
        yield RowBlock(rows, texts)


def _text_of(row: Any) -> str:
    return write_rows([as_texts(row)])


class _SheetTable(SavedTable):
    """Its cells have types, and its rows have no text until one fails."""

    def _unusual(self, row: list[Any], text: str) -> Iterator[Records]:
        return super()._unusual(row, text or ("" if is_empty(row) else _text_of(row)))

    def _cure(self, row: list[Any]) -> str:
        return "; open the workbook in a spreadsheet program and save it" if isinstance(row, BadRow) else ""
