"""A table for a spreadsheet to open. Its columns are the keys of the bodies, in the order in which they appear."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.opening import Input, is_plain_file, open_path, read_chunks
from fanfold.connectors.files.rows import whole_lines
from fanfold.connectors.files.sinks import OutputFile, Refusals, encode_each, replace_file, writing
from fanfold.formats.csv import BYTE_ORDER_MARK, row_reader, write_rows
from fanfold.formats.json import BodyFormat, parse_json
from fanfold.formats.sheets import defuse

if TYPE_CHECKING:
    from fanfold.runtime.session import Session

Row = list[str]

_REWRITTEN_ROWS = 1000


class TableFile(OutputFile):
    """A key that first appears after rows were written makes it write the file again, one column wider."""

    only_appends = False

    def __init__(self, path: str, bodies: BodyFormat, delimiter: str) -> None:
        super().__init__(path, bodies)
        self._delimiter = delimiter
        self._columns: list[str] = []

    async def open(self, session: Session) -> None:
        await super().open(session)
        if self.recorder.continues and is_plain_file(self.path):
            with writing(self.path):
                self._columns = list(dict.fromkeys(next(self._written_rows(), [])))

    def write_bodies(self, bodies: list[Any]) -> Refusals:
        before = len(self._columns)
        tables, refused = encode_each(bodies, self._rows)
        if len(self._columns) > before:
            self._widen() if before else self._append(self._header())
        if rows := list(chain.from_iterable(tables)):
            self._append(self._text(self._padded(rows) if len(self._columns) > before else rows))
        return refused

    def _rows(self, body: Any) -> list[Row]:
        """An object is a row and a list of objects a row each. Anything else goes in the column `value`."""
        if type(body) is dict and body and list(body) == self._columns:
            return [self._cells(body.values())]
        if type(body) is bytes:
            with suppress(ItemError):
                body = parse_json(body)
        records = body if type(body) is list and all(isinstance(part, dict) for part in body) else [body]
        rows = [self._by_name(record if isinstance(record, dict) else {"value": record}) for record in records]
        columns = list(dict.fromkeys(chain(self._columns, *rows)))
        if len(columns) > limits.TABLE_COLUMNS:
            raise ItemError(f"the table would be over the limit of {limits.TABLE_COLUMNS:,} columns", kind="output")
        self._columns = columns
        return [[row.get(name, "") for name in columns] for row in rows]

    def _by_name(self, record: dict[Any, Any]) -> dict[str, str]:
        return dict(zip(self._cells(record), self._cells(record.values()), strict=True)) or {"value": ""}

    def _cells(self, values: Iterable[Any]) -> Row:
        """Most are plain text that starts with a letter or digit, which no formula does."""
        return [
            value if type(value) is str and value[:1].isalnum() and value.isprintable() else self._cell(value)
            for value in values
        ]

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        if type(value) is int:
            return str(value)
        if isinstance(value, bytes):
            value = value.decode()
        elif not isinstance(value, str):
            written = self._bodies.json(value)
            value = parse_json(written) if written.startswith(b'"') else written.decode()
        elif not value.isascii():
            value.encode()  # A lone surrogate fails this body and not its block.
        return defuse(value)

    def _header(self) -> bytes:
        return BYTE_ORDER_MARK.encode() + self._text([self._columns])

    def _text(self, rows: list[Row]) -> bytes:
        return write_rows(rows, self._delimiter, line_end="\r\n").encode()

    def _widen(self) -> None:
        if not is_plain_file(self.path):
            raise Abort(f"cannot add the column `{self._columns[-1]}` to {self.path}, which is not a file")
        self._close()
        with writing(self.path):
            replace_file(self.path, map(self._packed, self._widened()))
            self._open()

    def _widened(self) -> Iterator[bytes]:
        yield self._header()
        rows = islice(self._written_rows(), 1, None)
        while some := list(islice(rows, _REWRITTEN_ROWS)):
            yield self._text(self._padded(some))

    def _padded(self, rows: list[Row]) -> list[Row]:
        return [row + [""] * (len(self._columns) - len(row)) for row in rows]

    def _written_rows(self) -> Iterator[list[str]]:
        written = Input(self.path, read_chunks(open_path(self.path, "rb"), lambda: False))
        chunks = (written.decompressed(self._algorithm) if self._algorithm else written).chunks
        lines = (line for text in whole_lines(chunks, "it was changed") for line in io.StringIO(text, ""))
        return row_reader(lines, self._delimiter, lazy_quotes=True)
