"""Lowers a parsed expression to the plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, Protocol, cast

from msgspec import Struct

from fanfold.base.diagnostics import Diagnostics, flow_error
from fanfold.base.spans import Span
from fanfold.base.traits import pure, returns, traits_of
from fanfold.languages.depth import is_too_deep
from fanfold.languages.tracecat import operators, syntax
from fanfold.languages.tracecat.library import find_function
from fanfold.languages.tracecat.library.calling import ArgumentCheck
from fanfold.languages.tracecat.path_steps import (
    EVERY_ELEMENT,
    Index,
    JsonPath,
    KeyStep,
    PathStep,
    as_found,
    element,
    elements_of,
    field,
    values_at,
)
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.build import NULL, and_, call, is_, is_not, negate, or_, temporary
from fanfold.plan.nodes import Cond, Const, DictOf, Do, Expr, ListOf, Set, Slot

_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operators.negative,
    "+": operators.positive,
    "not": negate,
    **operators.CASTS,
}
_LONGEST_NESTED_CHAIN = 6


class Reference(Struct, frozen=True):
    """A context with its leading constant keys. The language applies the rest of the path.

    TRIGGER, ENV and inputs come with no key; `var` with one; SECRETS with two; VARS with one or two; ACTIONS and
    steps with the ref, and the field unless the whole record is read.
    """

    context: str
    keys: tuple[str, ...]
    span: Span


class Contexts(Protocol):
    def resolve(self, reference: Reference, /) -> Expr:
        """The plain JSON value at all of the reference's keys. Raises FlowError if it cannot be read here."""


class _Shape(Struct, frozen=True):
    """How a context is read."""

    usage: str
    fewest_keys: int = 0
    most_keys: int = 0
    goes_deeper: bool = True


_SHAPES = {
    "TRIGGER": _Shape("TRIGGER"),
    "ENV": _Shape("ENV.name"),
    "inputs": _Shape("inputs.name"),
    "var": _Shape("var.name", 1, 1),
    "ACTIONS": _Shape("ACTIONS.ref.result", 1, 2),
    "steps": _Shape("steps.ref.result", 1, 2),
    "SECRETS": _Shape("SECRETS.name.KEY", 2, 2, goes_deeper=False),
    "VARS": _Shape("VARS.name or VARS.name.key", 1, 2, goes_deeper=False),
}


