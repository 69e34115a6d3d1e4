"""A table for a spreadsheet to open. Its columns are the keys of the bodies, in the order in which they appear."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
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

Row = dict[str, str]

_REWRITTEN_ROWS = 1000


class TableFile(OutputFile):
    """A key that first appears after rows were written makes it write the file again, one column wider."""

    only_appends = False

    def __init__(self, path: str, bodies: BodyFormat, delimiter: str) -> None:
        super().__init__(path, bodies)
        self._delimiter = delimiter
        self._columns: dict[str, None] = {}

    async def open(self, session: Session) -> None:
        await super().open(session)
        if self.recorder.continues and is_plain_file(self.path):
            with writing(self.path):
                self._columns = dict.fromkeys(next(self._written_rows(), []))

    def write_bodies(self, bodies: list[Any]) -> Refusals:
        before = len(self._columns)
        tables, refused = encode_each(bodies, self._rows)
        if len(self._columns) > before:
            self._widen() if before else self._append(self._header())
        if rows := [[row.get(name, "") for name in self._columns] for table in tables for row in table]:
            self._append(self._text(rows))
        return refused

    def _rows(self, body: Any) -> list[Row]:
        """An object is a row and a list of objects a row each. Anything else goes in the column `value`."""
        if type(body) is bytes:
            with suppress(ItemError):
                body = parse_json(body)
        records = body if type(body) is list and all(isinstance(part, dict) for part in body) else [body]
        rows = [self._row(record if isinstance(record, dict) else {"value": record}) for record in records]
        added = {name: None for row in rows for name in row if name not in self._columns}
        if len(self._columns) + len(added) > limits.TABLE_COLUMNS:
            raise ItemError(f"the table would be over the limit of {limits.TABLE_COLUMNS:,} columns", kind="output")
        self._columns.update(added)
        return rows

    def _row(self, record: dict[Any, Any]) -> Row:
        return {self._cell(name): self._cell(value) for name, value in record.items()} or {"value": ""}

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, bytes):
            value = value.decode()
        elif not isinstance(value, str):
            written = self._bodies.json(value)
            value = parse_json(written) if written.startswith(b'"') else written.decode()
        elif not value.isascii():
            value.encode()  # A lone surrogate fails this body and not its block.
        return defuse(value)

    def _header(self) -> bytes:
        return BYTE_ORDER_MARK.encode() + self._text([list(self._columns)])

    def _text(self, rows: list[list[str]]) -> bytes:
        return write_rows(rows, self._delimiter, line_end="\r\n").encode()

    def _widen(self) -> None:
        if not is_plain_file(self.path):
            raise Abort(f"cannot add the column `{list(self._columns)[-1]}` to {self.path}, which is not a file")
        self._close()
        with writing(self.path):
            replace_file(self.path, map(self._packed, self._widened()))
            self._open()

    def _widened(self) -> Iterator[bytes]:
        yield self._header()
        rows, width = islice(self._written_rows(), 1, None), len(self._columns)
        while some := list(islice(rows, _REWRITTEN_ROWS)):
            yield self._text([row + [""] * (width - len(row)) for row in some])

    def _written_rows(self) -> Iterator[list[str]]:
        written = Input(self.path, read_chunks(open_path(self.path, "rb"), lambda: False))
        chunks = (written.decompressed(self._algorithm) if self._algorithm else written).chunks
        lines = (line for text in whole_lines(chunks, "it was changed") for line in io.StringIO(text, ""))
        return row_reader(lines, self._delimiter, lazy_quotes=True)
