"""Performs table actions as effects, so that a crash, a resume and a retry leave the tables as an unbroken run would.

The tables and the journal are two files, and no commit covers both. So before a write, the journal stores all calls
that have ended, and the write leaves a receipt in its own transaction. A resume finds each earlier read and write in
the journal, and the last write in the journal or among the receipts.

A retry reads again. But an item that has written to a table since it read there keeps the answer that it had: it would
otherwise find its own row, and take itself for done.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from typing import Any, Protocol

from fanfold.dialects.tracecat.tables.columns import Column
from fanfold.dialects.tracecat.tables.database import TableDatabase, database_of
from fanfold.dialects.tracecat.tables.table import create_table, table_names
from fanfold.formats.json import sorted_json
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import SITE, Lineage, ancestry, key_of
from fanfold.runtime.session import Session

_MOST_READERS = 2048
"""Items whose reads are remembered. Far fewer are between a read and a write at any one time."""


class TableRequest(Protocol):
    is_read: bool

    @property
    def table_name(self) -> str: ...

    @property
    def identity(self) -> Any: ...

    def apply(self, database: TableDatabase) -> Any: ...


class TableEffect:
    """The function of an `Effect`."""

    def __init__(self, declared: Mapping[str, list[Column]]) -> None:
        """The `declared` tables are created if they are absent."""
        self._declared = declared

    async def __call__(self, call: Call, request: TableRequest) -> Any:
        await asyncio.sleep(0)  # Nothing below waits, so this is the turn of timers, signals and other items.
        tables = call.session.local(_RunTables, lambda: _RunTables(call.session))
        tables.declare(self._declared)
        return tables.read(call, request) if request.is_read else tables.write(call, request)


class _RunTables:
    """The tables as one run uses them."""

    def __init__(self, session: Session) -> None:
        self._session, self._recorder, self._database = session, session.recorder, database_of(session)
        self._declared: set[str] = set()
        self._reads: dict[tuple[str, str], list[tuple[Call, TableRequest, Any]]] = {}
        """By item and table: each read with its answer."""
        self._last_receipt: str | None = None
        if self._recorder.folder is not None:
            self._delete_old_receipts(self._recorder.folder)

    def declare(self, tables: Mapping[str, list[Column]]) -> None:
        if new := [name for name in tables if name not in self._declared]:
            with self._database.transaction(writes=True):
                for name in new:
                    if name not in table_names(self._database):
                        create_table(self._database, name, tables[name])
            self._declared.update(new)

    def read(self, call: Call, request: TableRequest) -> Any:
        if self._recorder.retries and (kept := self._recorder.kept_answers(call, self._name_of(request))):
            return kept[-1]
        with self._database.transaction(writes=False):
            answer = request.apply(self._database)
        if self._recorder.keeps_failures:
            reader = next(level for level in ancestry(call.lineage) if level[SITE].kind != "invoke")
            self._reads.setdefault((key_of(reader), request.table_name), []).append((call, request, answer))
            if len(self._reads) > _MOST_READERS:
                del self._reads[next(iter(self._reads))]
        return answer

    def write(self, call: Call, request: TableRequest) -> Any:
        key = self._recorder.before_write(call)
        with self._database.transaction(writes=True):
            result = request.apply(self._database) if key is None else self._write_once(key, request)
        self._last_receipt = key
        if self._recorder.folder is not None:
            self._session.fsyncs.note(f"{self._database.path}-wal", is_new=False)
        self._keep_reads(call.lineage, request.table_name)
        return result

    def _write_once(self, key: str, request: TableRequest) -> Any:
        database = self._database
        database.execute("DELETE FROM receipts WHERE key = ?", (self._last_receipt,))  # The journal has that one now.
        if receipt := database.execute("SELECT result FROM receipts WHERE key = ?", (key,)).fetchone():
            return database.load(receipt[0])
        result = request.apply(database)
        run = os.path.relpath(self._recorder.prefix or "", self._recorder.folder)
        database.execute("INSERT INTO receipts VALUES (?, ?, ?)", (key, run, database.dump(result)))
        return result

    def _delete_old_receipts(self, folder: str) -> None:
        """A run's journal moves when nothing is left to resume."""
        with self._database.transaction(writes=True):
            runs = self._database.execute("SELECT DISTINCT run FROM receipts").fetchall()
            ended = [row for row in runs if not os.path.exists(os.path.join(folder, row[0]))]
            self._database.execute_many("DELETE FROM receipts WHERE run = ?", ended)

    def _keep_reads(self, writer: Lineage, table: str) -> None:
        for level in ancestry(writer) if self._reads else ():
            for call, request, answer in self._reads.pop((key_of(level), table), ()):
                self._recorder.keep_answer(call, self._name_of(request), answer)

    def _name_of(self, request: TableRequest) -> str:
        return self._database.digest(sorted_json(request.identity).decode())
