"""Reads located YAML into a declared class, and reports every error with its location.

A field may be `str`, `int`, `float`, `bool`, a `Literal`, `list[T]`, `dict[str, T]`, another `Settings`, a union
of these, or `Any` (left as located YAML). Strings stay `Text`, so an expression in one knows its place.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, TypeVar, Union, get_args, get_origin

from msgspec import NODEFAULT, Struct

from fanfold.base.diagnostics import Diagnostics, FlowError, flow_error, suggestion, unknown
from fanfold.base.located_yaml import List, Map, span_of
from fanfold.base.secrets import keep_secret
from fanfold.base.sources import current_reads, note_credential
from fanfold.base.spans import Span, Text

T = TypeVar("T")


class Settings(Struct, frozen=True, kw_only=True, dict=True):
    """The fields of a component. A subclass may set `rename="kebab"`, and should repeat `kw_only=True`."""

    @property
    def written(self) -> Map:
        """The YAML that this was read from: which fields were given, and where."""
        written: Map = self.__dict__["written"]
        return written

    @property
    def is_written(self) -> bool:
        """False for a default."""
        return "written" in self.__dict__

    def read_from(self, written: Map) -> Self:
        self.__dict__["written"] = written
        return self

    def span(self, key: str | None = None) -> Span:
        return self.written.spans.get(key or "", self.written.span)

    @classmethod
    def ignores(cls, key: str) -> bool:
        """Whether an undeclared key is let through."""
        return False


class Doc(Struct, frozen=True):
    """`Annotated[int, Doc("...")]` describes a field."""

    text: str


class Range(Struct, frozen=True):
    """`Annotated[int, Range(1, 10)]` bounds a number."""

    least: float | None = None
    most: float | None = None


class Parsed(Struct, frozen=True):
    """The field is written as one of `written` and converted by `parse`, which may raise ValueError."""

    parse: Callable[[Any], Any]
    written: Any = str


class Secret:
    """`Annotated[str, Secret]` is masked wherever it would be shown."""


class SettingsField(Struct, frozen=True, dict=True):
    """Describes one field of a `Settings` class."""

    owner: type[Settings]
    attribute: str
    key: str
    default: Any
    """NODEFAULT if the field is required."""

    @cached_property
    def annotation(self) -> Any:
        """Evaluating one is slow, and a flow sets few of the fields that there are."""
        declaring = next(base for base in self.owner.__mro__ if self.attribute in base.__annotations__)
        written = declaring.__annotations__[self.attribute]
        return eval(written, vars(sys.modules[declaring.__module__])) if isinstance(written, str) else written


@cache
def fields_of(settings: type[Settings]) -> dict[str, SettingsField]:
    attributes, keys = settings.__struct_fields__, settings.__struct_encode_fields__
    defaults = dict(zip(reversed(attributes), reversed(settings.__struct_defaults__), strict=False))
    return {
        key: SettingsField(settings, attribute, key, _made(defaults.get(attribute, NODEFAULT)))
        for attribute, key in zip(attributes, keys, strict=True)
    }


def _made(default: Any) -> Any:
    """msgspec keeps an empty list or map as the way to make one."""
    return default.factory() if hasattr(default, "factory") else default


def read(settings: type[T], value: object, span: Span) -> T:
    """`span` is where `value` is written; null reads as a map with no fields."""
    result: T = read_as(settings, value, span)
    return result


def read_as(annotation: Any, value: Any, span: Span) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    span = span_of(value, span)
    if annotation is Any:
        return value
    if origin is Annotated:
        return _read_annotated(arguments[0], arguments[1:], value, span)
    if origin in (Union, UnionType):
        return read_as(_member_for(annotation, value, span), value, span)
    current_reads().doubtful_scalars.pop(span, None)
    if span.source.is_argument and span == span.source.span():
        value = _from_argument(origin or annotation, value, span)
    if annotation is str and _is_scalar(value) and not isinstance(value, str):
        return Text.at(span.source.text[span.start : span.end], span)  # As written: 007 stays 007.
    if is_settings(annotation) and value is None:
        value = Map.at({}, span)
    if not _fits(annotation, value):
        raise _mismatch(_describe(annotation), value, span)
    if origin is Literal:
        return _read_choice(arguments, value, span)
    if origin in (list, dict):
        return _read_entries(arguments[-1], value, span)
    return _read_settings(annotation, value) if is_settings(annotation) else value


def _from_argument(wanted: Any, value: Any, span: Span) -> Any:
    if wanted is list and not isinstance(value, list):
        return List.at([value], span, [span])
    return Text.at(span.source.text, span) if wanted is str and isinstance(value, dict | list) else value


def _member_for(union: Any, value: Any, span: Span) -> Any:
    """The first that fits the value. Failing that, any scalar can be read as text."""
    for member in get_args(union):
        if _fits(member, value):
            return member
    if str in get_args(union) and _is_scalar(value):
        return str
    raise _mismatch(_describe(union), value, span)


def _read_annotated(annotation: Any, notes: tuple[Any, ...], value: Any, span: Span) -> Any:
    parsed = next((note for note in notes if isinstance(note, Parsed)), None)
    value = read_as(parsed.written if parsed else annotation, value, span)
    if parsed:
        try:
            value = parsed.parse(value)
        except ValueError as error:
            raise flow_error(str(error), span) from None
    for note in notes if value is not None else ():
        if note is Secret:
            keep_secret(value)
            note_credential(value, span)
        elif isinstance(note, Range) and note.least is not None and not value >= note.least:
            raise flow_error(f"must be at least {note.least}", span)
        elif isinstance(note, Range) and note.most is not None and not value <= note.most:
            raise flow_error(f"must be at most {note.most}", span)
    return value


def _read_choice(choices: tuple[Any, ...], value: Any, span: Span) -> Any:
    if value not in choices:
        names = [str(choice) for choice in choices]
        raise flow_error(f"`{value}` is not one of {', '.join(names)}", span, suggestion(str(value), names))
    return choices[choices.index(value)]


def _read_entries(annotation: Any, written: Any, span: Span) -> Any:
    entries = type(written).at(written, span, written.spans)
    with Diagnostics() as diagnostics:
        for key in written if isinstance(written, Map) else range(len(written)):
            with diagnostics.collect():
                entries[key] = read_as(annotation, written[key], written.spans[key])
    return entries


def _read_settings(settings: type[Settings], written: Map) -> Settings:
    fields, values = fields_of(settings), {}
    with Diagnostics() as diagnostics:
        strangers = [key for key in written if key not in fields and not settings.ignores(key)]
        for key in strangers:
            known = f"the fields here are {', '.join(fields)}" if fields else "it takes no fields"
            diagnostics.add(unknown("field", key, fields, span_of(key, written.span), known))
        for key, field in fields.items():
            if key in written and (written[key] is not None or field.annotation is Any or _takes_null(field)):
                with diagnostics.collect():
                    values[field.attribute] = read_as(field.annotation, written[key], written.spans[key])
            elif field.default is NODEFAULT and not suggestion(key, strangers):
                diagnostics.add(flow_error(f"`{key}` is required", written.span))
    return settings(**values).read_from(written)


def _takes_null(field: SettingsField) -> bool:
    """Null stands for a field's default, except where null is a value of its own."""
    return get_origin(field.annotation) is Annotated and get_args(field.annotation)[0] is Any


