"""A `reduce` that adds to its array or object would copy it each time. Where nothing can tell, it grows in place."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from msgspec.structs import replace

from fanfold.languages.starlang import syntax
from fanfold.languages.starlang.syntax import Application, Arrow, Block, Choice, Fun, Name, Operation, Syntax, Var

Part = TypeVar("Part", bound=Syntax)
_MEASURES = frozenset({"sizeOf", "isEmpty", "contains", "indexOf", "keysOf"})


class _Shared(Exception):
    """Something else may come to hold the accumulator, or it may be replaced by a value that something else holds."""


def growing_in_place(function: Syntax, declared: Collection[str]) -> Syntax:
    """The lambda with `+=` and `++=` where it gives the accumulator with more in it. `declared` shadow built-ins."""
    if not isinstance(function, Arrow) or len(function.parameters) != 2:
        return function
    accumulator = function.parameters[1]
    try:
        if isinstance(accumulator.default, syntax.Array | syntax.Object):
            return replace(function, body=_Accumulator(accumulator.name, declared).grown(function.body))
    except _Shared:
        pass
    return function


class _Accumulator:
    def __init__(self, name: str, declared: Collection[str]) -> None:
        self._name, self._measures = name, _MEASURES.difference(declared)

    def grown(self, result: Syntax) -> Syntax:
        match result:
            case Name(name=self._name):
                return result
            case Operation(operator="+" | "++", operands=(Name(name=self._name), more)):
                self._check(more)
                return replace(result, operator=result.operator + "=")
            case Choice():
                branches = tuple([(self._check(test), self.grown(value)) for test, value in result.branches])
                return replace(result, branches=branches, otherwise=self.grown(result.otherwise))
            case Block():
                for declaration in result.declarations:
                    self._check(declaration)
                return replace(result, body=self.grown(result.body))
        raise _Shared

    def _check(self, node: Part) -> Part:
        """Gives it back if it only looks into the accumulator, and does so at once."""
        match node:
            case Operation(operator="." | "?" | "!", operands=(Name(name=self._name), *inner)):
                pass
            case Application(function=Name() as function, arguments=(Name(name=self._name), *inner)):
                if function.name not in self._measures:
                    raise _Shared
            case Arrow() if self._name in syntax.names_in(node):
                raise _Shared
            case Name(name=self._name):
                raise _Shared
            case Var(name=name) | Fun(name=name) if name == self._name or name in _MEASURES:
                raise _Shared
            case _:
                inner = syntax.parts_of(node)
        for part in inner:
            self._check(part)
        return node
