"""The `sql://` target, whose statement takes its values from an object by name and can join a transaction."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from fanfold.base.credentials import without_credentials
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc
from fanfold.base.traits import pure
from fanfold.connectors.sql import (
    SqlDatabase,
    Statement,
    Transaction,
    keep_dsn_secret,
    query,
    transact,
    with_named_values,
)
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import TARGETS, Destination, TargetStep
from fanfold.dialects.helix.uris import PLACEHOLDER, Uri
from fanfold.languages.starlang import describe
from fanfold.plan.build import NULL, is_, temporary
from fanfold.plan.nodes import Cond, Const, Effect, Expr, ListOf, Slot


@TARGETS("sql", unsimulated="its driver runs on threads of its own")
class SqlTarget(Destination, frozen=True, kw_only=True):
    """Runs the `query`, whose rows, if it gives any, replace the body. Transacted ones share one transaction."""

    dsn: Annotated[str | None, Doc("`postgres://...` or `file:PATH`. For `sql://NAME`, `$SQL_NAME_DSN`.")] = None

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        if not step.query:
            raise flow_error("a sql:// target needs a `query`", uri.span)
        text, names = with_named_values(self._database(at, uri).driver, str(step.query))
        parameters = at.value(step.parameters) if step.parameters else at.body()
        return [Const(text), at.call(values_named, Const(names), parameters) if names else ListOf(())]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        at.emit(Effect(None, transact, at.call(Transaction, Const(self._database(at, uri)), *parts), at.name, at.span))

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        rows, body = Slot(temporary("rows")), at.body()
        request = at.call(Statement, Const(self._database(at, uri)), *self.resolve(at, step, uri))
        at.emit(Effect(rows.name, query, request, at.name, at.span))
        at.set_body(Cond(is_(rows, NULL), body, rows), Cond(is_(rows, NULL), at.media_type(), NULL))

    def transaction(self, at: HelixLowering, uri: Uri) -> str:
        return without_credentials(self._database(at, uri).dsn)

    def _database(self, at: HelixLowering, uri: Uri) -> SqlDatabase:
        return database_of(uri, self.dsn, at.environment)


def database_of(uri: Uri, dsn: str | None, environment: Mapping[str, str]) -> SqlDatabase:
    if re.search(PLACEHOLDER, uri.path + (dsn or "")):
        raise flow_error("a placeholder cannot choose the database", uri.span, "use `choice` to pick one")
    if dsn is None:
        variable = "SQL_" + re.sub(r"\W", "_", uri.name("a name, or the option `dsn`")).upper() + "_DSN"
        if not (dsn := environment.get(variable)):
            raise flow_error(f"the database `{uri.path}` has no DSN", uri.span, f"set {variable}, or add `?dsn=`")
    dsn = keep_dsn_secret(dsn)
    if dsn.startswith(("postgres://", "postgresql://")):
        return SqlDatabase("postgres", dsn)
    if not dsn.startswith("file:"):
        raise flow_error("a DSN starts with `postgres://`, or for SQLite with `file:`", uri.span)
    return SqlDatabase("sqlite", dsn)


@pure
def values_named(names: tuple[str, ...], parameters: Any) -> list[Any]:
    if not isinstance(parameters, dict):
        raise ItemError(f"the query takes its values from an object, found {describe(parameters)}", kind="target")
    for name in names:
        if name not in parameters:
            raise ItemError(f"the query names `:{name}`, but its parameters have no such field", kind="target")
    return [parameters[name] for name in names]
