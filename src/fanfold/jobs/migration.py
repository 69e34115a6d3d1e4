"""Brings a run of journal format 1 up to format 2, in one transaction, when it is first resumed or retried.

Listing a run and reading its failures need no migration, so an older fanfold can go on with a run that is looked at.
"""

from __future__ import annotations

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.base.spans import SourceText
from fanfold.connectors.files import positions
from fanfold.connectors.routing.composite import Composite
from fanfold.jobs.manifest import Manifest
from fanfold.jobs.preparing import PreparedJob
from fanfold.journal import codec, encryption, folder
from fanfold.journal.database import DATA, INPUTS, OUTPUTS, Database
from fanfold.journal.named_secrets import starred
from fanfold.journal.recorder import JournalRecorder
from fanfold.journal.state import RunState
from fanfold.journal.state_log import StateLog
from fanfold.runtime.block import BlockResult
from fanfold.runtime.committer import Committer
from fanfold.runtime.driver import Driver
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import Lineage, ancestry, index_path, key_of
from fanfold.runtime.open_groups import OPENED, state_names
from fanfold.runtime.ports import Records, Sink
from fanfold.runtime.recorder import Progress
from fanfold.runtime.state import State

_FRAME = struct.Struct("<QQ")
_TAIL_BYTES = 4096
_LAST_WRITE_SECONDS = 5
"""Format 1 made a commit within this long of any write."""
_SPLIT_PATHS = re.compile(r"batch|None|\[.*?\)\](?= )")
_TURN = rb"[\xa3-\xb0]#\d+:"
"""A short text in MessagePack that begins so."""
_BEFORE_A_SECRET = r"(\S.*?)\*\*\*"


def migrate(database: Database, state: RunState) -> None:
    old = database.decode(database.value("SELECT state FROM run"))
    database.add_tables_of_format_2()
    Manifest.of_format_1(state.flow, state.version, old["environment"]).write(database)
    database.write_part(INPUTS, {"files": [list(mark.values()) for mark in old["inputs"]]})
    database.write_part(OUTPUTS, list(old["outputs"]))
    state.rebuilds_state = bool(state.progress) and not state.complete
    state.first_format = 1
    state.needs_input = state.committed.failed > 0
    state.retrying = old["retry_seed"] is not None
    _move_calls(database, state)
    _move_groups(database, state)
    StateLog(database).append(positions.STATE_NAME, _output_positions(database, state, old))
    _reshape_units(database, old["retry_seed"] or state.seed)
    for table in ("calls", "memory", "patches"):
        database.execute(f"DROP TABLE {table}")
    _encrypt_data(database, state)
    database.commit(state, durable=True)
    database.shrink()
    with suppress(FileNotFoundError):
        os.remove(database.path + folder.FORMAT_1_CALLS)


def _encrypt_data(database: Database, state: RunState) -> None:
    """Rows are not decoded, since this process may not know the secrets that they name."""
    if data := state.request.get("data"):
        database.write_part(DATA, data, holds_data=True)
        state.request["data"] = ""
    for table, column in database.columns_of_data():
        query = f"SELECT rowid FROM {table} WHERE substr({column}, 1, 1) != ?"
        for (row,) in list(database.rows(query, encryption.MARK)):
            sealed = encryption.seal(database.value(f"SELECT {column} FROM {table} WHERE rowid = ?", row))
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", sealed, row)
    for row, cause in list(database.rows("SELECT id, cause FROM failures")):
        database.execute("UPDATE failures SET cause = ? WHERE id = ?", encryption.digest(cause), row)
    for row, text in list(database.rows("SELECT rowid, text FROM versions")):
        database.execute("UPDATE versions SET text = ? WHERE rowid = ?", encryption.dump(text), row)


