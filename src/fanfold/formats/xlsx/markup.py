"""Searches a sheet's XML for what python-calamine does not tell: its size beforehand, and formulas with no result."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from fanfold.base import limits
from fanfold.base.errors import ItemError

_TAG = rb"(?:\w+:)?"
_REFERENCE = rb'([A-Z]{1,3})(\d{1,7})"'
_DIMENSION = rb'dimension ref="(?:\w+:)?' + _REFERENCE
_FILLED_CELL = rb"c [^>]*?\br=\"%s[^>]*(?<!/)><(?!/)" % _REFERENCE
_WITHOUT_RESULT = rb"f>\s*+(?:</%sc>|<%sv\s*+(?:/>|></))" % (_TAG, _TAG)
"""Matches at the end of a formula."""


class SheetMarkup:
    """The XML of one sheet. A damaged workbook raises what `zipfile` and `ElementTree` raise."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._archive, self._name = ZipFile(file), name
        if sum(entry.file_size for entry in self._archive.infolist()) > limits.WORKBOOK_BYTES:
            raise ItemError(f"it unpacks to over {limits.named('workbook size', limits.WORKBOOK_BYTES)}", kind="input")
        book = next(path for path, kind in self._related("").values() if kind.endswith("/officeDocument"))
        sheets = {each.get("name"): each for each in fromstring(self._archive.read(book)).iterfind(".//{*}sheet")}
        link = next(value for key, value in sheets[name].items() if key.endswith("}id"))
        self._path = self._related(book)[link][0]

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Gives the path and the type of each part that this one refers to, by its id."""
        folder, name = posixpath.split(part)
        links = fromstring(self._archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            link["Id"]: (posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/"), link["Type"])
            for link in (each.attrib for each in links)
        }

    def check_size(self) -> None:
        """A sheet is held as a rectangle, so one stray cell in its far corner could take all memory."""
        stated = re.search(_DIMENSION, next(self._pieces(), b""))
        if stated is None or _column_number(stated[1]) * int(stated[2]) <= limits.SHEET_CELLS:
            return
        last_column, last_row = b"", 0  # What a sheet states includes cells that are only formatted.
        for piece in self._pieces():
            for column, row in re.findall(_FILLED_CELL, piece):
                last_column, last_row = max(last_column, column, key=_column_number), max(last_row, int(row))
            if _column_number(last_column) * last_row > limits.SHEET_CELLS:
                extent = f"the sheet `{self._name}` reaches to {last_column.decode()}{last_row}"
                raise ItemError(f"{extent}, which is over the limit of {limits.SHEET_CELLS:,} cells", kind="input")

    def uncalculated(self) -> dict[int, str]:
        cells: dict[int, str] = {}
        for piece in self._pieces():
            for found in re.finditer(_WITHOUT_RESULT, piece):
                start = piece.rfind(b' r="', 0, found.start())
                tag = piece[piece.rfind(b"<", 0, start) : piece.find(b">", start)]
                if b't="str"' not in tag and (cell := re.search(b' r="' + _REFERENCE, tag)):  # Text may be empty.
                    cells.setdefault(int(cell[2]), (cell[1] + cell[2]).decode())
        return cells

    def _pieces(self) -> Iterator[bytes]:
        """Each ends at the end of a row."""
        rest = b""
        with self._archive.open(self._path) as part:
            while chunk := part.read(max(limits.MIB, len(rest))):
                whole, end, rest = (rest + chunk).rpartition(b"row>")
                yield whole + end


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
