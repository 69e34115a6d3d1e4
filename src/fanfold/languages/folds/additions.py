"""Additions to an array or object that have yet to be made, and the operations that a language builds from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct

FoldRule = Callable[..., Any]
"""Stands in for a function, with arguments that may be `Pending`. For NotImplemented the function itself is called."""


class Pending(Struct, gc=False):
    """The value `base`, with more elements at its end or with entries set.

    In a step's result, everything that may hold a part of the accumulator is one of these, even with nothing added.
    """

    base: Any
    added: Any
    """A list or a dict, as `base` is. Its values may be `Pending` too."""


def watched(value: Any) -> Any:
    """Marks a value that was computed from the accumulator. A function may have captured any of it."""
    if type(value) is list:
        return Pending(value, [])
    return Pending(value, {}) if type(value) is dict or callable(value) else value


def literal(container: Any) -> Any:
    """Takes a new list or dict, whose values may be `Pending`."""
    values = container.values() if type(container) is dict else container
    return Pending(type(container)(), container) if Pending in map(type, values) else container


def put(container: Any, key: str | None, value: Any) -> Any:
    """Adds to a container that nothing else has seen, as a `Put` does."""
    if type(container) is not Pending:
        container = Pending(type(container)(), container)
    if key is None:
        container.added.append(value)
    else:
        container.added[key] = value
    return container


def copied(value: Any) -> Any:
    """The plain value, with the additions made in copies."""
    if type(value) is not Pending:
        return value
    if not value.added:
        return value.base
    if type(value.base) is list:
        return [*value.base, *map(copied, value.added)]
    return value.base | {key: copied(inner) for key, inner in value.added.items()}


def applied(rule: FoldRule, function: Callable[..., Any], *arguments: Any) -> Any:
    result = rule(*arguments)
    return watched(function(*map(copied, arguments))) if result is NotImplemented else result


def base_of(value: Any) -> Any:
    return value.base if type(value) is Pending else value


def type_of(value: Any) -> type:
    return type(value.base if type(value) is Pending else value)


def has_entry(value: Any, key: str) -> bool:
    return key in value.base or key in value.added if type(value) is Pending else key in value


def entry_of(value: Any, key: str) -> Any:
    if type(value) is not Pending:
        return value[key]
    return value.added[key] if key in value.added else watched(value.base[key])


def contents_of(value: Any) -> Any:
    """The elements of an array or the entries of an object, each of which may be `Pending`."""
    if type(value) is not Pending:
        return value
    if type(value.base) is list:
        return [*map(watched, value.base), *value.added]
    return {key: watched(inner) for key, inner in value.base.items()} | value.added


def with_contents(value: Any, more: Any) -> Pending:
    """The array with more elements, or the object with these entries set."""
    if type(value) is not Pending:
        return Pending(value, more.copy())
    return Pending(value.base, value.added + more if type(more) is list else value.added | more)


def can_join(left: Any, right: Any) -> bool:
    """Whether both are arrays or both objects. An accumulator on the right is copied sooner than taken apart."""
    kind = type_of(left)
    if kind is not type_of(right) or (kind is not list and kind is not dict):
        return False
    return type(right) is not Pending or len(right.base) <= len(base_of(left))


def joined(left: Any, right: Any) -> Any:
    """The rule for joining two arrays, or two objects of which the right wins."""
    return with_contents(left, contents_of(right)) if can_join(left, right) else NotImplemented


def appended(array: Any, *values: Any) -> Any:
    """The rule for adding elements to an array."""
    return with_contents(array, list(values)) if type_of(array) is list else NotImplemented


def unchanged(*types: type) -> FoldRule:
    """The rule for a function that gives its first argument back if that has one of these types."""
    return lambda value, *_: value if type_of(value) in types else NotImplemented
