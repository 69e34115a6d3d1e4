"""Opens a connection. Only the driver that it needs is imported."""

from __future__ import annotations

from fanfold.connectors.sql.connections import SqlConnection
from fanfold.connectors.sql.statements import SqlDatabase


def connect(database: SqlDatabase) -> SqlConnection:
    if database.driver == "sqlite":
        from fanfold.connectors.sql.sqlite import Sqlite

        return Sqlite(database.dsn)
    from fanfold.connectors.sql.postgres import Postgres

    return Postgres(database.dsn)
