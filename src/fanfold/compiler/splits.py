"""Emits `Split`: a `for` loop, or functions for the runtime to call if it takes chunks or its items overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fanfold.compiler.emit import emit_atom, emit_expr, emit_step, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.writer import Value
from fanfold.formats import bad_values
from fanfold.plan.nodes import For, Invoke, Loop, Node, Split
from fanfold.plan.walk import walk
from fanfold.runtime.catching import locate
from fanfold.runtime.clock import DeadlinePassed, time_limit
from fanfold.runtime.gather import DROPPED, ClosedSplit, Gather
from fanfold.runtime.lineage import ELEMENT, INDEX, Site
from fanfold.runtime.outcomes import failed_after
from fanfold.runtime.splits import GatheredSplit


@emit_step.register(Split)
def emit_split(node: Split, out: Emitter) -> None:
    with out.at(node.span):
        elements = emit_atom(node.elements, out).code
        collector = emit_atom(node.collector, out).code
        gather = out.atom(Value(f"{out.name_for(Gather)}({collector})"), "gather").code
        scope, lineage = out.scope, out.scope.lineage
        scope.lineage = out.atom(Value(lineage, atomic=lineage.isidentifier()), "parent").code  # One for all chunks.
        if _overlaps(node, out):
            from fanfold.runtime.concurrent import ConcurrentSplit

            _emit_chunked(ConcurrentSplit, node, elements, gather, _emit_item_function(node, out), out)
        elif node.streams:
            _emit_chunked(GatheredSplit, node, elements, gather, _emit_chunk_function(node, out), out)
        else:
            _emit_loop(node, elements, collector, gather, out)
        scope.lineage = lineage
        out.set_slot(node.into, Value(gather, atomic=True))


def _overlaps(node: Split, out: Emitter) -> bool:
    policy = node.policy
    if policy.interval or (node.streams and policy.timeout is not None):
        return True
    return (policy.concurrency != 1 or policy.timeout is not None) and out.suspension.waits([*node.steps, node.result])


def _lineage(node: Split, index: str, element: str, out: Emitter) -> str:
    return out.child_lineage(Site("split", node.name, span=node.span, is_hidden=node.is_hidden), index, element)


def _emit_item(
    node: Split, index: str, element: str, lineage: str, on_drop: str, keep: Callable[[str], str], out: Emitter
) -> str:
    """Emits one item's steps in a `try`, and opens no handler. Gives the variable with the item's descendants."""
    nodes = [*node.steps, node.result]
    descendants = out.descendants_for(nodes)
    given = {node.element: _given(element), **({node.index: _given(index)} if node.index else {})}
    with (
        out.indented("try:"),
        out.child_scope(nodes, given) as scope,
        out.errors_handled(drops := node.policy.failures == "drop", by_flow=drops),
    ):
        scope.lineage, scope.weight, scope.descendants, scope.end_item = lineage, "1", descendants, on_drop
        if _may_repeat_calls(nodes, out):
            out.count_occurrences_afresh()
        splits_again = descendants != "None"  # A split further in can fail less than this whole element.
        if not splits_again:
            _refuse_bad_values(element, out)
        emit_steps(node.steps, out)
        result = emit_expr(node.result, out)
        if splits_again:
            _refuse_bad_values((result := out.atom(result)).code, out)
        result = out.atom(result) if _is_live(node, out) else result
        out.replace_if_split()
        if _is_live(node, out):
            replaced = "False" if descendants == "None" else f"{descendants}.exist"
            out.line(f"{out.block}.show_arrival({lineage}, acted={out.suspension.waits(nodes)}, replaced={replaced})")
        out.line(keep(result.code))
    return descendants


def _refuse_bad_values(value: str, out: Emitter) -> None:
    out.line(f"if {out.name_for(bad_values.existing)}: {out.name_for(bad_values.refuse_bad_element)}({value})")


@contextmanager
def _on_failure(node: Split, lineage: str, descendants: str, out: Emitter) -> Iterator[str]:
    """Opens the handler of an item's `try`, and gives the variable with its error."""
    exception = out.fresh("exception")
    with out.indented(f"except Exception as {exception}:"):
        located = f"{out.name_for(locate)}({exception}, {lineage})"
        error = out.atom(Value(f"{out.name_for(failed_after)}({located}, {descendants})"), "error").code
        is_final = node.policy.failures == "record" or (node.policy.failures == "raise" and not out.handles_errors)
        if is_final and (out.live or node.streams):
            out.line(f"{out.block}.show_failure({error})")
        elif node.policy.failures == "drop" and out.live:
            out.line(f"{out.block}.show_drop()")
        yield error


def _is_live(node: Split, out: Emitter) -> bool:
    """Whether each item is counted as it ends. Where nothing waits, a chunk is soon over, and is counted whole."""
    return out.live and (out.keeps_state or out.suspension.waits([*node.steps, node.result]))


