"""Finds the syntax tree of one of the user's functions, and what the names in it stand for."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any
from zlib import crc32

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
UNKNOWN = object()


def version_of(function: Callable[..., Any]) -> str:
    """Gives a digest of its code, which comments and the place in its file do not change."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    code = code or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return str(getattr(function, "__qualname__", ""))
    written = "".join(map(ast.unparse, definitions_of(code))) or _compiled(code)
    return f"{crc32(written.encode(errors='replace')):08x}"


def _compiled(code: CodeType) -> str:
    constants = (_compiled(each) if isinstance(each, CodeType) else ascii(each) for each in code.co_consts)
    return f"{code.co_code.hex()} {code.co_names} {sorted(constants)}"


def definitions_of(code: CodeType) -> list[Definition]:
    """Gives the definition that the code was compiled from, or several if they cannot be told apart."""
    named = _definitions("".join(linecache.getlines(code.co_filename))).get((code.co_name, code.co_firstlineno), [])
    places = {(line, column) for line, _, column, end in code.co_positions() if end != column}
    return [node for node in named if len(named) == 1 or not places.isdisjoint(_places_in(node))]


def _places_in(definition: Definition) -> Iterator[tuple[int, int]]:
    inner = (node for node in ast.walk(definition) if isinstance(node, ast.expr) and node is not definition)
    return ((node.lineno, node.col_offset) for node in inner)


@lru_cache(16)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, Definition):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


class FunctionBody:
    def __init__(self, function: FunctionType, definition: Definition) -> None:
        self._function = function
        body = definition.body if isinstance(definition.body, list) else [definition.body]
        self.nodes = [node for statement in body for node in ast.walk(statement)]
        self.stored = [node for node in self.nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)]
        self.bound = {name for node in ast.walk(definition) if node is not definition for name in _names_bound_by(node)}
        outer = {name for node in self.nodes if isinstance(node, ast.Global) for name in node.names}
        self.locals = (self.bound | {node.id for node in self.stored}) - outer - set(function.__code__.co_freevars)

    def value_of(self, node: ast.expr) -> Any:
        """Gives what a global or an enclosed name, or an attribute of one, stands for now. No property is evaluated."""
        if isinstance(node, ast.Attribute):
            if (owner := self.value_of(node.value)) is UNKNOWN:
                return UNKNOWN
            look_up = getattr if isinstance(owner, ModuleType | type) else inspect.getattr_static
            return look_up(owner, node.attr, UNKNOWN)
        if not isinstance(node, ast.Name) or node.id in self.locals:
            return UNKNOWN
        function = self._function
        with suppress(ValueError):
            return (function.__closure__ or ())[function.__code__.co_freevars.index(node.id)].cell_contents
        return function.__globals__.get(node.id, getattr(builtins, node.id, UNKNOWN))


def _names_bound_by(node: ast.AST) -> list[str]:
    """Those that are bound by something other than an assignment."""
    match node:
        case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.ExceptHandler(name=str(name)):
            return [name]
    return []
