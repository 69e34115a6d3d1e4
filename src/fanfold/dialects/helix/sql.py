"""Spells `sql_raw` as the `sql://` target, whose DSN has a name, and whose values come from an object by name."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc
from fanfold.base.traits import pure
from fanfold.connectors.options import read_options
from fanfold.connectors.sql import SqlDriver, keep_dsn_secret, with_named_values
from fanfold.connectors.sql.declaration import RawCall
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import TARGETS, Destination, TargetStep
from fanfold.dialects.helix.uris import PLACEHOLDER, Uri, decoded
from fanfold.languages.starlang import describe
from fanfold.plan.build import NULL, is_, temporary
from fanfold.plan.nodes import Cond, Const, Effect, Expr, ListOf, Slot

_SHARED_OPTIONS = ("init-statement", "init-files", "conn-max-open")


@TARGETS("sql", unsimulated="its driver runs on threads of its own")
class SqlTarget(Destination, frozen=True, kw_only=True):
    """Runs the `query`, whose rows, if it gives any, replace the body. Transacted ones share one transaction.

    It also takes the options `init-statement`, `init-files` and `conn-max-open` of `sql_raw`.
    """

    dsn: Annotated[str | None, Doc("`postgres://...` or `file:PATH`. For `sql://NAME`, `$SQL_NAME_DSN`.")] = None

    @classmethod
    def ignores(cls, key: str) -> bool:
        return key in _SHARED_OPTIONS

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        if not step.query:
            raise flow_error("a sql:// target needs a `query`", uri.span)
        text, names = with_named_values(self._connector(at, uri).driver, str(step.query))
        parameters = at.value(step.parameters) if step.parameters else at.body()
        return [Const(text), at.call(values_named, Const(names), parameters) if names else ListOf(())]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        connector = self._connector(at, uri)
        at.emit(Effect(None, connector.perform, at.call(connector.joined, *parts), at.name, at.span))

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        connector, rows, body = self._connector(at, uri), Slot(temporary("rows")), at.body()
        request = at.call(connector.statement, *self.resolve(at, step, uri))
        at.emit(Effect(rows.name, connector.perform, request, at.name, at.span))
        at.set_body(Cond(is_(rows, NULL), body, rows), Cond(is_(rows, NULL), at.media_type(), NULL))

    def transaction(self, at: HelixLowering, uri: Uri) -> str:
        return self._connector(at, uri).transaction

    def _connector(self, at: HelixLowering, uri: Uri) -> RawCall:
        """The step brings the query, in its own spelling."""
        options = [(name, text) for name, text in uri.pairs() if name in _SHARED_OPTIONS]
        for name, text in options:
            uri.check_fixed(name, text)
        dsn = _dsn_of(uri, self.dsn, at.environment)
        fields = [("driver", _driver_of(dsn, uri)), ("dsn", dsn), ("query", "")]
        return read_options(RawCall, fields + [(name, decoded(text)) for name, text in options], uri.span)


def _dsn_of(uri: Uri, dsn: str | None, environment: Mapping[str, str]) -> str:
    if re.search(PLACEHOLDER, uri.path + (dsn or "")):
        raise flow_error("a placeholder cannot choose the database", uri.span, "use `choice` to pick one")
    if dsn is None:
        variable = "SQL_" + re.sub(r"\W", "_", uri.name("a name, or the option `dsn`")).upper() + "_DSN"
        if not (dsn := environment.get(variable)):
            raise flow_error(f"the database `{uri.path}` has no DSN", uri.span, f"set {variable}, or add `?dsn=`")
    return keep_dsn_secret(dsn)


def _driver_of(dsn: str, uri: Uri) -> SqlDriver:
    if dsn.startswith(("postgres://", "postgresql://")):
        return "postgres"
    if not dsn.startswith("file:"):
        raise flow_error("a DSN starts with `postgres://`, or for SQLite with `file:`", uri.span)
    return "sqlite"


@pure
def values_named(names: tuple[str, ...], parameters: Any) -> list[Any]:
    if not isinstance(parameters, dict):
        raise ItemError(f"the query takes its values from an object, found {describe(parameters)}", kind="target")
    for name in names:
        if name not in parameters:
            raise ItemError(f"the query names `:{name}`, but its parameters have no such field", kind="target")
    return [parameters[name] for name in names]
