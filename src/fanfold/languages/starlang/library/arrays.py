"""Functions on arrays. A callback gets each element and its index."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import chain, count
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import returns
from fanfold.functions.arrays import checked_size, flattened, in_runs, sorted_by
from fanfold.languages.folds.running import folded
from fanfold.languages.starlang.arithmetic import total_of
from fanfold.languages.starlang.decimals import Number
from fanfold.languages.starlang.library.catalog import Callback, Results, builtin
from fanfold.languages.starlang.operators import sort_keys
from fanfold.languages.starlang.streams import is_stream, staged
from fanfold.languages.starlang.values import array_of, identity, integer_of, text_of, truth


def _verdicts(array: Any, test: Callback) -> Iterator[bool]:
    return map(truth, map(test, array_of(array), count()))


@builtin("map", "[1, 2] map $ * 10", [10, 20], keeps_null=True, callback=2)
def map_(array: Any, function: Callback) -> Any:
    """What the function gives for each element. A stream stays a stream."""
    if is_stream(array):
        return staged(array, lambda element, index: (function(element, index),))
    return list(map(function, array_of(array), count()))


@builtin("filter", "[1, 2, 3] filter $ > 1", [2, 3], keeps_null=True, callback=2)
def filter_(array: Any, test: Callback) -> Any:
    """The elements that pass the test. A stream stays a stream."""
    if is_stream(array):
        return staged(array, lambda element, index: (element,) if truth(test(element, index)) else ())
    return [element for index, element in enumerate(array_of(array)) if truth(test(element, index))]


@builtin("flatMap", "[1, 2] flatMap [$, $]", [1, 1, 2, 2], keeps_null=True, results=2)
def flat_map(array: Any, function: Results) -> list[Any]:
    """`map`, then `flatten`."""
    return flattened(function)


@builtin("distinctBy", "[1, 2, 3] distinctBy isOdd($)", [1, 2], keeps_null=True, results=2)
def distinct_by(array: Any, key: Results) -> list[Any]:
    """The first element with each key."""
    firsts: dict[Hashable, Any] = {}
    for found, element in zip(key, array, strict=True):
        firsts.setdefault(found if type(found) is str else identity(found), element)
    return list(firsts.values())


@builtin("orderBy", "[1, 3, 2] orderBy -$", [3, 2, 1], keeps_null=True, results=2)
def order_by(array: Any, key: Results) -> list[Any]:
    """The elements by ascending key. Those with equal keys keep their order."""
    return sorted_by(array, sort_keys(key))


@builtin("groupBy", "[1, 2, 3] groupBy ($ mod 2)", {"1": [1, 3], "0": [2]}, keeps_null=True, results=2)
def group_by(array: Any, key: Results) -> dict[str, list[Any]]:
    """An object from each key's text, in the order first seen, to its elements."""
    groups: dict[str, list[Any]] = {}
    for found, element in zip(key, array, strict=True):
        name = found if type(found) is str else "null" if found is None else text_of(found)
        groups.setdefault(name, []).append(element)
    return groups


@builtin("reduce", "[1, 2] reduce (n, sum = 10) -> sum + n", 13, keeps_null=True, callback=2)
def reduce(array: Any, step: Callback, *seeds: Any) -> Any:
    """Folds with (element, accumulator), from the accumulator's default or else the first element; null if neither."""
    deferring, seed = seeds  # The lowering adds these. `seed` is a tuple that holds the default, if there is one.
    elements = iter(array_of(array))
    accumulator = next(chain(seed, elements), None)
    return folded(elements, accumulator, step, deferring)


def _extreme(pick: Callable[..., Any], array: list[Any], keys: list[Any]) -> Any:
    ordered = sort_keys(keys)
    return array[ordered.index(pick(ordered))] if keys else None


@builtin("maxBy", '["a", "bc"] maxBy sizeOf($)', "bc", results=2)
def max_by(array: Any, key: Results) -> Any:
    """The first element with the greatest key, or null."""
    return _extreme(max, array, key)


@builtin("minBy", '["a", "bc"] minBy sizeOf($)', "a", results=2)
def min_by(array: Any, key: Results) -> Any:
    """The first element with the least key, or null."""
    return _extreme(min, array, key)


@builtin("max", "max([1, 3, 2])", 3)
def greatest(array: Any) -> Any:
    """The greatest element, or null."""
    return _extreme(max, array, array_of(array))


@builtin("min", "min([2, 1, 3])", 1)
def least(array: Any) -> Any:
    """The least element, or null."""
    return _extreme(min, array, array_of(array))


