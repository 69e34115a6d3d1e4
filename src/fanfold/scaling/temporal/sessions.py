"""The session of an activity: it keeps each piece's finished calls in the store, for whoever takes the piece over."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from fanfold.journal import codec
from fanfold.journal.calls import CallLog
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Progress, Recorder
from fanfold.scaling.temporal.remains import Remains, unpack
from fanfold.scaling.temporal.shares import SharedSession
from fanfold.scaling.temporal.store import Store

if TYPE_CHECKING:
    from fanfold.scaling.temporal.programs import Programs
    from fanfold.scaling.temporal.rendezvous import Rendezvous


class _PieceRecorder(Recorder):
    """Makes an engine number its records from the piece's start, and generated code keep what a retry needs."""

    keeps_failures = True
    start = 0

    def progress(self, entry: str) -> Progress:
        return Progress(cursor_position=self.start, position=self.start)


class ChunkSession(SharedSession):
    stops: Rendezvous
    recorder: _PieceRecorder

    def __init__(self, programs: Programs, lanes: int) -> None:
        super().__init__(programs.manifest.request.options, lanes)
        self._programs, self.recorder = programs, _PieceRecorder()
        self.recorder.seed = programs.manifest.seed

    def unpack(self, remains: Remains) -> BlockResult:
        return unpack(remains, self, self._programs.bodies)

    @asynccontextmanager
    async def calls_on_record(self, piece: str) -> AsyncIterator[None]:
        if not self._programs.waits:
            yield
            return
        manifest = self._programs.manifest
        calls = _StoredCalls(self._programs.store, f"{piece}.calls", manifest.seed)
        calls.log.attach(self, sends_keys=manifest.request.idempotency_keys)
        try:
            yield
        finally:
            await calls.aclose()


class _StoredCalls:
    """One write is under way at a time, beside the calls. Those that finish meanwhile go in the next."""

    def __init__(self, store: Store, folder: str, seed: str) -> None:
        self._store, self._folder = store, folder
        keys = store.keys_in(folder)
        self._written = len(keys)
        self._writing: asyncio.Future[Any] | None = None
        groups = (codec.decode(data) for key in keys if (data := store.read(key)))
        self.log = CallLog(groups, seed, self._write, records=True)

    def _write(self) -> None:
        if self._writing is None and (group := self.log.take_group()):
            self._written += 1
            key = f"{self._folder}/{self._written:09}-{os.urandom(4).hex()}"
            self._writing = asyncio.get_running_loop().run_in_executor(None, self._store.write, key, group[2])
            self._writing.add_done_callback(self._on_written)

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
