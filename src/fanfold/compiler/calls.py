"""Emits a function call. Common argument types get inline code, and all others reach the function itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fanfold.base.traits import InlineForm, traits_of, types_in
from fanfold.compiler.writer import Value, Writer, types_of_any
from fanfold.plan.build import distinct, identical

_MOST_READS = 64
"""A value that depends on more variables is not kept for reuse. In a chain, each depends on all before it."""


def call_of(function: Callable[..., Any], arguments: list[Value], out: Writer) -> Value:
    """The arguments are atoms."""
    return _folded(function, arguments, out) or _inlined(function, arguments, out)


def _folded(function: Callable[..., Any], arguments: list[Value], out: Writer) -> Value | None:
    if traits_of(function).pure and all(argument.is_constant for argument in arguments):
        with suppress(Exception):  # It fails the item that reaches it, not the load.
            return out.constant(function(*(argument.constant for argument in arguments)))
    if function is identical or function is distinct:
        left, right = arguments
        if left.types and right.types and set(left.types).isdisjoint(right.types):
            return out.constant(function is distinct)
    return None


def _inlined(function: Callable[..., Any], arguments: list[Value], out: Writer) -> Value:
    traits, codes = traits_of(function), [argument.code for argument in arguments]
    choices = _choices(traits.forms, arguments, out)
    if choices and choices[0][0].template == "{0}" and not choices[0][1]:
        return arguments[0]
    parts = [f"({form.template.format(*codes)})" + f" if {test}" * bool(test) for form, test in choices]
    types = types_of_any(types_in(form.returns) for form, _ in choices)
    if not choices or choices[-1][1]:
        parts.append(f"{'await ' * traits.awaits}{out.name_for(function)}({', '.join(codes)})")
        types = ()
    reads, likely = _reads(arguments) if traits.pure else None, _likely(*choices[0]) if choices else None
    return Value(" else ".join(parts), types=types or types_in(traits.returns), reads=reads, likely=likely)


def _choices(forms: Sequence[InlineForm], arguments: list[Value], out: Writer) -> list[tuple[InlineForm, str]]:
    """Each form that may apply, with its test, up to one that needs none."""
    choices = list[tuple[InlineForm, str]]()
    for form in forms:
        if (tests := _tests(form, arguments, out, is_first=not choices)) is not None:
            choices.append((form, " and ".join(tests)))
            if not tests:
                break
    return choices


def _likely(form: InlineForm, test: str) -> tuple[tuple[type, ...], str] | None:
    """A value that passed a test and came through as it was need not be tested again."""
    return (
        (types_in(form.guards[0]), test) if form.template == "{0}" and form.guards[0] and test.isidentifier() else None
    )


def _tests(form: InlineForm, arguments: list[Value], out: Writer, *, is_first: bool) -> list[str] | None:
    """What is left to test at run time, or None if the form cannot apply."""
    if len(form.guards) != len(arguments):
        return None
    guarded = [(argument, types_in(guard)) for argument, guard in zip(arguments, form.guards, strict=True) if guard]
    if any(argument.types and set(types).isdisjoint(argument.types) for argument, types in guarded):
        return None
    if (conditions := _open_conditions(form, arguments, out)) is None:
        return None
    tests = [_type_test(argument, types, out) for argument, types in guarded if not _is_among(argument, types)]
    if is_first:  # It is made in any case, so it is kept for the next call that asks the same.
        tests[:1] = [out.atom(test, "fits") for test in tests[:1]]
    return [*dict.fromkeys((out.recall(test.code) or test).code for test in tests), *conditions]


def _open_conditions(form: InlineForm, arguments: list[Value], out: Writer) -> list[str] | None:
    """Those that constants do not decide, or None if they decide one against the form."""
    variables = [f"{{{position}}}" for position, argument in enumerate(arguments) if not argument.is_constant]
    conditions = []
    for condition in form.when:
        code = f"({condition.format(*(argument.code for argument in arguments))})"
        if any(variable in condition for variable in variables):
            conditions.append(code)
        elif not _holds(code, out):
            return None
    return conditions


def _holds(condition: str, out: Writer) -> bool:
    with suppress(Exception):  # The function is then called, and says what is wrong.
        return bool(eval(condition, out.namespace))
    return False


def _is_among(value: Value, types: tuple[type, ...]) -> bool:
    return bool(value.types) and set(types).issuperset(value.types)


def _type_test(value: Value, types: tuple[type, ...], out: Writer) -> Value:
    tests = [f"type({value.code}) is {out.name_for(kind)}" for kind in types if kind in (value.types or types)]
    if value.likely and set(types).issuperset(value.likely[0]):
        tests.insert(0, value.likely[1])
    return Value(tests[0] if len(tests) == 1 else f"({' or '.join(tests)})", reads=_reads([value]))


def _reads(values: Sequence[Value]) -> frozenset[str] | None:
    variables = frozenset(value.code for value in values if not value.is_constant)
    reads = variables.union(*(value.reads or () for value in values))
    return reads if len(reads) <= _MOST_READS else None
