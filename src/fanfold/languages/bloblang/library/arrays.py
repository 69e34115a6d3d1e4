"""Methods on arrays, and those that arrays share with objects and strings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cmp_to_key
from itertools import compress, count, pairwise, repeat
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline
from fanfold.functions.arrays import flattened, sorted_by
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.operators import as_bool, equal
from fanfold.languages.bloblang.parameters import Query, Results, as_bytes, method
from fanfold.languages.bloblang.subscripts import element_at
from fanfold.languages.bloblang.values import NUMBERS, mismatch, to_bytes, to_text, type_name

_ALIKE: dict[type, frozenset[type]] = {str: frozenset({str}), **dict.fromkeys(NUMBERS, NUMBERS)}
"""The types that Python compares with each as Bloblang does."""


@method("length", Example('["é".length(), [1].length()]', [2, 1]))
@inline("len({0})", (list, dict))
@inline("len({0})", str, when="{0}.isascii()")
def length(subject: object) -> int:
    """How many elements an array has, keys an object, or bytes a string."""
    if not isinstance(subject, str | bytes | list | dict):
        raise mismatch("`length`", "a string, an array or an object", subject)
    return len(subject.encode() if isinstance(subject, str) else subject)


@method("index", Example("[1, 2, 3].index(-1)", 3))
@inline("{0}[{1}]", list, None, when=("{1} >= 0", "{1} < len({0})"))
def index(subject: object, index: int) -> Any:
    """An array's element, or a byte of bytes. A negative index counts from the end; one out of range is an error."""
    if not isinstance(subject, list | bytes):
        raise mismatch("`index`", "an array", subject)
    return element_at(subject, index)


@method("slice", Example('["abcdef".slice(1, 3), [1, 2, 3].slice(-1)]', ["bc", [3]]))
@inline("{0}[{1}:{2}]", str, int, int, when=("0 <= {1} <= {2}", "{1} <= len({0}) and {0}.isascii()"))
def slice_(subject: object, low: int, high: int | None = None) -> Any:
    """The part of an array or string from `low` up to `high`. A negative position counts from the end."""
    if not isinstance(subject, str | bytes | list):
        raise mismatch("`slice`", "a string or an array", subject)
    if isinstance(subject, str) and not subject.isascii():
        return to_text(slice_(subject.encode(), low, high))
    size = len(subject)
    end = size if high is None else min(high, size) if high >= 0 else max(size + high, 0)
    start = low if low >= 0 else max(size + low, 0)
    if start > end:
        raise ItemError(f"the slice starts at {start}, after its end at {end}")
    return subject and subject[start:end]


@method("contains", Example('[[1, 2].contains(2), "abc".contains("x")]', [True, False]))
@inline("{1} in {0}", str, str)
@inline("{1} in {0}", list, str, when="{{str}}.issuperset(map(type, {0}))")
def contains(subject: object, value: Any) -> bool:
    """Whether a string holds that text, or an array or object that value."""
    if type(subject) is list and type(value) in _ALIKE and _ALIKE[type(value)].issuperset(map(type, subject)):
        return value in subject
    if isinstance(subject, str | bytes):
        return to_bytes(value) in to_bytes(subject)
    if not isinstance(subject, list | dict):
        raise mismatch("`contains`", "a string, an array or an object", subject)
    return any(equal(element, value) for element in (subject.values() if isinstance(subject, dict) else subject))


def _verdicts(subject: list[Any], test: Query, what: str) -> Iterator[bool]:
    return map(as_bool, map(test, subject), repeat(what))


@method("any", Example("[1, 2].any(n -> n > 1)", True))
def any_(subject: list[Any], test: Query) -> bool:
    """Whether the test holds for some element."""
    return any(_verdicts(subject, test, "the test of `any`"))


@method("all", Example("[1, 2].all(n -> n > 1)", False))
def all_(subject: list[Any], test: Query) -> bool:
    """Whether there are elements, and the test holds for each."""
    return bool(subject) and all(_verdicts(subject, test, "the test of `all`"))


@method("find", Example('["a", "b"].find("b")', 1))
def find(subject: list[Any], value: Any) -> int:
    """The index of the first equal element, or -1."""
    return find_by(subject, lambda element: equal(element, value))


@method("find_all", Example("[1, 2, 1].find_all(1)", [0, 2]))
def find_all(subject: list[Any], value: Any) -> list[Any]:
    """The index of every equal element."""
    return [position for position, element in enumerate(subject) if equal(element, value)]


@method("find_by", Example("[1, 5].find_by(n -> n > 2)", 1))
def find_by(subject: list[Any], query: Query) -> int:
    """The index of the first element for which the query holds, or -1."""
    return next(compress(count(), _verdicts(subject, query, "the query of `find_by`")), -1)


