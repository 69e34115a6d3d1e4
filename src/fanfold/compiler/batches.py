"""Emits steps on batches.

Between two barriers the steps fuse: an item lives in locals, and an `Expand` is a loop around all that follows it.
Only a barrier makes Items and lists of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from fanfold.compiler.bad_elements import failing_if_bad
from fanfold.compiler.emit import emit_atom, emit_expr, emit_step, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.splits import each_element
from fanfold.compiler.steps import emit_removal, handling, item_code
from fanfold.compiler.writer import Value
from fanfold.plan.nodes import (
    BATCH_MARKS,
    BLOCK,
    BODY,
    ERROR,
    METADATA,
    Each,
    Expand,
    If,
    Rebatch,
    RunBatch,
    Step,
    Steps,
)
from fanfold.plan.walk import is_barrier, is_batch_step, slots_read
from fanfold.runtime.block import OpenSplit
from fanfold.runtime.lineage import Site

Finish = Callable[[], None]
"""Emits what happens to an item that has come through."""
ItemLoop = Callable[[Steps], AbstractContextManager[None]]
"""Opens the scope of each item of one batch, for the steps that it is given."""


@contextmanager
def this_item(_: Steps) -> Iterator[None]:
    """Feeds the item in scope, as a batch of one."""
    yield


def emit_stages(steps: Steps, feed: ItemLoop, out: Emitter, finish: Finish | None = None) -> str:
    """Runs one batch through the steps. Without `finish`, gives the variable that holds the resulting batches."""
    batches = None
    while True:
        cut = next((position for position, step in enumerate(steps) if is_barrier(step)), len(steps))
        stage, last = steps[:cut], cut == len(steps)
        if stage or batches is None or (last and finish):
            batches = _emit_stage(stage, feed, batches, finish if last else None, out)
        if last:
            return batches
        batches, steps = _emit_barrier(steps[cut], batches, out), steps[cut + 1 :]


def _emit_stage(steps: Steps, feed: ItemLoop, batches: str | None, finish: Finish | None, out: Emitter) -> str:
    results = "" if finish else out.atom(Value("[]"), "batches").code
    with _each_batch(batches, feed, out) as feed:
        items = "" if finish else out.atom(Value("[]"), "items").code
        with _marking_batch(steps, out), feed(steps):
            _emit_fused(steps, finish or partial(_collect, items, out), out)
        if not finish:
            out.line(f"if {items}: {results}.append({items})")
    return results


@contextmanager
def _marking_batch(steps: Steps, out: Emitter) -> Iterator[None]:
    if BATCH_MARKS not in slots_read(steps):
        yield
        return
    variables, outer = out.scope.variables, out.scope.variables.get(BATCH_MARKS, "")
    variables[BATCH_MARKS] = out.atom(Value("set()"), "marks").code
    yield
    variables[BATCH_MARKS] = outer


@contextmanager
def _each_batch(batches: str | None, first: ItemLoop, out: Emitter) -> Iterator[ItemLoop]:
    if batches is None:
        yield first
        return
    batch = out.fresh("batch")
    with out.indented(f"for {batch} in {batches}:"):
        yield partial(each_item, batch, None, out)


@contextmanager
def each_item(batch: str, index_slot: str | None, out: Emitter, steps: Steps) -> Iterator[None]:
    item, index = out.fresh("item"), out.fresh("index")
    given = {index_slot: out.variable(index)} if index_slot and index_slot in slots_read(steps) else {}
    header = f"for {index}, {item} in enumerate({batch}):" if given else f"for {item} in {batch}:"
    with out.indented(header), _item_scope(item, given, steps, out):
        yield


@contextmanager
def _item_scope(item: str, given: dict[str, Value], steps: Steps, out: Emitter) -> Iterator[None]:
    fields = {
        BODY: Value(f"{item}.body"),
        METADATA: Value(f"{item}.metadata", types=(dict,)),
        ERROR: Value(f"{item}.error"),
    }
    with out.child_scope(steps, fields | given):
        out.use_lineage(f"{item}.lineage")
        yield


def _collect(items: str, out: Emitter) -> None:
    out.line(f"{items}.append({item_code(out)})")


def _emit_fused(steps: Steps, finish: Finish, out: Emitter) -> None:
    cut = next((position for position, step in enumerate(steps) if is_batch_step(step)), len(steps))
    emit_steps(steps[:cut], out)
    if cut == len(steps):
        finish()
        return
    step, rest = steps[cut], steps[cut + 1 :]
    if isinstance(step, Expand):
        children = emit_children(step, out)
        size = out.atom(Value(f"len({children})"), "size").code
        out.line(f"{_made_by(step, out)} += {size}")
        if out.live:
            out.line(f"{out.block}.show_split({size}, replaces=True)")
        with out.indented(f"if not {size}:"):
            emit_removal(out, keeps_error=step.keeps_error)
        feed: ItemLoop = partial(_each_child, step, children, "-1", out)
    else:
        feed = partial(each_item, _emit_alone(step, out), None, out)
    with feed(rest):
        _emit_fused(rest, finish, out)


def _emit_alone(step: Step, out: Emitter) -> str:
    """Runs an `If` or an `Each` on the item as a batch of one, and gives the variable that holds the results."""
    items = out.atom(Value("[]"), "items").code
    collect = partial(_collect, items, out)
    if isinstance(step, Each):
        with out.child_scope(step.steps, {}):
            emit_stages(step.steps, this_item, out, collect)
        return items
    assert isinstance(step, If)
    for header, steps in ((f"if {emit_expr(step.test, out).code}:", step.then), ("else:", step.otherwise)):
        with out.indented(header):
            emit_stages(steps, this_item, out, collect)
    return items


def _made_by(node: Expand, out: Emitter) -> str:
    """The count of the items that it has made."""
    return f"{out.block}.made[{out.constant(str(node.name)).code}]"


def emit_children(node: Expand, out: Emitter) -> str:
    children = out.fresh("children")
    with out.indented("try:"), out.at(node.span):
        out.line(f"{children} = {emit_expr(node.children, out).code}")
    with handling(node.caught, out):
        emit_steps(node.handler, out)
        out.line(f"{children} = [{out.slot(BODY).code}]")
        out.line(f"{_made_by(node, out)} -= 1")  # It goes on as its own child, but was not made.
    return children


@contextmanager
def _each_child(node: Expand, children: str, index_before: str, out: Emitter, steps: Steps) -> Iterator[None]:
    index, element = out.fresh("index"), out.fresh("element")
    lineage = out.child_lineage(Site("expand", node.name, span=node.span), index, element, without=[BODY])
    out.line(f"{index} = {index_before}")
    with each_element(children, index, element, out), out.child_scope(steps, {BODY: out.variable(element)}) as scope:
        scope.lineage, scope.weight = lineage, "1"
        with out.child_scope(check := failing_if_bad(node, steps), {}):
            emit_steps(check, out)
        yield


@contextmanager
def each_chunk_of(node: Expand, steps: Steps, out: Emitter) -> Iterator[ItemLoop]:
    """Opens the function in which the steps get each chunk of the children as a batch."""
    children = emit_children(node, out)
    with out.indented(f"if type({children}) is list and not {children}:"):
        emit_removal(out, keeps_error=node.keeps_error)
    items = out.fresh("items")
    with out.function(items, ["start", "chunk"], suspends=out.suspension.suspends(steps)) as (start, chunk):
        out.line(f"{_made_by(node, out)} += len({chunk})")
        out.count_occurrences_afresh()
        yield partial(_each_child, node, chunk, f"{start} - 1", out)
    split = f"{out.name_for(OpenSplit)}({children}, {items}, {node.streams})"
    metadata = f"{out.slot(METADATA).code} if {out.slot(ERROR).code} is None else None"
    out.line(f"await {out.block}.run_chunks({split}, {metadata})")


def _emit_barrier(step: Step, batches: str, out: Emitter) -> str:
    results, batch = out.atom(Value("[]"), "batches").code, out.fresh("batch")
    if isinstance(step, Each):
        from fanfold.runtime.concurrent import run_each

        work = _emit_item_function(step.steps, out)
        with out.indented(f"for {batch} in {batches}:"):
            run = f"await {out.name_for(run_each)}({out.block}, {step.concurrency}, {batch}, {work})"
            out.line(f"{results} += filter(None, [{run}])")
        return results
    assert isinstance(step, Rebatch)
    given = {step.batch: Value(batch, True, types=(list,))}
    with (
        out.indented(f"for {batch} in {batches}:"),
        out.child_scope([*step.steps, step.batches], given),
        out.at(step.span),
    ):
        out.scope.lineage = f"{batch}[0].lineage"
        emit_steps(step.steps, out)
        out.line(f"{results} += filter(None, {emit_expr(step.batches, out).code})")
    return results


def _emit_item_function(steps: Steps, out: Emitter) -> str:
    """A coroutine function from one Item to its results."""
    name = out.fresh("each")
    with out.function(name, ["item"], suspends=True) as (item,), _item_scope(item, {}, steps, out):
        out.scope.end_item = "return []"
        items = out.atom(Value("[]"), "items").code
        emit_stages(steps, this_item, out, partial(_collect, items, out))
        out.line(f"return {items}")
    return name


@emit_step.register(RunBatch)
def emit_run_batch(node: RunBatch, out: Emitter) -> None:
    feed = partial(each_item, emit_atom(node.batch, out).code, node.index, out)
    outer = out.scope.variables.get(BLOCK)
    if node.block is not None:
        out.scope.variables[BLOCK] = emit_atom(node.block, out).code
    batches = emit_stages(node.steps, feed, out, finish=None if node.into else lambda: None)
    if outer is not None:
        out.scope.variables[BLOCK] = outer
    if node.into is not None:
        out.set_slot(node.into, Value(batches, atomic=True, types=(list,)))
