"""What the selectors do. On null each gives null."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure, selects
from fanfold.languages.starlang.decimals import NUMBER_TYPES
from fanfold.languages.starlang.values import describe, integer_of, mismatch, text_of, truth


def _holders(value: Any, key: str) -> list[dict[str, Any]]:
    """The object, or the array's objects, that have the key."""
    if type(value) is list:
        return [element for element in value if type(element) is dict and key in element]
    if type(value) is dict or value is None:
        return [value] if value and key in value else []
    hint = "; parse it with read() if it is JSON" if type(value) is str and value.startswith(("{", "[")) else ""
    raise ItemError(f"cannot select `{key}` from {describe(value)}{hint}")


@selects
@inline("{0}.get({1})", dict, None)
def field(value: Any, key: str) -> Any:
    return value.get(key) if type(value) is dict else every_field(value, key)


@pure
def every_field(value: Any, key: str) -> list[Any] | None:
    return [holder[key] for holder in _holders(value, key)] or None


@pure
@inline("{0}[{1}]", list, int, when="0 <= {1} < len({0})")
def selected(value: Any, key: Any) -> Any:
    """A number selects by position, and text by name."""
    if value is None or key is None:
        return None
    if type(key) not in NUMBER_TYPES:
        return field(value, text_of(key))
    elements, index = _sequence(list(value.values()) if type(value) is dict else value), integer_of(key)
    return elements[index] if -len(elements) <= index < len(elements) else None


def _sequence(value: object) -> list[Any] | str:
    if not isinstance(value, list | str):
        raise mismatch("an array or a string to index", value)
    return value


@pure
def sliced(value: Any, first: Any, last: Any) -> Any:
    if value is None:
        return None
    size = len(_sequence(value))
    start, end = (index + size if index < 0 else index for index in map(integer_of, (first, last)))
    if not (0 <= start < size and 0 <= end < size):
        return None
    return value[start : end + 1] if start <= end else value[end : start + 1][::-1]


@pure
def descendants(value: Any, key: str) -> list[Any] | None:
    found: list[Any] = []
    _descend(value, key, found)
    return found or None


def _descend(value: Any, key: str, found: list[Any]) -> None:
    for name, inner in value.items() if type(value) is dict else enumerate(value if type(value) is list else ()):
        if name == key:
            found.append(inner)
        _descend(inner, key, found)


@pure
def present(value: Any, key: Any) -> bool | None:
    if value is None:
        return None
    if type(key) in NUMBER_TYPES:
        size = len(value if type(value) is dict else _sequence(value))
        return -size <= integer_of(key) < size
    return key is not None and bool(_holders(value, text_of(key)))


@pure
def required(value: Any, key: Any) -> Any:
    if present(value, key) is False:
        raise ItemError(f"there is no `{text_of(key)}` in this {describe(value).split()[-1]}")
    return selected(value, key)


def filtered(value: Any, test: Callable[[Any, Any], Any]) -> Any:
    if type(value) is list:
        return [element for index, element in enumerate(value) if truth(test(element, index))] or None
    if type(value) is dict:
        return {key: entry for key, entry in value.items() if truth(test(entry, key))} or None
    return value if value is not None and truth(test(value, 0)) else None


def updated(value: Any, path: tuple[Any, ...], creates: bool, change: Callable[[Any], Any]) -> Any:
    """A copy with the place at the path changed. With `creates`, a missing place is made, and was null."""
    if not path:
        return change(value)
    key, rest = path[0], path[1:]
    if type(value) is dict and type(key) is str and key in value:
        entries = value.copy()
        entries[key] = updated(value[key], rest, creates, change) if rest else change(value[key])
        return entries
    if type(key) in NUMBER_TYPES:
        return _updated_element(value, key, rest, creates, change)
    if type(value) is list:
        return [updated(element, path, creates, change) for element in value]
    if type(key) is not str:
        return updated(value, (text_of(key), *rest), creates, change)
    if creates and (value is None or type(value) is dict):
        return {**(value or {}), key: updated(None, rest, creates, change)}
    return value


def _updated_element(value: Any, key: Any, rest: tuple[Any, ...], creates: bool, change: Callable[[Any], Any]) -> Any:
    elements = [] if value is None and creates else value
    if type(elements) is not list or not (creates or present(elements, key)):
        return value
    copy = [*elements] if present(elements, key) else [*elements, None]
    index = integer_of(key) if len(copy) == len(elements) else -1
    copy[index] = updated(copy[index], rest, creates, change)
    return copy


SELECTORS: dict[str, Callable[..., Any]] = {
    ".": selected,
    ".*": every_field,
    "..": descendants,
    "[to]": sliced,
    "?": present,
    "!": required,
}
