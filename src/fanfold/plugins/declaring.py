"""Defines the plug-in decorators. They only mark a function, which can still be called and tested directly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import isasyncgenfunction, isfunction
from typing import Any, TypedDict, TypeVar, Unpack, overload

from fanfold.connectors.python_policy import CallPolicy, PolicyOptions, is_async
from fanfold.plugins.plugin import PluginMark, Role

F = TypeVar("F", bound=Callable[..., Any])
MARKS = "__fanfold__"


@overload
def step(target: F, /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> F: ...
@overload
def step(target: str = "", /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Callable[[F], F]: ...
def step(target: Any = "", /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Any:
    """Makes a function, plain or async, a pipeline processor, a Helix step and a Tracecat action.

    Its parameters are the step's arguments. In a pipeline or a Helix workflow the first gets the body, unless the
    flow gives it, and the result replaces the body. The options are those of `fanfold.map`.
    """
    return _declare(target, "step", name, policy=CallPolicy(**policy))


@overload
def function(target: F, /, *, name: str | None = None) -> F: ...
@overload
def function(target: str = "", /, *, name: str | None = None) -> Callable[[F], F]: ...
def function(target: Any = "", /, *, name: str | None = None) -> Any:
    """Makes a plain function callable from Bloblang, Starlang and Tracecat's `FN`. It should only compute."""
    return _declare(target, "function", name)


class InputOptions(TypedDict, total=False):
    repeatable: bool
    """It gives the same records again, in the same order, so a run can be resumed."""
    endless: bool
    """A signal is its normal end."""
    acknowledges: bool
    """It yields lists of records, and goes on after each only when all of them are committed."""


@overload
def input(target: F, /, *, name: str | None = None, **options: Unpack[InputOptions]) -> F: ...
@overload
def input(target: str = "", /, *, name: str | None = None, **options: Unpack[InputOptions]) -> Callable[[F], F]: ...
def input(target: Any = "", /, *, name: str | None = None, **options: Unpack[InputOptions]) -> Any:
    """Makes a generator of records, plain or async, a pipeline input and a Helix trigger."""
    return _declare(target, "input", name, **options)


@overload
def output(target: F, /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> F: ...
@overload
def output(target: str = "", /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Callable[[F], F]: ...
def output(target: Any = "", /, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Any:
    """Makes a function a pipeline output and a Helix target. Its first parameter gets a list of bodies."""
    return _declare(target, "output", name, policy=CallPolicy(**policy))


def _declare(target: Any, role: Role, name: str | None, **options: Any) -> Any:
    if isinstance(target, str):
        return partial(_declare, role=role, name=name or target, **options)
    if role == "function" and (is_async(target) or isasyncgenfunction(target)):
        raise TypeError("an expression cannot wait for an async function; declare it with @fanfold.step")
    marked = target if isfunction(target) else update_wrapper(partial(target), target)
    setattr(marked, MARKS, (*getattr(marked, MARKS, ()), PluginMark(role, name or None, **options)))
    return marked
