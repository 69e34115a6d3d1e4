"""Records from the rows of a table: as a flow's fields describe it, or as a spreadsheet happened to save it."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import Chunks, Input
from fanfold.connectors.files.scanners import CsvRows, unreadable
from fanfold.formats.csv import describe, row_reader
from fanfold.formats.sheets import Layout, column_names, find_layout, is_empty
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_BLOCK_ROWS = 1000
_CHECKED_FIRST_BYTES = 64 * limits.MIB
_SHOWN_COLUMNS = 30


def scan_rows(source: Input, fields: CsvRows) -> Iterator[Records]:
    """Does what the fields say, with a warning if the table looks otherwise."""
    sample, texts = _sampled(whole_lines(source.chunks, "save the file as CSV UTF-8"), 2 if fields.header else 0)
    table = _Table(source, texts, fields)
    if not fields.header:
        return table.blocks(None)
    names = table.read_header()
    if doubt := _doubt(find_layout(sample, fields.delimiter), fields.delimiter, names):
        log("warning", f"{source.name}: {doubt}; --input reads such a table as it is")
    _check_columns(source, names)
    return table.blocks(names)


def _doubt(layout: Layout, delimiter: str, names: list[str]) -> str | None:
    if layout.delimiter != delimiter:
        return f"the delimiter looks like {layout.delimiter!r}, and the flow says {delimiter!r}"
    if layout.title_rows:
        return f"the header looks like row {layout.title_rows + 1}, and the flow takes the first"
    return "columns share a name, and only the last of them is kept" if len(set(names)) < len(names) else None


def _sampled(texts: Iterator[str], lines: int) -> tuple[str, Iterator[str]]:
    """What has arrived once there are this many lines, and all the text again."""
    sample = ""
    while sample.count("\n") < lines and len(sample) < limits.BLOCK_BYTES and (text := next(texts, "")):
        sample += text
    return sample, chain([sample], texts)


def scan_sheet(source: Input, usual_delimiter: str) -> Iterator[Records]:
    """Finds the delimiter and the header. Rows are numbered as the spreadsheet shows them."""
    cure = "name its encoding with --encoding, which for a spreadsheet saved on Windows is usually cp1252"
    if source.reopen and source.size is not None and source.size < _CHECKED_FIRST_BYTES:
        for _ in whole_lines(source.reopen(0), cure):  # A wrong encoding shows before any row has had an effect.
            pass
    sample, texts = _sampled(whole_lines(source.chunks, cure), 2)
    layout = find_layout(sample, usual_delimiter)
    table = _Sheet(source, texts, CsvRows(layout.delimiter), spaced=layout.spaced)
    if layout.title_rows:
        log("info", f"{source.name}: the header is taken from row {layout.title_rows + 1}")
    names = column_names(table.read_header(layout.title_rows))
    _check_columns(source, names)
    return table.blocks(names)


def whole_lines(chunks: Chunks, cure: str) -> Iterator[str]:
    """Whole lines, as many at a time as have arrived."""
    decoder, offset = codecs.getincrementaldecoder("utf-8-sig")(), 0
    held: list[str] = []
    for chunk in chain(chunks, [b""]):
        offset += len(chunk)
        try:
            text = decoder.decode(chunk, not chunk)
        except UnicodeDecodeError as error:
            at = offset - len(error.object) + error.start
            raise ItemError(f"byte {at:,} is not UTF-8; {cure}", kind="input") from None
        cut = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if cut or not chunk:
            yield "".join([*held, text[:cut]])
            held.clear()
        held.append(text[cut:])
        if sum(map(len, held)) > limits.ROW_CHARACTERS:
            raise ItemError(f"a line is over the row size limit of {limits.ROW_CHARACTERS:,} characters", kind="input")


class _Table:
    _skips_empty = False

    def __init__(self, source: Input, texts: Iterable[str], fields: CsvRows, *, spaced: bool = False) -> None:
        self._source, self._fields = source, fields
        self._lines_arrived, self._last_line_ended, self._exhausted = 0, True, False
        lines = chain.from_iterable(self._lines(texts))
        self._reader = row_reader(lines, fields.delimiter, lazy_quotes=fields.lazy_quotes, spaced=spaced)
        self._number = self._width = self._empty_rows = 0
        self._rows = self._numbered_rows()

    def _lines(self, texts: Iterable[str]) -> Iterator[list[str]]:
        for text in filter(None, texts):
            lines = io.StringIO(text, "").readlines()
            self._lines_arrived, self._last_line_ended = self._lines_arrived + len(lines), text[-1] in "\r\n"
            yield lines
        self._exhausted = True

    def _numbered_rows(self) -> Iterator[list[str] | csv.Error]:
        while True:
            try:
                for row in self._reader:
                    self._number += 1
                    yield row
                return
            except csv.Error as error:
                self._number += 1
                if self._exhausted or "field limit" in str(error):
                    cause = f"the table is truncated: {describe(error)}" if self._exhausted else describe(error)
                    raise ItemError(f"row {self._number:,}: {cause}", kind="input") from None
                yield error

    def read_header(self, title_rows: int = 0) -> list[str]:
        header = next(filter(None, islice(self._rows, title_rows, None)), [])
        if isinstance(header, csv.Error):
            raise ItemError(f"row {self._number:,}, the header: {describe(header)}", kind="input")
        return header

    def blocks(self, names: list[str] | None) -> Iterator[Records]:
        """A block leaves as soon as the next row has yet to arrive."""
        bodies: list[Any] = []
        self._width = len(names or ())
        try:
            for row in self._rows:
                if type(row) is list and len(row) == self._width > 0 and row[0].strip() and not self._empty_rows:
                    bodies.append(dict(zip(names, row)) if names else row)  # noqa: B905  A keyword slows the call.
                else:
                    yield from self._add_unusual(row, names, bodies)
                if self._reader.line_num == self._lines_arrived or len(bodies) >= _BLOCK_ROWS:
                    yield from _emptied(bodies)
        except ItemError:
            yield from _emptied(bodies)
            raise

    def _add_unusual(self, row: list[str] | csv.Error, names: list[str] | None, bodies: list[Any]) -> Iterator[Records]:
        """Gives the blocks that this completes."""
        for body in self._bodies(row, names):
            if type(body) is Records or len(bodies) >= _BLOCK_ROWS:
                yield from _emptied(bodies)
            if type(body) is Records:
                yield body
            else:
                bodies.append(body)

    def _bodies(self, row: list[str] | csv.Error, names: list[str] | None) -> Iterator[Any]:
        """Bodies, or a block that fails. Empty rows count only if another row follows them."""
        if isinstance(row, csv.Error):
            yield self._bad_row([], describe(row))
            return
        width = self._width = self._width or len(row)
        if is_empty(row) and (width > 1 or self._skips_empty or not row):
            self._empty_rows += len(row) == width and not self._skips_empty
            return
        for _ in range(self._empty_rows):
            yield dict.fromkeys(names, "") if names else [""] * width
        self._empty_rows = 0
        if len(row) == width or self._has_only_padding(row, width):
            yield dict(zip(names, row, strict=False)) if names else row
        else:
            yield self._ragged_row(row, width)

    def _has_only_padding(self, row: list[str], width: int) -> bool:
        return False

    def _ragged_row(self, row: list[str], width: int) -> Records:
        cause = f"it has {len(row)} cell{'s' * (len(row) != 1)}, and the table has {width} column{'s' * (width != 1)}"
        if len(row) < width and not self._last_line_ended and self._reader.line_num == self._lines_arrived:
            raise ItemError(f"row {self._number:,}: the table is truncated: {cause}", kind="input")
        return self._bad_row(row, cause)

    def _bad_row(self, row: list[str], cause: str) -> Records:
        if not self._fields.continue_on_error:
            raise ItemError(f"row {self._number:,}: {cause}", kind="input")
        return unreadable(row, f"{self._source.name}, row {self._number}", cause)


def _emptied(bodies: list[Any]) -> list[Records]:
    """Moves the bodies, if there are any, into a block."""
    blocks = [Records(bodies.copy())] if bodies else []
    bodies.clear()
    return blocks


class _Sheet(_Table):
    """Spreadsheets pad rows to the widest, and keep rows that were only ever formatted."""

    _skips_empty = True

    def _has_only_padding(self, row: list[str], width: int) -> bool:
        return len(row) > width and is_empty(row[width:])


def _check_columns(source: Input, names: list[str]) -> None:
    """A name that the flow reads and the table lacks is said once. If it looks misspelt, no row runs."""
    read = {path[0] for path in source.paths.read | source.paths.arrays if path}
    unread = {_folded(name): name for name in names if name not in read}
    for missing in sorted(read.difference(names)) if names else ():
        complaint = f"the flow reads the column `{missing}`, which the table does not have"
        for folded, name in unread.items():
            if _folded(missing) == folded or _is_slip(_folded(missing), folded):
                raise ItemError(f"{complaint}; did you mean `{name}`?", kind="input")
        columns = ", ".join(f"`{name}`" for name in names[:_SHOWN_COLUMNS])
        log("warning", f"{source.name}: {complaint}; its columns are {columns}")


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _is_slip(written: str, name: str) -> bool:
    """`adress` is a slip for `address`, but `address2` is another column than `address1`."""
    from difflib import SequenceMatcher

    same_digits = list(filter(str.isdigit, written)) == list(filter(str.isdigit, name))
    return same_digits and SequenceMatcher(None, written, name).ratio() >= 0.75
