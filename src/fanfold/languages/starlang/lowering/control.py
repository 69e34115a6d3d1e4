"""Lowers `if`, `match`, `update` and declarations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fanfold.base.diagnostics import flow_error
from fanfold.base.traits import pure
from fanfold.languages.starlang import operators, selectors, syntax
from fanfold.languages.starlang.context import NameBinding, StarlangContext, lower_node
from fanfold.languages.starlang.library import strings
from fanfold.languages.starlang.lowering.calls import lower_function
from fanfold.languages.starlang.syntax import Application, DoBlock, Fun, IfElse, Match, MatchCase, Name, Syntax, Var
from fanfold.plan.build import FALSE, TRUE, call, temporary
from fanfold.plan.nodes import Cond, Const, Do, Expr, If, Lambda, Set, Slot, Step, TupleOf

_DEEPEST_BRANCHES = 6
"""More branches than this follow each other, since Python limits how deeply blocks nest."""


def _first_of(branches: list[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    if len(branches) <= _DEEPEST_BRANCHES:
        for test, value in reversed(branches):
            otherwise = Cond(test, value, otherwise)
        return otherwise
    pending, result = temporary("pending"), temporary("result")
    steps = [
        If(Slot(pending), (If(test, (Set(result, value), Set(pending, FALSE))),))
        for test, value in (*branches, (TRUE, otherwise))
    ]
    return Do((Set(pending, TRUE), *steps), Slot(result))


@lower_node.register
def lower_choice(node: IfElse, at: StarlangContext) -> Expr:
    branches = [(at.condition(test), at.lower(value)) for test, value in node.branches]
    return _first_of(branches, at.lower(node.otherwise))


@lower_node.register
def lower_match(node: Match, at: StarlangContext) -> Expr:
    with at.aside() as doubt:
        value = at.operand(node.subject)
    subject = NameBinding.fresh("subject", doubtful=doubt.raised)
    branches = [_case(case, subject, at) for case in node.cases]
    unmatched = call(operators.unmatched, Slot(subject.slot), span=node.span)
    return Do((Set(subject.slot, value),), _first_of(branches, unmatched))


@pure
def _groups(subject: object, pattern: object) -> list[str | None]:
    return strings.match(subject, pattern) if type(subject) is str else []


def _case(case: MatchCase, subject: NameBinding, at: StarlangContext) -> tuple[Expr, Expr]:
    test: Expr = TRUE
    if case.operator and case.pattern:
        with at.aside():
            function = _groups if case.operator == "matches" else operators.OPERATORS[case.operator]
            test = call(function, Slot(subject.slot), at.operand(case.pattern), span=case.span)
    if case.operator == "matches":
        subject = NameBinding.fresh("groups")
        test = Do((Set(subject.slot, test),), Slot(subject.slot))
    inside = at.having({case.name: subject})
    return Cond(test, inside.condition(case.guard), FALSE) if case.guard else test, inside.lower(case.body)


@lower_node.register
def lower_update(node: syntax.Update, at: StarlangContext) -> Expr:
    copy, doubts = temporary("copy"), at.state.doubts
    steps = [Set(copy, at.operand(node.subject))]
    for change in node.changes:
        old = NameBinding.fresh("old", doubtful=at.state.doubts > doubts)
        inside = at.having({change.name: old})
        new = inside.operand(change.body)
        new = Cond(inside.condition(change.guard), new, Slot(old.slot)) if change.guard else new
        path = TupleOf(tuple(map(at.operand, change.path)))
        arguments = Slot(copy), path, Const(change.creates), Lambda((old.slot,), new)
        steps.append(Set(copy, call(selectors.updated, *arguments, span=change.span)))
    return Do(tuple(steps), Slot(copy))


@lower_node.register
def lower_block(node: DoBlock, at: StarlangContext) -> Expr:
    if not node.declarations:
        return at.lower(node.body)
    bindings = _declare(node, at)
    inside = at.having({declared.name: bindings[declared] for declared in bindings if isinstance(declared, Fun)})
    functions: list[Step] = []
    variables: list[Step] = []
    needs: dict[NameBinding, list[NameBinding]] = {}
    # Functions come last here, so that they see every variable, and first in the plan, so that any may be called.
    for declared, binding in sorted(bindings.items(), key=lambda pair: isinstance(pair[0], Fun)):
        mentioned = len(at.state.mentions)
        (functions if isinstance(declared, Fun) else variables).extend(_define(declared, binding, inside))
        needs[binding] = at.state.mentions[mentioned:]
    if functions:
        _check_order(bindings, needs)
    return Do((*functions, *variables), inside.lower(node.body))


def _declare(node: DoBlock, at: StarlangContext) -> dict[Var | Fun, NameBinding]:
    lazy = _lazy_variables(node) if at.lazy else set()
    bindings: dict[Var | Fun, NameBinding] = {}
    names: set[str] = set()
    for declared in node.declarations:
        if declared.name in names:
            at.state.diagnostics.add(flow_error(f"`{declared.name}` is declared twice", declared.span))
        names.add(declared.name)
        binding = bindings[declared] = NameBinding(temporary(declared.name), lazy=declared.name in lazy)
        if isinstance(declared, Fun):
            binding.optional = tuple(parameter.default is not None for parameter in declared.function.parameters)
    return bindings


def _define(declared: Var | Fun, binding: NameBinding, inside: StarlangContext) -> list[Step]:
    if isinstance(declared, Fun):
        with inside.aside():
            closure, defaults = lower_function(declared.function, inside)
        return [Set(binding.slot, closure), Set(binding.defaults_slot, defaults)]
    with inside.aside() as doubt:
        value = inside.but(lazy=binding.lazy).lower(declared.value)
    binding.doubtful, inside.names[declared.name] = doubt.raised, binding
    return [Set(binding.slot, value)]


def _lazy_variables(node: DoBlock) -> set[str]:
    """Those whose one use is on the way to the result, so that they may hold a stream."""
    mentions, on_the_way = Counter(syntax.names_in(node)), set(_sources(node.body))
    lazy = set()
    for declared in reversed(node.declarations):
        if isinstance(declared, Var) and declared.name in on_the_way and mentions[declared.name] == 1:
            lazy.add(declared.name)
            on_the_way.update(_sources(declared.value))
    return lazy


def _sources(node: Syntax) -> Iterator[str]:
    """The names whose stream could become this node's."""
    match node:
        case Name():
            yield node.name
        case Application(function=Name(name="map" | "filter" | "stream"), arguments=(source, *_)):
            yield from _sources(source)
        case IfElse():
            for value in (*(value for _, value in node.branches), node.otherwise):
                yield from _sources(value)
        case Match():
            for case in node.cases:
                yield from _sources(case.body)


def _check_order(bindings: dict[Var | Fun, NameBinding], needs: dict[NameBinding, list[NameBinding]]) -> None:
    """A variable may not reach, through a function, itself or one below it."""
    unset = {binding: declared for declared, binding in bindings.items() if isinstance(declared, Var)}
    reached: set[NameBinding] = set()
    for variable, declared in list(unset.items()):
        pending = [*needs[variable]]
        while pending:
            needed = pending.pop()
            if needed in unset:
                message = f"`{declared.name}` needs `{unset[needed].name}` before that has a value"
                raise flow_error(message, declared.span, "a `var` sees only those above it, also through a function")
            if needed not in reached:
                reached.add(needed)
                pending += needs.get(needed, ())
        del unset[variable]
