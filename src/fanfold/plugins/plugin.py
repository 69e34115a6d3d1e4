"""Represents one plug-in, and builds the plan nodes that call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Literal
from uuid import uuid4

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import foreign
from fanfold.connectors.python_calls import CallPolicy, PythonCaller, is_async
from fanfold.connectors.python_errors import as_item_error
from fanfold.connectors.python_source import PythonQueue, PythonSource
from fanfold.formats.json import compact_json, copy_plain, parse_json
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import Effect, Expr
from fanfold.plugins.signatures import Compute, Parameter, Signature
from fanfold.plugins.statefulness import keeps_state
from fanfold.runtime.effects import Call
from fanfold.runtime.ports import Source

Role = Literal["step", "function", "input", "output"]
IDEMPOTENCY_KEY = "idempotency_key"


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

        async def perform(effect: Call, arguments: dict[str, Any]) -> Any:
            if arguments.get(IDEMPOTENCY_KEY, "") is None:
                arguments = {**arguments, IDEMPOTENCY_KEY: effect.idempotency_key or str(uuid4())}
            outcome = await self._caller(effect).call(0, arguments, timeout, effect)
            if outcome.error is not None:
                raise as_item_error(outcome.error, outcome.attempts)
            return None if slot is None else self.as_data(outcome.value)

        perform.__name__ = perform.__qualname__ = self.name
        return Effect(slot, perform, request, use.name, use.span)

    def _caller(self, effect: Call) -> PythonCaller:
        session, policy = effect.session, self._mark.policy
        return session.resource(
            self,
            lambda: PythonCaller(session, self.signature.call, policy, name=self.name, on_loop=is_async(self.function)),
        )

    def source(self, request: Expr, accept: Callable[[Any], Any]) -> Expr:
        """`accept` makes a record a body of the dialect."""

        def open_source(arguments: dict[str, Any]) -> Source:
            start, mark = partial(self.signature.call, arguments), self._mark
            kind = PythonQueue if mark.acknowledges else PythonSource
            return kind(self.name, start, lambda x: accept(self.as_data(x)), mark.repeatable, mark.endless)

        return call(open_source, request)

    def for_expressions(self) -> Callable[..., Any]:
        def evaluate(*arguments: Any, **named: Any) -> Any:
            try:
                return self.as_data(self.signature.call_as_written(*arguments, **named))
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
        if result is None or type(result) in (str, int, bool, bytes):
            return result
        try:
            return parse_json(compact_json(result))
        except (TypeError, ValueError, RecursionError) as error:
            raise ItemError(f"the result of `{self.name}` must be JSON: {error}") from None
