"""The job that the client runs: it sends the input, and takes the workers' parts to the output and the journal."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.background import wait_for
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import Abort, Interrupted, UsageError
from fanfold.base.secrets import is_secret_name, mask
from fanfold.base.sources import read_source
from fanfold.base.spans import Source
from fanfold.connectors.files import ValuesSource
from fanfold.jobs.environment import Environment
from fanfold.jobs.recorded import RecordedJob, begin, cut_back_outputs, reopened
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.jobs.wiring import Wired, check_files, wire
from fanfold.journal import folder
from fanfold.journal.recorder import JournalRecorder
from fanfold.runtime.engine import Engine
from fanfold.runtime.log import log
from fanfold.runtime.outlet import Finished
from fanfold.runtime.ports import Progress
from fanfold.runtime.session import RunOptions
from fanfold.runtime.tally import Counts, Tally
from fanfold.scaling.temporal.cluster import Cluster
from fanfold.scaling.temporal.messages import Order, workflow_id
from fanfold.scaling.temporal.pieces import INPUT, MANIFEST, Manifest, Part
from fanfold.scaling.temporal.remains import unpack
from fanfold.scaling.temporal.remote import Kept, Remote, Sight, connect, count_workers
from fanfold.scaling.temporal.spreads import check_distributable
from fanfold.scaling.temporal.store import Store, default_url
from fanfold.scaling.temporal.upload import Upload

_FEWEST_LANES = 4
_LANES_FOR_A_WORKER = 2
_POLL_SECONDS = 0.05
_LOOK_SECONDS = 0.5


def start(request: Request, cluster: Cluster) -> TemporalJob:
    wired = _wire(request, read_source(request.flow), {})
    check_distributable(wired)
    check_files(wired)
    _check_no_secret_in(wired.source)
    for warning in wired.plan.warnings:
        log("warning", warning)
    url, workers = Store(cluster.store or default_url(), "").url, wait_for(count_workers(cluster))
    if not workers:
        log("warning", f"no worker is on the task queue `{cluster.task_queue}` yet; start one with `fanfold worker`")
    cluster = replace(cluster, store=url, chunks=cluster.chunks or max(_FEWEST_LANES, _LANES_FOR_A_WORKER * workers))
    try:
        job = begin(wired, folder.new_run_path())
    except OSError as error:
        raise Abort(f"cannot keep a journal in {folder.home()}: {error.strerror}; set FANFOLD_HOME") from None
    assert isinstance(job, RecordedJob)
    return TemporalJob(wired, job.recorder, Kept(cluster))


def resume(path: str) -> TemporalJob:
    """Once the input is in the store, neither its file nor the flow's is needed."""
    with reopened(path) as (database, lock, state):
        kept, request = Kept.of(state), msgspec.convert(state.request, Request)
        if kept.stored:
            text = Store(kept.cluster.store or "", state.id).get(MANIFEST).text
            wired = _wire(request, Source(state.flow, text), state.environment)
            wired = replace(wired, lines=[replace(wired.lines[0], source=ValuesSource([]))])
        elif state.unresumable is not None:
            raise UsageError(f"run {state.id} cannot be resumed: {state.unresumable}")
        else:
            wired = _wire(request, read_source(state.flow), state.environment)
            check_distributable(wired)
            check_files(wired)
            _check_no_secret_in(wired.source)
        cut_back_outputs(wired, state, path)
        job = TemporalJob(wired, JournalRecorder(database, lock, state, continues=True), kept)
        job.tally.continue_from(replace(state.settled), 0)
        return job


class _WithoutSecrets(Environment):
    def __getitem__(self, name: str) -> str:
        return "known-to-the-workers" if is_secret_name(name) and name not in os.environ else super().__getitem__(name)


def _wire(request: Request, source: Source, variables: dict[str, str]) -> Wired:
    """The client runs no step, so it needs no secret unless it has to reach a service for the input or output."""
    try:
        return wire(request, source, Environment(variables))
    except (FlowError, UsageError):
        with suppress(FlowError, UsageError):
            wired = wire(request, source, _WithoutSecrets(variables))
            if not any(port and port.needs_loop for line in wired.lines for port in (line.source, line.sink)):
                return wired
        raise


