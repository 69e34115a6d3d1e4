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
from fanfold.runtime.lineage import ELEMENT, INDEX, Site


@emit_step.register(Split)
def emit_split(node: Split, out: Emitter) -> None:
    with out.at(node.span):
        elements = emit_atom(node.elements, out).code
        collector = emit_atom(node.collector, out).code
        outcomes = out.atom(Value(f"{out.name_for(Outcomes)}({collector})"), "outcomes").code
        out.line(f"{out.block}.succeeded -= {out.take_unsplit()}")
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


def _lineage(node: Split, index: str, element: str, out: Emitter) -> str:
    return out.child_lineage(Site("split", node.name, span=node.span), index, element)


@contextmanager
def _item_scope(node: Split, index: str, element: str, lineage: str, out: Emitter) -> Iterator[Scope]:
    given = {node.element: _given(element), **({node.index: _given(index)} if node.index else {})}
    with out.child_scope([*node.steps, node.result], given) as scope:
        scope.lineage, scope.weight = lineage, "1"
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
        out.function(work, ["lineage"], suspends=suspends) as (lineage,),
        _item_scope(node, f"{lineage}[{INDEX}]", f"{lineage}[{ELEMENT}]", lineage, out) as scope,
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
    arguments = [out.block, out.name_for(node.policy), outcomes, _lineage(node, "None", "None", out), work]
    out.line(f"await {out.name_for(ConcurrentSplit)}({', '.join(arguments)}).run({elements})")


def _emit_loop(node: Split, elements: str, collector: str, outcomes: str, out: Emitter) -> None:
    index, element, exception = out.fresh("index"), out.fresh("element"), out.fresh("exception")
    policy, lineage = out.name_for(node.policy), _lineage(node, index, element, out)
    out.line(f"{index} = -1")
    with _chunks_of(node, elements, outcomes, index, out) as chunk, each_element(chunk, index, element, out):
        with out.indented("try:"), _item_scope(node, index, element, lineage, out) as scope:
            scope.end_item = f"{outcomes}.drop({index}); continue"
            emit_steps(node.steps, out)
            out.line(f"{collector}.append({emit_expr(node.result, out).code})")
        with out.indented(f"except Exception as {exception}:"):
            out.line(f"if {outcomes}.fail({policy}, {index}, {out.name_for(caught)}({exception}, {lineage})): break")
            if node.policy.failures != "drop":
                out.line(f"{outcomes}.judge({out.block}, {index} + 1)")
    _emit_close(node, elements, outcomes, out.atom(Value(f"{index} + 1"), "ended").code, out)


def _emit_close(node: Split, elements: str, outcomes: str, ended: str, out: Emitter) -> None:
    out.line(f"{outcomes}.size = {ended}")
    with out.indented(f"if {outcomes}.failures or {out.block}.failures{f' or {outcomes}.cause' * node.streams}:"):
        arguments = [out.block, out.name_for(node.policy), elements, ended, _lineage(node, "None", "None", out)]
        out.line(f"{outcomes}.close({', '.join(arguments)})")
    with out.indented("else:"):
        out.line(f"{out.block}.succeeded += {ended}")
        out.line(f"{made_by(node.name, out)} += {ended}")


def made_by(step: str, out: Emitter) -> str:
    """The count of the items that a split has made."""
    return f"{out.block}.made[{out.constant(str(step)).code}]"


@contextmanager
def each_element(elements: str, index: str, element: str, out: Emitter) -> Iterator[None]:
    """Opens a loop that counts on from the index, which is quicker than `enumerate`."""
    with out.indented(f"for {element} in {elements}:"):
        out.line(f"{index} += 1")
        yield


@contextmanager
def _chunks_of(node: Split, elements: str, outcomes: str, index: str, out: Emitter) -> Iterator[str]:
    """Gives the elements, or if they stream opens a loop over their windows and gives one."""
    if not node.streams:
        yield elements
        return
    exception = out.fresh("exception")
    with (
        out.indented("try:"),
        each_chunk(f"{out.block}.gathered_chunks({elements}, {outcomes})", out) as (start, chunk),
    ):
        out.line(f"{index} = {start} - 1")
        yield chunk
        out.line(f"if {outcomes}.cause is not None: break")
    with out.indented(f"except Exception as {exception}:"):
        out.line(f"{outcomes}.cause = {out.name_for(caught)}({exception}, {out.scope.lineage})")


@contextmanager
def each_chunk(stream: str, out: Emitter) -> Iterator[tuple[str, str]]:
    """Opens a loop over a stream, and gives the variables with a window's first index and its elements."""
    chunks, start, chunk = out.fresh("chunks"), out.fresh("start"), out.fresh("chunk")
    with (
        out.indented(f"async with {out.name_for(aclosing)}({stream}) as {chunks}:"),
        out.indented(f"async for {start}, {chunk} in {chunks}:"),
    ):
        yield start, chunk
