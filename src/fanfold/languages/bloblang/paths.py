"""Reading and writing along a path. A write copies the containers on its way and changes none."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure, removes, repeatable, returns, selects
from fanfold.formats.json import FieldPath
from fanfold.languages.bloblang.values import DELETED, NOTHING, type_name


@lru_cache(1024)
def split_path(dotted: str) -> FieldPath:
    """In a segment, `~1` is a dot and `~0` a tilde."""
    return tuple(segment.replace("~1", ".").replace("~0", "~") for segment in dotted.split(".")) if dotted else ()


def is_index(segment: str) -> bool:
    return segment.isascii() and segment.isdigit() and len(segment) < 19


def may_index(segment: str) -> bool:
    """Whether it can be set in an array. `-` appends."""
    return segment == "-" or is_index(segment)


@selects
@inline("{0}.get({1})", dict, None)
def field(value: Any, name: str) -> Any:
    if type(value) is dict:
        return value.get(name)
    return value[int(name)] if type(value) is list and is_index(name) and int(name) < len(value) else None


@pure
def find(value: Any, path: Sequence[str], missing: Any = None) -> Any:
    """`*` follows the rest of the path in each element of an array, and leaves out those that lack it."""
    for position, segment in enumerate(path):
        if type(value) is dict and segment in value:
            value = value[segment]
        elif type(value) is list and is_index(segment) and int(segment) < len(value):
            value = value[int(segment)]
        elif type(value) is list and segment == "*":
            found = (find(element, path[position + 1 :], NOTHING) for element in value)
            return [element for element in found if element is not NOTHING] or missing
        else:
            return missing
    return value


def _not_an_object(name: str, container: object) -> ItemError:
    if container is DELETED:
        return ItemError(f"cannot set `{name}` after `root = deleted()`")
    return ItemError(f"cannot set `{name}` in a value of type {type_name(container)}")


@repeatable
@returns(dict)
@inline("{0}.copy()", dict, None)
@inline("{{}}", None, None, when="{0} is None")
def own_object(container: Any, name: str) -> dict[str, Any]:
    """A copy that nothing else can see, in which the field `name` is about to be set."""
    if container is None or container is NOTHING:
        return {}
    if type(container) is not dict:
        raise _not_an_object(name, container)
    return container.copy()


@pure
def with_path(container: Any, path: FieldPath, value: Any) -> Any:
    if not path:
        return value
    segment, rest = path[0], path[1:]
    if type(container) is not list:
        copy = own_object(container, segment)
        copy[segment] = with_path(copy.get(segment), rest, value)
        return copy
    if segment == "-":
        return [*container, with_path(None, rest, value)]
    if not is_index(segment) or int(segment) >= len(container):
        raise ItemError(f"cannot set `{segment}` in an array of {len(container)} elements")
    index = int(segment)
    return [*container[:index], with_path(container[index], rest, value), *container[index + 1 :]]


@removes
def without_path(container: Any, path: FieldPath) -> Any:
    """Not declared pure, so that an object which was the caller's own still is."""
    if type(container) is dict and path[0] in container:
        key: Any = path[0]
    elif type(container) is list and is_index(path[0]) and int(path[0]) < len(container):
        key = int(path[0])
    else:
        return {} if container is NOTHING else container
    copy = container.copy()
    if len(path) > 1:
        copy[key] = without_path(copy[key], path[1:])
    else:
        del copy[key]
    return copy
