"""The job that the client runs: it sends the input, and takes the workers' parts to the output and the journal."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted
from fanfold.jobs.preparing import PreparedJob
from fanfold.jobs.recorded import RecordedJob
from fanfold.jobs.request import Request
from fanfold.jobs.retrying import RetryJob
from fanfold.jobs.summary import Summary
from fanfold.journal.recorder import JournalRecorder
from fanfold.runtime.committer import Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import log
from fanfold.runtime.ports import Progress
from fanfold.runtime.session import RunOptions
from fanfold.runtime.tally import Counts, Tally
from fanfold.scaling.temporal.messages import Order, workflow_id
from fanfold.scaling.temporal.pieces import CONTEXTS, INPUT, MANIFEST, Manifest, Part
from fanfold.scaling.temporal.remains import unpack
from fanfold.scaling.temporal.remote import Kept, Remote, Sight, connect
from fanfold.scaling.temporal.store import Store
from fanfold.scaling.temporal.upload import Upload

_POLL_SECONDS = 0.05
_LOOK_SECONDS = 0.5


class TemporalJob(RecordedJob):
    retries = False

    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder, kept: Kept) -> None:
        kept.put_in(recorder.state)
        super().__init__(prepared, recorder)
        self.kept, self.needs_loop = kept, True
        self.name = recorder.state.id
        """In Temporal and in the store."""
        self.tally = self.session.tally = Tally(RunOptions())  # The workflow judges failures, with or without a client.

    @cached_property
    def store(self) -> Store:
        return Store(self.kept.cluster.store or "", self.name)

    async def _run(self, engine_type: type[Driver]) -> None:
        collector: Any = partial(_Collector, self)
        await super()._run(collector)

    async def submit(self, collector: Driver, remote: Remote) -> None:
        """Sees to it that the workflow is running, unless it has finished."""
        state = self.recorder.state
        if not self.kept.stored:
            await self._send_input(collector)
            self.kept.stored, state.unresumable = True, None
            self._commit_kept()
        if not (await remote.look()).finished:
            await remote.start(self._order())
            log("info", f"run {state.id} is on Temporal, and goes on if this command ends")

    def _commit_kept(self) -> None:
        self.kept.put_in(self.recorder.state)
        self.recorder.commit(durable=True)

    def _order(self) -> Order:
        options, folder = self.session.options, self.store.url if self.store.is_local else None
        return Order(self.name, folder, options.max_failures, options.max_failed_share)

    async def _send_input(self, collector: Driver) -> None:
        manifest = Manifest(
            release=version("fanfold"),
            request=_for_workers(self.prepared.request, self.retries),
            text=self.prepared.source.text,
            variables=self.prepared.environment.for_workers(),
            entry=collector.program.name,
            concurrency=collector.program.concurrency,
            bodies_only=collector.committer.bodies_only,
            seed=self.recorder.seed,
            lanes=self.kept.cluster.chunks or 1,
            retries=self.retries,
        )
        self.store.create()
        await Upload(self.prepared, self.session, collector.streamed_paths, self.store, manifest).run()

    def _conclude(self, summary: Summary) -> Summary:
        summary = super()._conclude(summary)
        if summary.reason is None:
            _delete(self.store)
        elif isinstance(summary.reason, Interrupted) and self.kept.stored and not self.retries:
            log("info", f"the workers carry on; to stop them: temporal workflow cancel -w {workflow_id(self.name)}")
        return summary


class TemporalRetry(TemporalJob, RetryJob):
    """It ends with its client: the journal says which items are left, and the next retry starts from that."""

    retries = True

    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder) -> None:
        super().__init__(prepared, recorder, Kept.of(recorder.state))
        self.name += os.urandom(4).hex()

    async def submit(self, collector: Driver, remote: Remote) -> None:
        await self._drop_unfinished()
        self.kept.retry = self.name
        self._commit_kept()
        await self._send_input(collector)
        self.store.put(CONTEXTS, dict(self.recorder.database.rows("SELECT id, slots FROM contexts")))
        await remote.start(self._order())

    async def _run(self, engine_type: type[Driver]) -> None:
        try:
            await super()._run(engine_type)
        finally:
            with suppress(Abort):
                await self._drop_unfinished()

    async def _drop_unfinished(self) -> None:
        cluster, name = self.kept.cluster, self.kept.retry
        if name is not None:
            await Remote(await connect(cluster), cluster, name).cancel()
            _delete(Store(cluster.store or "", name))
            self.kept.retry = None
            self.kept.put_in(self.recorder.state)


def _delete(store: Store) -> None:
    try:
        store.delete()
    except Abort as abort:
        log("warning", f"the run's data is left behind: {abort}")


class _Collector(Driver):
    """Its results come from the store. A checkpoint is a piece, and how many of that piece's earlier parts."""

    def __init__(self, job: TemporalJob, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._job, self._store = job, job.store
        self._sight, self._looked = Sight(running=True), 0.0

    async def run(self) -> None:
        cluster = self._job.kept.cluster
        self._remote = Remote(await connect(cluster), cluster, self._job.name)
        await self._job.submit(self, self._remote)
        manifest: Manifest = self._store.get(MANIFEST)
        self.tally.unsettled = manifest.records - self._resumed.position
        self.tally.open_splits[self] = self._not_yet_taken
        await self._collect(manifest.pieces)
        await self.drain()
        del self.tally.open_splits[self]
        await self._await_end()

    async def _collect(self, pieces: int) -> None:
        position, taken = self._resumed.position, self._resumed.children
        for piece in range(self._resumed.cursor or 0, pieces):
            part = await self._part(f"{INPUT}/{piece}")
            for number, key in enumerate(part.earlier[taken:], taken + 1):
                await self._release(await self._part(key), Progress(piece, position, position, number))
            position, taken = position + part.records, 0
            await self._release(part, Progress(piece + 1, position, position))

    async def _release(self, part: Part, progress: Progress) -> None:
        task = unpack(part.remains, self.session, self._job.prepared.plan.bodies)
        await self.committer.release(Finished(task, part.records, progress))

    async def _part(self, key: str) -> Part:
        while True:
            await self._keep_up()
            if (part := self._store.find(f"{key}.part")) is not None:
                assert isinstance(part, Part)
                return part
            await self.drain()
            if not self._sight.running:
                raise Abort(self._sight.reason or f"the workers have finished, but {key} is not in the store")
            await self.session.sleep(_POLL_SECONDS)

    async def _keep_up(self) -> None:
        await asyncio.sleep(0)
        if self.session.stopping:
            raise Interrupted
        if self._sight.running and self.session.clock.now() - self._looked > _LOOK_SECONDS:
            self._sight, self._looked = await self._remote.look(), self.session.clock.now()
            self._job.recorder.commit()

    async def _await_end(self) -> None:
        while (sight := await self._remote.look()).running:
            await self.session.sleep(_POLL_SECONDS)
        if sight.reason is not None:
            raise Abort(sight.reason)

    def _not_yet_taken(self) -> Counts:
        """What the workers have done beyond what is settled here. The tally takes this for one open record."""
        ahead, settled = self._sight.counts, self.tally.counts
        if ahead is None or ahead.read - ahead.pending < settled.read - settled.pending:
            pending = 0 if ahead is None else max(ahead.read - settled.read - self.tally.unsettled, -1)
            return Counts(pending=pending + 1)
        ended = (max(0, there - here) for there, here in zip(_ended(ahead), _ended(settled), strict=True))
        return Counts(*ended, ahead.pending - settled.pending - self.tally.unsettled + 1)  # type: ignore[call-arg]


def _ended(counts: Counts) -> tuple[int, int, int]:
    return counts.succeeded, counts.failed, counts.dropped


def _for_workers(request: Request, retries: bool) -> Request:
    """They need to know only whether the input and output were replaced."""
    return replace(
        request,
        flow=os.path.abspath(request.flow),
        input="-" if request.replaces_input or retries else None,
        data=None,
        output=request.output and "-",
        action_folders=tuple(map(os.path.abspath, request.action_folders)),
        plugin_files=tuple(map(os.path.abspath, request.plugin_files)),
        secrets_file=request.secrets_file and os.path.abspath(request.secrets_file),
        variables_file=request.variables_file and os.path.abspath(request.variables_file),
    )
