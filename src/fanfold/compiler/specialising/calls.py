"""Specialises a call. What a function does with an object is taken from its inline forms, so no rule is repeated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from types import NoneType
from typing import Any

from fanfold.base.traits import InlineForm, traits_of, types_in
from fanfold.compiler.specialising.objects import Objects, has_known_keys, key_in, only_key_in, types_of
from fanfold.compiler.specialising.states import Built, Decoded, Known, Path, Plain, Results, constant, constant_in
from fanfold.plan.build import distinct, identical
from fanfold.plan.nodes import Call

_TESTS: dict[str, Callable[[list[Known]], bool]] = {
    "type({0}) is not bytes": lambda arguments: bytes not in (types_of(arguments[0]) or [bytes]),
    "{0} is None": lambda arguments: types_of(arguments[0]) == (NoneType,),
    "{1}": lambda arguments: key_in(arguments[1]) is not None,
    "len({1}) == 1": lambda arguments: only_key_in(arguments[1]) is not None,
}
"""The conditions of inline forms that can be decided here."""


def is_repeatable(function: Callable[..., Any]) -> bool:
    """Whether nobody can tell if it is called once more, by the general code."""
    traits = traits_of(function)
    return (traits.pure or traits.repeatable) and not (traits.foreign or traits.random or traits.awaits)


def specialise_call(node: Call, arguments: list[Known], path: Path, objects: Objects) -> Known | None:
    """Gives None if only the general code may make the call."""
    function, traits = node.function, traits_of(node.function)
    if (known := _without_calling(function, arguments, path, objects)) is not None:
        return known
    if not is_repeatable(function):
        return None
    if traits.measures and isinstance(first := arguments[0], Decoded | Results) and types_of(first) == (list,):
        arguments = [Plain(first.expr), *arguments[1:]]
    plain = [objects.plain(argument, path) for argument in arguments]
    key = (function, *map(_identity, plain))
    if key in path.results:
        return path.results[key]
    result = path.evaluate(Call(function, tuple(each.expr for each in plain), node.span), types_in(traits.returns))
    if traits.pure:
        path.results[key] = result
    elif plain:
        path.forget_results_of(plain[0])
    return result


def _identity(value: Plain) -> object:
    given = constant_in(value)
    return (type(given.value), given.value) if given and isinstance(given.value, str | int) else value


def _without_calling(function: Any, arguments: list[Known], path: Path, objects: Objects) -> Known | None:
    traits, constants = traits_of(function), [each.value for each in map(constant_in, arguments) if each]
    if traits.pure and is_repeatable(function) and len(constants) == len(arguments):
        with suppress(Exception):
            return constant(function(*constants))
    if function is identical or function is distinct:
        left, right = map(types_of, arguments)
        if left and right and set(left).isdisjoint(right):
            return constant(function is distinct)
    if traits.removes and isinstance(first := arguments[0], Decoded | Built) and has_known_keys(first):
        key = only_key_in(arguments[1])
        return None if key is None else objects.without(first, key, path)
    for form in traits.forms:
        if arguments and _applies(form, arguments) and (known := objects.by_template(form.template, arguments, path)):
            return known
    return None


def _applies(form: InlineForm, arguments: list[Known]) -> bool:
    if len(form.guards) != len(arguments):
        return False
    for guard, types in zip(form.guards, map(types_of, arguments), strict=True):
        if guard and not (types and set(types).issubset(types_in(guard))):
            return False
    return all(test in _TESTS and _TESTS[test](arguments) for test in form.when)