class ExpressionLowering:
    """Lowers one expression."""

    def __init__(self, contexts: Contexts, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._contexts, self._functions = contexts, functions
        self._diagnostics = Diagnostics()
        self._beyond_json = False

    def raw(self, template: syntax.Template) -> Expr:
        """The value may hold datetimes, durations and tuples."""
        with self._diagnostics:
            value = self._lower(template.expression)
        if is_too_deep(value):
            raise flow_error("this expression is nested too deeply", template.span, "split it into several actions")
        return value

    def plain(self, template: syntax.Template) -> Expr:
        value = self.raw(template)
        return call(to_plain, value, span=template.span) if self._beyond_json else value

    def _lower(self, node: syntax.Expression) -> Expr:
        match node:
            case syntax.Literal():
                return Const(node.value)
            case syntax.ListLiteral():
                return list_of([self._lower(entry) for entry in node.elements])
            case syntax.ObjectLiteral():
                return dict_of([(key, self._lower(entry)) for key, entry in node.entries])
            case syntax.Unary():
                return call(_UNARY[node.operator], self._lower(node.operand), span=node.span)
            case syntax.OperatorChain():
                first = self._lower(node.first)
                return _chain(first, [partial(_operate, link, self._lower(link.operand)) for link in node.links])
            case syntax.Ternary():
                return Cond(self._lower(node.test), self._lower(node.then), self._lower(node.otherwise))
        with self._diagnostics.collect():
            return self._read(node) if isinstance(node, syntax.Read) else self._call(cast(syntax.FunctionCall, node))
        return NULL

    def _read(self, node: syntax.Read) -> Expr:
        shape = _SHAPES[node.context]
        keys = tuple(_leading_keys(node.steps[: shape.most_keys]))
        rest = node.steps[len(keys) :]
        bare = not node.steps and node.context != "TRIGGER"
        if bare or len(keys) < shape.fewest_keys or (rest and not shape.goes_deeper):
            raise flow_error(f"{node.context} is read as {shape.usage}", node.span)
        return _follow(self._contexts.resolve(Reference(node.context, keys, node.span)), rest)

    def _call(self, node: syntax.FunctionCall) -> Expr:
        arguments = [self._lower(argument) for argument in node.arguments]
        function = find_function(node.name, self._functions, node.span)
        function.check([argument.value if isinstance(argument, Const) else None for argument in arguments], node.span)
        self._beyond_json |= function.beyond_json
        checks = function.checks_for(len(arguments))
        if node.mapped:
            mapper = _map_pure if traits_of(function.call).pure else _map
            return call(mapper, Const(function.call), Const(checks), *arguments, span=node.span)
        pairs = zip(checks, arguments, strict=True)
        checked = [call(check, argument, span=node.span) if check else argument for check, argument in pairs]
        return call(function.call, *checked, span=node.span)


def list_of(elements: Sequence[Expr]) -> Expr:
    constants = [entry.value for entry in elements if isinstance(entry, Const)]
    return Const(constants) if len(constants) == len(elements) else ListOf(tuple(elements))


def dict_of(entries: Sequence[tuple[str, Expr]]) -> Expr:
    constants = [(key, entry.value) for key, entry in entries if isinstance(entry, Const)]
    if len(constants) == len(entries):
        return Const(dict(constants))
    return DictOf(tuple((Const(key), entry) for key, entry in entries))


def _chain(value: Expr, operations: Sequence[Callable[[Expr], Expr]]) -> Expr:
    """Applies each operation to the result of the last. A long chain becomes steps, since the compiler recurses."""
    steps = []
    for count, operation in enumerate(operations, 1):
        if count % _LONGEST_NESTED_CHAIN == 0:
            slot = temporary("partial")
            steps.append(Set(slot, value))
            value = Slot(slot)
        value = operation(value)
    return Do(tuple(steps), value) if steps else value


def _operate(link: syntax.ChainLink, right: Expr, left: Expr) -> Expr:
    if link.operator in ("&&", "||"):
        return and_(left, right) if link.operator == "&&" else or_(left, right)
    if link.operator in ("is", "is not") and isinstance(right, Const) and isinstance(right.value, bool | None):
        return is_(left, right) if link.operator == "is" else is_not(left, right)
    return call(operators.BINARY[link.operator], left, right, span=link.span)


def _leading_keys(steps: Iterable[PathStep]) -> Iterable[str]:
    for step in steps:
        if not isinstance(step, KeyStep):
            return
        yield step.name


def _follow(value: Expr, steps: list[PathStep]) -> Expr:
    direct = list(takewhile(lambda step: isinstance(step, KeyStep | Index), steps))
    value, rest = _chain(value, [partial(_select, step) for step in direct]), steps[len(direct) :]
    if not rest:
        return value
    found = call(elements_of, value) if rest[0] == EVERY_ELEMENT else _matching(rest[0], ListOf((value,)))
    found = _chain(found, [partial(_matching, step) for step in rest[1:]])
    return found if JsonPath.of(rest).always_list else call(as_found, found)


def _matching(step: PathStep, values: Expr) -> Expr:
    if isinstance(step, KeyStep):
        return call(values_at, values, Const(step.name))
    return call(pure(type(step).apply), Const(step), values)


def _select(step: PathStep, value: Expr) -> Expr:
    if isinstance(step, KeyStep):
        return call(field, value, Const(step.name))
    return call(element, value, Const(cast(Index, step).position))


@returns(list)
def _map(function: Callable[..., Any], checks: list[ArgumentCheck | None], *arguments: Any) -> list[Any]:
    """Calls the function for each position of the list arguments, and repeats the others."""
    count = min((len(argument) for argument in arguments if isinstance(argument, list | tuple)), default=1)
    columns = [argument if isinstance(argument, list | tuple) else [argument] * count for argument in arguments]
    checked = [map(check, column[:count]) if check else column for check, column in zip(checks, columns, strict=True)]
    return list(map(function, *checked)) if checked else [function()]


_map_pure = pure(returns(list)(partial(_map)))
