"""How a function is declared, and how its arguments are checked against its Python signature.

A declaration's options are `impure` (equal arguments may give another result), `beyond_json` (the result may hold
a datetime, a duration, a tuple or a key that is no string) and `check_first` (checks a literal first argument).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import foreign, forwards, inline, lists_entries, pure, random, returns, traits_of
from fanfold.formats.lazy_array import LazyObject
from fanfold.languages.arity import Arity, arity_of
from fanfold.languages.tracecat.values import describe, to_plain, type_name

_TOPICS = ("logic", "collections", "text", "encodings", "tables", "times", "indicators")
FUNCTIONS = function = Catalog("function", "fanfold.languages.tracecat.library", _TOPICS)

_TAKES_ANY_NUMBER = 0x04  # inspect.CO_VARARGS, without importing inspect.
_EXACT_RESULTS = (str, bool, int, list, dict)
_ALSO_ACCEPTED: dict[type, tuple[type, ...]] = {list: (tuple,), float: (int,)}
ArgumentCheck = Callable[[Any], Any]


class BuiltinFunction(Struct, frozen=True):
    name: str
    call: Callable[..., Any]
    arity: Arity
    checks: tuple[ArgumentCheck | None, ...] = ()
    """For each parameter that does not take every value, what gives an argument back or refuses it."""
    beyond_json: bool = False
    check_first: Callable[[Any, Span], None] | None = None

    def checks_for(self, count: int) -> list[ArgumentCheck | None]:
        return [*self.checks, *(self.checks[-1:] or [None]) * count][:count]

    def check(self, literals: Sequence[Any], span: Span) -> None:
        """Checks a call at load. An argument that is computed is given as None."""
        given, (parameters, required, variadic) = len(literals), astuple(self.arity)
        if given < required or (given > len(parameters) and not variadic):
            count = f"{required} to {len(parameters)}" if len(parameters) > required else str(required)
            count = f"at least {required}" if variadic else count
            noun = "argument" if count in ("1", "at least 1") else "arguments"
            usage = f"FN.{self.name}({', '.join(parameters)}{'...' * variadic})"
            raise flow_error(f"FN.{self.name} takes {count} {noun}, not {given}", span, f"it is called as {usage}")
        if self.check_first:
            self.check_first(literals[0], span)


@cache
def built_in(name: str) -> BuiltinFunction:
    declaration = FUNCTIONS.find(name, None)
    target, options = declaration.target, declaration.options
    code, hints = target.__code__, get_type_hints(target)
    variadic = bool(code.co_flags & _TAKES_ANY_NUMBER)
    parameters = code.co_varnames[: code.co_argcount + variadic]
    call, checks = _named(name, target), tuple([_check_of(name, each, _kinds(hints[each])) for each in parameters])
    _declare_traits(call, target, get_origin(hints["return"]) or hints["return"], is_pure=not options.get("impure"))
    required = code.co_argcount - len(target.__defaults__ or ())
    arity = Arity(parameters, required, variadic)
    return BuiltinFunction(name, call, arity, checks, options.get("beyond_json", False), options.get("check_first"))


def users_own(name: str, target: Callable[..., Any]) -> BuiltinFunction:
    """It is given copies as plain JSON, and nothing is assumed of it."""

    def call(*arguments: Any) -> Any:
        return to_plain(target(*to_plain(arguments)))

    return BuiltinFunction(name, foreign(call, stateful=traits_of(target).stateful), arity_of(target))


def _kinds(annotation: Any) -> tuple[type, ...]:
    if isinstance(annotation, UnionType):
        return tuple(kind for choice in get_args(annotation) for kind in _kinds(choice))
    kind = object if annotation is Any else get_origin(annotation) or annotation
    return (kind, *_ALSO_ACCEPTED.get(kind, ()))


def _any_of(kinds: tuple[type, ...]) -> str:
    *others, last = dict.fromkeys(map(type_name, kinds))
    return f"{', '.join(others)} or {last}" if others else last


def _check_of(name: str, parameter: str, kinds: tuple[type, ...]) -> ArgumentCheck | None:
    def check(argument: Any) -> Any:
        if not isinstance(argument, kinds) and type(argument) is not LazyObject:
            raise ItemError(f"FN.{name}: `{parameter}` must be {_any_of(kinds)}, not {describe(argument)}")
        return argument

    return None if object in kinds else (forwards if kinds == (dict,) else pure)(inline("{0}", kinds)(check))


def _named(name: str, target: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with its name in its errors."""

    def call(*arguments: Any) -> Any:
        try:
            return target(*arguments)
        except (ItemError, ValueError, TypeError, ArithmeticError, OSError) as error:
            raise ItemError(f"FN.{name}: {error}") from None

    call.__name__ = name
    return call


def _declare_traits(call: Callable[..., Any], target: Callable[..., Any], result: Any, *, is_pure: bool) -> None:
    traits = traits_of(target)
    for form in reversed(traits.forms):
        inline(form.template, *form.guards, when=form.when, returns=form.returns)(call)
    if traits.returns or result in _EXACT_RESULTS:
        returns(traits.returns or result)(call)
    if traits.lists_entries:
        lists_entries(call)
    if traits.random:
        random(call)
    if is_pure:
        pure(call)
