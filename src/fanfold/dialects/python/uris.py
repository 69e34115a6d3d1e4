"""Reads a connector from its URI and keyword arguments, and computes its fields from each item."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from msgspec import NODEFAULT

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import fields_of
from fanfold.base.spans import Span
from fanfold.connectors.catalog import (
    SOURCES,
    Connector,
    Expressions,
    InterpolatedValue,
    form_of,
)
from fanfold.connectors.files.encodings import UNWRITABLE, unwritable
from fanfold.connectors.options import read_options
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.paths import value_at
from fanfold.formats.json import BodyFormat, compact_json, copy_plain
from fanfold.plan.build import call, is_
from fanfold.plan.nodes import BODY, Const, Expr, ListOf, Slot

BODIES = BodyFormat()
_PLACEHOLDER = r"\{(\{[\w.-]+\})\}|\{([\w.-]+)\}"
_SHORT_NAMES: dict[str, dict[str, tuple[str, Callable[[Any], Any]]]] = {
    "kafka": {
        "brokers": ("addresses", lambda brokers: brokers),
        "group": ("consumer_group", str),
        "from": ("start_from_oldest", lambda start: {"earliest": True, "latest": False}.get(start, start)),
    }
}
"""By scheme, the options that a Helix URI has in place of a connector's fields."""


def pieces_of(template: str) -> list[str]:
    """Gives text and the paths in `{path}` by turns, with text at both ends. `{{word}}` is the text `{word}`."""
    first, *rest = re.split(_PLACEHOLDER, template)
    pieces = [first]
    for literal, path, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        pieces += [path, following] if path else [pieces.pop() + literal + following]
    return pieces


def read_uri(catalog: Catalog, uri: str, named: dict[str, Any], span: Span) -> tuple[Connector, dict[str, Any]]:
    """Also gives the options that a field cannot hold, such as functions, by the text that stands for each."""
    scheme, _, rest = uri.partition("://")
    declared, (path, _, query) = catalog.find(scheme, span), rest.partition("?")
    names, fields = declared.options.get("path", ()), fields_of(declared.target)
    if path and not names:
        raise flow_error(f"nothing but options may follow {scheme}://", span)
    pairs = [
        *zip(names, path.split("/", len(names) - 1), strict=False),
        *(p.partition("=")[::2] for p in query.split("&")),
    ]
    options: dict[str, Any] = {name.replace("-", "_"): unquote(text) for name, text in pairs if name and text}
    functions = {}
    for name, value in named.items():
        is_computed = name in fields and form_of(fields[name]) is not None
        if callable(value) and not is_computed:
            raise flow_error(f"`{name}` cannot depend on data", span)
        if callable(value) or (is_computed and form_of(fields[name]) == "value" and not isinstance(value, str)):
            functions[f"<{name}>"], value = value, f"<{name}>"
        options[name] = list(value) if isinstance(value, tuple) else value
    for short, (name, convert) in _SHORT_NAMES.get(scheme, {}).items():
        if isinstance(options.get(short), str | list):
            options[name] = convert(options.pop(short))
    if (
        catalog is not SOURCES
        and "columns" in options
        and getattr(fields.get("args_mapping"), "default", None) is NODEFAULT
    ):
        columns = options["columns"]
        options.setdefault("args_mapping", columns if isinstance(columns, str) else ",".join(columns))
    return read_options(declared.target, options.items(), span), functions


class ItemFields(Expressions):
    """A field that is computed for each item is a function of the item, or text with `{path}` for its values."""

    def __init__(self, functions: dict[str, Any], step: str, span: Span) -> None:
        self._functions, self._step, self._span = functions, step, span

    def content(self) -> Expr:
        return call(_content, Slot(BODY), span=self._span)

    def is_null(self) -> Expr:
        return is_(Slot(BODY), Const(None))

    def headers(self, select: Callable[[dict[str, Any]], dict[str, Any]]) -> Expr:
        return Const({})

    def parts(self, written: str) -> list[str | InterpolatedValue]:
        if written in self._functions:
            return [InterpolatedValue(call(as_text, self.value(written), span=self._span))]
        pieces = pieces_of(written)
        return [self._placeholder(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

    def _placeholder(self, path: str) -> InterpolatedValue:
        return InterpolatedValue(call(as_text, value_at(Slot(BODY), path, self._span), span=self._span))

    def value(self, written: Any) -> Expr:
        """Text lists the paths of the item's values, with commas between."""
        if written not in self._functions:
            paths = (value_at(Slot(BODY), path.strip(), self._span) for path in str(written).split(","))
            return call(as_data, ListOf(tuple(paths)), span=self._span)
        if not callable(given := self._functions[written]):
            return Const(given)
        function = UserFunction(given, self._step)
        if function.takes_parent:
            raise flow_error("a connector's field is computed from the item alone", self._span, "use `map` before it")
        return function.applied_to((Slot(BODY),), self._step, self._span, as_data)


def as_data(value: Any) -> Any:
    try:
        data = copy_plain(value)
    except UNWRITABLE as error:
        raise unwritable(error) from None
    return list(data) if type(data) is tuple else data


def _content(item: Any) -> bytes:
    return item.encode() if isinstance(item, str) else json_content(item)


def json_content(item: Any) -> bytes:
    try:
        return BODIES.encode(item)
    except UNWRITABLE as error:
        raise unwritable(error) from None


def as_text(value: Any) -> str:
    value = as_data(value)
    return value if isinstance(value, str) else compact_json(value).decode()