def _may_repeat_calls(nodes: list[Node], out: Emitter) -> bool:
    return out.suspension.waits(nodes) and any(isinstance(node, Loop | For | Invoke) for node in walk(nodes))


def _emit_item_function(node: Split, out: Emitter) -> str:
    """Emits a function from an item's lineage to its result, to DROPPED or to its ItemError."""
    work = out.fresh("item")
    with out.function(work, ["lineage"], suspends=True) as (lineage,):
        on_drop, index, element = f"return {out.name_for(DROPPED)}", f"{lineage}[{INDEX}]", f"{lineage}[{ELEMENT}]"
        descendants = _emit_item(node, index, element, lineage, on_drop, "return {}".format, out)
        with _on_failure(node, lineage, descendants, out) as error:
            out.line(f"return {error}")
    return work


def _given(code: str) -> Value:
    return Value(code, atomic=code.isidentifier(), reads=frozenset({code}))


def _emit_chunked(kind: type[GatheredSplit], node: Split, elements: str, gather: str, items: str, out: Emitter) -> None:
    arguments = [out.block, out.name_for(node.policy), gather, _lineage(node, "None", "None", out), elements, items]
    closed = f"await {out.name_for(kind)}({', '.join(arguments)}).run_to_close()"
    out.line(f"{out.block}.close_split({closed}, {out.scope.descendants})")


def _emit_loop(node: Split, elements: str, collector: str, gather: str, out: Emitter) -> None:
    if _is_live(node, out):
        out.line(f"{out.block}.show_split({out.name_for(len)}({elements}), replaces=True)")
    index = out.fresh("index")
    out.line(f"{index} = -1")
    with _within_timeout(node, elements, gather, index, out):
        _emit_items(node, elements, collector, gather, index, out)
    _emit_close(node, elements, gather, f"{index} + 1", out)


def _emit_chunk_function(node: Split, out: Emitter) -> str:
    """Emits a function that runs a chunk's items in turn, into a gather."""
    items, suspends = out.fresh("items"), out.suspension.suspends([*node.steps, node.result])
    with out.function(items, ["gather", "start", "chunk"], suspends=suspends) as (gather, start, chunk):
        collector = out.atom(Value(f"{gather}.values"), "collector").code
        index, failed = out.fresh("index"), out.atom(Value(f"len({gather}.failures)"), "failed").code
        out.line(f"{index} = {start} - 1")
        _emit_items(node, chunk, collector, gather, index, out)
        out.line(f"{gather}.size = {index} + 1")
        if not _is_live(node, out):
            out.line(f"{out.block}.show_successes({gather}.size - {start} - len({gather}.failures) + {failed})")
    return items


def _emit_items(node: Split, elements: str, collector: str, gather: str, index: str, out: Emitter) -> None:
    element = out.fresh("element")
    lineage = _lineage(node, index, element, out)
    with each_element(elements, index, element, out):
        on_drop, keep = f"{gather}.drop({index}); continue", f"{collector}.append({{}})".format
        descendants = _emit_item(node, index, element, lineage, on_drop, keep, out)
        with _on_failure(node, lineage, descendants, out) as error:
            out.line(f"if {gather}.fail({out.name_for(node.policy)}, {index}, {error}): break")


@contextmanager
def _within_timeout(node: Split, elements: str, gather: str, index: str, out: Emitter) -> Iterator[None]:
    if node.policy.timeout is None:
        yield
        return
    expiry, limit = out.fresh("expiry"), f"{out.name_for(time_limit)}({out.block}.session.clock, {node.policy.timeout})"
    with out.indented("try:"), out.indented(f"with {limit}:"):
        yield
    with out.indented(f"except {out.name_for(DeadlinePassed)} as {expiry}:"):
        out.line(f"{gather}.time_out_rest({_lineage(node, 'None', 'None', out)}, {elements}, {index}, {expiry})")
        out.line(f"{index} -= 1")


def _emit_close(node: Split, elements: str, gather: str, ended: str, out: Emitter) -> None:
    troubles = ["failures", *["timed_out"] * (node.policy.timeout is not None)]
    with out.indented(f"if {' or '.join(f'{gather}.{trouble}' for trouble in troubles)} or {out.block}.failures:"):
        parts = [_lineage(node, "None", "None", out), gather, out.name_for(node.policy), elements, ended]
        out.line(f"{out.block}.close_split({out.name_for(ClosedSplit)}({', '.join(parts)}), {out.scope.descendants})")
    with out.indented("else:"):
        name = out.constant(str(node.name)).code
        out.line(f"{out.block}.gathered({name}, {gather}, {ended}, 0, {out.scope.descendants})")


@contextmanager
def each_element(elements: str, index: str, element: str, out: Emitter) -> Iterator[None]:
    """Opens a loop that counts on from the index, which is quicker than `enumerate`."""
    with out.indented(f"for {element} in {elements}:"):
        out.line(f"{index} += 1")
        out.check_time()
        yield
