"""`expects`: the declared fields of a workflow's input, or of an action template's arguments."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from math import isfinite
from typing import Any

from fanfold.base.diagnostics import Diagnostics, flow_error, suggestion
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat, read_float
from fanfold.base.located_yaml import plain
from fanfold.dialects.tracecat.documents import Expectation
from fanfold.functions.timestamps import parse_iso_duration
from fanfold.languages.tracecat.values import describe, to_plain

TypeCheck = Callable[[Any, bool], Any]
"""Gives the value as its type, converted if the flag allows. Raises ValueError."""

_TYPES_HINT = 'use str, int, float, bool, datetime, duration, any, None, list[T], dict, dict[K, V], enum["a"] or A | B'
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_UNIT_SECONDS = (365 * 86400, 30 * 86400, 7 * 86400, 86400, 3600, 60, 1)


class Expects:
    def __init__(self, declared: Mapping[str, Expectation]) -> None:
        self.types = {str(name): str(field.type) for name, field in declared.items()}
        self.defaults = {str(name): plain(f.default) for name, f in declared.items() if "default" in f.written}
        self._checks: dict[str, TypeCheck] = {}
        with Diagnostics() as diagnostics:
            for name, field in declared.items():
                with diagnostics.collect():
                    self._checks[str(name)] = _parse_type(field)

    def checked(self, given: Any) -> Any:
        """Only an object is checked."""
        if not isinstance(given, dict):
            return given
        for name in given:
            if name not in self.types:
                hint = suggestion(name, self.types) or f"the fields are {', '.join(self.types)}"
                raise ItemError(f"the input has the unexpected field `{name}`; {hint}", kind="input")
        for name in self.types:
            if name not in given and name not in self.defaults:
                raise ItemError(f"the input lacks the field `{name}`", kind="input")
        return {name: self.field(name, given[name]) if name in given else self.defaults[name] for name in self.types}

    def field(self, name: str, value: Any) -> Any:
        try:
            return self._checks[name](value, True)
        except (ValueError, OverflowError, OSError):
            message = f"the input `{name}` must be of type {self.types[name]}, and is {describe(value)} that is not"
            raise ItemError(message, kind="input") from None


def _parse_type(field: Expectation) -> TypeCheck:
    try:
        return _check_for(ast.parse(field.type.strip(), mode="eval").body)
    except (SyntaxError, ValueError, MemoryError):
        raise flow_error(f"`{field.type}` is not a type", field.span("type"), _TYPES_HINT) from None


def _check_for(node: ast.expr) -> TypeCheck:
    match node:
        case ast.Name(id=name) if name in _SIMPLE:
            return _SIMPLE[name]
        case ast.Constant(value=None):
            return partial(_exactly, type(None))
        case ast.BinOp(op=ast.BitOr()):
            return partial(_either, _check_for(node.left), _check_for(node.right))
        case ast.Subscript(value=ast.Name(id="list")):
            return partial(_list, _check_for(node.slice))
        case ast.Subscript(value=ast.Name(id="dict"), slice=ast.Tuple(elts=[key, value])):
            return partial(_dict, _check_for(key), _check_for(value))
        case ast.Subscript(value=ast.Name(id="enum"), slice=written):
            choices = [ast.literal_eval(each) for each in getattr(written, "elts", [written])]
            if choices and all(isinstance(choice, str) for choice in choices):
                return partial(_one_of, choices)
    raise ValueError


def _exactly(kind: type, value: Any, _: bool) -> Any:
    if not isinstance(value, kind):
        raise ValueError
    return value


def _either(first: TypeCheck, second: TypeCheck, value: Any, converts: bool) -> Any:
    """A type that the value already has wins over one that it could be converted to."""
    for converting in (False, True) if converts else (False,):
        for check in (first, second):
            with suppress(ValueError, OverflowError):
                return check(value, converting)
    raise ValueError


def _list(check: TypeCheck, value: Any, converts: bool) -> list[Any]:
    return [check(element, converts) for element in _exactly(list, value, converts)]


def _dict(check_key: TypeCheck, check: TypeCheck, value: Any, converts: bool) -> dict[str, Any]:
    for key in _exactly(dict, value, converts):
        check_key(key, converts)
    return {key: check(entry, converts) for key, entry in value.items()}


def _one_of(choices: list[str], value: Any, _: bool) -> Any:
    return choices[choices.index(value)]


def _int(value: Any, converts: bool) -> int:
    if type(value) is int:
        return value
    if converts and isinstance(value, str):
        return int(re.sub(r"\.0*\s*$", "", value))
    if converts and isinstance(value, float) and value.is_integer() and int(value) == value:
        return int(value)
    raise ValueError


def _float(value: Any, converts: bool) -> float:
    if type(value) is ExactFloat:
        return value
    if type(value) in ((float, int, str) if converts else (float,)) and isfinite(float(value)):
        return read_float(str(value))
    raise ValueError


def _bool(value: Any, converts: bool) -> bool:
    if type(value) is bool or (converts and value in (0, 1)):
        return bool(value)
    if converts and isinstance(value, str) and value.lower() in _TRUTHS:
        return _TRUTHS[value.lower()]
    raise ValueError


def _datetime(value: Any, converts: bool) -> Any:
    if converts and isinstance(value, str) and "-" in value[1:]:
        return to_plain(datetime.fromisoformat(value))
    return to_plain(datetime.fromtimestamp(_float(value, True), UTC) if converts else _exactly(datetime, value, False))


def _duration(value: Any, converts: bool) -> Any:
    return to_plain(timedelta(seconds=duration_seconds(value)) if converts else _exactly(timedelta, value, False))


def duration_seconds(value: Any) -> float:
    """Takes ISO 8601 text or seconds. Raises ValueError."""
    if isinstance(value, str) and "P" in value[:2]:
        value = sum(amount * unit for amount, unit in zip(parse_iso_duration(value), _UNIT_SECONDS, strict=True))
    return _float(value, True)


_SIMPLE: dict[str, TypeCheck] = {
    "str": partial(_exactly, str),
    "int": _int,
    "float": _float,
    "bool": _bool,
    "datetime": _datetime,
    "duration": _duration,
    "dict": partial(_exactly, dict),
    "any": partial(_exactly, object),
    "Any": partial(_exactly, object),
}