def _move_calls(database: Database, state: RunState) -> None:
    """Their entry is not known, so they stay until the run is over."""
    rows = {row[0]: row[1:] for row in database.rows("SELECT rowid, seed, outcomes FROM calls")}
    rows |= {number: (seed, outcomes) for number, seed, _, _, outcomes in _spooled(database.path)}
    for _, (seed, outcomes) in sorted(rows.items()):
        families = {
            family: [value for call in zip(calls[::2], calls[1::2], strict=True) for value in (*call, 0, "", None)]
            for family, calls in msgspec.msgpack.decode(codec.expanded(outcomes)).items()
        }
        stored = msgspec.msgpack.encode(families)
        database.execute("INSERT INTO call_groups VALUES (NULL, '', 0, 0, 0, 1, ?, ?)", seed != state.seed, stored)


def _spooled(path: str) -> Iterator[Any]:
    """The groups of calls that a crash left in the file beside the database."""
    with suppress(FileNotFoundError), open(path + folder.FORMAT_1_CALLS, "rb") as file:
        data, end = file.read(), 0
        while (start := end + _FRAME.size) <= len(data):
            length, checksum = _FRAME.unpack_from(data, end)
            row, end = data[start : start + length], start + length
            if xxh3_64_intdigest(row) != checksum:
                return
            yield msgspec.msgpack.decode(row)


def _move_groups(database: Database, state: RunState) -> None:
    entries: dict[str, dict[str, Any]] = defaultdict(dict)
    for step, key, value in database.rows("SELECT name, key, value FROM memory"):
        entries[state_names(step)[key == OPENED]][key] = msgspec.msgpack.decode(value)
        state.holders += [name for name in [state_names(step)[0]] if key != OPENED and name not in state.holders]
    for name, values in entries.items():  # They are not decoded, since this process may not know their secrets.
        database.execute("INSERT INTO state VALUES (?, ?)", name, msgspec.msgpack.encode(values))


def _output_positions(database: Database, state: RunState, old: dict[str, Any]) -> dict[str, Any]:
    entries: dict[str, Any] = {positions.RENAME: old["rename"]} if old["rename"] else {}
    for path, mark in old["outputs"].items():
        length, sealed = mark["length"], mark["sealed"]
        is_whole = sealed is not None and sealed["size"] == length
        own_until = sealed["modified"] if sealed else int((state.updated + _LAST_WRITE_SECONDS) * 1e9)
        entries[f"file {path}"] = positions.Position(
            *(length, min(length, _TAIL_BYTES), mark["tail"]),
            modified=sealed["modified"] if is_whole else None,
            own_until=None if is_whole else own_until,
        )
    query = "SELECT entry, position, path, start, end, checksum FROM units WHERE path NOT NULL"
    for entry, position, path, *found in database.rows(query):
        entries[f"result {path}\0{old['retry_seed'] or state.seed}/{entry}/{position}"] = [found]
    for number, (path, start, end, new_start, new_end) in enumerate(database.rows("SELECT * FROM patches")):
        with suppress(OSError):
            versions = [(*at, positions.checksum(path, *at)) for at in ((start, end), (new_start, new_end))]
            name = next(
                (
                    key
                    for key, value in entries.items()
                    if key.startswith(f"result {path}\0") and value[0][0] == new_start
                ),
                None,
            )
            entries[name or f"result {path}\0patch {number}"] = versions
    return entries


def _reshape_units(database: Database, seed: str) -> None:
    for unit, work in list(database.rows("SELECT id, work FROM units")):
        reshaped = msgspec.msgpack.encode(msgspec.msgpack.decode(work, type=dict[str, msgspec.Raw]) | {"seed": seed})
        database.execute("UPDATE units SET work = ? WHERE id = ?", reshaped, unit)
    for digest, splits in list(database.rows("SELECT digest, splits FROM versions WHERE splits NOT NULL")):
        paths = {
            name: (found[0], None)
            for name, text in database.decode(splits).items()
            if (found := _SPLIT_PATHS.match(text))
        }
        database.execute("UPDATE versions SET splits = ? WHERE digest = ?", codec.encode(paths), digest)