def typed(text: str) -> Any:
    """Gives the whole number or the boolean that the text spells, or else the text."""
    return int(text) if re.fullmatch("-?[0-9]{1,18}", text) else {"true": True, "false": False}.get(text, text)


def is_settings(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Settings)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _fits(annotation: Any, value: object) -> bool:
    """Whether the value has the annotation's outer shape."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _fits(next((note.written for note in arguments if isinstance(note, Parsed)), arguments[0]), value)
    if origin in (Union, UnionType):
        return any(_fits(choice, value) for choice in arguments)
    if origin is Literal:
        return any(isinstance(value, type(choice)) for choice in arguments)
    if annotation in (int, float):
        return isinstance(value, int | annotation) and not isinstance(value, bool)
    return annotation is Any or isinstance(value, dict if is_settings(annotation) else origin or annotation)


_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list", dict: "a map"}


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _describe(next((note.written for note in arguments if isinstance(note, Parsed)), arguments[0]))
    if origin in (Union, UnionType):
        return " or ".join(_describe(choice) for choice in arguments if choice is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    return _NAMES.get(origin or annotation, "a map")


def _mismatch(expected: str, value: object, span: Span) -> FlowError:
    found = next((_NAMES[kind] for kind in (bool, int, float, str, list, dict) if isinstance(value, kind)), "nothing")
    return flow_error(f"expected {expected}, found {found}", span)
