"""Lowers queries to expressions of the plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import Span
from fanfold.formats.json import FieldPath
from fanfold.languages.bloblang import operators, syntax
from fanfold.languages.bloblang.calls import catches, lower_function, lower_method, reads_elsewhere
from fanfold.languages.bloblang.context import BloblangContext
from fanfold.languages.bloblang.library.message import read_metadata, read_variable
from fanfold.languages.bloblang.parameters import as_string
from fanfold.languages.bloblang.paths import field, find
from fanfold.languages.bloblang.subscripts import element_at, sliced
from fanfold.languages.bloblang.terms import (
    Accumulator,
    Term,
    coalesce,
    constant,
    first_of,
    fold,
    is_present,
    logical,
    present,
    storable,
    with_slot,
)
from fanfold.languages.bloblang.values import NOTHING, Absence, document
from fanfold.plan.build import NULL, TRUE, call, is_, is_not, not_, temporary
from fanfold.plan.nodes import BODY, Cond, Const, DictOf, Do, Expr, If, ListOf, Put, Set, Slot, Step

_Entry = tuple[Expr | None, Term]


@singledispatch
def lower_query(query: syntax.Syntax, context: BloblangContext) -> Term:
    raise NotImplementedError(type(query))


lower_query.register(syntax.Invocation, lower_function)


@lower_query.register(syntax.Literal)
def _literal(query: syntax.Literal, _: BloblangContext) -> Term:
    return constant(query.value)


@lower_query.register(syntax.Variable)
def _variable(query: syntax.Variable, context: BloblangContext) -> Term:
    return read_variable(context, query.name, query.span)


@lower_query.register(syntax.MetadataRead)
def _metadata(query: syntax.MetadataRead, context: BloblangContext) -> Term:
    if query.key is None:
        context.frame.known.metadata_owned = False
    return read_metadata(context, context.frame.metadata, Const(query.key or ""))


@lower_query.register(syntax.ArrayLiteral)
def _array(query: syntax.ArrayLiteral, context: BloblangContext) -> Term:
    return _container(list, [(None, storable(context.term(element), element.span)) for element in query.elements])


@lower_query.register(syntax.ObjectLiteral)
def _object(query: syntax.ObjectLiteral, context: BloblangContext) -> Term:
    entries: list[_Entry] = [
        (fold(as_string, key.span, context.term(key).expr, Const("a key")), storable(context.term(value), value.span))
        for key, value in query.entries
    ]
    return _container(dict, entries)


def _container(kind: type, entries: list[_Entry]) -> Term:
    """Entries up to the first that can be absent form a display, and the rest are added one by one."""
    if (fixed := _constant_entries(entries)) is not None:
        return constant(dict(fixed) if kind is dict else [value for _, value in fixed])
    certain = [(key, term.expr) for key, term in takewhile(lambda entry: not entry[1].absent, entries)]
    expr: Expr = DictOf(tuple(certain)) if kind is dict else ListOf(tuple(value for _, value in certain))
    if len(certain) < len(entries):
        slot = temporary("literal")
        additions = [step for key, term in entries[len(certain) :] for step in _addition(slot, key, term)]
        expr = Do((Set(slot, expr), *additions), Slot(slot))
    return Term(expr, kind, fresh=kind is dict)


def _constant_entries(entries: list[_Entry]) -> list[tuple[Any, Any]] | None:
    fixed = []
    for key, term in entries:
        if not isinstance(key, Const | None) or not isinstance(term.expr, Const):
            return None
        if not isinstance(term.expr.value, Absence):
            fixed.append((key.value if key else None, term.expr.value))
    return fixed


def _addition(container: str, key: Expr | None, term: Term) -> list[Step]:
    if not term.absent:
        return [Put(container, key, term.expr)]
    slot = temporary("entry")
    return [Set(slot, term.expr), If(is_present(Slot(slot), term.absent), (Put(container, key, Slot(slot)),))]


@lower_query.register(syntax.MethodChain)
def _chain(query: syntax.MethodChain, context: BloblangContext) -> Term:
    first, tails = _chain_start(query, context)
    chain, position = Accumulator(first), 0
    while position < len(tails):
        tail, length = tails[position], 1
        if isinstance(tail, syntax.Invocation):
            chain.advance(lower_method(chain.whole() if catches(tail) else chain.term, tail, context))
        elif isinstance(tail, syntax.Rebind):
            chain.advance(_rebound(chain.term, tail.query, context))
        elif isinstance(tail, syntax.Subscript):
            bounds = [NULL if bound is None else present(context.term(bound)) for bound in tail.bounds]
            chain.advance(
                Term(call(element_at if len(bounds) == 1 else sliced, chain.term.expr, *bounds, span=tail.span))
            )
        elif tail.name == "*":
            path = _leading_path(tails[position:])
            chain.advance(Term(call(find, chain.term.expr, Const(path))))
            length = len(path)
        else:
            chain.advance(Term(chain.term.fields.get(tail.name) or call(field, chain.term.expr, Const(tail.name))))
        position += length
    return chain.whole()


def _chain_start(query: syntax.MethodChain, context: BloblangContext) -> tuple[Term, list[syntax.Tail]]:
    head, tails = query.head, query.tails
    for position, tail in reversed(list(enumerate(tails))):
        if isinstance(tail, syntax.Invocation) and reads_elsewhere(tail):
            return lower_method(syntax.MethodChain(query.span, head, tails[:position]), tail, context), tails[
                position + 1 :
            ]
    if not isinstance(head, syntax.Name):
        return context.term(head), tails
    if head.name in context.names:
        return context.names[head.name], tails
    if head.name == "root":
        return _root(context, _leading_path(tails)), tails
    tails = tails if head.name == "this" else [syntax.FieldAccess(head.span, head.name), *tails]
    return _this(context, _leading_path(tails), head.span), tails


def _leading_path(tails: Sequence[Any]) -> FieldPath:
    return tuple(tail.name for tail in takewhile(lambda tail: isinstance(tail, syntax.FieldAccess), tails))


def _rebound(subject: Term, query: syntax.Syntax, context: BloblangContext) -> Term:
    return with_slot(subject, lambda this: context.about(this).term(query))


def _root(context: BloblangContext, path: FieldPath) -> Term:
    frame = context.frame
    frame.known.reveal(path)
    return constant(NOTHING) if frame.known.root_untouched else Term(Slot(frame.root), absent=frame.known.root_absent)


def _this(context: BloblangContext, path: FieldPath, span: Span) -> Term:
    if context.this is not None:
        return context.this
    context.uses.reads.add(("body", *path))
    if context.frame.mutated is None:
        return Term(context.origin.document(span))
    context.frame.known.reveal(path)
    this = Slot(context.frame.mutated[0])
    return Term(Cond(is_(this, Const(NOTHING)), call(document, Slot(BODY), span=span), this))


@lower_query.register(syntax.Arrow)
def _arrow(query: syntax.Arrow, context: BloblangContext) -> Term:
    name = query.parameter
    if name in context.names or name in ("this", "root"):
        raise flow_error(f"the name `{name}` is already in use here", query.span, "give this parameter another name")
    names = context.names if name == "_" else {**context.names, name: _this(context, (), query.span)}
    outer = context.outer or context
    return replace(context, this=outer.this, outer=outer.outer, names=names).term(query.body)


@lower_query.register(syntax.Prefixed)
def _prefixed(query: syntax.Prefixed, context: BloblangContext) -> Term:
    operand = context.term(query.operand)
    if query.operator == "-":
        return _arithmetic("-", constant(0), operand, query.span)
    return Term(not_(call(operators.as_bool, operand.expr, Const("`!`"), span=query.span)), bool)


@lower_query.register(syntax.Operations)
def _operations(query: syntax.Operations, context: BloblangContext) -> Term:
    chain = Accumulator(context.term(query.first))
    for operator, span, operand in query.rest:
        right = context.term(operand)
        if operator == "|":
            chain.advance(coalesce(chain.whole(), right))
        elif operator in operators.ARITHMETIC:
            chain.advance(_arithmetic(operator, chain.term, right, span))
        elif operator in operators.COMPARISONS:
            chain.advance(_comparison(operator, chain.term, right, span))
        else:
            what = Const(f"`{operator}`")
            sides = [call(operators.truth, side.expr, what, span=span) for side in (chain.term, right)]
            chain.advance(logical(operator, *sides))
    return chain.whole()


def _arithmetic(operator: str, left: Term, right: Term, span: Span) -> Term:
    joins = operator == "+" and str in (left.kind, right.kind)
    expr = fold(operators.concatenate if joins else operators.ARITHMETIC[operator], span, left.expr, right.expr)
    if isinstance(expr, Const):
        return constant(expr.value)
    if joins or operator == "%" or (operator != "/" and left.kind is right.kind is int):
        return Term(expr, str if joins else int)
    return Term(expr, computed=True)


def _comparison(operator: str, left: Term, right: Term, span: Span) -> Term:
    if operator in ("==", "!=") and isinstance(right.expr, Const) and right.kind in (bool, type(None)):
        return Term((is_ if operator == "==" else is_not)(left.expr, right.expr), bool)
    return Term(fold(operators.COMPARISONS[operator], span, left.expr, right.expr), bool)


@lower_query.register(syntax.Conditional)
def _conditional(query: syntax.Conditional, context: BloblangContext) -> Term:
    branches = [
        (call(operators.condition, context.term(test).expr, span=test.span), context.term(value))
        for test, value in query.branches
    ]
    return first_of(branches, context.term(query.otherwise) if query.otherwise else None)


@lower_query.register(syntax.Match)
def _match(query: syntax.Match, context: BloblangContext) -> Term:
    if query.subject is None:
        return _cases(query, replace(context, outer=context))
    return with_slot(context.term(query.subject), lambda subject: _cases(query, context.about(subject)))


def _cases(query: syntax.Match, context: BloblangContext) -> Term:
    cases = [(_case_test(pattern, context) if pattern else None, context.term(value)) for pattern, value in query.cases]
    branches: list[tuple[Expr, Term]] = []
    for test, value in cases:
        if test is None:
            return first_of(branches, value)
        branches.append((test, value))
    return first_of(branches, None)


def _case_test(pattern: syntax.Syntax, context: BloblangContext) -> Expr:
    term = context.term(pattern)
    if isinstance(term.expr, Const):
        return _comparison("==", _this(context, (), pattern.span), term, pattern.span).expr
    return term.expr if term.kind is bool and not term.absent else is_(term.expr, TRUE)
