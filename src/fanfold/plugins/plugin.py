"""Represents one plug-in, and builds the plan nodes that call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import islice
from math import isfinite
from typing import Any, Literal

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import foreign
from fanfold.connectors.python_errors import as_item_error
from fanfold.connectors.python_policy import CallPolicy, is_async
from fanfold.formats.json import compact_json, copy_plain, parse_json
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import Effect, Expr
from fanfold.plugins.signatures import Compute, Parameter, Signature
from fanfold.plugins.statefulness import keeps_state
from fanfold.runtime.effects import Call
from fanfold.runtime.ports import Source
from fanfold.runtime.session import Session

Role = Literal["step", "function", "input", "output"]
IDEMPOTENCY_KEY = "idempotency_key"
_AS_DATA = frozenset({type(None), str, int, bool, bytes})


class PluginMark(Struct, frozen=True):
    """The role and options that a decorator attaches to a function."""

    role: Role
    name: str | None = None
    policy: CallPolicy = CallPolicy()
    repeatable: bool = False
    endless: bool = False
    acknowledges: bool = False


class Use(Struct, frozen=True):
    """One use of a plug-in in a flow."""

    name: str
    span: Span
    arguments: Any
    """As they are written."""
    compute: Compute | None = None
    """None where arguments can only be literals."""


class Plugin:
    def __init__(self, name: str, function: Callable[..., Any], mark: PluginMark) -> None:
        self.name, self.function, self.role, self._mark = name, function, mark.role, mark

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.function)

    @property
    def endless(self) -> bool:
        return self._mark.endless

    def request(
        self, use: Use, body: Callable[[Parameter], Expr] | None = None, supplied: Mapping[str, Expr] | None = None
    ) -> Expr:
        """Gives the arguments by name, which is also what a mock gets. Raises FlowError if they do not fit."""
        subject, given = self.signature.subject, {IDEMPOTENCY_KEY: NULL, **(supplied or {})}
        if body is not None and subject is not None and subject.name not in given:
            given[subject.name] = body(subject)
        elif self.role == "output":
            raise flow_error(f"the output `{self.name}` needs a first parameter for its list of bodies", use.span)
        return call(copy_plain, self.signature.lower(use.arguments, use.span, use.compute, given), span=use.span)

    def effect(self, slot: str | None, use: Use, request: Expr, timeout: float | None = None) -> Effect:
        """Its result is JSON, or `bytes`."""
        from uuid import uuid4

        from fanfold.connectors.python_calls import PythonCaller

        def caller_in(session: Session) -> PythonCaller:
            on_loop = is_async(self.function)
            return PythonCaller(session, self.signature.call, self._mark.policy, name=self.name, on_loop=on_loop)

        async def perform(effect: Call, arguments: dict[str, Any]) -> Any:
            if arguments.get(IDEMPOTENCY_KEY, "") is None:
                arguments = {**arguments, IDEMPOTENCY_KEY: effect.idempotency_key or str(uuid4())}
            caller = effect.session.resource(self, partial(caller_in, effect.session))
            outcome = await caller.call(0, arguments, timeout, effect)
            if outcome.error is not None:
                raise as_item_error(outcome.error, outcome.attempts)
            return None if slot is None else self.as_data(outcome.value)

        perform.__name__ = perform.__qualname__ = self.name
        return Effect(slot, perform, request, use.name, use.span)

    def source(self, request: Expr, accept: Callable[[Any], Any]) -> Expr:
        """`accept` makes a record a body of the dialect."""
        from fanfold.connectors.python_source import PythonQueue, PythonSource

        def open_source(arguments: dict[str, Any]) -> Source:
            start, mark = partial(self.signature.call, arguments), self._mark
            kind = PythonQueue if mark.acknowledges else PythonSource
            return kind(self.name, start, lambda x: accept(self.as_data(x)), mark.repeatable, mark.endless)

        return call(open_source, request)

    def for_expressions(self) -> Callable[..., Any]:
        function, in_general = self.function, self.signature.call_as_written
        convert_first, convert_second = islice(self.signature.by_position(), 2)

        def evaluate(*arguments: Any, **named: Any) -> Any:
            try:
                if named or not 0 < len(arguments) < 3:
                    result = in_general(*arguments, **named)
                elif len(arguments) == 1:
                    result = function(convert_first(arguments[0]))
                else:
                    result = function(convert_first(arguments[0]), convert_second(arguments[1]))
                kind = type(result)
                return result if kind in _AS_DATA or (kind is float and isfinite(result)) else self.as_data(result)
            except ItemError:
                raise
            except Exception as error:
                failure = as_item_error(error, kind="expression")
                failure.message = f"`{self.name}` raised {failure.message}"
                raise failure from error

        evaluate.__dict__.update(__signature__=self.signature.declared)
        return foreign(evaluate, stateful=keeps_state(self.function))

    def as_data(self, result: Any) -> Any:
        """A result as the journal would give it back, which the function can no longer change."""
        if type(result) in _AS_DATA:
            return result
        try:
            return parse_json(compact_json(result))
        except (TypeError, ValueError, RecursionError) as error:
            raise ItemError(f"the result of `{self.name}` must be JSON: {error}") from None
