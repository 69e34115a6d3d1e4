"""Starts, resumes or retries a run on Temporal, once it is certain that the workers can have it."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from fanfold.background import wait_for
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import Abort, UsageError
from fanfold.base.secrets import is_secret_name
from fanfold.base.sources import read_source
from fanfold.base.spans import SourceText
from fanfold.connectors.files import ValuesSource
from fanfold.jobs import retrying
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import PreparedJob, check_files, log_warnings, prepare
from fanfold.jobs.recorded import begin, manifest_of, request_of
from fanfold.jobs.request import Request
from fanfold.jobs.resuming import carry_on, check_resumable, reopened
from fanfold.journal import folder
from fanfold.journal.recorder import JournalRecorder
from fanfold.runtime.log import log
from fanfold.runtime.metrics import registry
from fanfold.scaling.temporal.client import TemporalJob, TemporalRetry
from fanfold.scaling.temporal.cluster import Cluster
from fanfold.scaling.temporal.distribution import check_distributable
from fanfold.scaling.temporal.pieces import MANIFEST
from fanfold.scaling.temporal.remote import TemporalState, count_workers
from fanfold.scaling.temporal.store import Store, default_url

_FEWEST_LANES = 4
_LANES_FOR_A_WORKER = 2


def start(request: Request, cluster: Cluster) -> TemporalJob:
    prepared = _prepare(request, read_source(request.flow), {})
    _check(prepared)
    log_warnings(prepared)
    url, workers = Store(cluster.store or default_url(), "").url, wait_for(count_workers(cluster))
    if not workers:
        log("warning", f"no worker is on the task queue `{cluster.task_queue}` yet; start one with `fanfold worker`")
    cluster = replace(cluster, store=url, chunks=cluster.chunks or max(_FEWEST_LANES, _LANES_FOR_A_WORKER * workers))
    try:
        recorder = begin(prepared, folder.new_run_path())
    except OSError as error:
        raise Abort(f"{folder.why_unusable(error)}; set FANFOLD_HOME") from None
    job = TemporalJob(prepared, recorder, TemporalState(cluster))
    job.take_over()
    return job


def resume(path: str) -> TemporalJob:
    """Once the input is in the store, neither its file nor the flow's is needed."""
    with reopened(path) as (database, lock, state):
        kept, request = TemporalState.of(state), request_of(database, state)
        variables = manifest_of(database).variables
        if kept.stored:
            text = Store(kept.cluster.store or "", state.id).get(MANIFEST).text
            prepared = _prepare(request, SourceText(state.flow, text), variables)
            prepared = replace(prepared, pipelines=[replace(prepared.pipelines[0], source=ValuesSource([]))])
        else:
            check_resumable(state)
            prepared = _prepare(request, read_source(state.flow), variables)
            _check(prepared)
        job = TemporalJob(prepared, JournalRecorder(database, lock, state, continues=True), kept)
        carry_on(job)
        return job


def retry(path: str, options: retrying.RetryOptions) -> Job:
    prepare, registry.serving = partial(retrying.retry, path, options), "never"
    try:
        return prepare(job_type=_retry_job)
    except FlowError as missing:
        return prepare(job_type=partial(_retry_job, missing=missing), environment_type=_WithoutSecrets)


def _retry_job(prepared: PreparedJob, recorder: JournalRecorder, missing: FlowError | None = None) -> TemporalRetry:
    if missing is not None and _reaches_a_service(prepared):
        raise missing
    if prepared.pipelines:
        _check(prepared)
    if not recorder.state.complete:
        hint = f"`fanfold runs resume {recorder.state.id}` takes the rest"
        log("warning", f"only the failures that a client has taken from the workers are run again; {hint}")
    return TemporalRetry(prepared, recorder)


class _WithoutSecrets(Environment):
    """Lets the client load a flow whose secrets only the workers have."""

    def __getitem__(self, name: str) -> str:
        if not is_secret_name(name) or name in os.environ:
            return super().__getitem__(name)
        return f"the-{name}-of-the-workers"


def _prepare(request: Request, source: SourceText, variables: dict[str, str | None]) -> PreparedJob:
    registry.serving = "never"  # The components run on the workers, which must have the same plan.
    """The client runs no step, so it needs no secret unless it has to reach a service for the input or output."""
    try:
        return prepare(request, source, Environment(variables))
    except (FlowError, UsageError):
        with suppress(FlowError, UsageError):
            prepared = prepare(request, source, _WithoutSecrets(variables))
            if not _reaches_a_service(prepared):
                return prepared
        raise


def _reaches_a_service(prepared: PreparedJob) -> bool:
    return any(port and port.needs_loop for pipeline in prepared.pipelines for port in (pipeline.source, pipeline.sink))


def _check(prepared: PreparedJob) -> None:
    check_distributable(prepared)
    check_files(prepared)
