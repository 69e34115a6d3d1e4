"""Reads and writes CSV. Cells stay text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.csv_rows import BadRow, CsvSyntax, check_delimiter, cut_rows
from fanfold.formats.text import decode_text

BYTE_ORDER_MARK = "\ufeff"
DELIMITERS = ",;\t|"

Warn = Callable[[str], None]


class CsvOptions(Struct, frozen=True):
    """Says how to read a CSV file."""

    delimiter: str = ","
    header: bool = True
    lazy_quotes: bool = False
    continue_on_error: bool = True
    lists_header: bool = False
    """The metadata `header` lists the names of the columns."""


class SheetOptions(Struct, frozen=True, kw_only=True):
    """Holds what the user has said of a table. The rest is found from the table itself."""

    delimiter: str | None = None
    header_row: int | None = None
    """Counts from 1. Without a header, it is the first row of data."""
    no_header: bool = False
    footer_rows: int | None = None
    no_quotes: bool = False
    sheet: str | None = None
    """The name of a workbook's sheet."""


def stated_syntax(delimiter: str, *, lazy_quotes: bool) -> CsvSyntax:
    """Gives the syntax that a flow asks for."""
    return CsvSyntax(delimiter, "lazy" if lazy_quotes else "strict", seldom_quoted=delimiter == "\t")


def _as_text(content: str | bytes) -> str:
    try:
        return content.removeprefix(BYTE_ORDER_MARK) if isinstance(content, str) else decode_text(content)
    except ItemError as error:
        raise ItemError(f"not valid CSV: it is {error.message}", kind="input") from None


def parse_rows(text: str | bytes, delimiter: str = ",", *, lazy_quotes: bool = False) -> list[list[str]]:
    """Every row but blank lines, whatever its length."""
    blocks = cut_rows([_as_text(text)], stated_syntax(delimiter, lazy_quotes=lazy_quotes))
    rows = [row for block in blocks for row in block.rows]
    if BadRow in map(type, rows):
        number, bad = next((number, row) for number, row in enumerate(rows, 1) if isinstance(row, BadRow))
        raise ItemError(f"not valid CSV: row {number:,}: {bad.cause}", kind="input")
    return list(filter(None, rows))


def parse_csv(
    text: str | bytes, delimiter: str = ",", *, header: bool = True, lazy_quotes: bool = False, warn: Warn | None = None
) -> list[Any]:
    """An object for each row below the header, or without one an array for each row. A ragged row fails it all."""
    rows = parse_rows(text, delimiter, lazy_quotes=lazy_quotes)
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            cause = f"row {number} has {len(row)} cells, and the first has {len(rows[0])}"
            raise ItemError(f"not valid CSV: {cause}", kind="input")
    if warn and header and rows and (doubt := header_doubt(rows[0], delimiter)):
        warn(doubt)
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]] if header else rows


def header_doubt(names: list[str], delimiter: str) -> str | None:
    """Says what looks wrong with a header that was read as a flow asks."""
    if len(names) == 1 and (other := next((mark for mark in DELIMITERS if mark in names[0]), delimiter)) != delimiter:
        return f"the delimiter looks like {other!r}, and the flow says {delimiter!r}"
    return "columns share a name, and only the last of them is kept" if len(set(names)) < len(names) else None


def parse_strict_csv(
    text: str | bytes, delimiter: str = ",", *, header: bool = True, warn: Warn | None = None
) -> list[Any]:
    """Also refuses a quote in a cell that is not quoted. Otherwise a line of JSON reads as a header with no rows."""
    rows = parse_csv(text := _as_text(text), delimiter, header=header, warn=warn)
    if '"' in text and '"' in re.sub(rf'(?<![^\r\n{re.escape(delimiter)}])(?:"[^"]*+")++', "", text):
        raise ItemError("not valid CSV: a cell that holds a quote must itself be in quotes", kind="input")
    return rows


def objects_maker(names: Sequence[str]) -> Callable[[Iterable[Sequence[Any]]], list[dict[str, Any]]]:
    """Gives a function that turns rows into objects with these keys, in under half the time of `dict(zip(...))`."""
    keys = {f"name{at}": name for at, name in enumerate(names)}  # They are data, so they stay out of the source.
    maker: Callable[..., Any] = eval(_maker_code(len(names)), keys)
    return maker


@lru_cache(256)
def _maker_code(width: int) -> Any:
    entries, cells = (", ".join(map(form.format, range(width))) for form in ("name{0}: cell{0}", "cell{0}"))
    return compile(f"lambda rows: [{{{entries}}} for [{cells}] in rows]", "<rows>", "eval")


def write_rows(rows: Iterable[Iterable[Any]], delimiter: str = ",", *, line_end: str = "\n") -> str:
    """Null is an empty cell. A caller that wants other than Python's `str` of a value gives text."""
    check_delimiter(delimiter)
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    return "".join([delimiter.join(_quoted(row, delimiter, len(row))) + line_end for row in texts])


def write_columns(columns: Sequence[Sequence[str]], delimiter: str) -> str:
    """Lines that end in CRLF. Most columns need no quotes at all, so this is several times as fast as by rows."""
    rows = zip(*[_quoted(column, delimiter, len(columns)) for column in columns], strict=True)
    return "\r\n".join([*map(delimiter.join, rows), ""])


def _quoted(cells: Sequence[str], delimiter: str, width: int) -> Sequence[str]:
    """A row's only cell is quoted if it is empty, or it would be a blank line."""
    text = "".join(cells)
    if width == 1 or '"' in text or "\r" in text or "\n" in text:
        marks = {delimiter, *'"\r\n'}
        return [c if marks.isdisjoint(c) and (c or width > 1) else '"' + c.replace('"', '""') + '"' for c in cells]
    return [f'"{cell}"' if delimiter in cell else cell for cell in cells] if delimiter in text else cells


def columns_of(records: Iterable[Mapping[str, Any]]) -> Sequence[str]:
    """Every key, in the order of first appearance."""
    return list({name: None for record in records for name in record})
