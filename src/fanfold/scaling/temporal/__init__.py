"""Runs a flow on the workers of a Temporal task queue. `temporalio` and `fsspec` are imported only when one is.

The client copies the input into a store, in pieces, and starts a workflow. Workers run chunks of those pieces and
leave a part for each in the store. The client takes the parts in order, through the same outlet and journal as a
local run. Temporal sees only numbers: which pieces are to run, and how many items have ended.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from fanfold.base.errors import UsageError
from fanfold.scaling.temporal.cluster import Cluster

if TYPE_CHECKING:
    from fanfold.jobs.job import Job
    from fanfold.jobs.request import Request
    from fanfold.journal.state import RunState

__all__ = ["KEY", "Cluster", "as_it_stands", "resume", "serve", "start"]

KEY = "temporal"
"""Of what such a run keeps in `RunState.extra`."""


def _require_extra() -> None:
    if not all(map(find_spec, ("temporalio", "fsspec"))):
        raise UsageError("this needs the extra `temporal`: pip install 'fanfold[temporal]'")


def start(request: Request, cluster: Cluster, *, journal: bool = True) -> Job:
    _require_extra()
    if not journal:
        raise UsageError("a run on Temporal outlives its client, so it needs the journal; leave out --no-journal")
    from fanfold.scaling.temporal import client

    return client.start(request, cluster)


def resume(path: str, flow: str | None = None) -> Job:
    """Joins the run if it is still going, and starts it again where it stopped if not."""
    _require_extra()
    if flow is not None:
        raise UsageError("a run on Temporal keeps its flow; resume it without --flow, then retry its failures with it")
    from fanfold.scaling.temporal import client

    return client.resume(path)


def as_it_stands(state: RunState) -> RunState:
    """The state of a run that has no client, with what its workers have done since."""
    _require_extra()
    from fanfold.scaling.temporal import remote

    return remote.as_it_stands(state)


def serve(cluster: Cluster, *, secrets_file: str | None = None) -> None:
    """Works until SIGINT or SIGTERM."""
    _require_extra()
    from fanfold.scaling.temporal import worker

    worker.serve(cluster, secrets_file)