def _check_no_secret_in(source: Source) -> None:
    for number, line in enumerate(source.text.splitlines(), 1):
        if mask(line) != line:
            cure = "read it from a variable, and set that on the workers"
            raise UsageError(f"{source.name}:{number} holds a secret, which may not enter the store; {cure}")


class TemporalJob(RecordedJob):
    def __init__(self, wired: Wired, recorder: JournalRecorder, kept: Kept) -> None:
        kept.put_in(recorder.state)
        super().__init__(wired, recorder)
        self.kept, self.needs_loop = kept, True
        self.store = Store(kept.cluster.store or "", recorder.state.id)
        self.tally = self.session.tally = Tally(RunOptions())  # The workflow judges failures, with or without a client.

    async def _run(self, engine_type: type[Engine]) -> None:
        collector: Any = partial(_Collector, self)
        await super()._run(collector)

    def _conclude(self, summary: Summary) -> Summary:
        summary, run = super()._conclude(summary), self.recorder.state.id
        if summary.reason is None:
            try:
                self.store.delete()
            except Abort as abort:
                log("warning", f"the run's data is left behind: {abort}")
        elif isinstance(summary.reason, Interrupted) and self.kept.stored:
            log("info", f"the workers carry on; to stop them: temporal workflow cancel -w {workflow_id(run)}")
        return summary


class _Collector(Engine):
    """Its results come from the store. A checkpoint is a piece, and how many of that piece's earlier parts."""

    def __init__(self, job: TemporalJob, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._job, self._store, self._state = job, job.store, job.recorder.state
        self._sight, self._looked = Sight(running=True), 0.0

    async def run(self) -> None:
        job, cluster = self._job, self._job.kept.cluster
        if not job.kept.stored:
            await self._send_input()
        manifest: Manifest = self._store.get(MANIFEST)
        self.tally.unsettled = manifest.records - self._resumed.position
        self._remote = Remote(await connect(cluster), cluster, self._state.id)
        if not (await self._remote.look()).finished:
            options, shared = self.session.options, self._store.url if self._store.is_local else None
            await self._remote.start(Order(self._state.id, shared, options.max_failures, options.max_failed_share))
        self.tally.open_splits[self] = self._not_yet_taken
        await self._collect(manifest.pieces)
        await self.drain()
        del self.tally.open_splits[self]
        await self._await_end()

    async def _send_input(self) -> None:
        job, wired = self._job, self._job.wired
        manifest = Manifest(
            release=version("fanfold"),
            request=_for_workers(wired.request),
            text=wired.source.text,
            variables=wired.environment.recorded,
            entry=self.program.name,
            concurrency=self.program.concurrency,
            bodies_only=self.outlet.bodies_only,
            seed=self._state.seed,
            lanes=job.kept.cluster.chunks or _FEWEST_LANES,
        )
        await Upload(wired, self.session, self.streamed_paths, self._store, manifest).run()
        job.kept.stored, self._state.unresumable = True, None
        job.kept.put_in(self._state)
        job.recorder.commit(durable=True)
        log("info", f"run {self._state.id} is on Temporal, and goes on if this command ends")

    async def _collect(self, pieces: int) -> None:
        position, taken = self._resumed.position, self._resumed.children
        for piece in range(self._resumed.cursor or 0, pieces):
            part = await self._part(f"{INPUT}/{piece}")
            for number, key in enumerate(part.earlier[taken:], taken + 1):
                await self._release(await self._part(key), Progress(piece, position, position, number))
            position, taken = position + part.records, 0
            await self._release(part, Progress(piece + 1, position, position))

    async def _release(self, part: Part, progress: Progress) -> None:
        task = unpack(part.remains, self.session, self._job.wired.plan.bodies)
        await self.outlet.release(Finished(task, part.records, progress))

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


def _for_workers(request: Request) -> Request:
    """They need to know only whether the input and output were replaced."""
    return replace(
        request,
        flow=os.path.abspath(request.flow),
        input="-" if request.replaces_input else None,
        data=None,
        output=request.output and "-",
        action_folders=tuple(map(os.path.abspath, request.action_folders)),
        secrets_file=request.secrets_file and os.path.abspath(request.secrets_file),
        variables_file=request.variables_file and os.path.abspath(request.variables_file),
    )
