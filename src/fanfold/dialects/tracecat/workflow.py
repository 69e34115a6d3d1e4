"""Lowers a whole workflow: it checks the input, runs the graph of actions, and puts the result in BODY."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fanfold.base.diagnostics import Diagnostics
from fanfold.base.traits import random
from fanfold.dialects.tracecat import records
from fanfold.dialects.tracecat.contexts import ENV
from fanfold.dialects.tracecat.documents import TracecatWorkflow
from fanfold.dialects.tracecat.error_handlers import ErrorHandler
from fanfold.dialects.tracecat.graph import Edge, Graph
from fanfold.dialects.tracecat.library import Library
from fanfold.dialects.tracecat.regions import Regions
from fanfold.functions.randomness import uuid4
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.build import NULL, TRUE, call
from fanfold.plan.flow import StepInfo
from fanfold.plan.nodes import BODY, Cond, Const, Deadline, DictOf, Expr, Set, Slot, Steps
from fanfold.plan.walk import rebuild, slots_read


def lower_workflow(
    workflow: TracecatWorkflow, library: Library, name: str, environment: str | None, timeout: Expr | None = None
) -> Steps:
    """`timeout` gives the seconds that whoever starts a run allows it, beside the workflow's own limit."""
    outer = library.workflow_name
    library.workflow_name = str(workflow.written.get("title") or os.path.abspath(workflow.span().source.name))
    try:
        return _lower_workflow(workflow, library, name, environment or workflow.config.environment, timeout)
    finally:
        library.workflow_name = outer


def _lower_workflow(
    workflow: TracecatWorkflow, library: Library, name: str, environment: str, timeout: Expr | None
) -> Steps:
    with Diagnostics() as diagnostics:
        with diagnostics.collect():
            opening = _input_check(workflow)
        with diagnostics.collect():
            handler = _error_handler(workflow, library, name, environment)
        graph = Graph(workflow.actions)
        regions = Regions(graph, library, environment)
        with diagnostics.collect():
            steps = regions.lower()
        result = _last_records(graph, regions) if workflow.returns is None else _returned(workflow, regions)
    timed = partial(_timed, workflow, timeout)
    steps = (*opening, *timed(steps), Set(BODY, result))
    if handler is not None:
        steps = handler.around(steps, timed)
    read = slots_read(steps)
    if ENV in read:
        steps = (Set(ENV, call(_describe_run, Const(str(environment)), Const(library.trigger_type))), *steps)
    return tuple(_without_unread(step, read) for step in steps)


def _timed(workflow: TracecatWorkflow, timeout: Expr | None, steps: Steps) -> Steps:
    if workflow.config.timeout:
        steps = (Deadline(Const(workflow.config.timeout), steps, workflow.config.span("timeout")),)
    return steps if timeout is None else (Deadline(timeout, steps, workflow.span("triggers")),)


def _error_handler(workflow: TracecatWorkflow, library: Library, name: str, environment: str) -> ErrorHandler | None:
    if not workflow.error_handler:
        return None
    routine, handler = library.error_handler(workflow, environment)
    refs = [str(action.ref) for action in workflow.actions]
    return ErrorHandler(routine, handler, workflow.span("error_handler"), name, str(workflow.title), refs)


def outline_of(workflow: TracecatWorkflow) -> tuple[StepInfo, ...]:
    graph = Graph(workflow.actions)
    infos = []
    for action in graph.order:
        region = graph.regions[action.ref]
        parent = region.outer.opener if region.opener is action and region.outer else region.opener
        after = tuple(dict.fromkeys(edge.source for edge in graph.edges[action.ref]))
        after_successes = {edge.source for edge in graph.edges[action.ref] if not edge.on_error}
        after_errors = tuple(source for source in after if source not in after_successes)
        outer = str(parent.ref) if parent else None
        infos.append(
            StepInfo(str(action.ref), str(action.action), action.span(), outer, after, after_errors=after_errors)
        )
    return tuple(infos)


def _input_check(workflow: TracecatWorkflow) -> Steps:
    if not workflow.entrypoint.expects:
        return ()
    from fanfold.dialects.tracecat.expects import Expects

    expects, span = Expects(workflow.entrypoint.expects), workflow.entrypoint.span("expects")
    return (Set(BODY, call(Expects.checked, Const(expects), Slot(BODY), span=span)),)


def _returned(workflow: TracecatWorkflow, regions: Regions) -> Expr:
    contexts = regions.contexts(None)
    return contexts.masked(contexts.templates.value(workflow.returns))


def _last_records(graph: Graph, regions: Regions) -> Expr:
    """The record of each action in the root scope that ran and that nothing depends on."""
    followed = {edge.source for edge in graph.followed}
    entries: list[tuple[Expr | None, Expr]] = []
    for ref in graph.actions:
        if ref not in followed and graph.regions[ref] is graph.root:
            record = DictOf(tuple((Const(field), records.read_action(ref, field)) for field in ("result", "error")))
            entry, ran = (Const(str(ref)), record), regions.live(Edge(ref))
            entries.append(entry if ran is TRUE else (None, Cond(ran, DictOf((entry,)), Const({}))))
    return DictOf(tuple(entries))


def _without_unread(node: Any, read: set[str]) -> Any:
    """Every action notes how it ended, in flags that mostly nothing reads. Results stay, for the journal."""
    if isinstance(node, Set) and isinstance(node.value, Const) and node.slot not in read and node.slot != BODY:
        return node if (node.slot or "").endswith(records.result_slot("")) else Set(None, NULL)
    return rebuild(node, lambda inner: _without_unread(inner, read))


@random
def _describe_run(environment: str, trigger_type: str) -> dict[str, Any]:
    run = {"start_time": to_plain(datetime.now(UTC)), "execution_id": uuid4(), "run_id": uuid4()}
    return {"environment": environment, "variables": {}, "workflow": run | {"trigger_type": trigger_type}}
