"""The job that the client runs: it sends the input, and takes the workers' parts to the output and the journal."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted
from fanfold.jobs.preparing import PreparedJob
from fanfold.jobs.recorded import RecordedJob
from fanfold.jobs.request import Request
from fanfold.jobs.retrying import RetryJob
from fanfold.jobs.summary import Summary
from fanfold.journal.call_groups import CallGroup
from fanfold.journal.recorder import JournalRecorder
from fanfold.runtime.committer import Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import log
from fanfold.runtime.ports import Combined, Feed, Source
from fanfold.runtime.recorder import Progress
from fanfold.runtime.tally import NO_LIMIT, Counts, FailureLimit
from fanfold.scaling.temporal.messages import RunOrder, workflow_id
from fanfold.scaling.temporal.packing import unpack
from fanfold.scaling.temporal.pieces import (
    CONTEXTS,
    EARLIER_CALLS,
    HAS_WRITES,
    INPUT,
    MANIFEST,
    TOKENS,
    PieceResult,
    StoredJob,
)
from fanfold.scaling.temporal.remote import Remote, TemporalState, WorkflowView, connect
from fanfold.scaling.temporal.store import Store
from fanfold.scaling.temporal.upload import Upload

_POLL_SECONDS = 0.05
_LOOK_SECONDS = 0.5


class TemporalJob(RecordedJob):
    retries = False

    def __init__(self, prepared: PreparedJob, recorder: JournalRecorder, kept: TemporalState) -> None:
        kept.put_in(recorder.state)
        super().__init__(prepared, recorder)
        self.kept, self.needs_loop = kept, True
        self.name = recorder.state.id
        """In Temporal and in the store."""
        recorder.replayable = True  # Whatever the input was, the store gives it again.

    def _failure_limit(self) -> FailureLimit:
        """The workflow judges failures, with or without a client."""
        return NO_LIMIT

    @cached_property
    def store(self) -> Store:
        return Store(self.kept.cluster.store or "", self.name)

    async def _drive(self) -> None:
        self.pipelines = [replace(each, source=_Collector(self, each.source)) for each in self.pipelines]
        await super()._drive()
        for key in self.store.keys_in(TOKENS):
            self.session.tokens.add(self.store.get(key))
        if self.pipelines and self.recorder.database.value("SELECT 1 FROM units"):
            self._keep_calls()

    def _keep_calls(self) -> None:
        """A retry answers from them, and the store is about to be deleted."""
        for key in self.store.keys_ending(HAS_WRITES):
            self.recorder.store_group(CallGroup("", 0, (0, 0), True, self.store.read(key) or b""), kept=True)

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

    def _order(self) -> RunOrder:
        limit = NO_LIMIT if self.retries else super()._failure_limit()
        return RunOrder(self.name, self.store.url if self.store.is_local else None, limit.count, limit.share)

    async def _send_input(self, collector: Driver) -> None:
        manifest = StoredJob(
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
            replay=self.recorder.replay,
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
        super().__init__(prepared, recorder, TemporalState.of(recorder.state))
        self.name += os.urandom(4).hex()

    async def submit(self, collector: Driver, remote: Remote) -> None:
        await self._drop_unfinished()
        self.kept.retry = self.name
        self._commit_kept()
        await self._send_input(collector)
        self.store.put(CONTEXTS, dict(self.recorder.database.rows("SELECT id, slots FROM contexts")))
        earlier = self.recorder.database.rows("SELECT calls FROM call_groups ORDER BY id")
        self.store.put(EARLIER_CALLS, [calls for (calls,) in earlier])
        await remote.start(self._order())

    async def _run(self) -> None:
        try:
            await super()._run()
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


class _Collector(Combined):
    """A source of results from the store. Its cursor is a piece, and how many of that piece's earlier parts."""

    def __init__(self, job: TemporalJob, source: Source) -> None:
        super().__init__(source)
        self._job, self._store, self.session, self.tally = job, job.store, job.session, job.tally
        self._sight, self._looked = WorkflowView(running=True), 0.0
        self._shown = Counts()

    async def run(self, feed: Feed, cursor: Any) -> None:
        assert isinstance(feed, Driver)
        cluster, self._driver = self._job.kept.cluster, feed
        self._remote = Remote(await connect(cluster), cluster, self._job.name)
        await self._job.submit(feed, self._remote)
        manifest: StoredJob = self._store.get(MANIFEST)
        self.tally.open_records = manifest.records - feed.resumed.position
        await self._collect(manifest.pieces)
        await feed.drain()
        self._show(None)
        await self._await_end()

    async def _collect(self, pieces: int) -> None:
        position, taken = self._driver.resumed.position, self._driver.resumed.children
        for piece in range(self._driver.resumed.cursor or 0, pieces):
            part = await self._part(f"{INPUT}/{piece}")
            for number, key in enumerate(part.earlier[taken:], taken + 1):
                await self._release(await self._part(key), Progress(piece, position, position, number))
            position, taken = position + part.records, 0
            await self._release(part, Progress(piece + 1, position, position))

    async def _release(self, part: PieceResult, progress: Progress) -> None:
        block = unpack(part.packed, self.session, self._job.prepared.plan.bodies)
        self._driver.committer.begin()
        await self._driver.committer.release(Finished(block, part.records, progress))
        self._show(self._sight.counts)

    async def _part(self, key: str) -> PieceResult:
        while True:
            await self._keep_up()
            if (part := self._store.find(f"{key}.part")) is not None:
                assert isinstance(part, PieceResult)
                return part
            await self._driver.drain()
            if not self._sight.running:
                raise Abort(self._sight.reason or f"the workers have finished, but {key} is not in the store")
            await self.session.sleep(_POLL_SECONDS)

    async def _keep_up(self) -> None:
        await asyncio.sleep(0)
        if self.session.stopping:
            raise Interrupted
        if self._sight.running and self.session.clock.now() - self._looked > _LOOK_SECONDS:
            self._sight, self._looked = await self._remote.look(), self.session.clock.now()
            self._show(self._sight.counts)
            self._job.recorder.commit()

    async def _await_end(self) -> None:
        while (sight := await self._remote.look()).running:
            await self.session.sleep(_POLL_SECONDS)
        if sight.reason is not None:
            raise Abort(sight.reason)

    def _show(self, ahead: Counts | None) -> None:
        """Shows what the workers have done beyond what is committed here."""
        self.tally.live.add(self._shown, -1)
        self._shown, here = Counts(), self.tally.current()
        if ahead is not None and ahead.read - ahead.pending >= here.read - here.pending:
            ended = (max(0, there - own) for there, own in zip(_ended(ahead), _ended(here), strict=True))
            self._shown = Counts(*ended, ahead.pending - here.pending)  # type: ignore[call-arg]
        elif ahead is not None:
            self._shown = Counts(pending=max(ahead.read - here.read, -1))
        self.tally.live.add(self._shown)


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
        resource_files=tuple(map(os.path.abspath, request.resource_files)),
        template_files=tuple(map(os.path.abspath, request.template_files)),
        secrets_file=request.secrets_file and os.path.abspath(request.secrets_file),
        variables_file=request.variables_file and os.path.abspath(request.variables_file),
    )
