"""Declares the fields by which a flow's own input says how to read a workbook."""

from __future__ import annotations

from typing import Annotated, Any

from fanfold.base.settings import Doc, Range
from fanfold.connectors.files.formats import ByFormat
from fanfold.connectors.files.scanners import Scanner
from fanfold.formats.csv import SheetOptions

SheetName = Annotated[str | None, Doc("The workbook's sheet. By default the first that is neither hidden nor empty.")]
HeaderRow = Annotated[int | None, Range(1), Doc("The sheet's row that names the columns, counted from 1.")]
NoHeader = Annotated[bool, Doc("The sheet's first row is data. Columns are `column_1` and so on.")]
FooterRows = Annotated[int | None, Range(0), Doc("Leave out this many rows at the end of the sheet.")]


def workbook_scanner(settings: Any) -> Scanner:
    """The settings have those four fields."""
    names = "sheet", "header_row", "no_header", "footer_rows"
    return ByFormat("xlsx", sheet=SheetOptions(**{name: getattr(settings, name) for name in names}))
