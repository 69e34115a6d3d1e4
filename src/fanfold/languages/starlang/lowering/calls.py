"""Lowers names, lambdas and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from fanfold.base.declarations import Declaration
from fanfold.base.diagnostics import FlowError, flow_error, unknown
from fanfold.base.traits import inline
from fanfold.languages.arity import arity_of
from fanfold.languages.folds.rewriting import deferring
from fanfold.languages.starlang.context import NameBinding, StarlangContext, lower_node
from fanfold.languages.starlang.invocation import accepts, applied, invoke, seed_of, wrong_count
from fanfold.languages.starlang.library import FUNCTIONS, arrays, strings
from fanfold.languages.starlang.lowering.accumulators import RULES
from fanfold.languages.starlang.streams import collected, is_stream
from fanfold.languages.starlang.syntax import (
    IMPLICIT_NAMES,
    Application,
    Arrow,
    FunctionParameter,
    Literal,
    Name,
    Operation,
    Syntax,
)
from fanfold.languages.starlang.values import FunctionValue, array_of, object_of, truth
from fanfold.plan.build import NULL, TRUE, call, element, is_, let, listing, subscript, temporary
from fanfold.plan.nodes import Apply, Call, Cond, Do, Expr, Lambda, Set, Slot, TupleOf


class LoweredCallback(Struct, frozen=True):
    """The function that a built-in is given, with exactly the parameters that the built-in passes."""

    parameters: tuple[NameBinding, ...]
    body: Expr

    def closure(self) -> Lambda:
        return Lambda(tuple([parameter.slot for parameter in self.parameters]), self.body)


@lower_node.register
def lower_name(node: Name, at: StarlangContext) -> Expr:
    binding = at.names.get(node.name)
    if binding is None:
        return at.operand(_as_arrow(node, at))
    if binding is at.state.body:
        return at.body()
    value = at.read(binding)
    if binding.optional is not None:
        return _function_value(value, Slot(binding.defaults_slot), at)
    return call(collected, value) if binding.lazy and not at.lazy else value


def _as_arrow(node: Name, at: StarlangContext) -> Arrow:
    """A built-in or Python function that is named as a value."""
    if node.name not in FUNCTIONS and node.name not in at.state.environment.functions:
        raise _unknown("name", node, at)
    names = [f"#{position}" for position, optional in enumerate(_signature(node, at)) if not optional]
    body = Application(node.span, node, tuple([Name(node.span, name) for name in names]))
    return Arrow(node.span, tuple([FunctionParameter(node.span, name) for name in names]), body)


def _unknown(kind: str, node: Name, at: StarlangContext) -> FlowError:
    if node.name in IMPLICIT_NAMES:
        return flow_error(
            f"`{node.name}` is outside a lambda that gives it", node.span, "in a string, `\\$` is a dollar sign"
        )
    known = [*at.names, *at.state.environment.functions, *(declared.name for declared in FUNCTIONS)]
    return unknown(kind, node.name, known, node.span, "the body is `payload`" if node.name == "this" else None)


@lower_node.register
def lower_arrow(node: Arrow, at: StarlangContext) -> Expr:
    return _function_value(*lower_function(node, at), at)


def _function_value(closure: Expr, defaults: Expr, at: StarlangContext) -> Expr:
    at.state.doubts += 1
    at.state.escapes += 1
    return call(FunctionValue, closure, defaults)


def lower_function(node: Arrow, at: StarlangContext) -> tuple[Lambda, TupleOf]:
    """The closure, and for each parameter null or a closure that gives its default."""
    names: dict[str, NameBinding] = {}
    defaults: list[Expr] = []
    for parameter in node.parameters:
        default = parameter.default and at.having(names).operand(parameter.default)
        defaults.append(LoweredCallback(tuple(names.values()), default).closure() if default else NULL)
        names[parameter.name] = NameBinding.fresh(parameter.name, doubtful=True)
    return LoweredCallback(tuple(names.values()), at.having(names).operand(node.body)).closure(), TupleOf(
        tuple(defaults)
    )


def lower_callback(node: Syntax, count: int, at: StarlangContext, *, doubtful: bool) -> LoweredCallback:
    """An argument that is not a lambda becomes one. `doubtful` is said of what its parameters receive."""
    parameters = tuple([NameBinding.fresh("argument", doubtful=doubtful) for _ in range(count)])
    if isinstance(node, Arrow) and len(node.parameters) <= count:
        names = {written.name: parameter for written, parameter in zip(node.parameters, parameters, strict=False)}
        return LoweredCallback(parameters, at.having(names).lower(node.body))
    if isinstance(node, Arrow) and not accepts(tuple(written.default for written in node.parameters), count):
        raise flow_error(f"this lambda is given {count} argument{'s' * (count != 1)}, and needs more", node.span)
    implicit = at.having(dict(zip(IMPLICIT_NAMES, parameters, strict=False)))
    if isinstance(node, Name | Arrow | Application) or (isinstance(node, Operation) and node.operator == "."):
        return LoweredCallback(parameters, _maybe_function(node, parameters, implicit))
    return LoweredCallback(parameters, implicit.lower(node))


def _maybe_function(node: Syntax, parameters: tuple[NameBinding, ...], at: StarlangContext) -> Expr:
    """An argument that mentions no `$` may give a function, as in `map upper`. That function is then the lambda."""
    with at.aside() as doubt:
        value = at.operand(node)
    if doubt.raised and not any(parameter.used for parameter in parameters):
        value = call(applied, value, *map(at.read, parameters), span=node.span)
    at.state.doubts += doubt.raised
    return value


@lower_node.register
def lower_application(node: Application, at: StarlangContext) -> Expr:
    function = node.function
    if isinstance(function, Name) and function.name not in at.names:
        _check_count(node, function, _signature(function, at))
        if function.name in at.state.environment.functions:
            return _call_python(at.state.environment.functions[function.name], node, at)
        return _call_builtin(FUNCTIONS.find(function.name, function.span), node, at)
    at.state.doubts += 1
    arguments = tuple(map(at.operand, node.arguments))
    if isinstance(function, Name) and (optional := at.names[function.name].optional) is not None:
        _check_count(node, function, optional)
        if len(arguments) == len(optional):
            return Apply(at.read(at.names[function.name]), arguments, node.span)
    return call(invoke, at.operand(function), *arguments, span=node.span)


def _signature(function: Name, at: StarlangContext) -> tuple[bool, ...]:
    """Whether each parameter is optional."""
    if function.name in at.state.environment.functions:
        arity = arity_of(at.state.environment.functions[function.name])
        return tuple([nth >= arity.required for nth in range(255 if arity.variadic else len(arity.parameters))])
    if function.name not in FUNCTIONS:
        raise _unknown("function", function, at)
    declared = FUNCTIONS.find(function.name, function.span)
    optional = len(declared.target.__defaults__ or ())
    required: int = declared.target.__code__.co_argcount - optional - ("macro" in declared.options)
    return (False,) * required + (True,) * optional


def _check_count(node: Application, function: Name, optional: tuple[bool, ...]) -> None:
    if not accepts(optional, len(node.arguments)):
        hint = "write `text replace old with new`" if function.name == "replace" else None
        raise flow_error(wrong_count(f"`{function.name}`", optional, len(node.arguments)), node.span, hint)


def _call_python(function: Callable[..., Any], node: Application, at: StarlangContext) -> Expr:
    return Call(function, tuple(map(at.but(final=True).lower, node.arguments)), node.span)


def _call_builtin(declared: Declaration, node: Application, at: StarlangContext) -> Expr:
    options, function = declared.options, declared.target
    if "macro" in options:
        inner = at.but(lazy=at.lazy and "passes_streams" in options)
        value: Expr = function(at, *map(inner.lower, node.arguments))
        return Call(value.function, value.arguments, value.span or node.span) if isinstance(value, Call) else value
    if function is arrays.map_ or function is arrays.filter_:
        return _map_or_filter(function, node, at)
    at.state.doubts += options["computes"]
    if options["results"]:
        return _with_results(declared, node, at)
    if function is strings.replace and isinstance(last := node.arguments[2], Literal) and _is_plain_text(last.value):
        function, arguments = strings.replace_with_text, list(map(at.operand, node.arguments))
    else:
        arguments = _arguments(declared, node, at)
    if options["keeps_null"]:
        return _unless_null(arguments[0], lambda first: call(function, first, *arguments[1:], span=node.span))
    return call(function, *arguments, span=node.span)


def _is_plain_text(value: object) -> bool:
    return type(value) is str and "\\" not in value


def _arguments(declared: Declaration, node: Application, at: StarlangContext) -> list[Expr]:
    if declared.options["callback"] is None:
        return list(map(at.operand, node.arguments))
    *values, function = node.arguments
    doubts, reduces = at.state.doubts, declared.target is arrays.reduce
    arguments = list(map(at.operand, values))
    doubtful = reduces or at.state.doubts > doubts
    closure = lower_callback(function, declared.options["callback"], at.but(), doubtful=doubtful).closure()
    return [*arguments, closure, *([deferring(closure, RULES), _seed(function, at)] if reduces else [])]


def _seed(function: Syntax, at: StarlangContext) -> Expr:
    """A tuple that holds the accumulator's default, if there is one."""
    if isinstance(function, Name) and function.name not in IMPLICIT_NAMES:
        return call(seed_of, at.operand(function))
    default = function.parameters[1].default if isinstance(function, Arrow) and len(function.parameters) > 1 else None
    return TupleOf((at.operand(default),) if default else ())


