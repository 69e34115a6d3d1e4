"""Reads a table's rows as records, either as the flow's fields describe it or as a spreadsheet saved it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.files.rows import TableReader, whole_lines
from fanfold.formats.csv import CsvOptions
from fanfold.formats.sheets import SheetLayout, adds_up, column_names, find_layout, looks_like_totals
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_SAMPLED_CHARACTERS = 1_000_000
_CHECKED_FIRST_BYTES = 64 * limits.MIB
_SHOWN_COLUMNS = 30
_TOPS = {
    "no header": "the row that names the columns looks like data; if it is, put a row of names above it",
    "units": "the row below the header holds units, and is left out",
    "two headers": "the row below the header is taken as a second row of names",
    "doubtful": "the row below the header may hold units or more names, but is read as data",
}


def scan_rows(source: ByteInput, fields: CsvOptions) -> Iterator[Records]:
    """Does what the fields say, with a warning if the table looks otherwise."""
    sample, texts = _sampled(whole_lines(source.chunks, "save the file as CSV UTF-8"), 2 if fields.header else 0)
    table = TableReader(source.name, texts, fields)
    if not fields.header:
        return table.blocks(None)
    names = table.read_header()
    if doubt := _doubt(find_layout(sample, fields.delimiter), fields.delimiter, names):
        log("warning", f"{source.name}: {doubt}; --input reads a table as a spreadsheet saves it")
    _check_columns(source, names)
    return _minding_totals(source.name, table.blocks(names), ())


def _doubt(layout: SheetLayout, delimiter: str, names: list[str]) -> str | None:
    if layout.delimiter != delimiter:
        return f"the delimiter looks like {layout.delimiter!r}, and the flow says {delimiter!r}"
    if layout.title_rows:
        return f"the header looks like row {layout.title_rows + 1}, and the flow takes the first"
    if layout.top != "header":
        return _TOPS["no header" if layout.top == "no header" else "doubtful"]
    if layout.spaced:
        return "a space follows each delimiter, and is kept in names and cells"
    return "columns share a name, and only the last of them is kept" if len(set(names)) < len(names) else None


def _sampled(texts: Iterator[str], lines: int) -> tuple[str, Iterator[str]]:
    """What has arrived once there are this many lines, and all the text again."""
    sample = ""
    while sample.count("\n") < lines and len(sample) < limits.BLOCK_BYTES and (text := next(texts, "")):
        sample += text
    return sample[:_SAMPLED_CHARACTERS], chain([sample], texts)


def scan_sheet(source: ByteInput, usual_delimiter: str) -> Iterator[Records]:
    """Finds the delimiter and the header. Rows are numbered as the spreadsheet shows them."""
    hint = "name its encoding with --encoding, which for a spreadsheet saved on Windows is usually cp1252"
    if (reopen := source.reopen) and source.size is not None and source.size < _CHECKED_FIRST_BYTES:
        for _ in whole_lines(reopen(0), hint):  # A wrong encoding shows before any row has had an effect.
            pass
    sample, texts = _sampled(whole_lines(source.chunks, hint), 2)
    layout = find_layout(sample, usual_delimiter)
    sheet = _Sheet(source.name, texts, layout)
    if layout.title_rows:
        log("info", f"{source.name}: the header is taken from row {layout.title_rows + 1}")
    if layout.top != "header":
        log("warning", f"{source.name}: {_TOPS[layout.top]}")
    _check_columns(source, sheet.names)

    def again() -> Iterator[Records]:
        if reopen:
            yield from _Sheet(source.name, whole_lines(reopen(0), hint), layout).blocks(sheet.names)

    return _minding_totals(source.name, sheet.blocks(sheet.names), again())


def _minding_totals(name: str, blocks: Iterator[Records], again: Iterable[Records]) -> Iterator[Records]:
    """A last row that is labelled as totals is left out if the table can be read `again`, and it adds up."""
    held: list[Any] = []
    for block in blocks:
        yield from [Records(held)] if held else ()
        held = [block.bodies.pop()] if _ends_in_totals(block) else []
        yield from [block] if block.bodies else ()
    if not held:
        return
    rows = (row.values() for block in again if block.error is None for row in block.bodies)
    if adds_up(list(held[0].values()), rows):
        log("warning", f"{name}: the last row holds the totals of those above it, and is left out")
    else:
        log("warning", f"{name}: the last row may hold totals, but is read as data; if it does, delete it")
        yield Records(held)


def _ends_in_totals(block: Records) -> bool:
    last = block.bodies[-1]
    return type(last) is dict and looks_like_totals(last.values())


class _Sheet(TableReader):
    """Spreadsheets pad rows to the widest, and keep rows that were only ever formatted."""

    _is_padded = True

    def __init__(self, name: str, texts: Iterable[str], layout: SheetLayout) -> None:
        super().__init__(name, texts, CsvOptions(layout.delimiter), spaced=layout.spaced)
        header = self.read_header(layout.title_rows)
        second = self.read_header() if layout.top in ("units", "two headers") else []
        if layout.top == "two headers":
            header = [lower.strip() or upper for upper, lower in zip(header, second, strict=False)]
        self.names = column_names(header)


def _check_columns(source: ByteInput, names: list[str]) -> None:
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
