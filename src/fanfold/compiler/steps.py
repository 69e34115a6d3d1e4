"""Emits the steps that act on one item."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fanfold.compiler.emit import emit_atom, emit_expr, emit_step, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.writer import Value
from fanfold.plan import nodes
from fanfold.runtime.catching import caught, locate
from fanfold.runtime.clock import deadline, time_limit
from fanfold.runtime.effects import EffectSite, OnOutage
from fanfold.runtime.items import Item


@emit_step.register(nodes.Set)
def emit_set(node: nodes.Set, out: Emitter) -> None:
    value = emit_expr(node.value, out)
    if node.slot is not None:
        out.set_slot(node.slot, value)
    elif not value.atomic:
        out.line(value.code)


@emit_step.register(nodes.Put)
def emit_put(node: nodes.Put, out: Emitter) -> None:
    key = emit_atom(node.key, out).code if node.key is not None else None
    value, container = emit_expr(node.value, out).code, out.slot(node.slot)
    out.line(f"{container.code}[{key}] = {value}" if key is not None else f"{container.code}.append({value})")
    variable = out.scope.variables[node.slot]
    for name in {variable, container.code}:
        out.changed(name, in_place=True)
    out.remember(variable, container, [container.code])


@emit_step.register(nodes.If)
def emit_if(node: nodes.If, out: Emitter) -> None:
    test = emit_expr(node.test, out)
    if test.is_constant:
        emit_steps(node.then if test.constant else node.otherwise, out)
        return
    with out.indented(f"if {test.code}:"):
        emit_steps(node.then, out)
    if node.otherwise:
        with out.indented("else:"):
            emit_steps(node.otherwise, out)


@emit_step.register(nodes.Loop)
def emit_loop(node: nodes.Loop, out: Emitter) -> None:
    with out.indented("while True:"), out.repeatedly():
        out.check_time()
        out.line(f"if not ({emit_expr(node.test, out).code}): break")
        emit_steps(node.steps, out)


@emit_step.register(nodes.For)
def emit_for(node: nodes.For, out: Emitter) -> None:
    elements, variable = emit_expr(node.elements, out), out.scope.variables[node.slot]
    with out.indented(f"for {variable} in {out.atom(elements).code}:"), out.repeatedly():
        out.changed(variable)
        out.check_time()
        emit_steps(node.steps, out)


@emit_step.register(nodes.Try)
def emit_try(node: nodes.Try, out: Emitter) -> None:
    with out.indented("try:"), out.errors_handled(not node.raises_again, by_flow=node.handles):
        emit_steps(node.steps, out)
    with handling(node.caught, out, boundary=node.boundary):
        emit_steps(node.handler, out)
    if node.always:
        with out.indented("finally:"):
            emit_steps(node.always, out)


@contextmanager
def handling(slot: str | None, out: Emitter, *, boundary: bool = False) -> Iterator[None]:
    """Opens the `except` of a `try`, with the error in the slot."""
    exception = out.fresh("exception")
    with out.indented(f"except Exception as {exception}:"):
        if slot is not None:
            out.set_slot(
                slot, Value(f"{out.name_for(locate if boundary else caught)}({exception}, {out.scope.lineage})")
            )
        yield


@emit_step.register(nodes.ErrorBoundary)
def emit_error_boundary(node: nodes.ErrorBoundary, out: Emitter) -> None:
    scope, outer = out.scope, out.scope.descendants
    scope.descendants = "None"
    descendants = scope.descendants = out.descendants_for(node.steps)
    with out.indented("try:"):
        emit_steps(node.steps, out)
        if descendants != "None" and not node.is_split_later:
            out.line(f"if {descendants}.exist: {out.block}.replace_item({scope.lineage}, {descendants})")
    exception = out.fresh("exception")
    with out.indented(f"except Exception as {exception}:"):
        error = f"{out.name_for(locate)}({exception}, {scope.lineage})"
        item = f"{out.name_for(Item)}(None, {out.slot(nodes.METADATA).code}, {error}, {scope.lineage})"
        out.line(f"{out.block}.fail_item({item}, {descendants}, is_live={out.live})")
        out.line(scope.end_item)
    scope.descendants = outer


@emit_step.register(nodes.Raise)
def emit_raise(node: nodes.Raise, out: Emitter) -> None:
    with out.at(node.span):
        out.line(f"raise {emit_expr(node.error, out).code}")


@emit_step.register(nodes.Drop)
def emit_drop(node: nodes.Drop, out: Emitter) -> None:
    emit_removal(out, keeps_error=node.keeps_error)
    out.line(out.scope.end_item)


def emit_removal(out: Emitter, *, keeps_error: bool) -> None:
    """The item in scope goes no further."""
    error, drop = (
        out.slot(nodes.ERROR),
        f"{out.block}.drop({out.scope.weight})" + f"; {out.block}.show_drop()" * out.live,
    )
    if not keeps_error or error.constant is None:
        out.line(drop)
        return
    out.line(f"if {error.code} is None: {drop}")
    out.line(
        f"else: {out.block}.dead_letter({item_code(out)})" + f"; {out.block}.show_failure({error.code})" * out.live
    )


def item_code(out: Emitter) -> str:
    fields = [out.slot(slot).code for slot in nodes.ITEM_SLOTS]
    return f"{out.name_for(Item)}({', '.join(fields)}, {out.scope.lineage})"


@emit_step.register(nodes.Effect)
def emit_effect(node: nodes.Effect, out: Emitter) -> None:
    on_outage: OnOutage = "ignore" if out.flow_handles_errors else "wait"
    site = out.name_for(EffectSite(node.name, node.perform, out.repeating, node.span, on_outage=on_outage))
    with out.at(node.span):
        arguments = [
            site,
            out.scope.lineage,
            emit_expr(node.request, out).code,
            *[out.scope.occurrences] * out.repeating,
        ]
        call = Value(f"await {out.block}.effect({', '.join(arguments)})")
        if node.slot is None:
            out.line(call.code)
        else:
            out.set_slot(node.slot, call)


@emit_step.register(nodes.Wait)
def emit_wait(node: nodes.Wait, out: Emitter) -> None:
    seconds = emit_expr(node.seconds, out).code
    out.line(f"await {out.block}.wait({seconds}, backoff={node.backoff})")


@emit_step.register(nodes.Deadline)
def emit_deadline(node: nodes.Deadline, out: Emitter) -> None:
    waits = out.suspension.waits(node.steps)
    with out.at(node.span):
        seconds = emit_expr(node.seconds, out).code
        limit = f"{out.name_for(deadline if waits else time_limit)}({out.block}.session.clock, {seconds})"
        with out.indented(f"{'async ' * waits}with {limit}:"):
            emit_steps(node.steps, out)


@emit_step.register(nodes.Fork)
def emit_fork(node: nodes.Fork, out: Emitter) -> None:
    """Emits a fork's branches as concurrent functions. The `sequence` pass has removed forks that cannot overlap."""
    from fanfold.runtime.concurrent import run_fork

    positions = {branch.name: position for position, branch in enumerate(node.branches)}
    branches = []
    for branch in node.branches:
        name = out.fresh(branch.name)
        with out.function(name, (), suspends=True):
            emit_steps(branch.steps, out)
        branches.append(f"({name}, {[positions[earlier] for earlier in branch.after]})")
    out.line(f"await {out.name_for(run_fork)}([{', '.join(branches)}])")