@builtin("firstWith", "[1, 2, 3] firstWith $ > 1", 2, keeps_null=True, callback=2)
def first_with(array: Any, test: Callback) -> Any:
    """The first element that passes the test, or null."""
    index = index_where(array, test)
    return array[index] if index >= 0 else None


@builtin("indexWhere", "[1, 2, 3] indexWhere $ > 1", 1, keeps_null=True, callback=2)
def index_where(array: Any, test: Callback) -> int:
    """The index of the first element that passes the test, or -1."""
    return next((index for index, passed in enumerate(_verdicts(array, test)) if passed), -1)


@builtin("sumBy", "[{n: 0.1}, {n: 0.2}] sumBy $.n", 0.3, keeps_null=True, results=2, computes=True)
def sum_by(array: Any, function: Results) -> Number:
    """The sum of what the function gives for each element."""
    return total_of(function)


@builtin("countBy", "[1, 2, 3] countBy $ > 1", 2, keeps_null=True, results=2, tests=True)
@returns(int)
def count_by(array: Any, test: Results) -> int:
    """How many elements pass the test."""
    return sum(test)


@builtin("some", "[1, 2] some $ > 1", True, callback=2)
@returns(bool)
def some(array: Any, test: Callback) -> bool:
    """Whether any element passes the test. False on null."""
    return array is not None and any(_verdicts(array, test))


@builtin("every", "[1, 2] every $ > 1", False, callback=2)
@returns(bool)
def every(array: Any, test: Callback) -> bool:
    """Whether no element fails the test. True on null."""
    return array is None or all(_verdicts(array, test))


@builtin(
    "partition", "[1, 2] partition $ > 1", {"success": [2], "failure": [1]}, keeps_null=True, results=2, tests=True
)
def partition(array: Any, test: Results) -> dict[str, list[Any]]:
    """The elements that pass the test, and those that fail it."""
    parts: dict[str, list[Any]] = {"success": [], "failure": []}
    for passed, element in zip(test, array, strict=True):
        parts["success" if passed else "failure"].append(element)
    return parts


@builtin("flatten", "flatten([[1, [2]], 3])", [1, [2], 3], keeps_null=True)
def flatten(array: Any) -> list[Any]:
    """The array with each array in it replaced by its elements, one level deep."""
    return flattened(array_of(array))


def clamped(start: Any, until: Any) -> slice:
    return slice(max(0, integer_of(start)), max(0, integer_of(until)))


@builtin("slice", "slice([1, 2, 3], 1, 2)", [2], keeps_null=True)
def slice_(array: Any, start: Any, until: Any) -> list[Any]:
    """The elements from one index up to, but not including, another."""
    return array_of(array)[clamped(start, until)]


@builtin("take", "[1, 2, 3] take 2", [1, 2], keeps_null=True)
def take(array: Any, amount: Any) -> list[Any]:
    """That many elements from the start."""
    return slice_(array, 0, amount)


@builtin("drop", "[1, 2, 3] drop 2", [3], keeps_null=True)
def drop(array: Any, amount: Any) -> list[Any]:
    """The elements after that many."""
    return slice_(array, amount, len(array_of(array)))


@builtin("divideBy", "[1, 2, 3] divideBy 2", [[1, 2], [3]])
def divide_by(array: Any, amount: Any) -> list[list[Any]]:
    """The elements in arrays of that many. The last may be short."""
    size = integer_of(amount)
    if size < 1:
        raise ItemError("divideBy needs a size of at least 1")
    return in_runs(array_of(array), size)


@builtin("zip", '[1, 2] zip ["a"]', [[1, "a"]])
def zip_(left: Any, right: Any) -> list[list[Any]]:
    """Pairs of elements, as far as the shorter array goes."""
    return list(map(list, zip(array_of(left), array_of(right), strict=False)))


@builtin("joinBy", '["a", 1] joinBy "-"', "a-1", keeps_null=True)
@returns(str)
def join_by(array: Any, separator: Any) -> str:
    """The texts of the elements, which must be scalars, with the separator between them."""
    return text_of(separator).join([text if type(text) is str else text_of(text) for text in array_of(array)])


@builtin("to", "3 to 1", [3, 2, 1])
def to(first: Any, last: Any) -> list[int]:
    """The whole numbers from one to the other, both included, counting down if the first is greater."""
    start, end = integer_of(first), integer_of(last)
    step = 1 if start <= end else -1
    return list(range(start, start + step * checked_size(abs(end - start) + 1), step))
