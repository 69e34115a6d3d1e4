"""Lowers what a Python flow reads and writes: files, the user's iterables, and connectors by their URIs."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error, suggestion, unknown
from fanfold.base.errors import ItemError
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import keep_passing_credential
from fanfold.base.spans import Span
from fanfold.connectors import files
from fanfold.connectors.calling import CallingSink
from fanfold.connectors.catalog import (
    CALLS,
    SINKS,
    SOURCES,
    Connector,
    parameters_of,
)
from fanfold.connectors.files.formats import format_of
from fanfold.connectors.files.opening import is_url
from fanfold.connectors.http.client import send
from fanfold.connectors.http.requests import HttpOptions, HttpRequest
from fanfold.connectors.http.urls import UrlValue, url_expression
from fanfold.connectors.iterables import CollectionSource, IteratorSource, is_collection
from fanfold.connectors.routing.delivered import tracked
from fanfold.dialects.python.calls import with_result
from fanfold.dialects.python.definition import FlowStep, Place, Port, Position
from fanfold.dialects.python.uris import BODIES, ItemFields, json_content, pieces_of, read_uri
from fanfold.formats.compression import split_suffix
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import parse_json
from fanfold.formats.library_values import is_frame
from fanfold.formats.paths import fill_path
from fanfold.functions.encodings import text_if_it_is
from fanfold.plan.build import call, item_function, temporary
from fanfold.plan.nodes import BODY, Const, Effect, Expr, Slot, Steps
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source
from fanfold.runtime.retries import RetryPolicy


class Paths(tuple[str, ...]):
    """What `--input` or `--output` takes, as opposed to a tuple of items."""


def is_connector(target: str) -> bool:
    """Any other URI is that of an object store or of a web server."""
    found = re.match(r"(\w+)://", target)
    if found is None or is_url(target) or found[1] in ("s3", "gs"):
        return False
    return suggestion(found[1], [declared.name for declared in (*SOURCES, *SINKS, *CALLS)]) is not None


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
    is_uri = isinstance(target, str) and (is_connector(target) or is_url(target))
    if is_uri or len(pieces := pieces_of(os.fspath(target))) > 1:
        return Port(os.fspath(target), options, Place.of_caller())
    return Port(Paths(pieces), options, Place.of_caller())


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
        connector, functions = read_uri(SOURCES, target, options, span)
        supplied = {"accept": accept, "scanner": files.ToTheEnd(convert=accept)}
        given = [
            supplied.get(name) or _supplier(connector, name, functions) for name in parameters_of(connector.source)
        ]
        return call(partial(connector.source, *given))
    _check_names(options, files.READING_OPTIONS if isinstance(target, Paths) else (), span)
    if not isinstance(target, Paths):
        return call(CollectionSource if is_collection(target) else IteratorSource, Const(target))
    return call(partial(file_source, port, target, {}))


def options_for(paths: Sequence[str], port: Port) -> dict[str, Any]:
    """Gives the options with which a flow reads its own files, unless the paths are named for another format."""
    if not isinstance(port.target, Paths):
        return {}
    formats = {None, port.options.get("format"), *map(format_of, port.target)}
    return port.options if formats.issuperset(map(format_of, paths)) else {}


def file_source(port: Port, paths: Sequence[str], given: Mapping[str, Any]) -> Source:
    """The paths may take the place of the port's own, and the options that are given with them come first."""
    options = {**options_for(paths, port), **given}
    table = SheetOptions(**{name: options[name] for name in SheetOptions.__struct_fields__ if name in options})
    reading = (list(paths), options.get("format"), options.get("encoding"), accept, table)
    return files.input_source(*reading, record=options.get("record"), keeps_nan=True)


def _supplier(connector: Connector, name: str, functions: dict[str, Any]) -> Callable[[], Any]:
    """An input has no item, so what is computed for each item elsewhere is given as it is."""
    written = getattr(connector, name, None)
    return lambda: functions.get(written, written or None) if isinstance(written, str) else written


def lower_output(port: Port, span: Span) -> Expr:
    if isinstance(port.target, str) and is_url(port.target):
        return call(tracked, Const("write"), _posting(port.target, port.options, span), Const(False))
    if isinstance(port.target, Paths):
        _check_names(port.options, ("no_apostrophe",), span)
        sink_at = partial(files.output_sink, apostrophes=not port.options.get("no_apostrophe"))
        return call(sink_at, Const(port.target[0]), Const(BODIES))
    if not is_connector(port.target):
        _check_names(port.options, (), span)
        return _computed_files(port.target, span)
    connector, functions = read_uri(SINKS, port.target, port.options, span)
    request = item_function(ItemFields(functions, "write", span).request(connector))
    sink = call(connector.sink, Const("write"), request, Const(limits.CONCURRENCY))
    return call(tracked, Const("write"), sink, Const(False))


def _computed_files(path: str, span: Span) -> Expr:
    """Adds each result to the file that its values name."""
    pieces = pieces_of(path)
    template, ending = tuple(pieces[::2]), f"name{pieces[-1]}"
    hint = "name it .jsonl, .parquet or .xlsx, on this machine"
    if files.is_object(path) or format_of(ending) in ("csv", "tsv", "xml") or split_suffix(ending)[1]:
        raise flow_error("such a file cannot have a path that is computed for each item", span, hint)
    files.check_takes_lines(template[-1], span, hint)
    values = (part.text for part in ItemFields({}, "write", span).parts(path) if not isinstance(part, str))
    path_of = item_function(call(fill_path, Const(template), *values, span=span))
    return call(_file_for_each, path_of)


def _file_for_each(path_of: Callable[[Item], str]) -> Sink:
    return files.ComputedFileSink(lambda item, batch, index: path_of(item), BODIES)


def _posting(url: str, options: dict[str, Any], span: Span) -> Expr:
    """Sends each result as JSON, in a request of its own."""
    _check_names(options, ("method", "headers", "retries", "timeout"), span)
    parts = ItemFields({}, "write", span).parts(url)
    address = url_expression([part if isinstance(part, str) else UrlValue(part.text, span=span) for part in parts])
    headers = {"Content-Type": "application/json", **options.get("headers", {})}
    for name, value in headers.items():
        if is_credential_name(name):
            keep_passing_credential(name, value)
    settings = HttpOptions(timeout=options.get("timeout", 30), retry=RetryPolicy(retries=options.get("retries", 3)))
    body = call(json_content, Slot(BODY), span=span)
    request = call(HttpRequest, Const(options.get("method", "POST")), address, Const(headers), body, Const(settings))
    return call(_sending, item_function(request))


def _sending(request_of: Callable[[Item], HttpRequest]) -> Sink:
    return CallingSink("write", send, lambda batch: request_of(batch[0]))


class ConnectorCallStep(FlowStep, frozen=True, kw_only=True):
    uri: str
    options: dict[str, Any]
    into: str | None

    def lower(self, at: Position) -> Steps:
        is_call = any(each.name == self.uri.partition("://")[0] for each in CALLS)
        connector, functions = read_uri(CALLS if is_call else SINKS, self.uri, self.options, at.span)
        request, reply = ItemFields(functions, at.name, at.span).request(connector), temporary("reply")
        if not connector.has_result:
            return (Effect(None, connector.perform, request, at.name, at.span),)
        made = Effect(reply, connector.perform, request, at.name, at.span)
        return with_result((made,), call(connector.result, Slot(reply)), self.into, at)


def _check_names(options: Iterable[str], known: tuple[str, ...], span: Span) -> None:
    for name in options:
        if name not in known:
            raise unknown("option", name, known, span, f"the options here are {', '.join(known) or 'none'}")
