"""Functions on objects. A callback gets each value, its key and its index."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

from fanfold.base.traits import lists_entries
from fanfold.formats.lazy_array import LazyObject, ObjectEntries, keys_in, listed_entries, records_in, values_in
from fanfold.languages.starlang.library.catalog import Results, builtin
from fanfold.languages.starlang.operators import spread
from fanfold.languages.starlang.values import object_of


@builtin("pluck", "{a: 1} pluck [$$, $]", [["a", 1]], keeps_null=True, results=3)
def pluck(entries: Any, function: Results) -> list[Any]:
    """An array of what the function gives for each entry."""
    return function


@builtin("mapObject", "{a: 1} mapObject {(upper($$)): $}", {"A": 1}, keeps_null=True, results=3)
def map_object(entries: Any, function: Results) -> dict[str, Any]:
    """Merges the objects that the function gives for each entry."""
    return spread(function)


@builtin("filterObject", "{a: 1, b: 2} filterObject $ > 1", {"b": 2}, keeps_null=True, results=3, tests=True)
def filter_object(entries: Any, test: Results) -> dict[str, Any]:
    """The entries that pass the test."""
    return dict(compress(entries.items(), test))


def _listed(value: Any, convert: Callable[[ObjectEntries], list[Any]]) -> Any:
    return listed_entries(value if type(value) is LazyObject else object_of(value), convert)


@builtin("keysOf", "keysOf({a: 1})", ["a"], aliases=("namesOf",), keeps_null=True)
@lists_entries
def keys_of(entries: Any) -> Any:
    """The keys, as strings."""
    return _listed(entries, keys_in)


@builtin("valuesOf", "valuesOf({a: 1})", [1], keeps_null=True)
@lists_entries
def values_of(entries: Any) -> Any:
    """The values."""
    return _listed(entries, values_in)


@builtin("entriesOf", "entriesOf({a: 1})", [{"key": "a", "value": 1}], keeps_null=True)
@lists_entries
def entries_of(entries: Any) -> Any:
    """An object with `key` and `value` for each entry."""
    return _listed(entries, records_in)


@builtin("mergeWith", "{a: 1, b: 1} mergeWith {b: 2}", {"a": 1, "b": 2})
def merge_with(source: Any, target: Any) -> Any:
    """A shallow merge in which the second wins. If either is null, the other."""
    if source is None or target is None:
        return target if source is None else source
    return object_of(source) | object_of(target)
