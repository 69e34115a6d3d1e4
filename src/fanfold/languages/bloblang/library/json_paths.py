"""The method `json_path`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.languages.bloblang.parameters import as_string, converts, method
from fanfold.languages.bloblang.values import mismatch

JsonPath = Any


@converts("JsonPath")
def as_json_path(value: Any, what: str) -> JsonPath:
    return _compiled(as_string(value, what))


@lru_cache(256)
def _compiled(expression: str) -> JsonPath:
    import jsonpath

    try:
        return jsonpath.compile(expression)
    except jsonpath.JSONPathError as error:
        raise ItemError(f"not a valid JSONPath: {error.message}") from None


@method("json_path", Example('{"a": [{"n": 1}, {"n": 5}]}.json_path("$.a[?(@.n > 2)].n")', [5]))
def json_path(subject: Any, expression: JsonPath) -> Any:
    """An array of all that a JSONPath finds. A path of only keys and indexes gives its one value, or fails."""
    from jsonpath import JSONPathError

    if isinstance(subject, str | bytes):  # The library would parse it.
        raise mismatch("`json_path`", "an array or an object", subject)
    try:
        found = expression.findall(subject)
    except JSONPathError as error:
        raise ItemError(f"`json_path`: {error.message}") from None
    if not (hasattr(expression, "singular_query") and expression.singular_query()):
        return found
    if not found:
        raise ItemError(f"unknown key: there is nothing at {expression}")
    return found[0]
