"""Python functions as a split's expression, steps and strategy, for `fanfold.helix`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.connectors.python_errors import described
from fanfold.connectors.python_policy import is_async
from fanfold.dialects.helix.exchange import OTHER_PROPERTIES, accept, property_slot
from fanfold.dialects.helix.lowering import HelixLowering, HelixStep
from fanfold.dialects.helix.splits import SplitStep
from fanfold.dialects.helix.strategies import Strategy
from fanfold.languages.starlang import Script, header_value, with_header
from fanfold.plan.build import attribute, call, temporary
from fanfold.plan.nodes import BODY, METADATA, Const, Effect, Expr, Set, Slot
from fanfold.runtime.effects import Call
from fanfold.runtime.owned import mark_heard

_MOST_THREADS = 1024


class Headers(MutableMapping[str, Any]):
    """Names ignore case and keep their first spelling. Setting one to None removes it."""

    def __init__(self, headers: Mapping[str, Any]) -> None:
        self._headers = dict(headers)

    def __getitem__(self, name: str) -> Any:
        if (value := header_value(self._headers, name)) is None and name not in self._headers:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self._headers = with_header(self._headers, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)

    def __repr__(self) -> str:
        return repr(self._headers)


class Exchange:
    """A body with its headers, which split items inherit, and its properties, which they do not."""

    def __init__(
        self, body: Any = None, headers: Mapping[str, Any] | None = None, properties: Mapping[str, Any] | None = None
    ) -> None:
        self.body = body
        self.headers: MutableMapping[str, Any] = Headers(headers or {})
        self.properties = dict(properties or {})

    def __repr__(self) -> str:
        return f"Exchange({self.body!r}, {self.headers!r}, {self.properties!r})"


def as_exchange(at: HelixLowering, body: Expr) -> Expr:
    return call(Exchange, body, Slot(METADATA), at.properties())


def take_exchange(at: HelixLowering, exchange: Expr) -> None:
    """Makes an `Exchange` the current one."""
    at.set_body(at.call(accept, attribute(exchange, "body")), lazy=True)
    at.emit(Set(METADATA, at.call(dict, attribute(exchange, "headers"))))
    at.emit(Set(OTHER_PROPERTIES, at.call(dict, attribute(exchange, "properties"))))
    for name in sorted(at.usage.properties_read):
        if at.is_read(name):
            at.emit(Set(property_slot(name), call(dict.get, Slot(OTHER_PROPERTIES), Const(name))))


class PythonStep(HelixStep, frozen=True, kw_only=True):
    function: Callable[[Exchange], Any]

    def lower(self, at: HelixLowering) -> None:
        given, changed = as_exchange(at, call(_own_copy, at.body())), temporary("exchange")
        if is_async(self.function):
            at.emit(Effect(changed, partial(_process_async, self.function), given, at.name, at.span))
        elif at.concurrent:
            at.emit(Effect(changed, partial(_process_in_thread, self.function), given, at.name, at.span))
        else:
            at.emit(Set(changed, at.call(_process, Const(self.function), given)))
        take_exchange(at, Slot(changed))


class PythonSplit(SplitStep, frozen=True, kw_only=True):
    starlang: Any
    aggregation_strategy: Any = "none"

    def expression(self, at: HelixLowering) -> Script:
        if not callable(self.starlang):
            return super().expression(at)
        body = Slot(BODY) if self.streaming else at.body()
        value = at.call(_called, Const(self.starlang), as_exchange(at, body))
        return Script(value, streams_body=True, may_stream=True)

    def chosen(self) -> Strategy:
        name = self.aggregation_strategy
        return _Folded(name) if callable(name) else self.built_in(str(name))


class _Folded(Strategy):
    def __init__(self, function: Callable[[Any, Exchange], Any]) -> None:
        super().__init__()
        self._function = function

    def collector(self) -> Expr:
        return call(_Fold, Const(self._function))

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        return as_exchange(at, call(_own_copy, at.body()))

    def finish(self, at: HelixLowering, results: Expr) -> None:
        at.set_body(attribute(results, "aggregate"))


class _Fold:
    def __init__(self, function: Callable[[Any, Exchange], Any]) -> None:
        self._function = function
        self.aggregate: Any = None

    def append(self, exchange: Exchange) -> None:
        self.aggregate = _called(self._function, self.aggregate, exchange)


def _own_copy(value: Any) -> Any:
    """Exchanges share values, and a Python function may change its own in place."""
    if type(value) is dict:
        return {key: _own_copy(entry) for key, entry in value.items()}
    return [_own_copy(entry) for entry in value] if type(value) is list else value


@contextmanager
def _failing_the_item() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ItemError(described(error)) from error


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    with _failing_the_item():
        result = function(*arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise ItemError("the function gave a coroutine; only a processor can be async, declared with `async def`")
    return result


def _with_result(exchange: Exchange, result: Any) -> Exchange:
    if isinstance(result, Exchange):
        return result
    if result is not None:
        exchange.body = result
    return exchange


def _process(function: Callable[[Exchange], Any], exchange: Exchange) -> Exchange:
    return _with_result(exchange, _called(function, exchange))


async def _process_async(function: Callable[[Exchange], Any], _: Call, exchange: Exchange) -> Exchange:
    with _failing_the_item():
        return _with_result(exchange, await function(exchange))


class _Threads(ThreadPoolExecutor):
    async def aclose(self) -> None:
        self.shutdown(wait=False)


async def _process_in_thread(function: Callable[[Exchange], Any], effect: Call, exchange: Exchange) -> Exchange:
    """A thread cannot be cancelled, so a cancellation waits for it."""
    threads = effect.session.resource(_Threads, lambda: _Threads(_MOST_THREADS, "fanfold"))
    work = partial(copy_context().run, _process, function, exchange)
    running = asyncio.get_running_loop().run_in_executor(threads, work)
    try:
        await asyncio.wait([running])
    except asyncio.CancelledError:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        mark_heard(running)
        raise
    return running.result()
