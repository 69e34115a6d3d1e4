"""Reads a function's source to tell whether it keeps state from one call to the next, as a counter does.

Such a function would give other results in several processes. Only what plainly shows in the user's own files counts,
and setting a global is no state, since that is how a function loads something once.
"""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from fanfold.connectors.python_errors import is_installed
from fanfold.plugins.source_code import FunctionBody, definitions_of

_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "remove", "clear"),
    *("add", "discard", "update", "setdefault"),
}


def keeps_state(function: Callable[..., Any]) -> bool:
    return _keeps_state(function, set())


def _keeps_state(function: Any, seen: set[object]) -> bool:
    if isinstance(function, partial):
        return _keeps_state(function.func, seen)
    is_method = isinstance(function, MethodType) or not isinstance(function, FunctionType | type)
    function = getattr(function, "__func__", type(function).__call__) if is_method else function
    if type(function) is not FunctionType or function in seen or is_installed(function.__code__.co_filename):
        return False
    seen.add(function)
    bodies = (_Body(function, definition, seen, is_method) for definition in definitions_of(function.__code__))
    return any(body.keeps_state() for body in bodies)


class _Body(FunctionBody):
    def __init__(self, function: FunctionType, definition: Any, seen: set[object], is_method: bool) -> None:
        super().__init__(function, definition)
        self._seen, self._self = seen, function.__code__.co_varnames[:1] if is_method else ()

    def keeps_state(self) -> bool:
        return any(map(self._changes_state, self.nodes))

    def _changes_state(self, node: ast.AST) -> bool:
        match node:
            case ast.AugAssign(target=changed) | ast.Subscript(ctx=ast.Store() | ast.Del(), value=changed):
                return self._outlives_call(changed)
            case ast.Call(ast.Name("next"), [iterator, *_]):
                return self._outlives_call(iterator)
            case ast.Call(ast.Attribute(owner, method)) if method in _CHANGING_METHODS and self._is_container(owner):
                return True
            case ast.Call(ast.Attribute(owner, draw)) if draw != "default_rng" and _is_generator(self.value_of(owner)):
                return True
            case ast.Call(function):
                return callable(called := self.value_of(function)) and _keeps_state(called, self._seen)
        return False

    def _outlives_call(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and (node.id not in self.locals or node.id in self._self)

    def _is_container(self, node: ast.expr) -> bool:
        is_own_field = isinstance(node, ast.Attribute | ast.Subscript) and self._outlives_call(node)
        return is_own_field or isinstance(self.value_of(node), list | dict | set | deque)


def _is_generator(value: Any) -> bool:
    """Each fork would draw the same numbers from it. Python's own default generator is seeded afresh in each."""
    if isinstance(value, ModuleType) and value.__name__ == "numpy.random":
        return True
    return type(value).__module__ == "random" or type(value).__module__.startswith("numpy.random")
