"""How a function is declared, and how its arguments are checked against its Python signature.

A declaration's options are `impure` (equal arguments may give another result), `beyond_json` (the result may hold
a datetime, a duration, a tuple or a key that is no string) and `check_first` (checks a literal first argument).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, repeat
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from msgspec import Struct

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import fault
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import foreign, inline, pure, returns, traits_of
from fanfold.languages.tracecat.values import describe, to_plain, type_name

_TOPICS = ("logic", "collections", "text", "encodings", "tables", "times", "indicators")
FUNCTIONS = function = Catalog("function", "fanfold.languages.tracecat.library", _TOPICS)

_TAKES_ANY_NUMBER = 0x04  # inspect.CO_VARARGS, without importing inspect.
_EXACT_RESULTS = (str, bool, int, list, dict)
_ALSO_ACCEPTED: dict[type, tuple[type, ...]] = {list: (tuple,), float: (int,)}


class Function(Struct, frozen=True):
    name: str
    call: Callable[..., Any]
    parameters: tuple[str, ...]
    required: int
    variadic: bool
    """The last parameter takes any number of arguments."""
    is_pure: bool = False
    beyond_json: bool = False
    check_first: Callable[[Any, Span], None] | None = None

    def check(self, literals: Sequence[Any], span: Span) -> None:
        """Checks a call at load. An argument that is computed is given as None."""
        given, most = len(literals), len(self.parameters)
        if given < self.required or (given > most and not self.variadic):
            count = f"{self.required} to {most}" if most > self.required else str(most)
            count = f"at least {self.required}" if self.variadic else count
            noun = "argument" if count in ("1", "at least 1") else "arguments"
            usage = f"FN.{self.name}({', '.join(self.parameters)}{'...' * self.variadic})"
            raise fault(f"FN.{self.name} takes {count} {noun}, not {given}", span, f"it is called as {usage}")
        if self.check_first:
            self.check_first(literals[0], span)


@cache
def built_in(name: str) -> Function:
    declaration = FUNCTIONS.find(name, None)
    target, options = declaration.target, declaration.options
    code, hints = target.__code__, get_type_hints(target)
    variadic = bool(code.co_flags & _TAKES_ANY_NUMBER)
    parameters = code.co_varnames[: code.co_argcount + variadic]
    call = _checked(name, target, {parameter: _kinds(hints[parameter]) for parameter in parameters})
    _declare_traits(call, target, get_origin(hints["return"]) or hints["return"], is_pure=not options.get("impure"))
    required = code.co_argcount - len(target.__defaults__ or ())
    flags = traits_of(call).pure, options.get("beyond_json", False)
    return Function(name, call, parameters, required, variadic, *flags, options.get("check_first"))


def users_own(name: str, target: Callable[..., Any]) -> Function:
    """It is given copies as plain JSON, and nothing is assumed of it."""
    from inspect import signature

    @foreign
    def call(*arguments: Any) -> Any:
        return to_plain(target(*to_plain(arguments)))

    try:
        declared = list(signature(target).parameters.values())
    except ValueError:  # Some functions written in C have none.
        return Function(name, call, ("arguments",), 0, variadic=True)
    positional = [entry for entry in declared if entry.kind <= entry.VAR_POSITIONAL]
    variadic = any(entry.kind is entry.VAR_POSITIONAL for entry in positional)
    required = sum(entry.default is entry.empty for entry in positional) - variadic
    return Function(name, call, tuple(entry.name for entry in positional), required, variadic)


def _kinds(annotation: Any) -> tuple[type, ...]:
    if isinstance(annotation, UnionType):
        return tuple(kind for choice in get_args(annotation) for kind in _kinds(choice))
    kind = object if annotation is Any else get_origin(annotation) or annotation
    return (kind, *_ALSO_ACCEPTED.get(kind, ()))


def _any_of(kinds: tuple[type, ...]) -> str:
    *others, last = dict.fromkeys(map(type_name, kinds))
    return f"{', '.join(others)} or {last}" if others else last


def _checked(name: str, target: Callable[..., Any], parameters: dict[str, tuple[type, ...]]) -> Callable[..., Any]:
    expected = [*parameters.values()]

    def call(*arguments: Any) -> Any:
        kinds = expected if len(arguments) <= len(expected) else chain(expected, repeat(expected[-1]))
        if not all(map(isinstance, arguments, kinds)):
            raise _wrong_type(name, parameters, arguments)
        try:
            return target(*arguments)
        except (ItemError, ValueError, TypeError, ArithmeticError, OSError) as error:
            raise ItemError(f"FN.{name}: {error}") from None

    call.__name__ = name
    return call


def _wrong_type(name: str, parameters: dict[str, tuple[type, ...]], arguments: tuple[Any, ...]) -> ItemError:
    names = [*parameters]
    given = zip(chain(names, repeat(names[-1])), arguments, strict=False)
    parameter, argument = next(pair for pair in given if not isinstance(pair[1], parameters[pair[0]]))
    return ItemError(f"FN.{name}: `{parameter}` must be {_any_of(parameters[parameter])}, not {describe(argument)}")


def _declare_traits(call: Callable[..., Any], target: Callable[..., Any], result: Any, *, is_pure: bool) -> None:
    traits = traits_of(target)
    for form in reversed(traits.forms):
        inline(form.template, *form.guards, when=form.when, returns=form.returns)(call)
    if traits.returns or result in _EXACT_RESULTS:
        returns(traits.returns or result)(call)
    if is_pure:
        pure(call)
