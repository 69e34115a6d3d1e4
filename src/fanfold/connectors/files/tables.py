"""Writes CSV for a spreadsheet to open. Its columns are the keys of the bodies, in order of appearance."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat, zip_longest
from math import isinf
from typing import Any

from fanfold.connectors.files.encodings import BodyEncoder, Refusals, encode_in_halves
from fanfold.connectors.files.rows import whole_lines
from fanfold.formats.csv import BYTE_ORDER_MARK, write_columns
from fanfold.formats.csv_rows import CsvSyntax, row_reader
from fanfold.formats.json import BodyFormat, parse_json
from fanfold.formats.sheets import defused
from fanfold.formats.tables import check_width, rows_of

_NUMBERS = frozenset({int, float, bool})
_REWRITTEN_ROWS = 1000


class TableEncoder(BodyEncoder):
    """Encodes bodies as rows.

    A key that first appears after some rows adds a column, so the header must be rewritten.
    """

    has_header = True

    def __init__(self, bodies: BodyFormat, delimiter: str, *, apostrophes: bool = True) -> None:
        """With `apostrophes`, text that a spreadsheet would run as a formula gets one."""
        super().__init__(bodies)
        self._escaped = defused if apostrophes else list[str]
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
        parts, refused = encode_in_halves(bodies, self._take)
        width = len(self._columns)
        texts = (text if had == width else b"".join(self.converted(iter([text]), False)) for had, text in parts)
        return b"".join(texts), refused

    def _take(self, bodies: list[Any]) -> tuple[int, bytes]:
        """Gives how many columns there are by now, and the rows."""
        rows = rows_of(bodies)
        self._columns, text = self._encoded(rows if all(rows) else [row or {"value": ""} for row in rows])
        return len(self._columns), text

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
        check_width(len(names))
        "".join(names).encode()  # A lone surrogate in a name fails its body, and not the run.
        columns = [self._cells(list(map(dict.get, records, repeat(name), repeat("")))) for name in names]
        return names, write_columns(columns, self._delimiter).encode()

    def _cells(self, values: list[Any]) -> list[str]:
        kinds = set(map(type, values))
        # JSON has null for NaN and the infinities.
        if values and kinds <= _NUMBERS and b"null" not in (written := self.bodies.json(values)):
            return written[1:-1].decode().split(",")
        return self._escaped(values if kinds <= {str} else list(map(self._cell, values)))

    def _cell(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, bytes):
            return value.decode()
        if (written := self.bodies.json(value)) == b"null":
            return str(float(value)) if isinstance(value, float) and isinf(value) else ""
        return str(parse_json(written)) if written.startswith(b'"') else written.decode()
