"""Reads a table's rows as records, either as the flow's fields describe it or as people save it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.columns import check_columns
from fanfold.connectors.files.opening import ByteInput, is_url
from fanfold.connectors.files.rows import REPEATED_HEADER, TOTALS, TableReader, whole_lines
from fanfold.formats.cells import is_empty
from fanfold.formats.csv import BYTE_ORDER_MARK, CsvOptions, SheetOptions, header_doubt, stated_syntax
from fanfold.formats.csv_rows import BadRow, CsvSyntax, RowBlock, cut_rows
from fanfold.formats.layouts import SAMPLED_LINES, SheetLayout, TwoReadings, find_layout
from fanfold.formats.sheets import column_names
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_SAMPLED_CHARACTERS = 1_000_000
_CHECKED_FIRST_BYTES = 64 * limits.MIB
_SELDOM_QUOTED = "\t|"
_UNITS = "it looks like units or more names"
_CURES = {
    TOTALS: "leave out the last row with --footer-rows 1, or read it as data with --footer-rows 0",
    REPEATED_HEADER: "--no-header reads every row as data",
    _UNITS: "--header-row reads every row below the header as data",
}


class _TableScan:
    """Scans CSV text. Called again with the bytes from a cursor on, it keeps what the top of the table has shown."""

    def __init__(self, begin: Callable[[_TableScan, ByteInput], Iterator[Records]], hint: str) -> None:
        """`begin` reads the `texts`, has them `cut`, and sets the `table`. `hint` is for text that is not UTF-8."""
        self._begin, self._hint = begin, hint
        self.table: TableReader | None = None
        self.metadata: dict[str, list[str]] = {}

    def __call__(self, source: ByteInput) -> Iterator[Records]:
        if self.table is None:
            mark, source = source.peek([BYTE_ORDER_MARK.encode()] * source.is_divided)  # `whole_lines` drops it.
            self._start, self._first_row = (
                source.offset,
                source.offset + len(mark or b"") if source.is_divided else None,
            )
            self.texts = whole_lines(source.chunks, self._hint)
            blocks = self._begin(self, source)
        else:
            self.texts = whole_lines(source.chunks, self._hint, source.offset - self._start)
            blocks = self.table.carry_on(partial(self._cut_below, source), source.line - 1)
        return (replace(block, metadata=self.metadata) for block in blocks) if self.metadata else blocks

    def cut(self, sample: str, syntax: CsvSyntax, width: int = 0) -> Iterator[RowBlock]:
        """`sample` is what has been taken of the texts."""
        self._syntax, self._width = syntax, width
        return cut_rows(chain([sample], self.texts), syntax, width, offset=self._first_row)

    def _cut_below(self, source: ByteInput, width: int) -> Iterator[RowBlock]:
        return cut_rows(self.texts, self._syntax, self._width or width, above=source.line - 1, offset=source.offset)


def scan_rows(source: ByteInput, fields: CsvOptions) -> Iterator[Records]:
    """Does what the fields say, with a warning if the table looks otherwise."""
    scan = _TableScan(partial(_begin_rows, fields), "save the file as CSV UTF-8")
    return source.as_utf8().divided(scan, is_table=True)


def _begin_rows(fields: CsvOptions, scan: _TableScan, source: ByteInput) -> Iterator[Records]:
    texts, sample = scan.texts, ""
    while fields.header and _lines_in(sample) < 2 and len(sample) < limits.BLOCK_BYTES and (text := next(texts, "")):
        sample += text
    syntax = stated_syntax(fields.delimiter, lazy_quotes=fields.lazy_quotes)
    table = scan.table = TableReader(source.name, scan.cut(sample, syntax), continue_on_error=fields.continue_on_error)
    if not fields.header:
        return table.records([])
    names = table.read_header()
    if doubt := header_doubt(names, fields.delimiter) or _doubt(sample[:_SAMPLED_CHARACTERS], fields.delimiter):
        log("warning", f"{source.name}: {doubt}")
    check_columns(source, names)
    scan.metadata = {"header": names} if fields.lists_header else {}
    return table.records(names)


def _doubt(sample: str, delimiter: str) -> str | None:
    try:
        layout = find_layout(sample, delimiter, SheetOptions())
    except TwoReadings as doubt:
        return f"{doubt.cause}; the flow says {delimiter!r}, and takes the first row as the header"
    if layout.delimiter != delimiter:
        return f"the delimiter looks like {layout.delimiter!r}, and the flow says {delimiter!r}"
    if layout.title_rows:
        return f"the header looks like row {layout.title_rows + 1}, and the flow takes the first; --input skips titles"
    if layout.has_units:
        return "the row below the header may hold units or more names, but is read as data"
    return "a space follows each delimiter, and is kept in names and cells" if layout.spaced else None


def _lines_in(text: str) -> int:
    return max(text.count("\n"), text.count("\r"))


def scan_sheet(source: ByteInput, usual_delimiter: str, options: SheetOptions, *, is_csv: bool) -> Iterator[Records]:
    """Finds what the options leave open. With `is_csv`, the user has said that quotes are used as CSV uses them."""
    hint = "name its encoding with --encoding, which for a spreadsheet saved on Windows is usually cp1252"
    if (reopen := source.reopen) and source.size is not None and source.size < _CHECKED_FIRST_BYTES:
        for _ in whole_lines(reopen(0), hint):  # A wrong encoding shows before any row has had an effect.
            pass
    scan = _TableScan(partial(_begin_sheet, usual_delimiter, options, is_csv), hint)
    return scan(source) if options.footer_rows else source.divided(scan, is_table=True)


def _begin_sheet(
    usual_delimiter: str, options: SheetOptions, is_csv: bool, scan: _TableScan, source: ByteInput
) -> Iterator[Records]:
    is_pipe = source.reopen is None and not is_url(source.name)
    if "\0" in (start := next(scan.texts, ""))[:2]:
        raise ItemError(
            "it looks like UTF-16 with no byte order mark; give --encoding utf-16le or utf-16be", kind="input"
        )
    scan.texts = chain([start], scan.texts)
    sample, layout = _sampled_layout(scan.texts, usual_delimiter, options, is_pipe=is_pipe)
    note_titles(source.name, layout, options)
    seldom_quoted = layout.delimiter in _SELDOM_QUOTED and not is_csv
    syntax = CsvSyntax(layout.delimiter, "none" if options.no_quotes else "strict", layout.spaced, seldom_quoted)
    sheet = scan.table = SavedTable(source.name, scan.cut(sample, syntax, layout.width), layout, options)
    check_columns(source, sheet.names)
    return sheet.rows()


def note_titles(name: str, layout: SheetLayout, options: SheetOptions) -> None:
    if layout.title_rows and options.header_row is None:
        log("info", f"{name}: the table starts at row {layout.title_rows + 1}")


def _sampled_layout(
    texts: Iterator[str], usual_delimiter: str, options: SheetOptions, *, is_pipe: bool
) -> tuple[str, SheetLayout]:
    """Gives the text that it read, and the layout. A plain table on a pipe flows as soon as its first row has come."""
    sample, wanted = "", SAMPLED_LINES + (options.header_row or 1)
    for text in texts:
        sample += text
        if _lines_in(sample) >= wanted or len(sample) >= _SAMPLED_CHARACTERS:
            break
        with suppress(ItemError):
            if is_pipe and (layout := find_layout(sample, usual_delimiter, options)).is_plain:
                return sample, layout
    return sample, find_layout(sample, usual_delimiter, options)


def _without_footer(blocks: Iterator[RowBlock], count: int) -> Iterator[RowBlock]:
    """Leaves out the last rows. Empty rows at the very end do not count."""
    held, filled = RowBlock(), 0
    for block in blocks:
        last = next((at for at in range(len(block.rows), 0, -1) if not _is_blank(block.rows[at - 1])), 0)
        filled = len(held.rows) + last if last else filled
        held.rows += block.rows
        held.texts += block.texts
        if filled > count:
            yield held[: filled - count]
            held, filled = held[filled - count :], count


def _is_blank(row: list[str]) -> bool:
    return is_empty(row) and not isinstance(row, BadRow)


class SavedTable(TableReader):
    """Reads a table as people save it.

    Spreadsheets pad rows to the widest, and keep rows that were only ever formatted. Neither holds data.
    A row that may be no data fails alone, unless an option has settled it.
    """

    def __init__(
        self, name: str, blocks: Iterator[RowBlock], layout: SheetLayout, options: SheetOptions, margin: int = 0
    ) -> None:
        """`margin` is how many empty columns stand left of the rows."""
        super().__init__(name, blocks)
        self._layout, self._options = layout, options
        self.skip(layout.title_rows)
        header = [""] * layout.width if options.no_header else self.read_header() * bool(layout.width)
        self.names = column_names(header, margin + 1)
        self._named = max((at for at, name in enumerate(header, 1) if name.strip()), default=len(header))
        """Columns after this many have no name, and are left out of the rows in which they are empty."""
        self._awaits_units = layout.has_units
        if options.footer_rows:
            self._blocks = _without_footer(self._blocks, options.footer_rows)

    def rows(self) -> Iterator[Records]:
        return self.records(self.names[: self._named]) if self.names else iter(())

    def _records_of(self, block: RowBlock) -> Iterator[Records]:
        return super()._records_of(self._unpadded(block) if self._layout.width > self._named else block)

    def _unpadded(self, block: RowBlock) -> RowBlock:
        named, most = self._named, self._layout.width
        rows = [row[:named] if named < len(row) <= most and is_empty(row[named:]) else row for row in block.rows]
        return RowBlock(rows, block.texts)

    def _is_settled(self) -> bool:
        return not self._awaits_units and super()._is_settled()

    def _may_be_no_data(self, row: list[str]) -> bool:
        return self._awaits_units or super()._may_be_no_data(row)

    def _unusual(self, row: list[str], text: str) -> Iterator[Records]:
        if _is_blank(row) and not (len(self.names) == 1 and '"' in text):  # That is how one empty cell is written.
            return
        is_units, self._awaits_units = self._awaits_units, False
        if not self._named <= len(row) <= len(self.names):
            yield self._misshapen(row, text)
            return
        doubt = _UNITS if is_units else self._doubt(row)
        if doubt == _UNITS and self._options.header_row is not None:
            self._warn(doubt)
        elif doubt is not None and not (doubt == TOTALS and self._options.footer_rows is not None):
            yield self._failed(text, f"{doubt}; {_CURES[doubt]}")
            return
        cells = enumerate(zip(self.names, row, strict=False))
        yield Records([{name: cell for at, (name, cell) in cells if at < self._named or not is_empty([cell])}])

    def _cure(self, row: list[str]) -> str:
        if isinstance(row, BadRow):
            return "; if quotes are ordinary text in this file, give --no-quotes"
        if len(row) == 1:
            return "; --footer-rows leaves out notes below the table"
        return (
            "; see --delimiter and --header-row"
            if self._width == 1 or self._number <= self._layout.title_rows + 3
            else ""
        )
