"""A run's workflow, as a client sees it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, TLSConfig, WorkflowExecutionDescription, WorkflowFailureError
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from fanfold.base.errors import Abort
from fanfold.base.secrets import keep_secret
from fanfold.journal.state import RunState
from fanfold.runtime.tally import Counts
from fanfold.scaling.temporal import messages
from fanfold.scaling.temporal.cluster import API_KEY_VARIABLE, KEY, Cluster
from fanfold.scaling.temporal.messages import STANDING, Report, RunOrder, RunProgress, workflow_id
from fanfold.scaling.temporal.workflows import TASK_TIMEOUT

_CONNECT_SECONDS = 20


class TemporalState(msgspec.Struct):
    """What the journal keeps of a run on Temporal."""

    cluster: Cluster
    stored: bool = False
    """All of its input is in the store."""
    retry: str | None = None
    """The name, in Temporal and in the store, of a retry that has not ended."""

    @classmethod
    def of(cls, state: RunState) -> TemporalState:
        kept = msgspec.convert(state.extra[KEY], cls)
        return replace(kept, cluster=replace(kept.cluster, api_key=os.environ.get(API_KEY_VARIABLE)))

    def put_in(self, state: RunState) -> None:
        state.extra[KEY] = msgspec.to_builtins(replace(self, cluster=replace(self.cluster, api_key=None)))


@contextmanager
def _reaching(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError, OSError) as error:
        cause = "it does not answer" if isinstance(error, TimeoutError) else error
        raise Abort(f"cannot use Temporal at {cluster.address}: {cause}") from None


async def connect(cluster: Cluster, seconds: float = _CONNECT_SECONDS) -> Client:
    keep_secret(cluster.api_key or "", API_KEY_VARIABLE)
    with _reaching(cluster):
        async with asyncio.timeout(seconds):
            client = await Client.connect(
                cluster.address,
                namespace=cluster.namespace,
                api_key=cluster.api_key,
                tls=_tls(cluster),
                data_converter=messages.CONVERTER,
            )
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=cluster.namespace))
    return client


def _tls(cluster: Cluster) -> TLSConfig | bool:
    paths = (cluster.tls_ca, cluster.tls_cert, cluster.tls_key)
    if not (any((*paths, cluster.api_key)) if cluster.tls is None else cluster.tls):
        return False
    authority, certificate, key = (None if path is None else Path(path).read_bytes() for path in paths)
    return TLSConfig(server_root_ca_cert=authority, client_cert=certificate, client_private_key=key)


async def count_workers(cluster: Cluster) -> int:
    """Those that have polled in the last few minutes."""
    client, queue = await connect(cluster), TaskQueue(name=cluster.task_queue)
    request = DescribeTaskQueueRequest(
        namespace=cluster.namespace, task_queue=queue, task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
    )
    with _reaching(cluster):
        return len((await client.workflow_service.describe_task_queue(request, retry=True)).pollers)


class WorkflowView(msgspec.Struct, frozen=True):
    running: bool
    counts: Counts | None = None
    reason: str | None = None
    """Why it stopped before its end."""

    @property
    def finished(self) -> bool:
        return not self.running and self.reason is None


class Remote:
    def __init__(self, client: Client, cluster: Cluster, run: str) -> None:
        self._client, self._cluster, self._run = client, cluster, run

    async def start(self, order: RunOrder) -> None:
        """Joins the workflow if it is running."""
        with _reaching(self._cluster):
            await self._client.start_workflow(
                messages.RUN,
                args=[order, 0, Report()],
                id=workflow_id(self._run),
                task_queue=self._cluster.task_queue,
                task_timeout=TASK_TIMEOUT,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )

    async def cancel(self) -> None:
        if (await self.look()).running:
            with _reaching(self._cluster):
                await self._client.get_workflow_handle(workflow_id(self._run)).cancel()

    async def look(self) -> WorkflowView:
        with _reaching(self._cluster):
            found = await self._describe(workflow_id(self._run))
            if found is None:
                return WorkflowView(False, reason="Temporal has no workflow for it")
            standing = await _standing(found)
            counts = await self._with_shards(standing) if standing else None
            if found.status in (Status.RUNNING, Status.CONTINUED_AS_NEW):
                return WorkflowView(True, counts)
            if found.status == Status.COMPLETED and standing is not None:
                return WorkflowView(False, counts, standing.reason)
            return WorkflowView(False, counts, await self._why_it_ended(found))

    async def _describe(self, name: str) -> WorkflowExecutionDescription | None:
        try:
            return await self._client.get_workflow_handle(name).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        return None

    async def _with_shards(self, standing: RunProgress) -> Counts:
        counts, names = standing.counts, [workflow_id(self._run, shard) for shard in range(standing.shards)]
        for found in filter(None, await asyncio.gather(*map(self._describe, names))):
            if (shard := await _standing(found)) and shard.stage == standing.stage:
                counts.add(shard.counts)
        return counts

    async def _why_it_ended(self, found: WorkflowExecutionDescription) -> str:
        ending = f"its workflow was {found.status.name.lower().replace('_', ' ') if found.status else 'ended'}"
        try:
            await self._client.get_workflow_handle(found.id, run_id=found.run_id).result()
        except WorkflowFailureError as failure:
            cause: BaseException = failure
            while cause.__cause__ is not None and not isinstance(cause, ApplicationError):
                cause = cause.__cause__
            return str(cause) if found.status == Status.FAILED else ending
        return ending


async def _standing(found: WorkflowExecutionDescription) -> RunProgress | None:
    standing: RunProgress | None = await found.memo_value(STANDING, None, type_hint=RunProgress)
    return standing
