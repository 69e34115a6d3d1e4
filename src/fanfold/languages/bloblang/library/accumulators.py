"""How the methods that add to an array or object defer that in a `fold`. See `languages.folds`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from fanfold.languages.bloblang.library import arrays, objects
from fanfold.languages.bloblang.parameters import as_array, as_container
from fanfold.languages.bloblang.values import or_null, spelled
from fanfold.languages.folds.additions import (
    Pending,
    appended,
    applied,
    can_join,
    contents_of,
    entry_of,
    has_entry,
    joined,
    type_of,
    unchanged,
    with_contents,
)
from fanfold.languages.folds.rewriting import Rules


def _concat(subject: Any, *others: Any) -> Any:
    return reduce(partial(applied, joined, list.__add__), others, subject)


def _both(left: Any, right: Any) -> Any:
    return _concat(*(side if type_of(side) is list else appended([], side) for side in (left, right)))


def _combined(left: Any, right: Any, deeper: Callable[[Any, Any], Any], collide: Callable[[Any, Any], Any]) -> Any:
    if type_of(left) is list:
        return _both(left, right)
    if not can_join(left, right):
        return NotImplemented
    entries = {}
    for key, value in contents_of(right).items():
        if has_entry(left, key):
            old = entry_of(left, key)
            value = deeper(old, value) if type_of(old) is type_of(value) is dict else collide(old, value)
        entries[key] = value
    return with_contents(left, entries)


def _merge(left: Any, right: Any) -> Any:
    return _combined(left, right, partial(applied, _merge, objects.merge), _both)


def _assign(left: Any, right: Any) -> Any:
    if type(left) is type(right) is Pending and right.base is left.base and left.added == {}:
        right = Pending({}, right.added)  # Assigning an object to itself changes nothing, so only the rest counts.
    return _combined(left, right, partial(applied, _assign, objects.assign), lambda _, new: new)


RULES: Rules = {
    arrays.append: appended,
    arrays.concat: _concat,
    objects.merge: _merge,
    objects.assign: _assign,
    as_array: unchanged(list),
    **dict.fromkeys((as_container, or_null, spelled), unchanged(list, dict)),
}
