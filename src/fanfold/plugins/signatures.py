"""Derives a plug-in's arguments, and their types, from the signature of its function."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice, repeat
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from msgspec import NODEFAULT, Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics, flow_error, suggestion, unknown
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map, plain, span_of
from fanfold.base.spans import Span
from fanfold.formats.conversion import convert
from fanfold.formats.json import copy_plain
from fanfold.plan.nodes import Const, DictOf, Expr, ListOf
from fanfold.plugins.mutation import keys_read, may_change_arguments

_SCALARS = frozenset({str, int, float, bool, NoneType})
_ANY_OBJECT = (Any, dict, dict[str, Any])


class Parameter(Struct, frozen=True):
    name: str
    annotation: Any
    default: Any
    """NODEFAULT if it is required."""

    def form(self, *, listed: bool = False) -> type | None:
        """`str` or `bytes` if it is annotated as that, or with `listed` as a list of that."""
        bare = get_args(self.annotation)[0] if get_origin(self.annotation) is Annotated else self.annotation
        bare = next(iter(get_args(bare)), None) if listed else bare
        return next((kind for kind in (str, bytes) if bare in (kind, kind | None)), None)

    def convert(self, value: Any) -> Any:
        """A copy of the value that the function may change, as the annotated type."""
        try:
            return convert(copy_plain(value), self.annotation, strict=False)
        except msgspec.ValidationError as error:
            if value is None and self.default is not NODEFAULT:
                return self.default
            cause = str(error)
            raise ItemError(f"the argument `{self.name}` is not valid: {cause[0].lower()}{cause[1:]}") from None

    def converter(self, keys: frozenset[str] | None) -> Callable[[Any], Any]:
        """As `convert`, but skips what would change nothing. `keys` are all that the function reads of an object."""
        kinds = get_args(self.annotation) if type(self.annotation) is UnionType else (self.annotation,)
        unchanged = _SCALARS if self.annotation is Any else {kind for kind in _SCALARS if kind in kinds}
        takes_objects, convert = self.annotation in _ANY_OBJECT, self.convert

        def converted(value: Any) -> Any:
            if type(value) in unchanged:
                return value
            if type(value) is not dict or not takes_objects:
                return convert(value)
            if keys is None:
                return copy_plain(value)
            for key in keys:
                if type(value.get(key)) not in _SCALARS:
                    return copy_plain(value)
            return value

        return converted


_UNDECLARED = Parameter("", Any, NODEFAULT)
Compute = Callable[[Any, Parameter], Expr | None]
"""A dialect's expression for an argument as it is written, or None if that is a literal."""


