"""Methods that compile to a loop over their subject, with the query as its body."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.traits import inline, pure, returns
from fanfold.formats.lazy_array import records_in
from fanfold.languages.bloblang.library.accumulators import RULES
from fanfold.languages.bloblang.parameters import CallSite, Container, as_array, as_container, method
from fanfold.languages.bloblang.syntax import Syntax
from fanfold.languages.bloblang.terms import Term, present, record, storable, with_slot
from fanfold.languages.bloblang.values import DELETED, NOTHING
from fanfold.languages.folds.rewriting import deferring
from fanfold.languages.folds.running import folded
from fanfold.plan.build import NULL, TRUE, call, is_, listing, temporary
from fanfold.plan.nodes import Const, Do, Expr, For, Lambda, Set, Slot


@method("map_each", Example("[1, 2].map_each(n -> n * 2)", [2, 4]))
def map_each(site: CallSite, subject: Term, query: Syntax) -> Term:
    """Replaces each element by the query's result; `deleted()` removes it. In an object it sees `{key, value}`."""

    def build(container: Expr, element: Slot, elements: Expr) -> Expr:
        result = storable(site.context.about(Term(element)).term(query), query.span)
        return call(_replaced, container, listing(element, elements, result.expr), Const(bool(result.absent)))

    return _over(site, subject, "`map_each`", build)


@method("filter", Example("[1, 2, 3].filter(n -> n > 1)", [2, 3]))
def filter_(site: CallSite, subject: Term, test: Syntax) -> Term:
    """The elements for which the test gives true. In an object the test sees `{key, value}`."""

    def build(container: Expr, element: Slot, elements: Expr) -> Expr:
        verdict = storable(site.context.about(Term(element)).term(test), test.span)
        return call(_kept, container, listing(element, elements, element, where=is_(verdict.expr, TRUE)))

    return _over(site, subject, "`filter`", build)


def _over(site: CallSite, subject: Term, what: str, build: Callable[[Expr, Slot, Expr], Expr]) -> Term:
    """`build` takes the array or object, a slot for one of its elements, and all of them."""

    def body(held: Term) -> Term:
        elements = call(_elements, held.expr, Const(what), span=site.span)
        return Term(build(held.expr, Slot(temporary("element")), elements))

    return with_slot(subject, body)


@pure
@inline("{0}", list, None)
def _elements(subject: Any, what: str) -> list[Any]:
    container = as_container(subject, what)
    return container if isinstance(container, list) else records_in(container.items())


@pure
@returns((list, dict))
@inline("{1}", list, None, None, when="not {2}", returns=list)
def _replaced(subject: Container, results: list[Any], _some_may_be_absent: bool) -> Container:
    if isinstance(subject, dict):
        entries = zip(subject.items(), results, strict=True)
        return {key: old if new is NOTHING else new for (key, old), new in entries if new is not DELETED}
    return [old if new is NOTHING else new for old, new in zip(subject, results, strict=True) if new is not DELETED]


@pure
@returns((list, dict))
@inline("{1}", list, None, returns=list)
def _kept(subject: Container, elements: list[Any]) -> Container:
    return {entry["key"]: entry["value"] for entry in elements} if isinstance(subject, dict) else elements


@method("fold", Example("[1, 2, 3].fold(0, step -> step.tally + step.value)", 6))
def fold(site: CallSite, subject: Term, initial: Term, query: Syntax) -> Term:
    """Reduces an array to one value. The query sees `{tally, value}` and gives the next tally."""
    elements, tally, element = map(temporary, ("elements", "tally", "element"))
    following = present(site.context.about(record(tally=Slot(tally), value=Slot(element))).term(query))
    array, step = call(as_array, subject.expr, Const("`fold`"), span=site.span), Lambda((element, tally), following)
    if (deferred := deferring(step, RULES)) is not NULL:
        return Term(call(folded, array, present(initial), step, deferred, span=site.span))
    start = Set(elements, array), Set(tally, present(initial))
    return Term(Do((*start, For(element, Slot(elements), (Set(tally, following),))), Slot(tally)))
