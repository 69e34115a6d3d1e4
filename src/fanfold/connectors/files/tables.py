"""Writes CSV for a spreadsheet to open. Its columns are the keys of the bodies, in order of appearance."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat, zip_longest
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.encodings import UNWRITABLE, BodyEncoder, Refusals, unwritable
from fanfold.connectors.files.rows import whole_lines
from fanfold.formats.csv import BYTE_ORDER_MARK, write_columns
from fanfold.formats.csv_rows import CsvSyntax, row_reader
from fanfold.formats.json import BodyFormat, parse_json
from fanfold.formats.sheets import defused

_NUMBERS = frozenset({int, float, bool})
_REWRITTEN_ROWS = 1000


class TableEncoder(BodyEncoder):
    """Encodes bodies as rows.

    A key that first appears after some rows adds a column, so the header must be rewritten.
    """

    has_header = True

    def __init__(self, bodies: BodyFormat, delimiter: str) -> None:
        super().__init__(bodies)
        self._delimiter = delimiter
        self._columns: list[str] = []
        self._in_header = 0

    @property
    def details(self) -> list[Any] | None:
        return [self._columns, self._in_header] if self._columns else None

    def carry_on(self, details: Any, content: Iterator[bytes]) -> None:
        if details is None:
            columns = list(dict.fromkeys(next(self._rows(content), [])))
            details = columns, len(columns)
        self._columns, self._in_header = details

    @property
    def header_is_stale(self) -> bool:
        return self._in_header < len(self._columns)

    def header(self) -> bytes:
        self._in_header = len(self._columns)
        return (BYTE_ORDER_MARK + write_columns([[name] for name in self._columns], self._delimiter)).encode()

    def encode(self, bodies: list[Any]) -> tuple[bytes, Refusals]:
        """If a body cannot be written, each half is tried on its own, until that body stands alone."""
        try:
            self._columns, text = self._encoded(_records(bodies))
        except UNWRITABLE as error:
            if not (half := len(bodies) // 2):
                return b"", [(0, unwritable(error))]
            (first, refused), (second, more) = self.encode(bodies[:half]), self.encode(bodies[half:])
            text = b"".join(self.converted(iter([first]), starts_file=False)) + second
            return text, refused + [(half + at, why) for at, why in more]
        return text, []

    def converted(self, content: Iterator[bytes], starts_file: bool) -> Iterable[bytes]:
        rows = islice(self._rows(content), starts_file, None)
        while some := list(islice(rows, _REWRITTEN_ROWS)):
            columns = [column[1:] for column in zip_longest(self._columns, *some, fillvalue="")]
            yield write_columns(columns, self._delimiter).encode()

    def _rows(self, content: Iterator[bytes]) -> Iterator[list[str]]:
        lines = (line for text in whole_lines(content, "it was changed") for line in io.StringIO(text, ""))
        return row_reader(lines, CsvSyntax(self._delimiter), strict=False)

    def _encoded(self, records: list[dict[Any, Any]]) -> tuple[list[str], bytes]:
        """The names of all columns so far, and the rows."""
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        if self._cells(keys) != keys:
            records = [dict(zip(self._cells(list(record)), record.values(), strict=True)) for record in records]
        names = list(dict.fromkeys(self._columns + self._cells(keys)))
        if len(names) > limits.TABLE_COLUMNS:
            raise ItemError(f"the table would be over the limit of {limits.TABLE_COLUMNS:,} columns", kind="output")
        "".join(names).encode()  # A lone surrogate in a name fails its body, and not the run.
        columns = [self._cells(list(map(dict.get, records, repeat(name), repeat("")))) for name in names]
        return names, write_columns(columns, self._delimiter).encode()

    def _cells(self, values: list[Any]) -> list[str]:
        try:
            return defused(values)
        except TypeError:  # Not all are text.
            if _NUMBERS.issuperset(map(type, values)):
                return self.bodies.json(values)[1:-1].decode().split(",")
            return defused(list(map(self._cell, values)))

    def _cell(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, bytes):
            return value.decode()
        written = self.bodies.json(value)
        return str(parse_json(written)) if written.startswith(b'"') else written.decode()


def _records(bodies: list[Any]) -> list[dict[Any, Any]]:
    if {dict}.issuperset(map(type, bodies)) and all(bodies):
        return bodies
    return [record or {"value": ""} for body in bodies for record in _records_of(body)]


def _records_of(body: Any) -> list[dict[Any, Any]]:
    """An object is a row and a list of objects a row each. Anything else goes in the column `value`."""
    if type(body) is bytes:
        with suppress(ItemError):
            body = parse_json(body)
    if type(body) is list and all(isinstance(part, dict) for part in body):
        return body
    return [body if isinstance(body, dict) else {"value": body}]
