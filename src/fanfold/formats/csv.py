"""Reads and writes CSV. Cells stay text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError

if TYPE_CHECKING:
    from _csv import Reader

BYTE_ORDER_MARK = "\ufeff"


class CsvOptions(Struct, frozen=True):
    """Says how to read a CSV file."""

    delimiter: str = ","
    header: bool = True
    lazy_quotes: bool = False
    continue_on_error: bool = True


def row_reader(
    lines: Iterable[str], delimiter: str = ",", *, lazy_quotes: bool = False, spaced: bool = False
) -> Reader:
    """With `lazy_quotes`, text may follow a closing quote. With `spaced`, spaces after a delimiter are dropped."""
    check_delimiter(delimiter)
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, strict=not lazy_quotes, skipinitialspace=spaced)


def check_delimiter(delimiter: str) -> None:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ItemError(f"a CSV delimiter is one character, and no quote or line break; found {delimiter!r}")


def describe(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over the cell size limit of {limits.CELL_CHARACTERS:,} characters; is a quote left open?"
    return "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"


def parse_rows(text: str | bytes, delimiter: str = ",", *, lazy_quotes: bool = False) -> list[list[str]]:
    """Every row but blank lines, whatever its length."""
    try:
        lines = io.StringIO(
            text.removeprefix(BYTE_ORDER_MARK) if isinstance(text, str) else text.decode("utf-8-sig"), ""
        )
    except UnicodeDecodeError as error:
        raise ItemError(f"not valid CSV: byte {error.start:,} is not UTF-8", kind="input") from None
    reader = row_reader(lines, delimiter, lazy_quotes=lazy_quotes)
    try:
        return list(filter(None, reader))
    except csv.Error as error:
        raise ItemError(f"not valid CSV: line {reader.line_num}: {describe(error)}", kind="input") from None


def parse_csv(text: str | bytes, delimiter: str = ",", *, header: bool = True, lazy_quotes: bool = False) -> list[Any]:
    """An object for each row below the header, or without one an array for each row. A ragged row fails it all."""
    rows = parse_rows(text, delimiter, lazy_quotes=lazy_quotes)
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            cause = f"row {number} has {len(row)} cells, and the first has {len(rows[0])}"
            raise ItemError(f"not valid CSV: {cause}", kind="input")
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]] if header else rows


def parse_strict_csv(text: str | bytes, delimiter: str = ",", *, header: bool = True) -> list[Any]:
    """Also refuses a quote in a cell that is not quoted. Otherwise a line of JSON reads as a header with no rows."""
    rows = parse_csv(text, delimiter, header=header)
    text = (text if isinstance(text, str) else text.decode()).removeprefix(BYTE_ORDER_MARK)
    if '"' in text and '"' in re.sub(rf'(?<![^\r\n{re.escape(delimiter)}])(?:"[^"]*+")++', "", text):
        raise ItemError("not valid CSV: a cell that holds a quote must itself be in quotes", kind="input")
    return rows


def objects_maker(names: Sequence[str]) -> Callable[[list[list[str]]], list[dict[str, str]]]:
    """Gives a function that turns rows into objects with these keys, in under half the time of `dict(zip(...))`."""
    keys = {f"name{at}": name for at, name in enumerate(names)}  # They are data, so they stay out of the source.
    entries, cells = (", ".join(map(form.format, range(len(names)))) for form in ("name{0}: cell{0}", "cell{0}"))
    maker: Callable[..., Any] = eval(f"lambda rows: [{{{entries}}} for [{cells}] in rows]", keys)
    return maker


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
