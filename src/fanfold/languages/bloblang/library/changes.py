"""Methods that list the changes between two values, and that apply such a list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.formats.json import FieldPath, sorted_json
from fanfold.languages.bloblang.operators import equal
from fanfold.languages.bloblang.parameters import as_object, method
from fanfold.languages.bloblang.paths import is_index
from fanfold.languages.bloblang.values import NOTHING, spelled, to_text

_KINDS = ("update", "delete", "create")


class _Change(Struct, frozen=True):
    kind: str
    path: FieldPath
    old: Any
    new: Any


@method("diff", Example('{"a": 1}.diff({"a": 2})', [{"From": 1, "Path": ["a"], "To": 2, "Type": "update"}]))
def diff(subject: Any, other: Any) -> Any:
    """Each `create`, `update` and `delete` that leads to the other value, in the order of their paths. The order of an
    array's elements does not count. Null gives null."""
    if subject is None:
        return None
    changes = sorted(_changes(subject, other, ()), key=lambda change: ".".join(change.path))
    return [{"From": each.old, "Path": list(each.path), "To": each.new, "Type": each.kind} for each in changes]


def _changes(old: Any, new: Any, path: FieldPath) -> Iterator[_Change]:
    if type(old) is list and type(new) is list:
        old, new = _unmatched(old, new), _unmatched(new, old)
    if type(old) is dict and type(new) is dict:
        for key in old | new:
            yield from _changes(old.get(key, NOTHING), new.get(key, NOTHING), (*path, key))
    elif old is NOTHING:
        yield _Change("create", path, None, new)
    elif new is NOTHING:
        yield _Change("delete", path, old, None)
    elif not equal(old, new):
        yield _Change("update", path, old, new)


def _unmatched(elements: list[Any], others: list[Any]) -> dict[str, Any]:
    """Gives, by its index, each element that has no equal of its own among the others."""
    left, unmatched = Counter(map(_identity, others)), {}
    for index, element in enumerate(elements):
        left[identity := _identity(element)] -= 1
        if left[identity] < 0:
            unmatched[str(index)] = element
    return unmatched


def _identity(value: Any) -> Any:
    """Values that have no changes between them have equal identities."""
    if type(value) is dict:
        return frozenset((key, _identity(entry)) for key, entry in value.items())
    if type(value) is list:
        return (frozenset(Counter(map(_identity, value)).items()),)
    return sorted_json(spelled(value))


@method("patch", Example('{"a": 1}.patch([{"Type": "create", "Path": ["b"], "To": 2}])', {"a": 1, "b": 2}))
def patch(subject: Any, changelog: list[Any]) -> Any:
    """The value with the changes that `diff` lists. Null gives null."""
    changes = list(map(_read_change, changelog))
    return None if subject is None else _patched(subject, changes, 0)


def _read_change(entry: Any) -> _Change:
    fields = {key.lower(): value for key, value in as_object(entry, "a change for `patch`").items()}
    if fields.get("type") not in _KINDS or type(fields.get("path")) is not list:
        raise ItemError("a change for `patch` needs a `Type` of create, update or delete, and an array as its `Path`")
    return _Change(fields["type"], tuple(map(to_text, fields["path"])), fields.get("from"), fields.get("to"))


def _patched(value: Any, changes: list[_Change], depth: int) -> Any:
    """Applies changes whose paths lead to the value in that many steps. It gives NOTHING if they delete it."""
    by_key: dict[str, list[_Change]] = {}
    for change in changes:
        if len(change.path) > depth:
            by_key.setdefault(change.path[depth], []).append(change)
        else:
            value, by_key = NOTHING if change.kind == "delete" and depth else change.new, {}
    if not by_key:
        return value
    if type(value) is list:
        return _patched_array(value, by_key, depth)
    if type(value) is not dict and value is not None and value is not NOTHING:
        raise _no_place(next(iter(by_key.values()))[0])
    entries = value if type(value) is dict else {}
    entries = entries | {key: _patched(entries.get(key, NOTHING), inner, depth + 1) for key, inner in by_key.items()}
    return {key: entry for key, entry in entries.items() if entry is not NOTHING}


def _patched_array(array: list[Any], by_index: dict[str, list[_Change]], depth: int) -> list[Any]:
    """A `create` has its index in the new array, and any other change in the old one."""
    elements, created = list(array), []
    for key, changes in by_index.items():
        is_created = changes[0].kind == "create" and len(changes[0].path) == depth + 1
        if not is_index(key) or not (is_created or int(key) < len(array)):
            raise _no_place(changes[0])
        if is_created:
            created.append((int(key), _patched(NOTHING, changes, depth + 1)))
        else:
            elements[int(key)] = _patched(array[int(key)], changes, depth + 1)
    elements = [element for element in elements if element is not NOTHING]
    for index, element in sorted(created, key=lambda pair: pair[0]):
        elements[index:index] = [] if element is NOTHING else [element]
    return elements


def _no_place(change: _Change) -> ItemError:
    return ItemError(f"`patch` cannot {change.kind} `{'.'.join(change.path)}`, since the value has no such place")
