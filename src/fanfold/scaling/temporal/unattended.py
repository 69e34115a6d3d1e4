"""A run that no client attends, whose journal is behind its workers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from fanfold.background import wait_for
from fanfold.base.errors import Abort
from fanfold.formats.json import BodyFormat
from fanfold.journal.database import FORMAT_VERSION, Database, run_lock
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import RunState
from fanfold.runtime.block import BlockResult
from fanfold.runtime.recorder import Progress
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Status
from fanfold.scaling.temporal.cluster import Cluster
from fanfold.scaling.temporal.packing import unpack
from fanfold.scaling.temporal.pieces import INPUT, MANIFEST, PieceResult, StoredJob
from fanfold.scaling.temporal.remote import Remote, TemporalState, WorkflowView, connect
from fanfold.scaling.temporal.store import Store

_GLANCE_SECONDS = 5


async def _glance(cluster: Cluster, run: str) -> WorkflowView:
    try:
        return await Remote(await connect(cluster, _GLANCE_SECONDS), cluster, run).look()
    except Abort as abort:
        return WorkflowView(False, reason=str(abort))


def as_it_stands(state: RunState) -> RunState:
    kept = TemporalState.of(state)
    status: Status = "failed" if state.status == "failed" else "interrupted"
    if not kept.stored:
        return replace(state, status=status, reason=state.reason or "its input had not all been copied to the store")
    sight = wait_for(_glance(kept.cluster, state.id))
    state = replace(state, counts=sight.counts or state.counts)
    if sight.running:
        return replace(state, status="running", reason=None)
    waiting = f"the workers have finished, and `fanfold runs resume {state.id}` writes their results"
    return replace(state, status=status, reason=sight.reason or waiting)


def let_go(state: RunState) -> bool:
    if as_it_stands(state).status == "running":
        return False
    Store(TemporalState.of(state).cluster.store or "", state.id).delete()
    return True


@contextmanager
def journal_so_far(path: str) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        copy = os.path.join(folder, "journal.db")
        with Database(path) as database:
            database.value("VACUUM INTO ?", copy)
        with Database(copy) as database:
            state = database.read_state()
            recorder = JournalRecorder(database, run_lock(copy), state, continues=True)
            for block in _untaken(state) if database.format == FORMAT_VERSION else ():
                recorder.write_failures(block)
            database.commit(state)
        yield copy


def _untaken(state: RunState) -> Iterator[BlockResult]:
    """The blocks that the workers have finished, with their failed items dead-lettered as the committer would."""
    kept = TemporalState.of(state)
    store = Store(kept.cluster.store or "", state.id)
    manifest: StoredJob | None = store.find(MANIFEST) if kept.stored else None
    if manifest is None:
        return
    session = Session(manifest.request.options)
    for part in _parts(store, state.progress.get(manifest.entry, Progress()), manifest.pieces):
        block = unpack(part.packed, session, BodyFormat())
        if not manifest.bodies_only and not session.options.pass_failed:
            for item in chain.from_iterable(block.delivered):
                if item.error is not None:
                    block.dead_letter(item)
        yield block


def _parts(store: Store, progress: Progress, pieces: int) -> Iterator[PieceResult]:
    taken = progress.children
    for piece in range(progress.cursor or 0, pieces):
        if (part := store.find(f"{INPUT}/{piece}.part")) is not None:
            yield from filter(None, (store.find(f"{key}.part") for key in part.earlier[taken:]))
            yield part
        taken = 0
