"""A session's connections to one database, each used by one thread at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from fanfold.base.errors import ItemError
from fanfold.connectors.blocking import Service
from fanfold.connectors.sql.connections import SqlConnection
from fanfold.connectors.sql.drivers import connect
from fanfold.connectors.sql.errors import OutcomeUnknown
from fanfold.connectors.sql.statements import SqlDatabase
from fanfold.runtime.session import Session

T = TypeVar("T")


class SqlPool:
    def __init__(self, session: Session, database: SqlDatabase) -> None:
        """SQLite gets one connection: it has one writer at a time, and `:memory:` belongs to its connection."""
        self.service = Service(session, database.name, 1 if database.driver == "sqlite" else database.most_open)
        self._idle: list[SqlConnection] = []
        self._busy: set[SqlConnection] = set()
        self._prepared: set[tuple[str, ...]] = set()
        self._lock, self._preparing = Lock(), Lock()
        self._closed = False

    async def run(self, database: SqlDatabase, action: Callable[..., T], *arguments: Any) -> T:
        """Calls a method of `SqlConnection`, once."""
        return await self.service.run(self._use, database, action, arguments)

    async def stay_connected(self, database: SqlDatabase) -> None:
        """Connects now, and again whenever the connection is lost."""
        await self.service.watch(partial(self._use, database, lambda _: None, ()), while_up=True)

    async def aclose(self) -> None:
        with self._lock:
            self._closed = True
            self._close_idle()
            for connection in self._busy:
                connection.interrupt()
        await self.service.aclose()

    def _use(self, database: SqlDatabase, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            return self._lend(database, action, arguments)
        except OutcomeUnknown:
            self._give_back(self._take(database))  # If the server has gone, that is the better thing to say.
            raise

    def _lend(self, database: SqlDatabase, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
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
        try:
            connection = self._take_idle() or connect(database)
        except ItemError:
            self.service.status.note_down()
            raise
        with self._lock:
            self.service.status.note_up()
            self._busy.add(connection)
        return connection

    def _take_idle(self) -> SqlConnection | None:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        if connection is None or connection.is_alive():
            return connection
        connection.close()
        with self._lock:
            self._close_idle()  # They have been idle for longer.
        return None

    def _give_back(self, connection: SqlConnection) -> None:
        with self._lock:
            self._busy.discard(connection)
            self._idle.append(connection)
            if self._closed or not connection.is_usable:  # What broke one has probably broken the others.
                self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
