"""Lists, sets and objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, lists_entries
from fanfold.formats.json import parse_json
from fanfold.formats.lazy_array import keys_in, listed_entries, values_in
from fanfold.functions.arrays import checked_size, without_nulls
from fanfold.languages.tracecat import operators
from fanfold.languages.tracecat.library.calling import function
from fanfold.languages.tracecat.values import all_of, as_key, describe

function(
    "is_in",
    Example("FN.is_in(2, [1, 2])", True),
    aliases=("contains",),
    doc="Whether the item is an element, a substring or a key of the container. The item comes first.",
)(operators.is_in)
function(
    "not_in",
    Example("FN.not_in('id', {'name': 'Ines'})", True),
    aliases=("is_not_in", "does_not_contain"),
    doc="Whether the item is not an element, substring or key of the container. The item comes first.",
)(operators.not_in)
function(
    "at",
    Example("FN.at(['oak', 'elm'], -1)", "elm"),
    doc="The element or character at an index, or the value of a key. It fails if there is none.",
)(operators.index)


@function("length", Example("FN.length([4, 9, 2])", 3))
@inline("len({0})", (list, str, dict))
def length(value: str | list[Any] | dict[Any, Any]) -> int:
    """The number of characters, elements or keys."""
    return len(value)


@function("is_empty", Example("FN.is_empty({})", True))
@inline("not {0}", (list, str, dict))
def is_empty(value: str | list[Any] | dict[Any, Any]) -> bool:
    """Whether it has no characters, elements or keys."""
    return not value


@function("not_empty", Example("FN.not_empty([0])", True), aliases=("is_not_empty",))
@inline("bool({0})", (list, str, dict))
def not_empty(value: str | list[Any] | dict[Any, Any]) -> bool:
    """Whether it has any character, element or key."""
    return bool(value)


@function("slice", Example("FN.slice('pallet', 1, 3)", "all"))
@inline("{0}[{1} : {1} + {2}]", (str, list), int, int, when="{1} >= 0")
def part(value: str | list[Any], start: int, length: int) -> Any:
    """That many characters or elements, from `start` on."""
    end = start + length
    return value[start : None if start < 0 <= end else end]


@function("contains_any_of", Example("FN.contains_any_of([1, 2], [2, 3])", True))
def contains_any_of(left: list[Any], right: list[Any]) -> bool:
    """Whether two lists share an element."""
    return not contains_none_of(left, right)


@function("contains_none_of", Example("FN.contains_none_of([1, 2], [3])", True))
def contains_none_of(left: list[Any], right: list[Any]) -> bool:
    """Whether two lists share no element."""
    return set(map(as_key, left)).isdisjoint(map(as_key, right))


def _distinct(items: Iterable[Any], without: Iterable[Any] = ()) -> list[Any]:
    seen, result = set(map(as_key, without)), []
    for item in items:
        if (key := as_key(item)) not in seen:
            seen.add(key)
            result.append(item)
    return result


@function("unique", Example("FN.unique([3, 1, 3, [2], [2]])", [3, 1, [2]]))
def unique(items: list[Any]) -> list[Any]:
    """The items without repeats, in the order in which they first appear."""
    try:
        return list(dict.fromkeys(items))
    except TypeError:  # It holds lists or objects.
        return _distinct(items)


@function("union", Example("FN.union([1, 2], [2, 3])", [1, 2, 3]))
def union(left: list[Any], right: list[Any]) -> list[Any]:
    """What is in either list, without repeats."""
    return _distinct([*left, *right])


@function("intersection", Example("FN.intersection([1, 2], [2, 3])", [2]))
def intersection(left: list[Any], right: list[Any]) -> list[Any]:
    """What is in both lists, without repeats."""
    return _distinct(left, without=difference(left, right))


@function("difference", Example("FN.difference([1, 2], [2, 3])", [1]))
def difference(left: list[Any], right: list[Any]) -> list[Any]:
    """What is in the first list only, without repeats."""
    return _distinct(left, without=right)


@function("symmetric_difference", Example("FN.symmetric_difference([1, 2], [2, 3])", [1, 3]))
def symmetric_difference(left: list[Any], right: list[Any]) -> list[Any]:
    """What is in just one of the lists, without repeats."""
    return difference(left, right) + difference(right, left)


@function("compact", Example("FN.compact([0, None, ''])", [0, ""]))
def compact(items: list[Any]) -> list[Any]:
    """The items without nulls."""
    return without_nulls(items)


@function("drop_nulls", Example("FN.drop_nulls([0, None, ''])", [0]))
def drop_nulls(items: list[Any]) -> list[Any]:
    """The items without nulls and empty strings."""
    return [item for item in items if item is not None and item != ""]


@function("flatten", Example("FN.flatten([1, [2, [3]]])", [1, 2, 3]))
def flatten(items: list[Any]) -> list[Any]:
    """The elements of nested lists at every depth, as one list."""
    flat, pending = [], [*items][::-1]
    while pending:
        if isinstance(item := pending.pop(), list | tuple):
            pending += item[::-1]
        else:
            flat.append(item)
    return flat


@function("zip", Example("FN.zip([1, 2, 3], ['a', 'b'])", [[1, "a"], [2, "b"]]), beyond_json=True)
def rows(*lists: list[Any]) -> list[Any]:
    """A row for each position of the lists, up to the end of the shortest."""
    return list(zip(*lists, strict=False))


@function("iter_product", Example("FN.iter_product([1], ['a', 'b'])", [[1, "a"], [1, "b"]]), beyond_json=True)
def iter_product(*lists: list[Any]) -> list[Any]:
    """Every combination of one element from each list. The last list varies fastest."""
    checked_size(prod(map(len, lists)))
    return list(product(*lists))


@function("range", Example("FN.range(0, 6, 2)", [0, 2, 4]))
def whole_numbers(start: int, end: int, step: int = 1) -> list[int]:
    """The whole numbers from `start` up to, and without, `end`."""
    if not step:
        raise ItemError("`step` cannot be 0")
    checked_size((end - start) // step)
    return list(range(start, end, step))


@function("zip_map", Example("FN.zip_map(['a', 'b'], [1, 2, 3])", {"a": 1, "b": 2}), beyond_json=True)
def zip_map(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    """An object that pairs keys with values, up to the end of the shorter list."""
    return dict(zip(keys, values, strict=False))


@function("lookup", Example("FN.lookup({'a': 1}, 'b')", None))
@inline("{0}.get({1})", dict, str)
def lookup(object: dict[Any, Any], key: Any) -> Any:
    """The value of a key, or null."""
    return object.get(key)


@function("to_keys", Example("FN.to_keys({'z': 1, 'a': 2})", ["z", "a"]))
@lists_entries
def to_keys(object: dict[Any, Any]) -> Any:
    """The keys, in order."""
    return listed_entries(object, keys_in)


@function("to_values", Example("FN.to_values({'z': 1, 'a': 2})", [1, 2]))
@lists_entries
def to_values(object: dict[Any, Any]) -> Any:
    """The values, in order."""
    return listed_entries(object, values_in)


@function("merge", Example("FN.merge([{'a': 1, 'b': 1}, {'b': 2}])", {"a": 1, "b": 2}))
def merge(objects: list[Any]) -> dict[Any, Any]:
    """One object with the keys of all. A later value replaces an earlier one whole."""
    return {key: value for entry in all_of(dict, objects) for key, value in entry.items()}


@function("map_keys", Example("FN.map_keys({'a': 1}, {'a': 'first'})", {"first": 1}), beyond_json=True)
def map_keys(object: dict[Any, Any], names: dict[Any, Any]) -> dict[Any, Any]:
    """The object with every key renamed. A key that is not in `names` fails."""
    for key in object:
        if key not in names:
            raise ItemError(f"`names` has no new name for `{key}`")
    return {names[key]: value for key, value in object.items()}


@function("flatten_dict", Example("FN.flatten_dict({'a': {'b': [1, 2]}})", {"a.b[0]": 1, "a.b[1]": 2}))
def flatten_dict(value: dict[Any, Any] | list[Any] | str, max_depth: int = 100) -> dict[str, Any]:
    """Each leaf of an object, a list or the JSON text of one, under its path. Empty containers vanish."""
    container = parse_json(value) if isinstance(value, str) else value
    if not isinstance(container, dict | list | tuple):
        raise ItemError(f"only an object or a list can be flattened, not {describe(container)}")
    return dict(_leaves(container, None, max_depth))


def _leaves(container: Any, path: str | None, depth_left: int) -> Iterator[tuple[str, Any]]:
    if depth_left < 0:
        raise ItemError(f"`{path or '$'}` is nested deeper than `max_depth`")
    if isinstance(container, dict):
        entries = [(str(key) if path is None else f"{path}.{key}", value) for key, value in container.items()]
    else:
        entries = [(f"{path or ''}[{index}]", value) for index, value in enumerate(container)]
    for inner, value in entries:
        if isinstance(value, dict | list | tuple):
            yield from _leaves(value, inner, depth_left - 1)
        else:
            yield inner, value
