"""A statement for a `sql://` target, with its values taken from an object by name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.traits import pure
from fanfold.connectors.sql import Database, keep_dsn_secret
from fanfold.dialects.helix.uris import PLACEHOLDER, Uri
from fanfold.languages.starlang import describe


def database_of(uri: Uri, dsn: str | None, environment: Mapping[str, str]) -> Database:
    if re.search(PLACEHOLDER, uri.path + (dsn or "")):
        raise flow_error("a placeholder cannot choose the database", uri.span, "use `choice` to pick one")
    if dsn is None:
        variable = "SQL_" + re.sub(r"\W", "_", uri.name("a name, or the option `dsn`")).upper() + "_DSN"
        if not (dsn := environment.get(variable)):
            raise flow_error(f"the database `{uri.path}` has no DSN", uri.span, f"set {variable}, or add `?dsn=`")
    dsn = keep_dsn_secret(dsn)
    if dsn.startswith(("postgres://", "postgresql://")):
        return Database("postgres", dsn)
    if not dsn.startswith("file:"):
        raise flow_error("a DSN starts with `postgres://`, or for SQLite with `file:`", uri.span)
    return Database("sqlite", dsn)


@pure
def values_named(names: tuple[str, ...], parameters: Any) -> list[Any]:
    if not isinstance(parameters, dict):
        raise ItemError(f"the query takes its values from an object, found {describe(parameters)}", kind="target")
    for name in names:
        if name not in parameters:
            raise ItemError(f"the query names `:{name}`, but its parameters have no such field", kind="target")
    return [parameters[name] for name in names]