def nested(written: Any, compute: Callable[[Any], Expr | None]) -> Expr | None:
    """A list or a map is computed if anything in it is."""
    if (whole := compute(written)) is not None or not isinstance(written, dict | list):
        return whole
    entries = list(written.values() if isinstance(written, dict) else written)
    computed = [nested(entry, compute) for entry in entries]
    if all(value is None for value in computed):
        return None
    values = tuple(value or Const(plain(entry)) for value, entry in zip(computed, entries, strict=True))
    if isinstance(written, list):
        return ListOf(values)
    return DictOf(tuple((Const(str(key)), value) for key, value in zip(written, values, strict=True)))


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self.declared = _declared(function)
        self.parameters: dict[str, Parameter] = {}
        self._by_position: list[Parameter] = []
        self._others: dict[Any, Parameter] = {}
        """`*args` and `**kwargs`, by their kind."""
        for entry in self.declared.parameters.values():
            default = NODEFAULT if entry.default is entry.empty else entry.default
            parameter = Parameter(entry.name, _annotation(entry, function), default)
            if entry.kind in (entry.VAR_POSITIONAL, entry.VAR_KEYWORD):
                self._others[entry.kind] = parameter
            else:
                self.parameters[entry.name] = parameter
                self._by_position += [parameter] * (entry.kind is not entry.KEYWORD_ONLY)
        self._unnamed = [name for name, e in self.declared.parameters.items() if e.kind is e.POSITIONAL_ONLY]

    @property
    def subject(self) -> Parameter | None:
        """The parameter that gets the body: the first, unless it has a default or is keyword-only."""
        return next((first for first in self._by_position[:1] if first.default is NODEFAULT), None)

    def call(self, arguments: Mapping[str, Any]) -> Any:
        known = self._converters
        named = {name: (known.get(name) or self._named(name).convert)(value) for name, value in arguments.items()}
        if not self._unnamed:
            return self._function(**named)
        return self._function(*[named.pop(name, self.parameters[name].default) for name in self._unnamed], **named)

    def call_as_written(self, *arguments: Any, **named: Any) -> Any:
        converted = map(operator.call, self.by_position(), arguments)
        return self._function(*converted, **{name: self._named(name).convert(named[name]) for name in named})

    def by_position(self) -> Iterator[Callable[[Any], Any]]:
        """Gives the converter for each positional argument, without end."""
        rest = self._others.get(inspect.Parameter.VAR_POSITIONAL, _UNDECLARED)
        return chain(islice(self._converters.values(), len(self._by_position)), repeat(rest.convert))

    @cached_property
    def _converters(self) -> dict[str, Callable[[Any], Any]]:
        is_wrapped = hasattr(self._function, "__wrapped__")  # Its own parameters are then not the declared ones.
        only_reads = not is_wrapped and not may_change_arguments(self._function)
        return {
            name: parameter.converter(keys_read(self._function, at) if only_reads else None)
            for at, (name, parameter) in enumerate(self.parameters.items())
        }

    def _named(self, name: str) -> Parameter:
        return self.parameters.get(name) or replace(self._others[inspect.Parameter.VAR_KEYWORD], name=name)

    def lower(self, written: Any, span: Span, compute: Compute | None, supplied: Mapping[str, Expr]) -> DictOf:
        """The arguments of one use. `supplied` are for the parameters of those names that the flow does not give."""
        if not isinstance(written, Map | None) and written != {}:
            raise flow_error(f"expected a map of arguments for `{self._name}`", span_of(written, span), self._usage())
        arguments = {name: value for name, value in supplied.items() if name in self.parameters}
        with Diagnostics() as diagnostics:
            for key, value in (written or {}).items():
                name = key.replace("-", "_") if key.replace("-", "_") in self.parameters else str(key)
                with diagnostics.collect():
                    arguments[name] = Const(None)
                    self._check_name(name, span_of(key, span))
                    arguments[name] = self._argument(self._named(name), value, written.spans[key], compute)
            for name in self._missing(arguments):
                diagnostics.add(flow_error(f"`{self._name}` needs the argument `{name}`", span, self._usage()))
        return DictOf(tuple((Const(name), value) for name, value in arguments.items()))

    def _check_name(self, name: str, span: Span) -> None:
        if name not in self.parameters and inspect.Parameter.VAR_KEYWORD not in self._others:
            raise unknown("argument", name, self.parameters, span, self._usage())

    @staticmethod
    def _argument(parameter: Parameter, written: Any, span: Span, compute: Compute | None) -> Expr:
        if compute is not None and (computed := compute(written, parameter)) is not None:
            return computed
        literal = plain(written)
        if parameter.form() is str and isinstance(literal, int | float):
            literal = span.source.text[span.start : span.end]  # 007 stays 007.
        try:
            parameter.convert(literal)
        except ItemError as error:
            raise flow_error(error.message, span) from None
        return Const(literal)

    def _missing(self, given: Mapping[str, Expr]) -> Iterator[str]:
        """One that was misspelt has been reported already."""
        strangers = given.keys() - self.parameters.keys() if inspect.Parameter.VAR_KEYWORD not in self._others else ()
        for name, parameter in self.parameters.items():
            if parameter.default is NODEFAULT and name not in given and not suggestion(name, strangers):
                yield name

    def _usage(self) -> str:
        return f"the arguments are {', '.join(self.parameters)}" if self.parameters else "it takes no arguments"


def _declared(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # Some functions written in C have none.
        return inspect.signature(lambda value, /, *arguments: None)


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Any, if it names what is imported only for type checkers, or a type that JSON cannot be converted to."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(getattr(function, "func", function))
    names = getattr(source, "__globals__", None) or getattr(inspect.getmodule(source), "__dict__", {})
    try:
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        annotation = get_type_hints(holder, names, {}, include_extras=True)["it"]
        msgspec.json.Decoder(annotation)
    except (NameError, AttributeError, TypeError):
        return Any
    return annotation
