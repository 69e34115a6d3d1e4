"""Runs a workflow's `error_handler` when the workflow fails. The workflow then fails all the same."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.dialects.tracecat import records
from fanfold.dialects.tracecat.contexts import ENV
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import Const, Invoke, Raise, Set, Slot, Steps, Try
from fanfold.runtime.log import log


class ErrorHandler(Struct, frozen=True):
    routine: str
    name: str
    span: Span
    workflow: str
    """The id, alias or file name of the workflow whose failures it handles."""
    title: str
    refs: Collection[str]
    """Those of that workflow's actions."""

    def around(self, steps: Steps, timed: Callable[[Steps], Steps]) -> Steps:
        """`timed` gives steps the time limit of the workflow."""
        error, own_error = temporary("error"), temporary("error")
        trigger = call(_trigger, Const(self), Slot(error), Slot(ENV))
        run = timed((Set(None, Invoke(self.routine, (trigger,), "error_handler", self.span)),))
        logged = Set(None, call(_log_failure, Const(self.name), Slot(own_error)))
        return (
            Try(
                steps,
                error,
                (Try(run, own_error, (logged,), boundary=True, handles=True), Raise(Slot(error))),
                boundary=True,
            ),
        )


def _trigger(handler: ErrorHandler, error: ItemError, environment: dict[str, Any]) -> dict[str, Any]:
    run = environment["workflow"]
    return {
        "message": str(error),
        "errors": [records.root_error_object(error)] if error.step in handler.refs else None,
        "orig_wf_title": handler.title,
        "trigger_type": run["trigger_type"],
        "orig_wf_id": handler.workflow,
        "handler_wf_id": handler.name,
        "orig_wf_exec_id": run["execution_id"],
        "orig_wf_exec_url": None,
    }


def _log_failure(name: str, error: ItemError) -> None:
    log("error", f"the error handler `{name}` failed too{f' in `{error.step}`' if error.step else ''}: {error}")
