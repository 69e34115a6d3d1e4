"""Lowers what a Python flow reads and writes: files, the user's iterables, and connectors by their URIs."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from msgspec import NODEFAULT

from fanfold.base import limits
from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.base.settings import fields_of
from fanfold.base.spans import Span
from fanfold.connectors import files
from fanfold.connectors.catalog import (
    CALLS,
    SINKS,
    SOURCES,
    Connector,
    Expressions,
    InterpolatedValue,
    form_of,
    parameters_of,
)
from fanfold.connectors.files.encodings import UNWRITABLE, unwritable
from fanfold.connectors.files.opening import is_url
from fanfold.connectors.iterables import CollectionSource, IteratorSource, is_collection
from fanfold.connectors.options import read_options
from fanfold.connectors.routing.delivered import tracked
from fanfold.dialects.python.calls import with_result
from fanfold.dialects.python.definition import FlowStep, Place, Port, Position
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.paths import value_at
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import BodyFormat, compact_json, copy_plain, parse_json
from fanfold.formats.library_values import is_frame
from fanfold.functions.encodings import text_if_it_is
from fanfold.plan.build import call, is_, item_function, temporary
from fanfold.plan.nodes import BODY, Const, Effect, Expr, ListOf, Slot, Steps

BODIES = BodyFormat()
PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
_READING_OPTIONS = ("format", "encoding", "record", *SheetOptions.__struct_fields__)


class Paths(tuple[str, ...]):
    """What `--input` or `--output` takes, as opposed to a tuple of items."""


def is_connector(target: str) -> bool:
    return re.match(r"\w+://", target) is not None and not (is_url(target) or files.is_object(target))


def input_port(source: Any, more: Sequence[Any], options: dict[str, Any]) -> Port:
    """Raises TypeError if it cannot be read."""
    if isinstance(source, str) and is_connector(source) and not more:
        return Port(source, options, Place.of_caller())
    if isinstance(source, str | os.PathLike):
        return Port(Paths(os.fspath(path) for path in (source, *more)), options, Place.of_caller())
    is_iterable = isinstance(source, Iterable | AsyncIterable) and not isinstance(source, Mapping | bytes)
    if more or not (is_iterable or is_frame(source)):
        found = f"{len(more) + 1} arguments" if more else f"a {type(source).__name__}; put one record in a list"
        raise TypeError(f"`read` takes paths, a URI, one iterable or a data frame, not {found}")
    return Port(source, options, Place.of_caller())


def output_port(target: Any, options: dict[str, Any]) -> Port:
    is_uri = isinstance(target, str) and is_connector(target)
    return Port(target if is_uri else Paths([os.fspath(target)]), options, Place.of_caller())


def accept(content: Any) -> Any:
    """A message's bytes become the JSON that they hold, else text, and stay as they are if they are neither."""
    if not isinstance(content, bytes):
        return content
    with suppress(ItemError):
        return parse_json(content)
    return text_if_it_is(content)


def lower_input(port: Port, span: Span) -> Expr:
    target, options = port.target, port.options
    if isinstance(target, str):
        connector, functions = _read_uri(SOURCES, target, options, span)
        supplied = {"accept": accept, "scanner": files.ToTheEnd(convert=accept)}
        given = [
            supplied.get(name) or _supplier(connector, name, functions) for name in parameters_of(connector.source)
        ]
        return call(partial(connector.source, *given))
    _check_names(options, _READING_OPTIONS if isinstance(target, Paths) else (), span)
    if not isinstance(target, Paths):
        return call(CollectionSource if is_collection(target) else IteratorSource, Const(target))
    table = SheetOptions(**{name: options[name] for name in SheetOptions.__struct_fields__ if name in options})
    reading = (list(target), options.get("format"), options.get("encoding"), accept, table)
    return call(partial(files.input_source, *reading, record=options.get("record")))


def _supplier(connector: Connector, name: str, functions: dict[str, Any]) -> Callable[[], Any]:
    """An input has no item, so what is computed for each item elsewhere is given as it is."""
    written = getattr(connector, name, None)
    return lambda: functions.get(written, written or None) if isinstance(written, str) else written


def lower_output(port: Port, span: Span) -> Expr:
    if isinstance(port.target, Paths):
        _check_names(port.options, (), span)
        return call(files.output_sink, Const(port.target[0]), Const(BODIES))
    connector, functions = _read_uri(SINKS, port.target, port.options, span)
    request = item_function(_ItemFields(functions, "write", span).request(connector))
    sink = call(connector.sink, Const("write"), request, Const(limits.CONCURRENCY))
    return call(tracked, Const("write"), sink, Const(False))


class ConnectorCallStep(FlowStep, frozen=True, kw_only=True):
    uri: str
    options: dict[str, Any]
    into: str | None

    def lower(self, at: Position) -> Steps:
        is_call = any(each.name == self.uri.partition("://")[0] for each in CALLS)
        connector, functions = _read_uri(CALLS if is_call else SINKS, self.uri, self.options, at.span)
        request, reply = _ItemFields(functions, at.name, at.span).request(connector), temporary("reply")
        if not connector.has_result:
            return (Effect(None, connector.perform, request, at.name, at.span),)
        made = Effect(reply, connector.perform, request, at.name, at.span)
        return with_result((made,), call(connector.result, Slot(reply)), self.into, at)


def _check_names(options: Iterable[str], known: tuple[str, ...], span: Span) -> None:
    for name in options:
        if name not in known:
            raise unknown("option", name, known, span, f"the options here are {', '.join(known) or 'none'}")


def _read_uri(catalog: Catalog, uri: str, named: dict[str, Any], span: Span) -> tuple[Connector, dict[str, Any]]:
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
    if (
        catalog is not SOURCES
        and "columns" in options
        and getattr(fields.get("args_mapping"), "default", None) is NODEFAULT
    ):
        columns = options["columns"]
        options.setdefault("args_mapping", columns if isinstance(columns, str) else ",".join(columns))
    return read_options(declared.target, options.items(), span), functions


class _ItemFields(Expressions):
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
            return [InterpolatedValue(call(_text, self.value(written), span=self._span))]
        pieces = PLACEHOLDER.split(written)
        return [self._placeholder(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

    def _placeholder(self, path: str) -> InterpolatedValue:
        return InterpolatedValue(call(_text, value_at(Slot(BODY), path, self._span), span=self._span))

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
    try:
        return item.encode() if isinstance(item, str) else BODIES.encode(item)
    except UNWRITABLE as error:
        raise unwritable(error) from None


def _text(value: Any) -> str:
    value = as_data(value)
    return value if isinstance(value, str) else compact_json(value).decode()
