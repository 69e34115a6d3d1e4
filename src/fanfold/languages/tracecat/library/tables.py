"""Lists and tables as Markdown, CSV, HTML and XML."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.formats import csv
from fanfold.languages.tracecat.library.calling import function
from fanfold.languages.tracecat.values import all_of
from fanfold.runtime.doubts import warner

TableRows = list[dict[Any, Any]]

_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


@function("parse_csv", Example("FN.parse_csv(TRIGGER)", [{"sku": "bolt", "qty": "2"}], given="sku,qty\nbolt,2"))
def parse_csv(text: str) -> list[Any]:
    """An object of strings for each row, keyed by the header line."""
    return csv.parse_csv(text, lazy_quotes=True, warn=warner("FN.parse_csv"))


@function("to_markdown_list", Example("FN.to_markdown_list(['oak', 'elm'], True)", "1. oak\n2. elm"))
def to_markdown_list(items: list[Any], ordered: Any = False) -> str:
    """A line for each item, with a bullet or a number."""
    return "\n".join(f"{number}. {item}" if ordered else f"- {item}" for number, item in enumerate(items, 1))


@function("to_markdown_tasks", Example("FN.to_markdown_tasks(['pick'])", "- [ ] pick"))
def to_markdown_tasks(items: list[Any]) -> str:
    """An open task for each item."""
    return "\n".join(f"- [ ] {item}" for item in items)


@function("to_markdown_table", Example("FN.to_markdown_table([{'z': 1, 'a': 2}])", "|a|z|\n|-|-|\n|2|1|"))
def to_markdown_table(rows: TableRows) -> str:
    """A table of objects, with a column for each key in sorted order."""
    return tabulate(rows, "markdown")


@function("tabulate", Example("FN.tabulate([{'z': 1}, {'a': 2}], 'csv')", "a,z\r\n,1\r\n2,\r\n"))
def tabulate(rows: TableRows, format: str) -> str:
    """A table of objects, as `markdown`, `csv`, `html` or `xml`."""
    if format not in _LAYOUTS:
        raise ItemError(f"`format` must be one of {', '.join(_LAYOUTS)}, not `{format}`")
    return _LAYOUTS[format](all_of(dict, rows)) if rows else ""


def _grid(rows: TableRows) -> list[list[Any]]:
    """The header, then the cells of each row."""
    columns = sorted(csv.columns_of(rows))
    return [columns, *([row.get(column, "") for column in columns] for row in rows)]


def _markdown(rows: TableRows) -> str:
    header, *body = _grid(rows)
    return "\n".join(f"|{'|'.join(map(_markdown_cell, cells))}|" for cells in (header, ["-"] * len(header), *body))


def _markdown_cell(value: Any) -> str:
    """A bar or a line break in a value must not start another cell or row."""
    return "" if value is None else re.sub(r"\r\n?|\n", "<br>", re.sub(r"(?<!\\)(\\*+)\|", r"\1\1\\|", str(value)))


def _html(rows: TableRows) -> str:
    from html import escape

    def line(tag: str, cells: list[Any]) -> list[str]:
        return _element("tr", [f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells])

    header, *body = _grid(rows)
    lines = [text for cells in body for text in line("td", cells)]
    return "\n".join(_element("table", _element("thead", line("th", header)) + _element("tbody", lines)))


def _xml(rows: TableRows) -> str:
    items: list[str] = []
    for row in rows:
        items += _element("item", [_xml_field(str(key), value) for key, value in row.items()]) if row else ["<item/>"]
    return "\n".join(['<?xml version="1.0" ?>', *_element("items", items), ""])


def _xml_field(name: str, value: Any) -> str:
    if not re.fullmatch(r"[^\W\d][\w.-]*", name):
        raise ItemError(f"`{name}` cannot be the name of an XML element")
    text = "" if value is None else str(value).translate(_XML_ESCAPES)
    return f"<{name}>{text}</{name}>" if text else f"<{name}/>"


def _element(tag: str, lines: list[str]) -> list[str]:
    return [f"<{tag}>", *(f"  {line}" for line in lines), f"</{tag}>"]


_LAYOUTS: dict[str, Callable[[TableRows], str]] = {
    "markdown": _markdown,
    "csv": lambda rows: csv.write_rows(_grid(rows), line_end="\r\n"),
    "html": _html,
    "xml": _xml,
}
