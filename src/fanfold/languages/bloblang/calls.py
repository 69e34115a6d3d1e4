"""Lowers a call of a function or method: binds its arguments by the declaration, and checks what it can at load."""

from __future__ import annotations

from typing import Any

from msgspec import NODEFAULT

from fanfold.base.declarations import Declaration
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.traits import pure, returns
from fanfold.languages.bloblang.context import BloblangContext
from fanfold.languages.bloblang.parameters import (
    CONVERTERS,
    BuiltinParameter,
    CallSite,
    function,
    method,
    signature_of,
    usage,
)
from fanfold.languages.bloblang.syntax import Invocation, Syntax
from fanfold.languages.bloblang.terms import Term, fold, present, storable, with_slot
from fanfold.plan.build import call, listing, temporary
from fanfold.plan.nodes import Const, Expr, Lambda, Slot

_Binding = tuple[BuiltinParameter, Syntax | None]
_KINDS = {"str": str, "bytes": bytes, "int": int, "bool": bool, "list[Any]": list, "dict[str, Any]": dict}


def catches(invocation: Invocation) -> bool:
    return bool(method.find(invocation.name, invocation.span).options.get("catches"))


def reads_elsewhere(invocation: Invocation) -> bool:
    """Whether the method lowers its own subject, against another message."""
    return signature_of(method.find(invocation.name, invocation.span).target).parameters[0].annotation == "Syntax"


def lower_function(invocation: Invocation, context: BloblangContext) -> Term:
    if invocation.name in context.host.functions:
        return _lower_plugin(invocation, context)
    if invocation.name not in function and invocation.name in method:
        raise flow_error(f"`{invocation.name}` is a method", invocation.span, f"write `value.{invocation.name}(...)`")
    declaration = function.find(invocation.name, invocation.span)
    signature = signature_of(declaration.target)
    bindings = _bind(declaration, signature.parameters, invocation)
    arguments = [_argument(binding, invocation, context, None) for binding in bindings]
    return _finish(declaration, arguments, invocation, context)


def _lower_plugin(invocation: Invocation, context: BloblangContext) -> Term:
    from inspect import signature

    target, names = context.host.functions[invocation.name], tuple(invocation.named)
    try:
        signature(target).bind(*invocation.positional, **invocation.named)
    except TypeError as error:
        hint = f"it is called as {invocation.name}({', '.join(signature(target).parameters)})"
        raise flow_error(f"`{invocation.name}`: {error}", invocation.span, hint) from None
    arguments = [present(context.term(argument)) for argument in (*invocation.positional, *invocation.named.values())]
    if names:
        target, arguments = _call_by_name, [Const(target), Const(names), *arguments]
    return Term(call(target, *arguments, span=invocation.span), computed=True)


def _call_by_name(target: Any, names: tuple[str, ...], *arguments: Any) -> Any:
    """The last arguments have these names."""
    return target(*arguments[: -len(names)], **dict(zip(names, arguments[-len(names) :], strict=True)))


def lower_method(subject: Term | Syntax, invocation: Invocation, context: BloblangContext) -> Term:
    declaration = method.find(invocation.name, invocation.span)
    first, *parameters = signature_of(declaration.target).parameters
    bindings = _bind(declaration, tuple(parameters), invocation)

    def apply(receiver: Any) -> Term:
        arguments = [_argument(binding, invocation, context, receiver) for binding in bindings]
        return _finish(declaration, [receiver, *arguments], invocation, context)

    if isinstance(subject, Syntax) or first.annotation == "Term":
        return apply(subject)
    checked = _converted(subject, first.annotation, f"`{invocation.name}`", invocation, at_load=False)
    if any(parameter.annotation == "Results" for parameter in parameters):
        return with_slot(Term(checked), lambda held: apply(held.expr))
    return apply(checked)


def _bind(declaration: Declaration, parameters: tuple[BuiltinParameter, ...], invocation: Invocation) -> list[_Binding]:
    variadic, names = signature_of(declaration.target).variadic, [parameter.name for parameter in parameters]
    hint = f"it is called as {usage(declaration)}"
    for name, value in invocation.named.items():
        if name not in names:
            raise unknown("argument", name, names, value.span, hint)
    extra = invocation.positional[len(parameters) :]
    if extra and variadic is None:
        raise flow_error(f"too many arguments for `{invocation.name}`", extra[0].span, hint)
    given = {**dict(zip(names, invocation.positional, strict=False)), **invocation.named}
    for parameter in parameters:
        if parameter.name not in given and parameter.default is NODEFAULT:
            raise flow_error(f"`{invocation.name}` needs the argument `{parameter.name}`", invocation.span, hint)
    bindings: list[_Binding] = [(parameter, given.get(parameter.name)) for parameter in parameters]
    return bindings + [(variadic, value) for value in extra if variadic]


def _argument(binding: _Binding, invocation: Invocation, context: BloblangContext, subject: Any) -> Any:
    """An `Expr`, or for a function that lowers itself the `Term` or `Syntax` that it asks for."""
    parameter, given = binding
    if parameter.annotation == "Syntax":
        return given
    if parameter.annotation == "Term":
        return given and context.term(given)
    if given is None:
        return parameter.default if isinstance(parameter.default, Expr) else Const(parameter.default)
    if parameter.annotation in ("Query", "Results"):
        element = temporary("element")
        body = storable(context.about(Term(Slot(element))).term(given), given.span).expr
        return Lambda((element,), body) if parameter.annotation == "Query" else listing(Slot(element), subject, body)
    what = f"`{parameter.name}` of `{invocation.name}`"
    return _converted(context.term(given), parameter.annotation, what, given, at_load=True)


def _converted(term: Term, annotation: str, what: str, syntax: Syntax, *, at_load: bool) -> Expr:
    """`object` and `Expr` take the term as it is, and `Any` as it would be stored."""
    if annotation in ("object", "Expr", "Any"):
        return present(term) if annotation == "Any" else term.expr
    if at_load:
        return fold(CONVERTERS[annotation], syntax.span, term.expr, Const(what))
    return call(CONVERTERS[annotation], term.expr, Const(what), span=syntax.span)


def _finish(declaration: Declaration, arguments: list[Any], invocation: Invocation, context: BloblangContext) -> Term:
    target, signature = declaration.target, signature_of(declaration.target)
    if signature.lowers:
        term: Term = target(CallSite(context, invocation.span), *arguments)
        return term
    if not declaration.options.get("impure"):
        pure(target)
    if kind := _KINDS.get(signature.result):
        returns(kind)(target)
    return Term(call(target, *arguments, span=invocation.span), kind, computed=signature.result in ("float", "Number"))
