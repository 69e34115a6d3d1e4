"""Reads and writes SQLite and PostgreSQL. Values are always bound as parameters, and never put into SQL text."""

from fanfold.connectors.sql.ports import SqlSink, SqlSource, execute, query, transact
from fanfold.connectors.sql.statements import (
    MOST_CONNECTIONS,
    SqlDatabase,
    SqlDriver,
    SqlText,
    Statement,
    Transaction,
    keep_dsn_secret,
    with_named_values,
    with_positional_values,
)

__all__ = [
    "MOST_CONNECTIONS",
    "SqlDatabase",
    "SqlDriver",
    "SqlSink",
    "SqlSource",
    "SqlText",
    "Statement",
    "Transaction",
    "execute",
    "keep_dsn_secret",
    "query",
    "transact",
    "with_named_values",
    "with_positional_values",
]
