"""Puts a run on record as it goes.

One commit holds the input's cursor, the outputs' positions, the changes of state, the finished calls and the items'
outcomes. Any commit is a true one to resume from, so they are made by the clock and not for each item.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.base.locks import FileLock
from fanfold.journal import encryption, folder
from fanfold.journal.activity import Conditions, Execution
from fanfold.journal.database import DATA, Database, retry_lock
from fanfold.journal.encryption import KeyCipher
from fanfold.journal.failures import FailureLog, Rows, first_refusal
from fanfold.journal.sharing import Totals, take_in_retry
from fanfold.journal.state import PYTHON, RunState
from fanfold.journal.state_log import StateLog
from fanfold.runtime.lineage import PARENT, Lineage
from fanfold.runtime.outcomes import Outcomes
from fanfold.runtime.recorder import Point, Progress, Recorder
from fanfold.runtime.session import Session
from fanfold.runtime.state import State
from fanfold.runtime.tally import Counts, Status, cause_of

if TYPE_CHECKING:
    from fanfold.journal.call_groups import CallGroup, Families
    from fanfold.journal.calls import CallLog, Replay

S = TypeVar("S", bound=State)
CHECKPOINT_SECONDS = 0.1
_SHOWN_EVERY_SECONDS = 0.25
_MOST_CAUSES_OF_REFUSAL = 30
_IDS_FOR_A_LOG = 2**34


class JournalRecorder(Recorder):
    keeps_failures = True
    cipher = KeyCipher()
    seed: str
    is_paused = False
    """No commit is made meanwhile."""
    replay: Replay | None = None
    """How the calls on record are used, if not as on a plain resume."""
    execution: Execution | None = None
    """Set once its job has taken the run over."""

    def __init__(self, database: Database, lock: FileLock | None, state: RunState, *, continues: bool) -> None:
        self.database, self.state, self._lock = database, state, lock
        self.continues, self.folder, self.seed, self.prefix = continues, folder.home(), state.seed, database.path
        self.takes_over = state.is_service and not self.retries
        self.describe_flow: Callable[[], tuple[str, Any]] = lambda: ("", {})
        """Gives its text, and what its splits divide."""
        self.read_conditions: Callable[[], Conditions] = Conditions
        self._conditions, state.conditions = Conditions(), b""
        self._states = StateLog(database, compacts=not self.is_beside)
        self._stored_totals, self._others_version = Totals.of(state), -1
        """The run's totals as this process last stored them, and the journal's version as it last saw it."""
        self._oldest_open: dict[str, Callable[[], Point]] = {}
        self._pruned: dict[str, Point] = {}
        self._shown: dict[ItemError, int] = {}
        """The rows of the live failures that are stored."""
        self._reserved = 0
        self._broken: Abort | None = None
        self._concurrent = False
        self._is_ahead = False
        """Whether it has taken a block since the last commit."""
        self._last_shown: object = None
        self._committed_at = 0.0

    def serve(self, session: Session, *, replayable: bool, concurrent: bool, sends_keys: bool) -> None:
        """Becomes the session's recorder. A `concurrent` run has an event loop, on which its items overlap."""
        self.session, self.replayable, self._concurrent = session, replayable, concurrent
        session.recorder, self.seeds_draws = self, concurrent
        session.tokens = self.state.tokens
        if concurrent:
            session.perform, session.key_for = self.calls.perform, self.calls.keys.key if sends_keys else None

    @cached_property
    def calls(self) -> CallLog:
        from fanfold.journal.call_groups import RecordedCalls
        from fanfold.journal.calls import CallLog, Replay

        groups = [group for (group,) in self.database.rows("SELECT id FROM call_groups ORDER BY id")]
        recorded = RecordedCalls(groups if self.replayable else (), self._load_calls)
        replay = replace(self.replay or Replay(), is_from_format_1=self.state.first_format == 1)
        calls = CallLog(recorded, replay, self._commit_calls, replayable=self.replayable)
        calls.oldest_open = self._oldest_open
        return calls

    @property
    def _has_calls(self) -> bool:
        return "calls" in vars(self)

    def _load_calls(self, group: int) -> Families | None:
        stored = self.database.value("SELECT calls FROM call_groups WHERE id = ?", group)
        return stored and self.database.decode(stored)  # type: ignore[no-any-return]

    # The runtime's side.

    def progress(self, entry: str) -> Progress:
        return self.state.progress.get(entry, Progress())

    def follow(self, entry: str, oldest_open: Callable[[], Point]) -> None:
        self._oldest_open[entry] = oldest_open

    def attach(self, name: str, state: S) -> S:
        self._states.attach(name, state)
        return state

    def read_token(self, name: str) -> str | None:
        from fanfold.journal.tokens import read_token

        return read_token(name)

    def store_token(self, name: str, token: str) -> bool:
        from fanfold.journal.tokens import store_token

        store_token(name, token)
        return True

    def seal(self, value: Any) -> bytes:
        return encryption.dump(value)

    def unseal(self, sealed: bytes) -> Any:
        return self.database.decode(sealed)

    def attach_shared(self, entry: str, name: str, state: State) -> None:
        """Attaches state that the entry's items use, and that must answer them the same when they run again."""
        self.attach(name, state)
        if self.replayable:
            state.answers = partial(self._answer, entry, name, state.answers_retry)

    def _answer(
        self,
        entry: str,
        name: str,
        lasts: bool,
        item: Lineage | None,
        operation: Callable[..., Any],
        /,
        *arguments: Any,
    ) -> Any:
        """Without an event loop, a commit falls between records, or between the chunks of one that is streamed."""
        if not item or not (self._concurrent or (self.streaming and item[PARENT] is None)):
            return operation(*arguments)
        return self.calls.answer(entry, self.seed, name, item, partial(operation, *arguments), lasts=lasts)

    def note_delivered(self, outcomes: Outcomes, output: str, items: list[Lineage], bodies: list[Any] | None) -> None:
        self.calls.note_delivered(outcomes.entry, outcomes.seed, output, items, bodies)
        if bodies is None and self._concurrent:
            self.checkpoint()
            self.calls.flush_soon()

    def has_delivered(self, outcomes: Outcomes, output: str, item: Lineage, body: Any = None) -> bool:
        return self.calls.has_delivered(outcomes.seed, output, item, body)

    def before_write(self, call: Any) -> str | None:
        if not self.replayable:
            return None
        self._commit_calls()
        self._check()
        return f"{self.calls.keys.key(call)} {self.replay.number if self.replay else 0}"

    def keep_answer(self, call: Any, name: str, answer: Any) -> None:
        self.calls.keep_answer(call, name, answer)

    def kept_answers(self, call: Any, name: str) -> list[Any]:
        return self.calls.kept_answers(call, name)

    def withdraw(self, shown: Sequence[ItemError]) -> None:
        for error in shown if self._shown else ():
            if (row := self._shown.pop(error, None)) is not None:
                self.database.execute("DELETE FROM failures WHERE id = ?", row)
                self.database.execute("DELETE FROM live_failures WHERE id = ?", row)

    def record(self, outcomes: Outcomes, progress: Progress | None, *, acknowledged: bool) -> None:
        self._check()
        try:
            self._record(outcomes, progress)
        except BaseException:
            self._broken = Abort("the journal was left in mid-step")  # What is not committed is dropped whole.
            raise
        if acknowledged and (outcomes.failed or self.replayable or self._has_new_state()):
            self.commit(durable=True)
        else:
            self._commit_if_due()

    def _record(self, outcomes: Outcomes, progress: Progress | None) -> None:
        if outcomes.failures or outcomes.dead_letters or outcomes.failure_rows:
            self.write_failures(outcomes)
            self.state.needs_input |= outcomes.needing_input > 0
        self._add(outcomes)
        if progress is not None:
            self.advance(outcomes.entry, progress)
        if progress is not None or not (self.replayable and self.streaming):
            self.checkpoint()

    def checkpoint(self) -> None:
        for state in self._states.attached.values():
            state.checkpoint()
        if not self._concurrent:
            self._states.take()
            self._store_calls()

    def _add(self, outcomes: Outcomes) -> None:
        state, self._is_ahead = self.state, True
        state.committed.add(outcomes.counts)
        for step, items in () if self.retries else outcomes.made.items():
            state.made[step] = state.made.get(step, 0) + items

    def advance(self, entry: str, progress: Progress) -> None:
        if not self.state.endless:
            self.state.progress[entry] = progress

    def count(self, outcomes: Outcomes) -> None:
        self._add(outcomes)
        for error in outcomes.failures:
            self._count_refusal(error, is_item=True)
        self._commit_if_due()

    def note_refusal(self, status: int, message: str) -> None:
        self._count_refusal(ItemError(f"answered {status}: {message}", status=status), is_item=False)
        self._last_shown = None

    def _count_refusal(self, error: ItemError, *, is_item: bool) -> None:
        refusals, cause = self.state.refusals, encryption.digest(cause_of(error))
        if cause not in refusals and len(refusals) < _MOST_CAUSES_OF_REFUSAL:
            refusals[cause] = first_refusal(error, is_item=is_item)
        if cause in refusals:
            refusals[cause].count += 1

    @property
    def _has_new_items(self) -> bool:
        return any(state.has_new_items for state in self._states.attached.values())

    def _has_new_state(self) -> bool:
        """An output's position needs no commit of its own, since what was acknowledged is never cut off."""
        self._states.take(checkpointed_only=not self._concurrent)
        return self._has_new_items or self._states.has_shared_changes

    def secure(self) -> None:
        if self._has_new_items:
            self.commit(durable=True)

    # Failures.

    def write_failures(self, outcomes: Outcomes) -> None:
        own = self._failures  # The first failure stores the flow.
        rows: Rows = outcomes.failure_rows or own.rows(outcomes)
        self._insert(rows)
        for group in rows.calls:
            self.store_group(group, kept=True)
        if failed := rows.positions:
            self._store_calls(failed)
            among = "entry = ? AND first <= ? AND position >= ?"
            keep = f"UPDATE call_groups SET kept = 1 WHERE NOT kept AND has_writes AND {among}"
            self.database.execute(keep, outcomes.entry, max(failed), min(failed))

    def _insert(self, rows: Rows) -> None:
        for statement, values in rows.values.items():
            self.database.execute_many(statement, values)
        for row in chain.from_iterable(rows.unread):
            self.database.execute("INSERT INTO contexts VALUES (?, ?)", *row)

    @cached_property
    def _failures(self) -> FailureLog:
        text, splits = map(encryption.dump, self.describe_flow())
        statement = "UPDATE versions SET text = ?, splits = ? WHERE digest = ?"
        self.database.execute(statement, text, splits, self.state.version)
        first = self.reserve_ids()
        if self.state.is_service:  # So that the other process, a retry or the service, takes others.
            self.database.execute("DELETE FROM sqlite_sequence WHERE name = 'units'")
            self.database.execute("INSERT INTO sqlite_sequence VALUES ('units', ?)", self._reserved)
        return self.failure_log(first)

    def failure_log(self, first_id: int) -> FailureLog:
        return FailureLog(self.state.version, first_id, keeps_types=self.state.dialect == PYTHON)

    def reserve_ids(self) -> int:
        """The first of as many ids as one `FailureLog` can need."""
        if not self._reserved:
            highest = "SELECT max(id) AS id FROM contexts UNION ALL SELECT seq FROM sqlite_sequence"
            self._reserved = self.database.value(f"SELECT max(id) FROM ({highest})") or 0
        first, self._reserved = self._reserved + 1, self._reserved + _IDS_FOR_A_LOG
        return first

    def forget_live_failures(self) -> None:
        """Their items are about to run again."""
        self.database.execute("DELETE FROM failures WHERE id IN (SELECT id FROM live_failures)")
        self.database.execute("DELETE FROM live_failures")

    def count_unretriable(self) -> int:
        """Failures that have nothing to run again, since their records could not be read or their results encoded."""
        return self._count("failures WHERE unit IS NULL AND retried_by IS NULL") - self.count_live_failures()

    def count_live_failures(self) -> int:
        return self._count("live_failures")

    def _count(self, rows: str) -> int:
        with suppress(Abort):
            return int(self.database.value(f"SELECT count(*) FROM {rows}"))
        return 0

    def _show_failures(self) -> None:
        tally = self.session.tally
        if tally is None or self.retries or len(self._shown) == len(tally.open_failures):
            return
        for error in [error for error in tally.open_failures if error not in self._shown]:
            self._insert(self._failures.live_rows(error))
            row = self._shown[error] = self.database.value("SELECT last_insert_rowid()")
            self.database.execute("INSERT INTO live_failures VALUES (?)", row)

    # Commits.

    def start(self) -> None:
        """The input is about to be read."""
        self._committed_at = self.session.clock.now()
        if self._concurrent:
            self.session.clock.call_later(_SHOWN_EVERY_SECONDS, self._keep_current)

    def _keep_current(self) -> None:
        """Several times a second, so that whoever looks at the journal sees a run that commits little as it is."""
        if self.state.status != "running":  # The caller's event loop has outlived the run.
            return
        self._count_calls()
        if not self.is_beside and (conditions := self.read_conditions()) != self._conditions:
            self._conditions, self.state.conditions = conditions, encryption.dump(conditions)
        now = (self.current_counts(), sum(self.state.calls.values()), self._conditions)
        if now != self._last_shown or self._is_behind_retry():
            self._last_shown = now
            self._commit_unattended()
        else:
            self.state.note_progress(self.execution)  # Or the next items would seem spread over the idle time.
        self.session.clock.call_later(_SHOWN_EVERY_SECONDS, self._keep_current)

    def _count_calls(self) -> None:
        for step, latencies, waited in self.calls.take_times() if self._has_calls else ():
            self.state.add_calls(step, latencies, waited)

    def _is_behind_retry(self) -> bool:
        with suppress(Abort):
            return self.takes_over and self.database.others_version() != self._others_version
        return False

    def _take_in_retry(self) -> None:
        if (version := self.database.others_version(locked=True)) != self._others_version:
            self._others_version, stored = version, self.database.read_state()
            change = Totals.of(stored).since(self._stored_totals)
            take_in_retry(self.state, stored, change)
            assert self.session.tally is not None
            self.session.tally.retried.add(change.counts)
            self._states.adopt()

    def current_counts(self) -> Counts:
        assert self.session.tally is not None
        self.state.unwritten = self.session.tally.unwritten
        return self.session.tally.current(self.state.committed)

    def _check(self) -> None:
        if self._broken is not None:
            raise self._broken

    def _commit_if_due(self) -> None:
        if self.session.clock.now() - self._committed_at > CHECKPOINT_SECONDS:
            self.commit()

    def _commit_calls(self) -> None:
        """A group of calls needs no more than itself in the commit, if nothing else has changed."""
        if not self._concurrent or self._is_ahead or self.is_paused:
            self._commit_unattended()
            return
        self._states.take()
        self._commit_unattended(None if self._states.has_changes else self._commit_only_calls)

    def _commit_only_calls(self) -> None:
        self._check()
        self._store_calls()
        self.database.commit(None)

    def _commit_unattended(self, commit: Callable[[], None] | None = None) -> None:
        """It may be called from a timer, where nobody would see an exception."""
        try:
            (commit or self.commit)()
        except Abort as abort:
            self._broken = abort
            self.session.stop()

    def commit(self, *, durable: bool = False) -> None:
        self._check()
        if self.is_paused:
            return
        try:
            self._write_changes()
            self.database.commit(self._row(), durable=durable)
            self._stored_totals = Totals.of(self.state)
        except Abort as abort:
            self._broken = abort
            raise
        for state in self._states.attached.values():
            state.committed()
            state.has_new_items &= not durable

    def _row(self) -> RunState:
        return self.state

    def _write_changes(self) -> None:
        state, states = self.state, self._states
        if self.takes_over:
            self._take_in_retry()
        if self._concurrent and self.calls.is_flush_needed:
            self._store_calls()
        states.take(checkpointed_only=not self._concurrent)
        if states.releases_items:
            self.session.fsyncs.sync()  # What is let go of here is nowhere else but in the outputs.
        states.write()
        state.holders = [name for name in state.holders if name not in states.attached]
        state.holders += [name for name, each in states.attached.items() if each.holds_items and len(each)]
        self._prune_calls()
        self._show_failures()
        self._committed_at, self._is_ahead = self.session.clock.now(), False
        self._count_calls()
        state.counts = self.current_counts()
        state.note_progress(self.execution)

    def _store_calls(self, failed: Collection[int] = ()) -> None:
        for group in self.calls.take_groups(failed) if self._has_calls else ():
            self.store_group(group, kept=self.retries)

    def store_group(self, group: CallGroup, *, kept: bool) -> None:
        values = (group.entry, group.first, *group.last, group.has_writes, kept and group.has_writes, group.data)
        self.database.execute("INSERT INTO call_groups VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *values)

    def _prune_calls(self) -> None:
        for entry, oldest_open in self._oldest_open.items() if self._has_calls else ():
            if (oldest := oldest_open()) != self._pruned.get(entry):  # While one record is open, it would find nothing.
                prune = "DELETE FROM call_groups WHERE NOT kept AND entry = ? AND (position, child) < (?, ?)"
                self.database.execute(prune, entry, *oldest)
                self._pruned[entry] = oldest

    # The end.

    def close(self, status: Status, reason: str | None) -> Abort | None:
        """Gives the journal's own failure, if it had one. A run that ended clean keeps only its summary."""
        self.state.status, self.state.reason, self.state.conditions = status, reason, b""
        with suppress(Abort):
            if self.state.complete and not self.state.retrying and self._broken is None:
                self._store_calls()
                self.database.execute("DELETE FROM call_groups WHERE NOT kept")
            self.commit()
        is_alone = not (self.takes_over and retry_lock(self.database.path).is_held())
        clean = self._broken is None and is_alone and self._is_clean()
        with suppress(Abort):
            if clean:
                self._keep_only_summary()
            elif self._broken is None and is_alone and self.state.complete:
                self.database.shrink()
        self.database.close()
        if clean:
            folder.file_as_done(self.database.path)
        if self._lock is not None:
            self._lock.release()
        return self._broken

    @property
    def exists(self) -> bool:
        return os.path.exists(self.database.path)

    def has_failures(self) -> bool:
        return bool(self.database.value("SELECT 1 FROM failures WHERE retried_by IS NULL LIMIT 1"))

    def count_after_retries(self, cause: str) -> int | None:
        """How many failures of that cause are left, if a retry has run any."""
        query = "SELECT count(*) - count(retried_by) FROM failures WHERE cause = ? HAVING count(retried_by)"
        left: int | None = self.database.value(query, encryption.digest(cause))
        return left

    def _is_clean(self) -> bool:
        unfinished = not self.state.complete and self.state.unresumable is None
        return not (unfinished or self.state.holds_items or self.has_failures())

    def _keep_only_summary(self) -> None:
        for table in ("call_groups", "contexts", "units", "state"):
            self.database.execute(f"DELETE FROM {table}")
        self.database.execute("UPDATE failures SET details = NULL")
        self.database.execute("DELETE FROM description WHERE part = ?", DATA)
        self.database.commit(self.state)
        self.database.shrink()
