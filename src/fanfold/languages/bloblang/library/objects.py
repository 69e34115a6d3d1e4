"""Methods on objects. None changes its operands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.traits import inline, lists_entries, pure, repeatable
from fanfold.formats.json import FieldPath
from fanfold.formats.lazy_array import LazyObject, listed_entries, records_in, values_in
from fanfold.languages.bloblang.library.arrays import flatten
from fanfold.languages.bloblang.parameters import (
    CallSite,
    Container,
    ObjectExpr,
    PathExpr,
    Query,
    as_object,
    as_string,
    method,
)
from fanfold.languages.bloblang.paths import find, with_path, without_path
from fanfold.languages.bloblang.terms import Term, present, storable
from fanfold.languages.bloblang.values import DELETED, NOTHING, mismatch
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import DictOf, Do, Set, Slot


@method("keys", Example('{"b": 1, "a": 2}.keys()', ["a", "b"]))
@inline("sorted({0})", None)
def keys(subject: dict[str, Any]) -> list[Any]:
    """The keys, sorted."""
    return sorted(subject)


@method("values", Example('{"a": 1}.values()', [1]))
@lists_entries
def values(subject: object) -> Any:
    """The values of an object."""
    return listed_entries(_object(subject, "`values`"), values_in)


@method("key_values", Example('{"a": 1}.key_values()', [{"key": "a", "value": 1}]))
@lists_entries
def key_values(subject: object) -> Any:
    """Each entry of an object as `{key, value}`."""
    return listed_entries(_object(subject, "`key_values`"), records_in)


def _object(subject: object, what: str) -> dict[str, Any] | LazyObject:
    return subject if type(subject) is LazyObject else as_object(subject, what)


@method("map_each_key", Example('{"a": 1}.map_each_key(k -> k.uppercase())', {"A": 1}))
def map_each_key(subject: dict[str, Any], query: Query) -> dict[str, Any]:
    """Replaces each key by the query's result."""
    entries = ((key if (new := query(key)) is NOTHING else new, value) for key, value in subject.items())
    return {as_string(key, "`map_each_key`"): value for key, value in entries}


@method("get", Example('{"a": {"b": 1}}.get("a.b")', 1))
def get(subject: Any, path: FieldPath) -> Any:
    """The value at a dotted path, or null."""
    return find(subject, path)


@method("set", Example('{"a": 1}.set("b.c", 2).set("a", deleted())', {"b": {"c": 2}}))
def set_(site: CallSite, subject: Term, path: PathExpr, value: Term) -> Term:
    """A copy with a new value at a dotted path. `deleted()` removes what is there."""
    return Term(call(_with_or_without, present(subject), path, storable(value).expr, span=site.span))


@pure
def _with_or_without(subject: Any, path: FieldPath, value: Any) -> Any:
    if value is NOTHING:
        return subject
    return without_path(subject, path) if value is DELETED else with_path(subject, path, value)


@method("exists", Example('[{"a": null}.exists("a"), {}.a.exists()]', [True, False]))
def exists(subject: Any, path: FieldPath | None = None) -> bool:
    """Whether there is a value, even null, at a dotted path. With no path, whether the value itself is not null."""
    return subject is not None if path is None else find(subject, path, NOTHING) is not NOTHING


@method("with", Example('{"a": {"b": 1, "c": 2}, "d": 3}.with("a.b")', {"a": {"b": 1}}))
def with_(subject: dict[str, Any], *paths: FieldPath) -> dict[str, Any]:
    """The object with only those dotted paths."""
    return _kept(subject, paths)


def _kept(value: dict[str, Any], paths: Sequence[FieldPath]) -> dict[str, Any]:
    kept = {}
    for path in paths:
        if (key := path[0]) in value and key not in kept:
            entry = kept[key] = value[key]
            if type(entry) is dict and (inner := _below(key, paths)):
                kept[key] = _kept(entry, inner)
    return kept


def _below(key: str, paths: Sequence[FieldPath]) -> list[FieldPath]:
    return [path[1:] for path in paths if path[0] == key and len(path) > 1]