def _unless_null(value: Expr, use: Callable[[Expr], Expr]) -> Expr:
    return let(value, lambda found: Cond(is_(found, NULL), NULL, use(found)))


def _map_or_filter(function: Callable[..., Any], node: Application, at: StarlangContext) -> Expr:
    """A loop in place. The function itself is called only on a stream, or if a closure could outlive its turn."""
    state, maps = at.state, function is arrays.map_
    with at.aside() as doubt:
        source = at.but(lazy=at.lazy).lower(node.arguments[0])
    lazy, escapes = at.lazy and state.may_stream, state.escapes
    with at.aside() as result_doubt:
        callback = lower_callback(node.arguments[1], 2, at.but(final=at.final and maps), doubtful=doubt.raised)
    state.doubts += result_doubt.raised if maps else doubt.raised
    state.defers |= lazy

    def run(array: Expr) -> Expr:
        elements, (value, _) = call(array_of, array, span=node.span), callback.parameters
        kept = (callback.body, TRUE) if maps else (Slot(value.slot), call(truth, callback.body, span=node.span))
        general, loop = call(function, array, callback.closure(), span=node.span), _loop(elements, callback, *kept)
        if state.escapes > escapes:
            return general
        return Cond(call(is_stream, array), general, loop) if lazy else loop

    return _unless_null(source, run)


