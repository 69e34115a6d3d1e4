"""Calls of functions that are values, whose parameters are known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.languages.starlang.values import FunctionValue, mismatch


def accepts(optional: tuple[Any, ...], count: int) -> bool:
    """Parameters with defaults may be left out at the end, or else at the start."""
    missing = len(optional) - count
    return missing >= 0 and (all(optional[count:]) or all(optional[:missing]))


def wrong_count(name: str, optional: tuple[Any, ...], count: int) -> str:
    most = len(optional)
    least = next(fewer for fewer in range(most + 1) if accepts(optional, fewer))
    expected = f"{most} argument{'s' * (most != 1)}" if least == most else f"{least} to {most} arguments"
    return f"{name} takes {expected}, found {count}"


def invoke(function: object, *arguments: Any) -> Any:
    if not isinstance(function, FunctionValue):
        raise mismatch("a function", function)
    defaults, count = function.defaults, len(arguments)
    if count == len(defaults):
        return function.run(*arguments)
    if not accepts(defaults, count):
        raise ItemError(wrong_count("the function", defaults, count))
    first = 0 if all(defaults[count:]) else len(defaults) - count
    values: list[Any] = []
    for position, default in enumerate(defaults):
        given = first <= position < first + count
        values.append(arguments[position - first] if given or default is None else default(*values))
    return function.run(*values)


def applied(value: object, *arguments: Any) -> Any:
    """What a built-in gets from an argument that is not written as a lambda: a function's result, or the value."""
    return invoke(value, *arguments[: len(value.defaults)]) if isinstance(value, FunctionValue) else value


def seed_of(value: object) -> tuple[Any, ...]:
    """The default of a function's second parameter, or nothing: what `reduce` starts from."""
    default: Callable[..., Any] | None = None
    if isinstance(value, FunctionValue) and len(value.defaults) > 1:
        default = value.defaults[1]
    return (default(None),) if default else ()