@method("without", Example('{"a": {"b": 1, "c": 2}, "d": 3}.without("a.b", "d")', {"a": {"c": 2}}))
def without(_: CallSite, subject: ObjectExpr, *paths: PathExpr) -> Term:
    """The object without those dotted paths. A path cannot lead into an array."""
    kept = temporary("kept")
    removals = (Set(None, call(_remove, Slot(kept), path)) for path in paths)
    return Term(Do((Set(kept, DictOf(((None, subject),))), *removals), Slot(kept)), dict, fresh=True)


@repeatable
@inline("{0}.pop({1}[0], None)", None, None, when="len({1}) == 1")
def _remove(own: dict[str, Any], path: FieldPath) -> None:
    if len(path) == 1:
        own.pop(path[0], None)
    elif type(inner := own.get(path[0])) is dict:
        own[path[0]] = inner = inner.copy()
        _remove(inner, path[1:])


def _merged(left: dict[str, Any], right: Any, collide: Callable[[Any, Any], Any]) -> dict[str, Any]:
    result = left.copy()
    for key, value in right.items() if type(right) is dict else ():
        if key not in result:
            result[key] = value
        elif type(value) is dict and type(result[key]) is dict:
            result[key] = _merged(result[key], value, collide)
        else:
            result[key] = collide(result[key], value)
    return result


def _both(left: Any, right: Any) -> list[Any]:
    return flatten([left, right])


@method("merge", Example('{"a": 1}.merge({"a": 2, "b": 3})', {"a": [1, 2], "b": 3}))
@inline("{0} | {1}", dict, dict, when="{0}.keys().isdisjoint({1})")
def merge(subject: Container, with_: Any) -> Container:
    """Combines objects at every depth; values that collide become an array. Appends to an array."""
    return _both(subject, with_) if isinstance(subject, list) else _merged(subject, with_, _both)


@method("assign", Example('{"a": 1}.assign({"a": 2, "b": 3})', {"a": 2, "b": 3}))
@inline("{0} | {1}", dict, dict, when="dict not in map(type, {1}.values())")
@inline("{0} | {1}", dict, dict, when="{0}.keys().isdisjoint({1})")
def assign(subject: Container, with_: Any) -> Container:
    """Combines objects at every depth; where values collide the new one wins. Appends to an array."""
    return _both(subject, with_) if isinstance(subject, list) else _merged(subject, with_, lambda _, new: new)


@method("squash", Example('[{"a": 1}, {"a": 2}].squash()', {"a": [1, 2]}))
def squash(subject: list[Any]) -> dict[str, Any]:
    """Merges an array of objects into one, as `merge` does."""
    by_key: dict[str, list[Any]] = defaultdict(list)
    for element in subject:
        for key, value in element.items() if type(element) is dict else ():
            by_key[key].append(value)
    return {key: found[0] if len(found) == 1 else _collided(found) for key, found in by_key.items()}


def _collided(found: list[Any]) -> Container:
    """What merging them one by one would give. Objects merge until something else comes, which makes an array."""
    objects = list(takewhile(lambda value: type(value) is dict, found))
    if len(objects) == len(found):
        return squash(objects)
    return flatten([squash(objects), *found[len(objects) :]] if objects else found)


@method("explode", Example('{"id": 1, "n": [2, 3]}.explode("n")', [{"id": 1, "n": 2}, {"id": 1, "n": 3}]))
def explode(subject: Any, path: FieldPath) -> Container:
    """A copy of the value for each element at a dotted path, with that element in the array's or object's place."""
    found = find(subject, path)
    if type(found) is list:
        return [with_path(subject, path, element) for element in found]
    if type(found) is not dict:
        raise mismatch("`explode`", f"an array or an object at `{'.'.join(path)}`", found)
    return {key: with_path(subject, path, element) for key, element in found.items()}


@method("collapse", Example('{"a": [{"b": 1}]}.collapse()', {"a.0.b": 1}))
def collapse(subject: Container, include_empty: bool = False) -> dict[str, Any]:
    """One flat object, keyed by the dotted path of each value."""
    return dict(_leaves(subject, "", include_empty))


def _leaves(container: Container, prefix: str, include_empty: bool) -> Iterator[tuple[str, Any]]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, list | dict) and (value or not include_empty):
            yield from _leaves(value, f"{prefix}{key}.", include_empty)
        else:
            yield f"{prefix}{key}", value
