"""Defines `call`: the user's function as an effect, which is limited, retried, journalled and can be mocked."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from functools import partial
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any
from uuid import uuid4

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline
from fanfold.base.typed_values import PythonValue
from fanfold.connectors.python_calls import PythonCaller
from fanfold.connectors.python_errors import as_item_error, at_users_line
from fanfold.connectors.python_policy import CallPolicy, is_async
from fanfold.dialects.python.definition import FlowStep, Position
from fanfold.dialects.python.functions import IDEMPOTENCY_KEY, UserFunction
from fanfold.formats.python_values import digest
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import BODY, Const, Effect, Expr, Set, Slot, Steps, TupleOf
from fanfold.plugins.mutation import copied
from fanfold.runtime.effects import Call

_MOST_PARENTS = 256


class CallStep(FlowStep, frozen=True, kw_only=True):
    function: UserFunction
    policy: CallPolicy
    into: str | None = None

    @property
    def most_calls(self) -> int:
        return self.policy.concurrency or 0

    def lower(self, at: Position) -> Steps:
        effect, reply = FunctionEffect(self.function, self.policy, self.name), temporary("reply")
        request = call(Arguments, Const(effect), TupleOf(self.function.arguments(Slot(BODY), at)))
        made = Effect(reply, effect, request, self.name, at.span)
        return with_result((made,), call(_bare, Slot(reply)), self.into, at)


def with_result(steps: Steps, result: Expr, into: str | None, at: Position) -> Steps:
    """The result replaces the item, or is added to it. Whether it can be is known before a call is paid for."""
    if into is None:
        return (*steps, Set(BODY, result))
    check = Set(None, call(_check_takes_field, Slot(BODY), Const(into), span=at.span))
    return (check, *steps, Set(BODY, call(_with_field, Slot(BODY), Const(into), result)))


def _check_takes_field(item: Any, field: str) -> None:
    if not isinstance(item, Mapping):
        raise ItemError(f'`into="{field}"` adds a key to a dict, but the item is a `{type(item).__name__}`')


@inline("{{**{0}, {1}: {2}}}", None, None, None)
def _with_field(item: Any, field: str, value: Any) -> dict[Any, Any]:
    return {**item, field: value}


def _bare(reply: Any) -> Any:
    return reply.value if type(reply) is PythonValue else reply


class Arguments(Struct, frozen=True, gc=False):
    """The request of one call: the item, and its parent if the function takes that."""

    effect: FunctionEffect
    values: tuple[Any, ...]

    @property
    def identity(self) -> Any:
        item, *parent = self.values
        return [PythonValue(item), *map(self.effect.digest_of, parent)]


class FunctionEffect:
    """Performs the calls of one step."""

    def __init__(self, function: UserFunction, policy: CallPolicy, name: str) -> None:
        self.function, self._policy, self.name = function, policy, name
        self._parents: dict[int, tuple[Any, bytes]] = {}

    def __call__(self, effect: Call, request: Arguments) -> Awaitable[Any]:
        return self._perform(effect, request, None)

    def mocked(self, effect: Call, request: Arguments, mock: Callable[..., Awaitable[Any]]) -> Awaitable[Any]:
        return self._perform(effect, request, mock)

    async def _perform(self, effect: Call, request: Arguments, mock: Callable[..., Any] | None) -> Any:
        caller, named = effect.session.resource(self, partial(self._caller, effect, mock)), {}
        if self.function.takes_key:
            named[IDEMPOTENCY_KEY] = effect.idempotency_key or str(uuid4())
        outcome = await caller.call(0, (request.values, named), None, effect)
        if outcome.error is not None:
            raise at_users_line(as_item_error(outcome.error, outcome.attempts), self.name)
        return PythonValue(outcome.value, True) if _has_parts(outcome.value) else outcome.value

    def _caller(self, effect: Call, mock: Callable[..., Any] | None) -> PythonCaller:
        """Steps with the same function and policy share their limits."""
        function, invoke, shares = self.function.function, self._invoke, (id(self.function.function), self._policy)
        if mock is not None:
            invoke = lambda arguments: mock(*map(copied, arguments[0]))  # noqa: E731
        elif isgeneratorfunction(function) or isasyncgenfunction(function):
            invoke = self._invoke_generator
        on_loop = mock is not None or is_async(function) or isasyncgenfunction(function)
        return PythonCaller(effect.session, invoke, self._policy, name=self.name, on_loop=on_loop, shares=shares)

    def _invoke(self, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        return self.function.isolated(*arguments[0], **arguments[1])

    def _invoke_generator(self, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        """A generator works only as it is read, so that is part of the call."""
        values = self._invoke(arguments)
        return _collected(values) if isinstance(values, AsyncIterable) else list(values)

    def digest_of(self, parent: Any) -> bytes:
        """Siblings share it. The parent is held, so that no other object can have its id."""
        if id(parent) not in self._parents:
            if len(self._parents) >= _MOST_PARENTS:
                self._parents.clear()
            used = self.function.part_used(parent)
            ordered = sorted(used.items()) if used is not parent else used
            self._parents[id(parent)] = parent, digest(ordered, lenient=True)
        return self._parents[id(parent)][1]


async def _collected(values: AsyncIterable[Any]) -> list[Any]:
    return [value async for value in values]


def _has_parts(value: Any) -> bool:
    return value is not None and type(value) not in (str, int, float, bool, bytes)
