"""Reads a connector's fields from values that do not come from YAML, such as the query of a URI."""

from __future__ import annotations

from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import List, Map
from fanfold.base.settings import Parsed, fields_of, is_settings, read, typed
from fanfold.base.spans import Span, Text
from fanfold.connectors.catalog import Connector

C = TypeVar("C", bound=Connector)


def read_options(declared: type[C], options: Iterable[tuple[str, Any]], span: Span) -> C:
    """A name may have dashes for underscores, and dots that lead into a map, as `tls.root-cas-file` does."""
    values: dict[str, Any] = {}
    for name, value in options:
        first, *inner = name.split(".")
        *outer, last = first.replace("-", "_"), *inner
        holder = values
        for key in outer:
            holder = holder.setdefault(key, {}) if isinstance(holder, dict) else holder
        if not isinstance(holder, dict) or last in holder:
            raise flow_error(f"`{name}` is given twice", span)
        holder[last] = value
    connector = read(declared, located(values, declared, span), span)
    connector.check()
    return connector


def located(value: Any, annotation: Any, span: Span) -> Any:
    """Gives the value as if YAML had it at that place. Text becomes a number, a boolean or a list where one is due."""
    wanted = _choices(annotation)
    origins: list[Any] = [get_origin(each) for each in wanted]
    entries = next((get_args(each)[-1] for each in wanted if get_origin(each) in (list, dict)), None)
    if isinstance(value, dict):
        fields = next((fields_of(each) for each in wanted if is_settings(each)), {})
        named = {key.replace("-", "_") if fields else key: entry for key, entry in value.items()}
        kinds = {key: fields[key].annotation if key in fields else entries for key in named}
        return Map.at({Text.at(key, span): located(named[key], kinds[key], span) for key in named}, span)
    if isinstance(value, str) and list in origins:
        value = value.split(",")
    if isinstance(value, list):
        return List.at([located(entry, entries, span) for entry in value], span, [span] * len(value))
    if value is not None and (str in wanted or Literal in origins):
        return Text.at(str(value), span)
    return typed(Text.at(value, span)) if isinstance(value, str) else value


def _choices(annotation: Any) -> list[Any]:
    """Gives the types that a field may be written as."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _choices(next((note.written for note in arguments if isinstance(note, Parsed)), arguments[0]))
    if origin in (Union, UnionType):
        return [choice for member in arguments for choice in _choices(member)]
    return [annotation]
