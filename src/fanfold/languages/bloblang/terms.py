"""Defines `Term`, a lowered query with what is known of its value, and the ways to combine terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.languages.bloblang.values import (
    NOTHING,
    Absence,
    computed_text,
    or_null,
    spelled,
    to_text,
)
from fanfold.plan.build import NULL, and_, call, is_, is_not, or_, temporary
from fanfold.plan.nodes import Call, Cond, Const, DictOf, Do, Expr, If, Set, Slot, Step, Steps, Try

ANY_ABSENCE = frozenset(Absence)
LONGEST_NEST = 16
"""Longer chains become a sequence of steps, since Python limits how deep code may nest."""
_UNDECIDED = Const(object())


class Term(Struct, frozen=True):
    """An expression with the kinds of result that it can give. Run-time tests are emitted only for those kinds."""

    expr: Expr
    kind: type | None = None
    """Its exact type, unless it is absent."""
    absent: frozenset[Absence] = frozenset()
    """Which of deleted and nothing it can be."""
    computed: bool = False
    """It can be a float that has yet to be `spelled`."""
    fresh: bool = False
    """It is an object that nothing else has seen."""
    fields: dict[str, Expr] = {}
    """Of an object that is built only where it is needed whole."""
    tried: tuple[Steps, str, Expr] | None = None
    """Of `a | b`: the steps that try `a`, their slot, and `b`. A further `| c` carries on from there."""

    def at(self, expr: Expr) -> Term:
        """The same value, read from elsewhere."""
        return Term(expr, self.kind, self.absent, self.computed)


def constant(value: Any) -> Term:
    if isinstance(value, Absence):
        return Term(Const(value), absent=frozenset({value}))
    return Term(Const(value), type(value), computed=type(value) is float)


def record(**fields: Expr) -> Term:
    return Term(DictOf(tuple((Const(name), value) for name, value in fields.items())), dict, fields=fields)


def fold(function: Callable[..., Any], span: Span | None, *arguments: Expr) -> Expr:
    """A call. If its arguments are constants it is made now, and a failure is an error of the flow."""
    values = [argument.value for argument in arguments if isinstance(argument, Const)]
    if len(values) < len(arguments):
        return call(function, *arguments, span=span)
    try:
        return Const(function(*values))
    except (ItemError, ArithmeticError, ValueError) as error:
        raise flow_error(str(error), span) from None


def storable(term: Term, span: Span | None = None) -> Term:
    """The term as it is put into a document."""
    if not term.computed:
        return term
    expr = fold(spelled, span, term.expr)
    return Term(expr, absent=term.absent)


def present(term: Term) -> Expr:
    """The term as an ordinary value, with null if it is absent."""
    expr = storable(term).expr
    return call(or_null, expr) if term.absent else expr


def text_of(term: Term) -> Call:
    return call(computed_text if term.computed else to_text, term.expr)


def is_present(value: Expr, absent: frozenset[Absence]) -> Expr:
    return reduce(and_, [is_not(value, Const(absence)) for absence in Absence if absence in absent])


def with_slot(term: Term, body: Callable[[Term], Term]) -> Term:
    """Evaluates the term once, before the body that uses it. Even a constant is no literal to the body."""
    if isinstance(term.expr, Slot):
        return body(term)
    slot = temporary("value")
    return after((Set(slot, term.expr),), body(term.at(Slot(slot))))


def after(steps: Sequence[Step], term: Term) -> Term:
    return replace(term, expr=Do(tuple(steps), term.expr), fields={}, tried=None) if steps else term


def either(expr: Expr, terms: Sequence[Term]) -> Term:
    """An expression that gives the value of one of the terms."""
    values = [term for term in terms if not (isinstance(term.expr, Const) and term.absent)]
    kinds = {term.kind for term in values}
    return Term(
        expr,
        kinds.pop() if len(kinds) == 1 else None,
        frozenset[Absence]().union(*(term.absent for term in terms)),
        any(term.computed for term in terms),
        bool(values) and all(term.fresh for term in values),
    )


def first_of(branches: Sequence[tuple[Expr, Term]], otherwise: Term | None) -> Term:
    """The term of the first branch whose test holds."""
    last = otherwise or constant(NOTHING)
    terms = [*(term for _, term in branches), last]
    if len(branches) <= LONGEST_NEST:
        return either(_nest(branches, last.expr), terms)
    slot = temporary("chosen")
    groups = [_nest(branches[at : at + LONGEST_NEST], _UNDECIDED) for at in range(0, len(branches), LONGEST_NEST)]
    steps = [If(is_(Slot(slot), _UNDECIDED), (Set(slot, group),)) for group in (*groups, last.expr)]
    return either(Do((Set(slot, _UNDECIDED), *steps), Slot(slot)), terms)


def _nest(branches: Sequence[tuple[Expr, Term]], otherwise: Expr) -> Expr:
    for test, term in reversed(branches):
        otherwise = Cond(test, term.expr, otherwise)
    return otherwise


def coalesce(left: Term, right: Term) -> Term:
    """`left | right`."""
    earlier, slot, candidate = left.tried or ((), temporary("found"), left.expr)
    missing = is_(Slot(slot), NULL)
    trial = Try((Set(slot, call(or_null, candidate) if left.absent else candidate),), None, (Set(slot, NULL),))
    steps = (*earlier, If(missing, (trial,)) if earlier else trial)
    expr = Do((*steps, If(missing, (Set(slot, right.expr),))), Slot(slot))
    kind = left.kind if left.kind is right.kind else None
    return Term(expr, kind, right.absent, left.computed or right.computed, tried=(steps, slot, right.expr))


def logical(operator: str, left: Expr, right: Expr) -> Term:
    return Term((and_ if operator == "&&" else or_)(left, right), bool)


class Accumulator:
    """The value so far in a chain of operators or tails, which is put in a slot now and then."""

    def __init__(self, first: Term) -> None:
        self.term = first
        self._steps: list[Step] = []
        self._depth = 0

    def advance(self, term: Term) -> None:
        self.term, self._depth = term, self._depth + 1
        if self._depth >= LONGEST_NEST and not term.tried and not isinstance(term.expr, Const):
            slot = temporary("chain")
            self._steps.append(Set(slot, term.expr))
            self.term, self._depth = term.at(Slot(slot)), 0

    def whole(self) -> Term:
        """All of the chain as one term: for the result, or for something that catches its errors."""
        self.term, self._steps = after(self._steps, self.term), []
        return self.term
