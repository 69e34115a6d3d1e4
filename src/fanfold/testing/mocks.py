"""Answers a flow's calls from mocks, which are named after its steps."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import isawaitable
from math import inf
from typing import Any

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics, unknown
from fanfold.base.errors import Abort, ItemError
from fanfold.base.spans import Text
from fanfold.base.traits import traits_of
from fanfold.connectors.files import STANDARD_STREAM, FileSink, FileWrite, write_file
from fanfold.connectors.http.client import send
from fanfold.connectors.python_calls import ServiceError
from fanfold.plan import nodes
from fanfold.plan.build import call
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Const, Effect, Invoke, Node, Set
from fanfold.plan.walk import rebuild, walk
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import deadline
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import SITE, ancestry
from fanfold.runtime.session import Session
from fanfold.testing import CallFailed, Reply
from fanfold.testing.mocked_http import send_to_mock


class MockError(Abort):
    """The test is at fault and not the item, so no handler in the flow may catch it."""

    def __init__(self, step: str, message: str) -> None:
        super().__init__(message)
        self.step = step


class Mocks:
    """A mock that is named after an outer step answers for all the calls inside it that have none of their own."""

    def __init__(
        self, plan: Plan, mocks: Mapping[str, Any], *, on_print: Callable[[str, FileWrite], None] | None = None
    ) -> None:
        """Lines for standard output need no mock. They go there, or to `on_print`."""
        self.plan = appends_as_effects(plan)
        self._mocks, self._on_print = dict(mocks), on_print
        self._parents = {step.name: step.parent for step in plan.outline}
        self.check_names(mocks)

    def check_names(self, names: Mapping[str, Any]) -> None:
        everything = list(walk([*self.plan.entries, *self.plan.routines]))
        calls = [node.name for node in everything if isinstance(node, Effect) and leaves_process(node.perform)]
        callers = [node.name for node in everything if isinstance(node, Invoke)] if calls else []
        known = {outer for name in calls + callers for outer in self.outwards(name)}
        hint = f"the calls are {', '.join(dict.fromkeys(calls))}" if calls else "this flow makes no call"
        with Diagnostics() as diagnostics:
            for name in (name for name in names if name not in known):
                diagnostics.add(
                    unknown("call", name, sorted(known), name.span if isinstance(name, Text) else None, hint)
                )

    def outwards(self, name: str) -> Iterator[str]:
        """The name of an effect, then that of its step, then those of the steps round that."""
        yield name
        step: str | None = re.sub(r"#\d+", "", name)
        if step not in self._parents:
            step = name.rpartition(".")[0]
        while step:
            yield step
            step = self._parents.get(step)

    async def perform(self, call: Call, request: Any) -> Any:
        site = call.site
        if not leaves_process(site.perform):
            return await site.perform(call, request)
        callers = [level[SITE].name for level in ancestry(call.lineage) if level[SITE].kind == "invoke"]
        names = (outer for name in (site.name, *callers) for outer in self.outwards(name))
        if (name := next((name for name in names if name in self._mocks), None)) is not None:
            return await answer(call, request, name, self._mocks[name])
        if not (isinstance(request, FileWrite) and request.path == STANDARD_STREAM):
            raise MockError(site.name, f"the call `{site.name}` is not mocked")
        if self._on_print is not None:
            return self._on_print(site.name, request)
        return print(request.content.decode(errors="replace"), end="")


def leaves_process(perform: Callable[..., Any]) -> bool:
    return not traits_of(perform).in_process


async def answer(call: Call, request: Any, name: str, mock: Any) -> Any:
    """What the effect gives if the mock of that name stands for the outside world."""
    session = call.session
    ask = partial(_ask, session, name, mock)
    if call.site.perform is send:
        return await send_to_mock(session, ask, request)
    if hasattr(call.site.perform, "mocked"):
        return await call.site.perform.mocked(call, request, partial(_in_place_of_function, session, name, mock))
    async with deadline(session.clock, getattr(request, "timeout", None)):
        reply = await ask(request)
    if reply.status >= 400:
        raise CallFailed(f"`{name}` answered {reply.status}")
    return request.mocked(reply.body) if hasattr(request, "mocked") else reply.body


async def _ask(session: Session, name: str, mock: Any, request: Any) -> Reply:
    try:
        given = mock(request) if callable(mock) else mock
        given = await given if isawaitable(given) else given
    except (CallFailed, ConnectionError) as error:
        raise CallFailed(str(error) or type(error).__name__) from None
    except TimeoutError:
        raise ItemError(f"`{name}` timed out", kind="timeout") from None
    except Exception as error:
        raise MockError(name, f"the mock of `{name}` raised {error!r}") from error
    return await _in_its_time(session, given)


async def _in_place_of_function(session: Session, name: str, mock: Any, item: Any, *parent: Any) -> Any:
    """The step's retries, timeout and limits still apply, and what the mock raises is what the function raised."""
    from fanfold.dialects.python.functions import UserFunction

    if callable(mock):
        mock = mock(item, *parent) if UserFunction(mock, "call").takes_parent else mock(item)
    reply = await _in_its_time(session, await mock if isawaitable(mock) else mock)
    if reply.status >= 400:
        raise ServiceError(f"`{name}` answered {reply.status}", reply.status)
    return reply.body


async def _in_its_time(session: Session, given: Any) -> Reply:
    reply = given if isinstance(given, Reply) else Reply(given)
    if reply.after:
        await (asyncio.Event().wait() if reply.after == inf else session.sleep(reply.after))
    return reply


def appends_as_effects(plan: Plan) -> Plan:
    """A step's line for a file is written beside the results, where nothing could stand in for it."""

    def changed(node: Any) -> Node:
        match node:
            case Set(
                value=nodes.Call(function=BlockResult.append, arguments=(_, nodes.Call(span=span) as sink, body, _))
            ):
                name = (span and plan.step_at(span)) or "file"
                return Effect(None, write_file, call(_line_for, sink, body), name, span)
        return node if isinstance(node, Const) else rebuild(node, changed)

    return replace(plan, entries=tuple(map(changed, plan.entries)), routines=tuple(map(changed, plan.routines)))


def _line_for(sink: FileSink, content: bytes) -> FileWrite:
    return FileWrite(sink.path, content if content.endswith(b"\n") else content + b"\n")