def _with_results(declared: Declaration, node: Application, at: StarlangContext) -> Expr:
    """Calls a built-in with what its lambda gives for each element or entry."""
    doubts, escapes, count = at.state.doubts, at.state.escapes, declared.options["results"]
    source = at.operand(node.arguments[0])
    callback = lower_callback(node.arguments[1], count, at.but(), doubtful=at.state.doubts > doubts)
    value = callback.body
    if at.state.escapes > escapes:  # A closure could outlive its turn, so each turn needs variables of its own.
        value = Apply(callback.closure(), tuple(map(at.read, callback.parameters)))
    if declared.options["tests"]:
        value = call(truth, value, span=node.span)

    def run(subject: Expr) -> Expr:
        checked = call(array_of if count == 2 else object_of, subject, span=node.span)
        return call(declared.target, subject, _loop(checked, callback, value), span=node.span)

    return (_unless_null if declared.options["keeps_null"] else let)(source, run)


@inline("enumerate({0})", None)
def numbered(elements: Iterable[Any]) -> Any:
    return enumerate(elements)


def _loop(subject: Expr, callback: LoweredCallback, value: Expr, where: Expr = TRUE) -> Expr:
    """Lists a value for each element of an array or, if the callback takes a key too, each entry of an object."""
    *entry, turn, index = callback.parameters
    each, steps = Slot(turn.slot), [Set(first.slot, call(subscript, subject, Slot(turn.slot))) for first in entry]
    if index.used:
        each, subject = Slot(temporary("pair")), call(numbered, subject)
        steps[:0] = Set(index.slot, element(each, 0)), Set(turn.slot, element(each, 1))
    return listing(each, subject, value, Do(tuple(steps), where) if steps else where)
