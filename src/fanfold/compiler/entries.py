"""Emits the functions that the runtime calls: an entry's steps over a block of records, and routines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from fanfold.compiler import expressions as expressions  # Registers its emitters.
from fanfold.compiler.batches import ItemLoop, each_chunk_of, each_item, emit_stages, this_item
from fanfold.compiler.emit import emit_expr, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.steps import item_code
from fanfold.compiler.writer import Value
from fanfold.plan.nodes import BLOCK, BODY, ERROR, METADATA, Expand, Expr, Steps
from fanfold.runtime.catching import locate
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import RECORD
from fanfold.runtime.program import Form


def emit_entry(steps: Steps, form: Form, out: Emitter) -> str:
    name = out.fresh("run")
    with (
        out.function(name, ["block", "records"], suspends=out.suspension.suspends(steps)) as (block, records),
        out.child_scope((), {}, {BLOCK: block}),
    ):
        delivered = out.atom(Value(f"{block}.delivered"), "delivered").code
        with (_whole_batch if form.one_batch else _each_record)(records, steps, out) as feed:
            _emit_delivery(steps, feed, form, delivered, out)
    return name


def _emit_delivery(steps: Steps, feed: ItemLoop, form: Form, delivered: str, out: Emitter) -> None:
    for position, step in enumerate(steps):
        if isinstance(step, Expand) and step.streams:
            emit_steps(steps[:position], out)
            with each_chunk_of(step, steps[position + 1 :], out) as chunk:
                _emit_delivery(steps[position + 1 :], chunk, form, delivered, out)
            return
    if form.bodies_only:
        emit_stages(steps, feed, out, partial(_deliver_body, delivered, out.splits(steps), out))
    else:
        out.line(f"{delivered}.extend({emit_stages(steps, feed, out)})")


def _deliver_body(delivered: str, gathers: bool, out: Emitter) -> None:
    if gathers:
        out.line(f"if {out.block}.closed_splits: {out.block}.note_result({out.scope.lineage})")
    error, deliver = out.slot(ERROR), f"{delivered}.append({out.slot(BODY).code})"
    if out.scope.weight != "1":
        deliver += f"; {out.block}.merged += {out.scope.weight} - 1"
    if error.constant is None:
        out.line(deliver)
    else:
        out.line(f"if {error.code} is None: {deliver}")
        out.line(f"else: {out.block}.dead_letter({item_code(out)})")


@contextmanager
def _each_record(records: str, steps: Steps, out: Emitter) -> Iterator[ItemLoop]:
    position, body, metadata = out.fresh("position"), out.fresh("record"), out.fresh("metadata")
    out.record = body
    lineage = f"(None, {position}, {body}, {out.name_for(RECORD)}, {metadata})"
    given = {BODY: out.variable(body), METADATA: Value(metadata, True, (dict,)), ERROR: out.constant(None)}
    with out.indented(f"for {position}, {body}, {metadata} in {records}:"):
        descendants = out.descendants_for(steps)
        with _guarded(lineage, descendants, out), out.child_scope(steps, given) as scope:
            scope.lineage, scope.descendants = lineage, descendants
            yield this_item
            if not any(isinstance(step, Expand) for step in steps):  # Otherwise the record never reaches the output.
                out.replace_if_split()


@contextmanager
def _whole_batch(records: str, _: Steps, out: Emitter) -> Iterator[ItemLoop]:
    item = f"{out.name_for(Item)}(body, metadata, None, (None, position, body, {out.name_for(RECORD)}, metadata))"
    batch = out.atom(Value(f"[{item} for position, body, metadata in {records}]"), "batch").code
    with _guarded(f"{batch}[0].lineage", "None", out):
        yield partial(each_item, batch, None, out)


@contextmanager
def _guarded(lineage: str, descendants: str, out: Emitter) -> Iterator[None]:
    """Fails the record if an error gets this far."""
    exception = out.fresh("exception")
    with out.indented("try:"):
        yield
    with out.indented(f"except Exception as {exception}:"):
        out.line(f"{out.block}.fail_record({out.name_for(locate)}({exception}, {lineage}), {descendants})")


def emit_value(value: Expr, out: Emitter) -> str:
    name = out.fresh("evaluate")
    with out.function(name, (), suspends=False), out.child_scope([value], {}):
        out.line(f"return {emit_expr(value, out).code}")
    return name


def emit_routines(out: Emitter) -> None:
    """Emits each routine that was invoked, and those that these invoke."""
    emitted: set[str] = set()
    while name := next((name for name in out.routines if name not in emitted), None):
        emitted.add(name)
        routine = out.suspension.routines[name]
        suspends = out.suspension.suspends([routine])
        hints = ["block", "lineage", "descendants", *routine.parameters, *["occurrences"] * suspends]
        with out.function(out.routines[name], hints, suspends=suspends) as (block, lineage, descendants, *variables):
            occurrences = variables.pop() if suspends else "None"
            parameters = {BLOCK: block, **dict(zip(routine.parameters, variables, strict=True))}
            handled = out.errors_handled(False, by_flow=name in out.handled_routines)
            with out.child_scope([routine], {}, parameters) as scope, out.repeatedly(), handled:
                scope.lineage, scope.descendants, scope.occurrences = lineage, descendants, occurrences
                out.check_time()
                emit_steps(routine.steps, out)
                out.line(f"return {emit_expr(routine.result, out).code}")
