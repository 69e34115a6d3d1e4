"""Runs a flow on the workers of a Temporal task queue. `temporalio` and `fsspec` are imported only when one is.

The client copies the input into a store, in pieces, and starts a workflow. Workers run chunks of those pieces and
leave a part for each in the store. The client takes the parts in order, through the same committer and journal as a
local run. Temporal sees only numbers: which pieces are to run, and how many items have ended.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from fanfold.base.errors import Abort, UsageError
from fanfold.scaling.temporal.cluster import KEY, Cluster

if TYPE_CHECKING:
    from fanfold.jobs.job import Job
    from fanfold.jobs.request import Request
    from fanfold.jobs.retrying import RetryOptions
    from fanfold.journal.state import RunState

__all__ = [
    "KEY",
    "Cluster",
    "as_it_stands",
    "journal_so_far",
    "let_go",
    "refuse_token_budget",
    "resume",
    "retry",
    "serve",
    "start",
    "state_of",
]


def _require_extra() -> None:
    from importlib.util import find_spec

    if not all(map(find_spec, ("temporalio", "fsspec"))):
        from fanfold.connectors.extras import needs_extra

        raise UsageError(f"this {needs_extra('temporal')}")


def state_of(path: str) -> RunState | None:
    """Of the run in that journal, if it can be read and is one on Temporal."""
    from fanfold.journal.database import Database

    with suppress(Abort, UsageError), Database(path) as database:
        state = database.read_state()
        return state if KEY in state.extra else None
    return None


def refuse_token_budget(budget: int | None) -> None:
    if budget is not None:
        reason = "its workers share no count, and a chunk that is taken over asks again"
        raise UsageError(f"--token-budget cannot hold on Temporal: {reason}; run without --temporal, or with no budget")


def start(request: Request, cluster: Cluster, *, journal: bool = True) -> Job:
    refuse_token_budget(request.options.token_budget)
    _require_extra()
    if not journal:
        raise UsageError("a run on Temporal outlives its client, so it needs the journal; leave out --no-journal")
    from fanfold.scaling.temporal import starting

    return starting.start(request, cluster)


def resume(path: str, flow: str | None = None) -> Job:
    """Joins the run if it is still going, and starts it again where it stopped if not."""
    _require_extra()
    if flow is not None:
        raise UsageError("a run on Temporal keeps its flow; resume it without --flow, then retry its failures with it")
    from fanfold.scaling.temporal import starting

    return starting.resume(path)


def retry(path: str, options: RetryOptions) -> Job:
    _require_extra()
    from fanfold.scaling.temporal import starting

    return starting.retry(path, options)


def as_it_stands(state: RunState) -> RunState:
    """The state of a run that has no client, with what its workers have done since."""
    _require_extra()
    from fanfold.scaling.temporal import unattended

    return unattended.as_it_stands(state)


@contextmanager
def journal_so_far(path: str) -> Iterator[str]:
    """The journal, or a copy of it that also has the failures that no client has taken from the store yet."""
    state = state_of(path)
    if state is None or state.complete:
        yield path
        return
    _require_extra()
    from fanfold.scaling.temporal import unattended

    with unattended.journal_so_far(path) as copy:
        yield copy


def let_go(path: str) -> bool:
    """Deletes what the run has in a store, before its journal is. False if its workers are still at it."""
    state = state_of(path)
    if state is None or state.complete:
        return True
    _require_extra()
    from fanfold.scaling.temporal import unattended

    return unattended.let_go(state)


def serve(cluster: Cluster, *, secrets_file: str | None = None) -> None:
    """Works until SIGINT or SIGTERM."""
    _require_extra()
    from fanfold.scaling.temporal import worker

    worker.serve(cluster, secrets_file)
