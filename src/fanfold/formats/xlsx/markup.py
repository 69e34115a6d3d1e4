"""Searches a sheet's XML for formulas with no stored result, which python-calamine reads as empty cells."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from fanfold.base import limits

_TAG = rb"(?:\w+:)?"
_REFERENCE = rb'([A-Z]{1,3})(\d{1,7})"'
_WITHOUT_RESULT = rb"f>\s*+(?:</%sc>|<%sv\s*+(?:/>|></))" % (_TAG, _TAG)
"""Matches at the end of a formula."""


class SheetMarkup:
    """The XML of one sheet. A damaged workbook raises what `zipfile` and `ElementTree` raise."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive = archive
        book = {kind.rpartition("/")[2]: path for path, kind in self._related("").values()}["officeDocument"]
        sheets = {each.get("name"): each for each in fromstring(self._archive.read(book)).iterfind(".//{*}sheet")}
        link = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}["id"]
        self._path = self._related(book)[link][0]

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Gives the path and the type of each part that this one refers to, by its id."""
        folder, name = posixpath.split(part)
        links = fromstring(self._archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            link["Id"]: (posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/"), link["Type"])
            for link in (each.attrib for each in links)
        }

    def uncalculated(self) -> dict[int, str]:
        """Gives the first such cell of each row, by the row's number."""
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
