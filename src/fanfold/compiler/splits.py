"""Emits `Split`: a `for` loop, unless its items can overlap."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import aclosing, contextmanager

from fanfold.compiler.emit import emit_atom, emit_expr, emit_step, emit_steps
from fanfold.compiler.scopes import Emitter, Scope
from fanfold.compiler.writer import Value
from fanfold.plan.nodes import For, Invoke, Loop, Node, Split
from fanfold.plan.walk import walk
from fanfold.runtime.catching import caught
from fanfold.runtime.gather import DROPPED, Outcomes
from fanfold.runtime.places import ELEMENT, INDEX, Site


@emit_step.register(Split)
def emit_split(node: Split, out: Emitter) -> None:
    with out.at(node.span):
        elements = emit_atom(node.elements, out).code
        collector = emit_atom(node.collector, out).code
        outcomes = out.atom(Value(f"{out.name_for(Outcomes)}({collector})"), "outcomes").code
        out.line(f"{out.task}.succeeded -= {out.take_unsplit()}")
        if _overlaps(node, out):
            _emit_concurrent(node, elements, outcomes, out)
        else:
            _emit_loop(node, elements, collector, outcomes, out)
        out.set_slot(node.into, Value(outcomes, atomic=True))


def _overlaps(node: Split, out: Emitter) -> bool:
    policy = node.policy
    if policy.interval or (node.streams and policy.timeout is not None):
        return True
    return (policy.concurrency != 1 or policy.timeout is not None) and out.suspension.waits([*node.steps, node.result])


def _place(node: Split, index: str, element: str, out: Emitter) -> str:
    return out.child_place(Site("split", node.name, span=node.span), index, element)


@contextmanager
def _item_scope(node: Split, index: str, element: str, place: str, out: Emitter) -> Iterator[Scope]:
    given = {node.element: _given(element), **({node.index: _given(index)} if node.index else {})}
    with out.child_scope([*node.steps, node.result], given) as scope:
        scope.place, scope.weight = place, "1"
        out.begin_item(node.steps)
        if _may_repeat_calls([*node.steps, node.result], out):
            out.count_occurrences_afresh()
        yield scope


def _may_repeat_calls(nodes: list[Node], out: Emitter) -> bool:
    return out.suspension.waits(nodes) and any(isinstance(node, Loop | For | Invoke) for node in walk(nodes))


def emit_item_function(node: Split, out: Emitter, *, suspends: bool) -> str:
    """A function from an item's place to its result, or to DROPPED."""
    work = out.fresh("item")
    with (
        out.function(work, ["place"], suspends=suspends) as (place,),
        _item_scope(node, f"{place}[{INDEX}]", f"{place}[{ELEMENT}]", place, out) as scope,
    ):
        scope.end_item = f"return {out.name_for(DROPPED)}"
        emit_steps(node.steps, out)
        out.line(f"return {emit_expr(node.result, out).code}")
    return work


def _given(code: str) -> Value:
    return Value(code, atomic=code.isidentifier(), reads=frozenset({code}))


def _emit_concurrent(node: Split, elements: str, outcomes: str, out: Emitter) -> None:
    from fanfold.runtime.concurrent import ConcurrentSplit

    work = emit_item_function(node, out, suspends=True)
    arguments = [out.task, out.name_for(node.policy), outcomes, _place(node, "None", "None", out), work]
    out.line(f"await {out.name_for(ConcurrentSplit)}({', '.join(arguments)}).run({elements})")


def _emit_loop(node: Split, elements: str, collector: str, outcomes: str, out: Emitter) -> None:
    index, element, exception = out.fresh("index"), out.fresh("element"), out.fresh("exception")
    policy, place = out.name_for(node.policy), _place(node, index, element, out)
    out.line(f"{index} = -1")
    with _each_lot(node, elements, outcomes, index, out) as lot, each_element(lot, index, element, out):
        with out.block("try:"), _item_scope(node, index, element, place, out) as scope:
            scope.end_item = f"{outcomes}.drop({index}); continue"
            emit_steps(node.steps, out)
            out.line(f"{collector}.append({emit_expr(node.result, out).code})")
        with out.block(f"except Exception as {exception}:"):
            out.line(f"if {outcomes}.fail({policy}, {index}, {out.name_for(caught)}({exception}, {place})): break")
            if node.policy.failures != "drop":
                out.line(f"{outcomes}.judge({out.task}, {index} + 1)")
    _emit_close(node, elements, outcomes, out.atom(Value(f"{index} + 1"), "ended").code, out)


def _emit_close(node: Split, elements: str, outcomes: str, ended: str, out: Emitter) -> None:
    out.line(f"{outcomes}.size = {ended}")
    with out.block(f"if {outcomes}.failures or {out.task}.failures{f' or {outcomes}.cause' * node.streams}:"):
        arguments = [out.task, out.name_for(node.policy), elements, ended, _place(node, "None", "None", out)]
        out.line(f"{outcomes}.close({', '.join(arguments)})")
    with out.block("else:"):
        out.line(f"{out.task}.succeeded += {ended}")
        out.line(f"{made_by(node.name, out)} += {ended}")


def made_by(step: str, out: Emitter) -> str:
    """The count of the items that a split has made."""
    return f"{out.task}.made[{out.constant(str(step)).code}]"


@contextmanager
def each_element(elements: str, index: str, element: str, out: Emitter) -> Iterator[None]:
    """Opens a loop that counts on from the index, which is quicker than `enumerate`."""
    with out.block(f"for {element} in {elements}:"):
        out.line(f"{index} += 1")
        yield


@contextmanager
def _each_lot(node: Split, elements: str, outcomes: str, index: str, out: Emitter) -> Iterator[str]:
    """Gives the elements, or if they stream opens a loop over their windows and gives one."""
    if not node.streams:
        yield elements
        return
    exception = out.fresh("exception")
    with out.block("try:"), each_window(f"{out.task}.gathered_windows({elements}, {outcomes})", out) as (start, window):
        out.line(f"{index} = {start} - 1")
        yield window
        out.line(f"if {outcomes}.cause is not None: break")
    with out.block(f"except Exception as {exception}:"):
        out.line(f"{outcomes}.cause = {out.name_for(caught)}({exception}, {out.scope.place})")


@contextmanager
def each_window(stream: str, out: Emitter) -> Iterator[tuple[str, str]]:
    """Opens a loop over a stream, and gives the variables with a window's first index and its elements."""
    windows, start, window = out.fresh("windows"), out.fresh("start"), out.fresh("window")
    with (
        out.block(f"async with {out.name_for(aclosing)}({stream}) as {windows}:"),
        out.block(f"async for {start}, {window} in {windows}:"),
    ):
        yield start, window
