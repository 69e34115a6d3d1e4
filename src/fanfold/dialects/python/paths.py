"""Follows a dotted path into an item, in a form that tells the compiler which array the flow splits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import forwards, inline, omits, selects
from fanfold.formats.lazy_array import LazyArray
from fanfold.formats.library_values import is_frame, rows_of
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Expr


def keys_of(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def value_at(value: Expr, path: str, span: Span) -> Expr:
    for key in keys_of(path):
        value = call(_field, value, Const(key), Const(path), span=span)
    return value


def elements_at(value: Expr, path: str, span: Span) -> Expr:
    return call(_as_array, value_at(value, path, span), Const(f"`{path}`" if path else "the item"), span=span)


def parent_of(value: Expr, path: str, *, is_used: bool) -> Expr:
    return call(_without, value, Const(keys_of(path)), Const(is_used))


@selects
@inline("{0}[{1}]", dict, None, None, when="{1} in {0}")
def _field(value: Any, key: str, path: str) -> Any:
    if isinstance(value, Mapping):
        if key in value:
            return value[key]
        keys = ", ".join(map(str, list(value)[:10])) or "none"
        raise ItemError(f"the item has no `{path}`; the keys {'there' if '.' in path else 'that it has'} are {keys}")
    if isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
        return value[int(key)]
    if type(value).__module__ != "builtins" and hasattr(value, key):
        return getattr(value, key)
    raise ItemError(f"the item has no `{path}`: {_kind_of(value)} has no field `{key}`")


@forwards
@inline("{0}", list, None)
def _as_array(value: Any, what: str) -> Any:
    if isinstance(value, LazyArray):
        return value
    if isinstance(value, str | bytes | Mapping) or not (isinstance(value, Iterable) or is_frame(value)):
        raise ItemError(f"{what} is {_kind_of(value)}, and `split` needs a list", kind="split")
    return listed(value)


def listed(values: Any) -> list[Any]:
    return values if type(values) is list else rows_of(values) if is_frame(values) else list(values)


@omits
def _without(value: Any, keys: tuple[str, ...], is_used: bool) -> Any:
    """Only a dict can lack a field, so an object of any other class stays whole."""
    if not keys:
        return None
    if not isinstance(value, dict):
        return value
    rest = {**value}
    if len(keys) == 1:
        del rest[keys[0]]
    else:
        rest[keys[0]] = _without(rest[keys[0]], keys[1:], is_used)
    return rest


def _kind_of(value: Any) -> str:
    return "None" if value is None else f"a `{type(value).__name__}`"