def check_written_secrets(database: Database, source: SourceText) -> None:
    """Format 1 knew a secret that is written in the flow by its turn, so another must not have taken that."""
    stored = database.rows("SELECT slots FROM contexts UNION ALL SELECT work FROM units")
    if sum(re.search(_TURN, codec.expanded(encryption.unseal(row))) is not None for (row,) in stored):
        then = database.decode(database.value("SELECT text FROM versions ORDER BY rowid LIMIT 1"))
        if re.findall(_BEFORE_A_SECRET, then) != re.findall(_BEFORE_A_SECRET, starred(source.text)):
            hint = "retry with the lines that hold credentials as they were, but for their values"
            raise UsageError(f"this run was stored by 0.1.0, which knew the flow's credentials by their order; {hint}")


class _CaughtUp(Abort):
    pass


class _Rebuilder(Driver):
    """Runs the committed records again, one by one, for what they do to the state. Their calls are on record."""

    until: Progress
    sink: Sink | None
    unanswered: list[Lineage]
    failed: set[tuple[int, ...]]
    """The paths of the items that are on record as failed."""

    async def push(self, records: Records) -> None:
        for record in [records] if records.one_batch or records.lazy else _each_record(records):
            if (self.position, 0) >= (self.until.position, self.until.children):
                raise _CaughtUp
            block = BlockResult(self.session, entry=self.program.name)
            block.tally, block.skips_waits, block.on_flush = None, True, self._discard
            await self.execute(block, record, self._numbered(record))
            await self._end(block)

    async def _discard(self, block: BlockResult, children: int | None) -> None:
        await self._end(block.taken())
        if children is not None and (self.position - 1, children) >= (self.until.position, self.until.children):
            raise _CaughtUp

    async def _end(self, block: BlockResult) -> None:
        while self.unanswered:  # It never made the call, so an item that overlapped it had come first to its key.
            levels = set(map(key_of, ancestry(self.unanswered.pop())))
            if lost := next((claim for claim in reversed(block.claims) if key_of(claim.item) in levels), None):
                lost.store.withdraw(lost)
                block.claims.remove(lost)
        if self.sink is not None:
            self._prepare_writes(self.sink, block.delivered)
        for claim in block.claims:  # The flow may have been fixed since, but a retry must still get these keys.
            if any(index_path(level) in self.failed for level in ancestry(claim.item)):
                block.dead_letter(Item(None, {}, ItemError("it is on record as failed"), claim.item))
        await block.resolve_claims(on_record=True)

    def _prepare_writes(self, sink: Sink, batches: list[Batch]) -> None:
        """An output may use state too, as a counter in a path does. Nothing is written.

        Each output behind a switch is asked about every item, so its counter may skip numbers but repeats none.
        """
        for child in sink.children if isinstance(sink, Composite) else ():
            self._prepare_writes(child, batches)
        for batch in batches:
            written = [item for item in batch if item.error is None and index_path(item.lineage) not in self.failed]
            for index in range(len(written)):
                with suppress(ItemError):
                    sink.request_for(written, index)


def _each_record(records: Records) -> Iterator[Records]:
    for at, body in enumerate(records.bodies):
        metadata = records.metadata[at] if isinstance(records.metadata, list) else records.metadata
        yield Records([body], metadata, error=records.error, specialised=records.specialised)


async def rebuild_state(prepared: PreparedJob, recorder: JournalRecorder) -> None:
    """Format 1 stored no caches or counters, but kept every call of a flow that has them."""
    session = recorder.session
    stateful = [each for each in prepared.shared.values() if isinstance(each, State)]
    for pipeline in prepared.pipelines if stateful else ():
        driver = _Rebuilder(pipeline.program, Committer(pipeline.sink, session, keep_results=True), session)
        driver.until, driver.sink = recorder.progress(pipeline.program.name), pipeline.sink
        failures = recorder.database.rows("SELECT details FROM failures WHERE retried_by IS NULL")
        driver.failed = {tuple(recorder.database.decode(details)["path"]) for (details,) in failures}
        recorder.is_paused = True
        driver.unanswered = recorder.calls.unanswered = []
        with suppress(_CaughtUp):
            await pipeline.source.run(driver, None)
        recorder.is_paused, recorder.calls.unanswered = False, None
    recorder.state.rebuilds_state = False
    recorder.checkpoint()
    recorder.commit()
