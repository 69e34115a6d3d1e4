"""Declares what the compiler may assume of a function that a plan calls. It assumes nothing else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct, structs

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Guard = type | tuple[type, ...] | None
"""An exact type, or one of several; None for any."""


def types_in(guard: Guard) -> tuple[type, ...]:
    return guard if isinstance(guard, tuple) else () if guard is None else (guard,)


class InlineForm(Struct, frozen=True):
    """Python code that may replace a call when the arguments have certain types."""

    template: str
    guards: tuple[Guard, ...]
    when: tuple[str, ...]
    returns: Guard


class Traits(Struct, frozen=True):
    """Holds all that has been declared of one function."""

    pure: bool = False
    """Equal arguments give an equal result, which nobody will change in place: it may be computed once and shared."""
    repeatable: bool = False
    """It is not `pure`, but changes nothing other than a first argument that nobody else has seen."""
    returns: Guard = None
    """The exact type of every result, or the types that it may have."""
    selects: bool = False
    """`f(value, key)` gives that field of an object and looks at nothing else in it."""
    forwards: bool = False
    """Given an object or an array (or a `LazyArray`) first, it gives that back, or fails, without looking inside."""
    lists_entries: bool = False
    """Given an object (or a `LazyObject`) first, it gives an array with an element for each entry, without looking."""
    measures: bool = False
    """It asks only for the length of its first argument, which may be a `LazyArray`."""
    omits: bool = False
    """`f(value, path, is_used)` leaves out the array at that path. Unless it `is_used`, nobody reads the rest."""
    removes: bool = False
    """`f(object, (key,))` gives an object without that key, and leaves the first as it is."""
    carries: bool = False
    """It packs its first argument into an object of ours, or unpacks it: fields read later are that value's."""
    falls_back: bool = False
    """It has a default for a first argument that is null."""
    bytewise: bool = False
    """It takes bytes as they are, whatever text they may encode."""
    random: bool = False
    """It draws from `functions.randomness`, which a journalled run seeds for each item and step."""
    awaits: bool = False
    """A coroutine function that waits only for what its arguments hold, such as an async stream."""
    waits: bool = False
    """A coroutine function that needs the event loop, but has no effect that the journal should know of."""
    in_process: bool = False
    """The function of an `Effect` that only keeps state in the process, so that mocks and dry runs let it run."""
    foreign: bool = False
    """It runs the user's own code, which may take long."""
    stateful: bool = False
    """That code keeps state from one call to the next, so it must stay in one process."""
    parses: bool = False
    """Given bytes first, it does what it would do given the JSON value that they hold."""
    lenient: Callable[..., Any] | None = None
    """The function to call in its place where a split may follow. It reads JSON that has bad values in it."""
    forms: tuple[InlineForm, ...] = ()


_NONE = Traits()
_declared: dict[Callable[..., Any], Traits] = {}


def traits_of(function: Callable[..., Any]) -> Traits:
    try:
        return _declared.get(function, _NONE)
    except TypeError:
        return _NONE  # A method of an unhashable object.


def _declare(function: FunctionT, **changes: Any) -> FunctionT:
    _declared[function] = structs.replace(traits_of(function), **changes)
    return function


def pure(function: FunctionT) -> FunctionT:
    return _declare(function, pure=True)


def repeatable(function: FunctionT) -> FunctionT:
    return _declare(function, repeatable=True)


def selects(function: FunctionT) -> FunctionT:
    return _declare(function, pure=True, selects=True)


def forwards(function: FunctionT) -> FunctionT:
    return _declare(function, pure=not traits_of(function).awaits, forwards=True)


def lists_entries(function: FunctionT) -> FunctionT:
    return _declare(function, pure=True, lists_entries=True)


def measures(function: FunctionT) -> FunctionT:
    return _declare(function, pure=True, measures=True)


def omits(function: FunctionT) -> FunctionT:
    return _declare(function, omits=True)


def removes(function: FunctionT) -> FunctionT:
    return _declare(function, repeatable=True, removes=True)


def carries(function: FunctionT) -> FunctionT:
    return _declare(function, carries=True)


def falls_back(function: FunctionT) -> FunctionT:
    return _declare(function, falls_back=True)


def bytewise(function: FunctionT) -> FunctionT:
    return _declare(function, bytewise=True)


def random(function: FunctionT) -> FunctionT:
    return _declare(function, random=True)


def foreign(function: FunctionT, *, stateful: bool = False) -> FunctionT:
    return _declare(function, foreign=True, stateful=stateful)


def awaits(function: FunctionT) -> FunctionT:
    return _declare(function, pure=False, awaits=True)


def waits(function: FunctionT) -> FunctionT:
    return _declare(function, pure=False, awaits=True, waits=True)


def in_process(function: FunctionT) -> FunctionT:
    return _declare(function, in_process=True)


def parses(function: FunctionT) -> FunctionT:
    return _declare(function, parses=True)


def lenient_form_of(strict: Callable[..., Any]) -> Callable[[FunctionT], FunctionT]:
    """The function gets all the traits of the strict one."""

    def declare(function: FunctionT) -> FunctionT:
        _declared[function] = traits_of(strict)
        _declare(strict, lenient=function)
        return function

    return declare


def returns(result: Guard) -> Callable[[FunctionT], FunctionT]:
    return lambda function: _declare(function, returns=result)


def inline(
    template: str, *guards: Guard, when: str | tuple[str, ...] = (), returns: Guard = None
) -> Callable[[FunctionT], FunctionT]:
    """A Python expression that stands for the call where each argument has exactly its guard's type.

    `@inline("{0}.get({1})", dict, str)` compiles to `a.get(b) if type(a) is dict and ... else f(a, b)`, less the
    tests that the compiler can decide. There is one guard for each argument, None for any type, and `when` gives
    further conditions, of which those on constants alone are decided at load. The function alone holds the rules: a
    form must agree with it. The upper form is tried first.
    """
    form = InlineForm(template, guards, (when,) if isinstance(when, str) else when, returns)
    return lambda function: _declare(function, forms=(form, *traits_of(function).forms))
