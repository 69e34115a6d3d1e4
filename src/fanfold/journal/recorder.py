"""Puts a run on record as it goes.

A checkpoint pairs the position in the input with the length of each output file, and is committed together with the
failures before it. Any checkpoint is a true one to resume from, so they are taken by the clock and not by the item.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base.errors import Abort
from fanfold.journal import codec, folder
from fanfold.journal.database import Database, Lock
from fanfold.journal.outputs import checksum, mark_file, mark_output
from fanfold.journal.state import RunState
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Progress, Recorder
from fanfold.runtime.session import Session
from fanfold.runtime.tally import Counts, Status

if TYPE_CHECKING:
    from fanfold.journal.calls import CallLog
    from fanfold.journal.failures import FailureLog
    from fanfold.journal.spool import Spool

_CHECKPOINT_SECONDS = 0.1
_MOST_SAMPLES = 240
_IDS_FOR_A_LOG = 2**34


class JournalRecorder(Recorder):
    keeps_failures = True
    seed: str

    def __init__(self, database: Database, lock: Lock, state: RunState, *, continues: bool) -> None:
        self.database, self.state, self._lock = database, state, lock
        self.continues, self.folder, self.seed = continues, folder.home(), state.seed
        self.run = state.id
        self.drafts = database.path + folder.DRAFTS
        self.describe_splits: Callable[[], dict[str, str]] = dict
        self.current_counts: Callable[[], Counts] = lambda: state.settled
        self.follow_outputs()
        self._calls: CallLog | None = None
        self._spool: Spool | None = None
        self._forgets_calls = False
        self._forgotten: Progress | None = None
        self._failures: FailureLog | None = None
        self._reserved = 0
        self._remembered = False
        self._broken: Abort | None = None
        self._committed = time.monotonic()
        self._shown = (state.counts, sum(state.calls.values()))

    def follow_outputs(self) -> None:
        self._lengths = {path: _size(path) for path in self.state.outputs}

    def record_calls(self, session: Session, *, replayable: bool, forget_settled: bool, send_keys: bool) -> None:
        from fanfold.journal.calls import CallLog
        from fanfold.journal.spool import Spool

        self._spool = Spool(self.database, self.seed) if replayable else None
        rows = self.database.rows("SELECT outcomes FROM calls WHERE seed = ? ORDER BY rowid", self.seed)
        groups = (self.database.decode(outcomes) for (outcomes,) in rows)
        self._calls = CallLog(groups, self.seed, self._commit_calls, records=replayable)
        self._calls.made = self.state.calls
        self._forgets_calls = forget_settled and replayable
        self._session = session
        self._calls.attach(session, sends_keys=send_keys)

    def progress(self, entry: str) -> Progress:
        return self.state.progress.get(entry, Progress())

    def track(self, path: str) -> None:
        path = os.path.abspath(path)
        self._lengths[path] = _size(path)
        self.commit()

    def untrack(self, path: str) -> None:
        path = os.path.abspath(path)
        self._lengths.pop(path, None)
        self.state.outputs.pop(path, None)
        self.commit(durable=True)

    def length_of(self, path: str) -> int | None:
        return _size(path) if os.path.abspath(path) in self._lengths else None

    def settle(self, entry: str, block: BlockResult, progress: Progress | None, *, durable: bool) -> None:
        self._check()
        try:
            self._record(entry, block, progress)
        except BaseException:
            self._broken = Abort("the journal was left in mid-step")  # What is not committed is dropped whole.
            raise
        if (
            durable and (block.failures or self._remembered or (progress and not self.state.endless))
        ) or block.is_observed:
            self.commit(durable=durable)
        elif time.monotonic() - self._committed > _CHECKPOINT_SECONDS:
            self.commit()

    def _record(self, entry: str, block: BlockResult, progress: Progress | None) -> None:
        if block.failures or block.held or block.failure_rows:
            self.write_failures(entry, block)
        self._add(block)
        if progress is not None:
            self.advance(entry, block, progress)
            self._lengths = {path: _size(path) for path in self._lengths}

    def _add(self, block: BlockResult) -> None:
        state = self.state
        state.settled.add(block)
        if state.retry_seed is None:
            for step, items in block.made.items():
                state.made[step] = state.made.get(step, 0) + items

    def keep_current(self, session: Session) -> None:
        """Once a second, so that whoever looks at the journal sees a run that settles little as it is."""
        now = (self.current_counts(), sum(self.state.calls.values()))
        try:
            if now != self._shown:
                self._shown = now
                self.commit()
        except Abort:
            session.stop()
        session.clock.call_later(1, lambda: self.keep_current(session))

    def advance(self, entry: str, block: BlockResult, progress: Progress) -> None:
        if not self.state.endless:
            self.state.progress[entry] = progress

    def write_failures(self, entry: str, block: BlockResult) -> dict[int, int]:
        if self._failures is None:
            self._failures = self.failure_log(self.reserve_ids())
            splits = codec.encode(self.describe_splits())
            self.database.execute("UPDATE versions SET splits = ? WHERE digest = ?", splits, self.state.version)
        rows = block.failure_rows or self._failures.rows(entry, block)
        for statement, values in rows.values.items():
            self.database.execute_many(statement, values)
        units = rows.records
        for position, (path, start, end) in block.result_ranges.items():
            if position in units:
                self.place_result(units[position], os.path.abspath(path), start, end)
        return units

    def failure_log(self, first_id: int) -> FailureLog:
        from fanfold.journal.failures import FailureLog

        return FailureLog(self.state.version, first_id)

    def reserve_ids(self) -> int:
        """The first of as many ids as one `FailureLog` can need."""
        if not self._reserved:
            highest = "SELECT max(id) AS id FROM contexts UNION ALL SELECT seq FROM sqlite_sequence"
            self._reserved = self.database.value(f"SELECT max(id) FROM ({highest})") or 0
        first, self._reserved = self._reserved + 1, self._reserved + _IDS_FOR_A_LOG
        return first

    def place_result(self, unit: int, path: str, start: int, end: int) -> None:
        statement = "UPDATE units SET path = ?, start = ?, end = ?, checksum = ? WHERE id = ?"
        self.database.execute(statement, path, start, end, checksum(path, start, end), unit)

    def count(self, block: BlockResult) -> None:
        self._add(block)
        if time.monotonic() - self._committed > _CHECKPOINT_SECONDS:
            self.commit()

    def recall(self, name: str) -> dict[str, Any]:
        rows = self.database.rows("SELECT key, value FROM memory WHERE name = ? ORDER BY rowid", name)
        return {key: self.database.decode(value) for key, value in rows}

    def remember(self, name: str, key: str, value: Any) -> None:
        self._remembered = True
        if value is None:
            self.database.execute("DELETE FROM memory WHERE name = ? AND key = ?", name, key)
        else:
            statement = "INSERT INTO memory VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"
            self.database.execute(statement, name, key, codec.encode(value))

    def _check(self) -> None:
        if self._broken is not None:
            raise self._broken

    def _commit_calls(self) -> None:
        """It may be called from a timer, where nobody would see an exception.

        What a call has changed in the database must not be lost while the call is on record as finished.
        """
        assert self._calls is not None and self._spool is not None
        groups = iter(self._calls.take_group, None)
        try:
            if self._broken or self.database.has_changes or not all(map(self._spool.write, groups)):
                self.commit()
        except Abort:
            self._session.stop()

    def commit(self, *, durable: bool = False) -> None:
        self._check()
        try:
            if self._calls is not None and self._spool is not None:
                self._spool.move(iter(self._calls.take_group, None))
            self._write_checkpoint()
            self.database.commit(self.state, durable=durable)
        except Abort as abort:
            self._broken = abort
            raise

    def _write_checkpoint(self) -> None:
        state = self.state
        for path, length in self._lengths.items():
            if path not in state.outputs or state.outputs[path].length != length:
                with suppress(FileNotFoundError):  # A log that was rotated away.
                    state.outputs[path] = mark_output(path, length)
        for progress in state.progress.values() if self._forgets_calls else ():
            if progress is not self._forgotten:  # While one long record is open, the scan would find nothing.
                forget = "DELETE FROM calls WHERE seed = ? AND (position, child) < (?, ?)"
                self.database.execute(forget, self.seed, progress.position, progress.children)
                self._forgotten = progress
        self._remembered, self._committed = False, time.monotonic()
        state.updated, state.counts = time.time(), self.current_counts()
        _sample(state)

    def close(self, status: Status, reason: str | None) -> Abort | None:
        """Gives the journal's own failure, if it had one. A run that ended clean keeps only its summary."""
        self.state.status, self.state.reason = status, reason
        try:
            self.commit()
            self._seal()
        except Abort as abort:
            self._broken = abort
        if self._spool is not None:
            self._spool.close(moved=self._broken is None)
        clean = self._broken is None and self._is_clean()
        with suppress(Abort):
            if clean:
                self._keep_only_summary()
            elif self._broken is None and self.state.complete:
                self.database.shrink()
        self.database.close()
        if clean:
            folder.file_as_done(self.database.path)
        self._lock.release()
        return self._broken

    def _seal(self) -> None:
        for path, mark in self.state.outputs.items():
            with suppress(OSError):
                self.state.outputs[path] = replace(mark, sealed=mark_file(path))
        if self.state.complete:
            self.database.execute("DELETE FROM calls WHERE seed = ?", self.state.seed)
        self.database.commit(self.state)

    def _is_clean(self) -> bool:
        unfinished = not self.state.complete and self.state.unresumable is None
        open_failures = "SELECT 1 FROM failures WHERE retried_by IS NULL UNION ALL SELECT 1 FROM memory LIMIT 1"
        return not unfinished and self.database.value(open_failures) is None

    def _keep_only_summary(self) -> None:
        for table in ("calls", "contexts", "units"):
            self.database.execute(f"DELETE FROM {table}")
        self.database.execute("UPDATE failures SET details = NULL")
        self.state.request.pop("data", None)
        self.database.commit(self.state)
        self.database.shrink()


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _sample(state: RunState) -> None:
    """A long run keeps its whole history, ever more coarsely."""
    samples, spacing = state.samples, (state.updated - state.started) / _MOST_SAMPLES
    if not samples or state.updated - samples[-1][0] >= max(spacing, 0.25) or state.status != "running":
        samples.append((state.updated, state.counts.read - state.counts.pending))
    if len(samples) > _MOST_SAMPLES:
        del samples[1:-1:2]
