"""A session's connections to one database, each used by one thread at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from fanfold.connectors.batcher import RequestBatcher
from fanfold.connectors.blocking import Service
from fanfold.connectors.sql.connections import BoundValues, SqlConnection
from fanfold.connectors.sql.drivers import connect
from fanfold.connectors.sql.statements import SqlDatabase
from fanfold.runtime.session import Session

T = TypeVar("T")

ROWS_IN_A_TRANSACTION = 2000


class SqlPool:
    def __init__(self, session: Session, database: SqlDatabase) -> None:
        """SQLite gets one connection: it has one writer at a time, and `:memory:` belongs to its connection."""
        self._service = Service(session, database.dsn, 1 if database.driver == "sqlite" else database.most_open)
        self._batchers: dict[tuple[SqlDatabase, str], RequestBatcher[BoundValues]] = {}
        self._idle: list[SqlConnection] = []
        self._busy: set[SqlConnection] = set()
        self._prepared: set[tuple[str, ...]] = set()
        self._lock, self._preparing = Lock(), Lock()
        self._closed = False

    async def run(self, database: SqlDatabase, action: Callable[..., T], *arguments: Any) -> T:
        """Calls a method of `SqlConnection`."""
        return await self._service.run(self._use, database, action, arguments)

    def writer(self, database: SqlDatabase, text: str) -> RequestBatcher[BoundValues]:
        """Takes the values for one statement, and writes those that wait as one batch."""
        if (database, text) not in self._batchers:
            write = partial(self.run, database, SqlConnection.write, text)
            self._batchers[database, text] = RequestBatcher(write, ROWS_IN_A_TRANSACTION)
        return self._batchers[database, text]

    async def aclose(self) -> None:
        for batcher in self._batchers.values():
            await batcher.aclose()
        with self._lock:
            self._closed = True
            self._close_idle()
            for connection in self._busy:
                connection.interrupt()
        await self._service.aclose()

    def _use(self, database: SqlDatabase, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        connection = self._take(database)
        try:
            with self._preparing:
                if database.setup not in self._prepared:
                    connection.set_up(database.setup)
                    self._prepared.add(database.setup)
            return action(connection, *arguments)
        finally:
            self._give_back(connection)

    def _take(self, database: SqlDatabase) -> SqlConnection:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or connect(database)
        with self._lock:
            self._busy.add(connection)
        return connection

    def _give_back(self, connection: SqlConnection) -> None:
        with self._lock:
            self._busy.discard(connection)
            self._idle.append(connection)
            if self._closed or not connection.is_usable:  # What broke one has probably broken the others.
                self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
