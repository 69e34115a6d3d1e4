"""Functions and methods that decide what is evaluated, and against what."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.languages.bloblang.context import MessageSlots
from fanfold.languages.bloblang.error_texts import error_text
from fanfold.languages.bloblang.library.message import batch_of
from fanfold.languages.bloblang.parameters import CallSite, IntegerExpr, StringExpr, function, method
from fanfold.languages.bloblang.syntax import Syntax
from fanfold.languages.bloblang.terms import ANY_ABSENCE, Term, after, coalesce, constant, either, present, with_slot
from fanfold.languages.bloblang.values import DELETED, NOTHING
from fanfold.plan.build import attempt, call, listing, temporary
from fanfold.plan.nodes import Apply, Const, DictOf, Set, Slot
from fanfold.plan.walk import walk
from fanfold.runtime.items import Item


@function("deleted", Example('{"a": 1, "b": deleted()}', {"a": 1}))
def deleted(_: CallSite) -> Term:
    """Removes what it is assigned to. Assigned to root, it drops the message."""
    return constant(DELETED)


@function("nothing", Example("root = 1\nroot = nothing()", 1))
def nothing(_: CallSite) -> Term:
    """Skips the assignment, as an `if` with no branch taken does."""
    return constant(NOTHING)


@function("throw", Example('throw("no").catch(e -> e)', "no"), impure=True)
def throw(why: str) -> Any:
    """Fails with this message."""
    raise ItemError(why)


@method("or", Example('this.missing.or("default")', "default", given={}), catches=True)
def or_(_: CallSite, subject: Term, fallback: Term) -> Term:
    """The fallback if the value fails, or is null, nothing or deleted."""
    return coalesce(subject, fallback)


@method("catch", Example('"x".number().catch(0)', 0), catches=True)
def catch(site: CallSite, subject: Term, fallback: Syntax) -> Term:
    """The fallback if the value fails. In the fallback, `this` is the error's text, unless you write `e -> ...`."""
    caught = temporary("caught")
    handler = site.context.about(Term(call(error_text, Slot(caught)), str)).term(fallback)
    is_read = any(isinstance(node, Slot) and node.name == caught for node in walk([handler.expr]))
    return either(attempt(subject.expr, handler.expr, caught if is_read else None), [subject, handler])


@method("map", Example("5.map(n -> n * 2)", 10))
def map_(site: CallSite, subject: Term, query: Syntax) -> Term:
    """Evaluates a query on the value, as `.(query)` does."""
    return with_slot(subject, lambda this: site.context.about(this).term(query))


def _find_map(maps: dict[str, Any], name: str) -> Any:
    if name not in maps:
        raise ItemError(f"there is no map named `{name}`")
    return maps[name]


@method("apply", Example('map twice { root = this * 2 }\nroot = 4.apply("twice")', 8))
def apply(site: CallSite, subject: Any, mapping: StringExpr) -> Term:
    """Runs a named map with the value as `this`."""
    context, message = site.context, site.context.message
    context.frame.known.metadata_owned = False
    if isinstance(mapping, Const) and mapping.value in context.maps:
        target: Any = Slot(context.maps[mapping.value])
    else:
        maps = DictOf(tuple((Const(name), Slot(slot)) for name, slot in context.maps.items()))
        target = call(_find_map, maps, mapping, span=site.span)
    arguments = (subject, message.body, message.metadata, message.error, context.frame.metadata)
    return Term(Apply(target, arguments, site.span), absent=ANY_ABSENCE)


def _run_text(compile_text: Callable[[str], Callable[[Any], Any]], subject: Any, text: str) -> Any:
    return compile_text(text)(subject)


@method("bloblang", Example('{"a": 2}.bloblang("root = this.a * 2")', 4))
def bloblang(site: CallSite, subject: Any, mapping: StringExpr) -> Term:
    """Runs a mapping that is given as text. That mapping cannot read files, the environment or the message."""
    compile_text = Const(site.context.host.compile)
    return Term(call(_run_text, compile_text, subject, mapping, span=site.span), absent=ANY_ABSENCE)


def _item_at(batch: list[Item], index: int) -> Item:
    return batch[index] if -len(batch) <= index < len(batch) else Item(b"", {}, None, batch[0].lineage)


def _against(site: CallSite, item: str, query: Syntax) -> Term:
    return replace(site.context, message=MessageSlots.of(Slot(item))).term(query)


@method("from", Example('json("a").from(0)', 1, given={"a": 1}))
def from_(site: CallSite, subject: Syntax, index: IntegerExpr) -> Term:
    """Reads `content`, `json`, `meta`, `metadata` and `error` from the message at that index of the batch."""
    item = temporary("other")
    return after([Set(item, call(_item_at, batch_of(site), index))], _against(site, item, subject))


@method("from_all", Example('json("a").from_all()', [1], given={"a": 1}))
def from_all(site: CallSite, subject: Syntax) -> Term:
    """As `from`, for every message of the batch, as an array."""
    item = temporary("other")
    return Term(listing(Slot(item), batch_of(site), present(_against(site, item, subject))), list)
