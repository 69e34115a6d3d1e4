"""A table for a spreadsheet to open. Its columns are the keys of the bodies, in the order in which they appear."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, repeat, zip_longest
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.by_name import OutputFile
from fanfold.connectors.files.opening import Input, is_plain_file, open_path, read_chunks
from fanfold.connectors.files.rows import whole_lines
from fanfold.connectors.files.sinks import UNWRITABLE, Refusals, replace_file, unwritable, writing
from fanfold.formats.csv import BYTE_ORDER_MARK, row_reader, write_columns
from fanfold.formats.json import BodyFormat, parse_json
from fanfold.formats.sheets import defused

if TYPE_CHECKING:
    from fanfold.runtime.session import Session

_NUMBERS = frozenset({int, float, bool})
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
        """If a body cannot be written, each half is tried on its own, until that body stands alone."""
        try:
            names, text = self._encoded(_records(bodies))
        except UNWRITABLE as error:
            if not (half := len(bodies) // 2):
                return [(0, unwritable(error))]
            return self.write_bodies(bodies[:half]) + [(half + at, why) for at, why in self.write_bodies(bodies[half:])]
        before, self._columns = self._columns, names
        if names != before:
            self._widen() if before else self._append(self._header())
        if text:
            self._append(text)
        return []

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
                return self._bodies.json(values)[1:-1].decode().split(",")
            return defused(list(map(self._cell, values)))

    def _cell(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, bytes):
            return value.decode()
        written = self._bodies.json(value)
        return str(parse_json(written)) if written.startswith(b'"') else written.decode()

    def _header(self) -> bytes:
        return (BYTE_ORDER_MARK + write_columns([[name] for name in self._columns], self._delimiter)).encode()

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
            columns = [column[1:] for column in zip_longest(self._columns, *some, fillvalue="")]
            yield write_columns(columns, self._delimiter).encode()

    def _written_rows(self) -> Iterator[list[str]]:
        written = Input(self.path, read_chunks(open_path(self.path, "rb"), lambda: False))
        chunks = (written.decompressed(self._algorithm) if self._algorithm else written).chunks
        lines = (line for text in whole_lines(chunks, "it was changed") for line in io.StringIO(text, ""))
        return row_reader(lines, self._delimiter, lazy_quotes=True)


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
