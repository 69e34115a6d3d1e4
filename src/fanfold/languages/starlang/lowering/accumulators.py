"""How the operators that add to an array or object defer that in a `reduce`. See `languages.folds`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.languages.folds.additions import (
    appended,
    copied,
    entry_of,
    has_entry,
    joined,
    type_of,
    unchanged,
    watched,
    with_contents,
)
from fanfold.languages.folds.rewriting import Rules
from fanfold.languages.starlang import arithmetic, operators, selectors
from fanfold.languages.starlang.library.objects import merge_with


def _merged(left: Any, right: Any) -> Any:
    return joined(left, right) if type_of(left) is dict else NotImplemented


def _updated(value: Any, path: tuple[Any, ...], creates: bool, change: Callable[[Any], Any]) -> Any:
    """`change` takes a plain value, and may give a `Pending` one."""
    if not path:
        return change(copied(value))
    if type_of(value) is dict and type(key := path[0]) is str and (creates or has_entry(value, key)):
        old = entry_of(value, key) if has_entry(value, key) else None
        return with_contents(value, {key: _updated(old, path[1:], creates, change)})
    return watched(selectors.updated(copied(value), path, creates, lambda old: copied(change(old))))


RULES: Rules = {
    arithmetic.plus: appended,
    operators.joined: joined,
    operators.copy_to_join: lambda value: joined(value, {}),
    operators.spread: unchanged(dict),
    merge_with: _merged,
    selectors.updated: _updated,
}