@method("find_all_by", Example("[3, 1, 5].find_all_by(n -> n > 2)", [0, 2]))
def find_all_by(subject: list[Any], query: Results) -> list[Any]:
    """The index of every element for which the query holds."""
    return [position for position, holds in enumerate(query) if as_bool(holds, "the query of `find_all_by`")]


def _are_alike(values: list[Any]) -> bool:
    return not values or (type(values[0]) in _ALIKE and _ALIKE[type(values[0])].issuperset(map(type, values)))


def _sort_keys(values: list[Any], what: str) -> list[Any]:
    if _are_alike(values):
        return values
    if len(values) < 2:
        return [0] * len(values)
    kinds = set(map(type, values))
    if kinds == {Timestamp}:
        return [moment.nanoseconds for moment in values]
    if all(issubclass(kind, str | bytes | Timestamp) for kind in kinds):
        return list(map(to_bytes, values))
    found = " and ".join(sorted(set(map(type_name, values))))
    raise ItemError(f"{what} needs all numbers or all strings, found {found}")


@method("sort", Example("[[2, 1].sort(), [1, 2].sort(pair -> pair.left > pair.right)]", [[1, 2], [2, 1]]))
def sort(subject: list[Any], compare: Query | None = None) -> list[Any]:
    """The elements in ascending order. `compare` sees `{left, right}` and says whether left comes first."""
    if compare is None:
        return sorted(subject) if _are_alike(subject) else sorted_by(subject, _sort_keys(subject, "`sort`"))

    def order(left: Any, right: Any) -> int:
        return -as_bool(compare({"left": left, "right": right}), "`compare` of `sort`")

    return sorted(subject, key=cmp_to_key(order))


@method("sort_by", Example('[{"n": 2}, {"n": 1}].sort_by(o -> o.n)', [{"n": 1}, {"n": 2}]))
def sort_by(subject: list[Any], query: Results) -> list[Any]:
    """The elements in ascending order of the query's result."""
    return sorted_by(subject, _sort_keys(query, "`sort_by`"))


@method("unique", Example('[1, "1", 1].unique()', [1, "1"]))
def unique(subject: list[Any], emit: Results | None = None) -> list[Any]:
    """The first of each set of equal numbers or strings. `emit` gives what to compare in place of the element."""
    if emit is None and _are_alike(subject):
        return list(dict.fromkeys(subject))
    firsts: dict[Any, Any] = {}
    for element, key in zip(subject, subject if emit is None else emit, strict=True):
        if type(key) not in NUMBERS and not isinstance(key, str | bytes | Timestamp):
            raise mismatch("`unique`", "numbers or strings", key)
        firsts.setdefault(key if type(key) in NUMBERS else as_bytes(key, "`unique`"), element)
    return list(firsts.values())


@method("append", Example("[1].append(2, [3])", [1, 2, [3]]))
def append(subject: list[Any], *values: Any) -> list[Any]:
    """The array with more elements at its end."""
    return [*subject, *values]


@method("concat", Example("[1].concat([2], [3])", [1, 2, 3]))
def concat(subject: list[Any], *arrays: list[Any]) -> list[Any]:
    """The array followed by the elements of others."""
    return flatten([subject, *arrays])


@method("flatten", Example("[[1, [2]], 3].flatten()", [1, [2], 3]))
def flatten(subject: list[Any]) -> list[Any]:
    """The array with each array in it replaced by its elements, one level deep."""
    return flattened(subject)


@method(
    "split_by", Example('["a b".split_by(c -> c == " "), [1, 0, 2].split_by(n -> n == 0)]', [["a", "b"], [[1], [2]]])
)
def split_by(subject: object, predicate: Query) -> list[Any]:
    """The parts of an array or string between the elements or characters for which the query is true."""
    if not isinstance(subject, str | bytes | list):
        raise mismatch("`split_by`", "a string or an array", subject)
    cuts = [position for position, element in enumerate(subject) if predicate(element) is True]
    return [subject[start + 1 : end] for start, end in pairwise([-1, *cuts, len(subject)])]


@method("enumerated", Example('["a"].enumerated()', [{"index": 0, "value": "a"}]))
def enumerated(subject: list[Any]) -> list[Any]:
    """Each element as `{index, value}`."""
    return [{"index": position, "value": value} for position, value in enumerate(subject)]


@method("zip", Example('["a", "b"].zip([1, 2])', [["a", 1], ["b", 2]]))
def zip_(subject: list[Any], *arrays: list[Any]) -> list[Any]:
    """An array for each position, of the elements that the arrays have there."""
    if not arrays or any(len(array) != len(subject) for array in arrays):
        raise ItemError("`zip` needs at least one more array, and all of the same length")
    return list(map(list, zip(subject, *arrays, strict=True)))
