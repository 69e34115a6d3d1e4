"""The session of an activity: it keeps each piece's finished calls in the store, for whoever takes the piece over."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fanfold.formats.json import BodyFormat
from fanfold.journal import encryption
from fanfold.journal.call_groups import CallGroup, Families, RecordedCalls
from fanfold.journal.calls import CallLog, Replay
from fanfold.journal.detached import DetachedRecorder
from fanfold.runtime.block import BlockResult
from fanfold.runtime.recorder import Progress
from fanfold.runtime.tokens import Tokens
from fanfold.scaling.temporal.packing import Packed, unpack
from fanfold.scaling.temporal.pieces import EARLIER_CALLS, HAS_WRITES, TOKENS, StoredJob
from fanfold.scaling.temporal.shares import SharedSession
from fanfold.scaling.temporal.store import Store


class _PieceRecorder(DetachedRecorder):
    """Makes a driver number its records from the piece's start."""

    start = 0

    def progress(self, entry: str) -> Progress:
        return Progress(cursor_position=self.start, position=self.start)


class ChunkSession(SharedSession):
    recorder: _PieceRecorder
    rendezvous: Any
    """The `rendezvous.Rendezvous` of the record that is at work."""

    def __init__(self, manifest: StoredJob, store: Store, bodies: BodyFormat, lanes: int, *, waits: bool) -> None:
        super().__init__(manifest.request.options, lanes)
        self._manifest, self._store, self._bodies, self._makes_calls = manifest, store, bodies, waits
        self.recorder = _PieceRecorder(manifest.seed, keeps_failures=True)
        self.recorder.retries, self.recorder.seeds_draws = manifest.retries, waits

    def unpack(self, packed: Packed) -> BlockResult:
        return unpack(packed, self, self._bodies)

    @asynccontextmanager
    async def calls_on_record(self, piece: str) -> AsyncIterator[None]:
        if not (self._makes_calls or self._manifest.retries):
            yield
            return
        calls = _StoredCalls(self._store, f"{piece}.calls", self._manifest)
        self.recorder.calls, self.perform = calls.log, calls.log.perform
        self.key_for = calls.log.keys.key if self._manifest.request.idempotency_keys else None
        try:
            yield
        finally:
            if self.tokens:
                self._store.put(f"{TOKENS}/{os.urandom(8).hex()}", self.tokens)
                self.tokens = Tokens()
            await calls.aclose()


class _StoredCalls:
    """One write is under way at a time, beside the calls. Those that finish meanwhile go in the next."""

    def __init__(self, store: Store, folder: str, manifest: StoredJob) -> None:
        self._store, self._folder = store, folder
        keys = store.keys_in(folder)
        self._written = len(keys)
        self._writing: asyncio.Future[Any] | None = None
        self._earlier: list[bytes] = store.get(EARLIER_CALLS) if manifest.retries else []
        recorded = RecordedCalls([*range(len(self._earlier)), *keys], self._load)
        self.log = CallLog(recorded, manifest.replay or Replay(), self._write, replayable=True)

    def _load(self, group: int | str) -> Families | None:
        data = self._earlier[group] if isinstance(group, int) else self._store.read(group)
        return encryption.load(data) if data else None

    def _write(self) -> None:
        if self._writing is None and (groups := list(self.log.take_groups())):
            self._writing = asyncio.get_running_loop().run_in_executor(None, self._store_groups, groups)
            self._writing.add_done_callback(self._on_written)

    def _store_groups(self, groups: list[CallGroup]) -> None:
        for group in groups:
            self._written += 1
            name = f"{self._written:09}-{os.urandom(4).hex()}{HAS_WRITES * group.has_writes}"
            self._store.write(f"{self._folder}/{name}", group.data)

    def _on_written(self, writing: asyncio.Future[Any]) -> None:
        """After a failure nothing more is written, and `aclose` raises it."""
        if writing.exception() is None:
            self._writing = None
            self._write()

    async def aclose(self) -> None:
        self._write()
        while self._writing is not None:
            await asyncio.wait([self._writing])
            if self._writing is not None and self._writing.done():
                self._writing.result()
