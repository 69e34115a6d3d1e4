"""Wraps an action's steps in its delay, `for_each`, timeout, retries and `retry_until`."""

from __future__ import annotations

import time
from typing import Any

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics
from fanfold.base.errors import ItemError
from fanfold.dialects.tracecat import records
from fanfold.dialects.tracecat.actions.declaring import ActionSite, ForEach, Lowered
from fanfold.dialects.tracecat.contexts import WorkflowContexts, variable_slot
from fanfold.dialects.tracecat.documents import ActionStatement
from fanfold.dialects.tracecat.graph import EXECUTE
from fanfold.dialects.tracecat.hidden_results import hidden_result
from fanfold.dialects.tracecat.library import Library
from fanfold.languages.tracecat.operators import add
from fanfold.plan.build import NULL, TRUE, call, element, not_, temporary
from fanfold.plan.nodes import Const, Deadline, Effect, Loop, Set, Slot, Steps, Try, Wait
from fanfold.runtime.retries import Backoff, RetryPolicy, unless_permanent

_DEFAULT_TIMEOUT_SECONDS = 300
_BACKOFF = Backoff(1, longest=100)


def lower_action(action: ActionStatement, contexts: WorkflowContexts, library: Library) -> Lowered:
    """Steps that fill the action's record, or fail."""
    policy, for_each = action.retry_policy, _for_each(action, contexts)
    inner = replace(contexts, variables=for_each[1]) if for_each else contexts
    timeout = _DEFAULT_TIMEOUT_SECONDS if policy.timeout is None else policy.timeout or None
    site = ActionSite(action, inner, library, timeout)
    with Diagnostics() as diagnostics:
        with diagnostics.collect():
            until = None if policy.retry_until is None else contexts.templates.condition(policy.retry_until)
        work = library.lower(site, for_each and for_each[0])
    result = hidden_result(action, inner.masked(work.value))
    steps = (*_timed(work.steps, action, site), *records.set_record(action.ref, result))
    steps = (*delay(action), *_retried(steps, action))
    if until is not None:
        again = f"{action.ref}.again"
        steps = (Set(again, TRUE), Loop(Slot(again), (*steps, Set(again, not_(until)))))
    return Lowered(steps, NULL, work.afterwards)


def delay(action: ActionStatement) -> Steps:
    if action.wait_until is not None:
        return (Wait(call(_seconds_until, Const(action.wait_until))),)
    return (Wait(Const(action.start_delay)),) if action.start_delay else ()


def _seconds_until(moment: float) -> float:
    return moment - time.time()


def _for_each(action: ActionStatement, contexts: WorkflowContexts) -> tuple[ForEach, list[str]] | None:
    """With the names that it gives to `var`."""
    if action.for_each is None or action.for_each == []:
        return None
    written = [action.for_each] if isinstance(action.for_each, str) else action.for_each
    iterations = [contexts.templates.iteration(text) for text in written]
    names, span = [iteration.name for iteration in iterations], action.span("for_each")
    if len(iterations) == 1:
        return ForEach(action.ref, iterations[0].elements, variable_slot(names[0]), (), span, str(written)), names
    row, rows = f"{action.ref}.row", call(_zipped, *(iteration.elements for iteration in iterations))
    unpack = tuple(Set(variable_slot(name), element(Slot(row), column)) for column, name in enumerate(names))
    return ForEach(action.ref, rows, row, unpack, span, str(written)), names


def _zipped(*columns: list[Any]) -> list[list[Any]]:
    return [list(row) for row in zip(*columns, strict=False)]


def _timed(steps: Steps, action: ActionStatement, site: ActionSite) -> Steps:
    """A lone call keeps its own time, which leaves out its wait for the service. Anything longer gets a deadline.

    Work that grows with the input (a `for_each`, a child workflow) gets one only if the flow asks for it.
    """
    if action.for_each or action.action == EXECUTE:
        needed = bool(action.retry_policy.timeout)
    else:
        needed = sum(isinstance(node, Effect | Loop) for node in site.library.reached(steps)) > 1
    return (Deadline(Const(site.timeout), steps, site.span),) if needed and site.timeout else steps


def _retried(steps: Steps, action: ActionStatement) -> Steps:
    most = action.retry_policy.max_attempts
    if most == 1:
        return steps
    policy = RetryPolicy(retries=most - 1 if most else None, backoff=_BACKOFF, on=unless_permanent)
    attempt, error = f"{action.ref}.attempt", temporary("error")
    back_off = (
        Wait(call(_pause_after, Slot(error), Slot(attempt), Const(policy)), backoff=True),
        Set(attempt, call(add, Slot(attempt), Const(1))),
    )
    return Set(attempt, Const(1)), Loop(Slot(attempt), (Try((*steps, Set(attempt, NULL)), error, back_off),))


def _pause_after(error: ItemError, attempt: int, policy: RetryPolicy) -> float:
    """Raises the error if there is to be no other attempt."""
    for each in (error, *error.siblings):
        each.attempts = attempt
    if (wait := policy.wait_after(error, attempt)) is None:
        raise error
    return wait
