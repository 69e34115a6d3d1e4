"""Opens a connection. Only the driver that it needs is imported."""

from __future__ import annotations

from fanfold.connectors.sql.connections import Connection
from fanfold.connectors.sql.statements import Database


def connect(database: Database) -> Connection:
    if database.driver == "sqlite":
        from fanfold.connectors.sql.sqlite import Sqlite

        return Sqlite(database.dsn)
    from fanfold.connectors.sql.postgres import Postgres

    return Postgres(database.dsn)
