"""Compiles JMESPath's syntax tree to closures, which are several times as fast as the library's interpreter.

The library still parses the query, and holds the functions, the comparisons and the errors.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace
from typing import Any

from jmespath import visitor

Search = Callable[[Any], Any]

_ORDERED = (int, float, str)
_CALLING = SimpleNamespace(visit=lambda search, value: search(value))
"""Stands for the interpreter in an expression that is passed to a function such as `sort_by`."""


def compile_tree(node: Any, functions: Any) -> Search:
    kind, given = node["type"], node.get("value")
    parts = [] if kind == "slice" else [compile_tree(child, functions) for child in node["children"]]
    match kind, parts:
        case "field", _:
            return lambda value: value.get(given) if isinstance(value, dict) else None
        case "literal", _:
            return lambda _: given
        case "current" | "identity", _:
            return lambda value: value
        case "subexpression" | "index_expression" | "pipe" | "key_val_pair", _:
            return reduce(lambda first, then: lambda value: then(first(value)), parts)
        case "multi_select_list", _:
            return lambda value: None if value is None else [part(value) for part in parts]
        case "multi_select_dict", _:
            entries = [(child["value"], part) for child, part in zip(node["children"], parts, strict=True)]
            return lambda value: None if value is None else {key: part(value) for key, part in entries}
        case "or_expression", [left, right]:
            return lambda value: found if _is_true(found := left(value)) else right(value)
        case "and_expression", [left, right]:
            return lambda value: right(value) if _is_true(found := left(value)) else found
        case "not_expression", [operand]:
            return lambda value: not _is_true(operand(value))
        case "comparator", [left, right]:
            return _comparison(node["value"], left, right)
        case "projection", [source, each]:
            return _projection(source, each)
        case "value_projection", [source, each]:
            return _projection(lambda v: [*found.values()] if isinstance(found := source(v), dict) else None, each)
        case "filter_projection", [source, each, test]:
            return _projection(source, lambda element: each(element) if _is_true(test(element)) else None)
        case "flatten", [source]:
            return lambda value: _flattened(source(value))
        case "expref", [search]:
            expression = visitor._Expression(search, _CALLING)  # type: ignore[arg-type]
            return lambda _: expression
        case "function_expression", _:
            return _call(node["value"], parts, functions)
    interpret = visitor.TreeInterpreter(visitor.Options(custom_functions=functions)).visit
    return lambda value: interpret(node, value)


def _is_true(value: Any) -> bool:
    return bool(value) or not (value is None or value is False or isinstance(value, str | list | dict))


def _flattened(value: Any) -> list[Any] | None:
    if not isinstance(value, list):
        return None
    return [inner for element in value for inner in (element if isinstance(element, list) else (element,))]


def _projection(source: Search, each: Search) -> Search:
    def project(value: Any) -> list[Any] | None:
        found = source(value)
        return [result for result in map(each, found) if result is not None] if isinstance(found, list) else None

    return project


def _comparison(name: str, left: Search, right: Search) -> Search:
    holds: Any = visitor.TreeInterpreter.COMPARATOR_FUNC[name]
    if name in ("eq", "ne"):
        return lambda value: holds(left(value), right(value))
    is_comparable = visitor._is_comparable  # type: ignore[attr-defined]

    def compare(value: Any) -> Any:
        a, b = left(value), right(value)
        if (type(a) in _ORDERED and type(b) in _ORDERED) or (is_comparable(a) and is_comparable(b)):
            return holds(a, b)
        return None

    return compare


def _call(name: str, arguments: list[Search], functions: Any) -> Search:
    """The library checks the arguments only the first time that it meets their types."""
    declared = functions.FUNCTION_TABLE.get(name, {"signature": ()})
    checks_elements = any("-" in kind for parameter in declared["signature"] for kind in parameter["types"])
    accepted: set[tuple[Any, ...]] = set()

    def call(value: Any) -> Any:
        given = [argument(value) for argument in arguments]
        types: tuple[Any, ...] = tuple(map(type, given))
        if checks_elements:
            types += tuple([frozenset(map(type, each)) for each in given if isinstance(each, list)])
        if types in accepted:
            return declared["function"](functions, *given)
        result = functions.call_function(name, given)
        accepted.add(types)
        return result

    return call
