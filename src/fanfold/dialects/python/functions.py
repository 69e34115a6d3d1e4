"""Calls the functions of a Python flow, each with its item and, if it asks, the item's parent."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from msgspec import NODEFAULT

from fanfold.base.spans import Span
from fanfold.base.traits import foreign
from fanfold.connectors.python_errors import as_item_error, at_users_line
from fanfold.connectors.python_policy import is_async
from fanfold.dialects.python.definition import Position
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Expr
from fanfold.plugins.mutation import attributes_read, copied, keys_read, may_change_arguments
from fanfold.plugins.statefulness import keeps_state

IDEMPOTENCY_KEY = "idempotency_key"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class UserFunction:
    def __init__(self, function: Callable[..., Any], method: str) -> None:
        """Raises TypeError unless the method can call it."""
        if not callable(function):
            raise TypeError(f"`{method}` takes a function, not a {type(function).__name__}")
        self.function, self.name = function, name_of(function)
        parameters = _parameters_of(function)
        self.takes_key = method == "call" and parameters.pop(IDEMPOTENCY_KEY, None) is not None
        required = [each for each in parameters.values() if each.default is each.empty]
        self.takes_parent = sum(each.kind in _POSITIONAL for each in required) > 1
        has_place = any(each.kind in (*_POSITIONAL, each.VAR_POSITIONAL) for each in parameters.values())
        unfilled = [each for each in required if each.kind in (*_POSITIONAL, each.KEYWORD_ONLY)]
        if not has_place or len(unfilled) > 2 or any(each.kind is each.KEYWORD_ONLY for each in unfilled):
            takes = ", ".join(parameters) or "nothing"
            raise TypeError(f"`{method}` gives its function an item and perhaps its parent, but this takes {takes}")
        if method != "call" and any(map(_is_awaited, (function, inspect.unwrap(function)))):
            raise TypeError(f"`{method}` only computes, so it cannot wait for an async function; give that to `call`")

    @cached_property
    def isolated(self) -> Callable[..., Any]:
        """The function itself if it only reads its arguments, and otherwise one that hands it copies."""
        return self._on_copies if may_change_arguments(self.function) else self.function

    @cached_property
    def _parent_keys(self) -> frozenset[str] | None:
        return keys_read(self.function, 1)

    def part_used(self, parent: Any) -> Any:
        """A parent may hold all the items, so work on the whole of it for each would take quadratic time."""
        keys = self._parent_keys
        return parent if keys is None or type(parent) is not dict else {k: parent[k] for k in keys if k in parent}

    def _on_copies(self, item: Any, *parent: Any, **named: Any) -> Any:
        if parent:
            return self.function(copied(item), self._copy_of_parent(parent[0]), **named)
        return self.function(copied(item), **named)

    @cached_property
    def _parent_attributes(self) -> frozenset[str] | None:
        return attributes_read(self.function, 1)

    def _copy_of_parent(self, parent: Any) -> Any:
        names, fields = self._parent_attributes, getattr(parent, "__dict__", {})
        if names is not None and all(name in fields for name in names):
            return SimpleNamespace(**{name: copied(getattr(parent, name)) for name in names})
        return copied(self.part_used(parent))

    def arguments(self, item: Expr, at: Position) -> tuple[Expr, ...]:
        return (item, at.parent) if self.takes_parent else (item,)

    def applied(self, item: Expr, at: Position, then: Callable[[Any], Any] | None = None) -> Expr:
        """Gives its result, or what `then` makes of that. An exception from either fails the item."""
        return self.applied_to(self.arguments(item, at), at.name, at.span, then)

    def applied_to(self, arguments: tuple[Expr, ...], step: str, span: Span, then: Any = None) -> Expr:
        function = self.isolated if then is None else partial(_composed, then, self.isolated)
        return call(
            _apply_with_state if keeps_state(self.function) else _apply,
            Const(function),
            Const(step),
            *arguments,
            span=span,
        )


def name_of(function: Any) -> str | None:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return None if name == "<lambda>" else str(name)


def _is_awaited(function: Callable[..., Any]) -> bool:
    return is_async(function) or inspect.isasyncgenfunction(function)


def _parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # Some functions written in C have no signature.
        return dict(inspect.signature(lambda item: None).parameters)


def _composed(then: Callable[[Any], Any], function: Callable[..., Any], *arguments: Any) -> Any:
    return then(function(*arguments))


@foreign
def _apply(function: Callable[..., Any], step: str, item: Any, parent: Any = NODEFAULT) -> Any:
    """The arguments are spelled out, since passing them on with `*` would cost as much as a small function does."""
    try:
        return function(item) if parent is NODEFAULT else function(item, parent)
    except Exception as error:
        raise at_users_line(as_item_error(error, kind="expression"), step) from error


_apply_with_state = foreign(partial(_apply), stateful=True)
