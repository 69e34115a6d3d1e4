"""`sql_select`, `sql_insert` and `sql_raw`, as inputs, processors and outputs."""

from __future__ import annotations

from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError, UsageError
from fanfold.base.settings import Doc, Parsed, Range, Settings
from fanfold.base.sources import note_file
from fanfold.base.traits import pure
from fanfold.connectors import sql
from fanfold.connectors.files.opening import expand, reason
from fanfold.dialects.pipeline.batching import Batching, Policy
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, PROCESSORS, Ignored, MaxInFlight, Unsupported
from fanfold.dialects.pipeline.inputs import Inlet, Replays, arrives
from fanfold.dialects.pipeline.outputs import prepared
from fanfold.dialects.pipeline.steps import messageless_function, new_slot, per_message, reads_batch
from fanfold.plan.build import call, or_
from fanfold.plan.nodes import BODY, Const, Each, Effect, Expr, ListOf, Set, Steps

Table = Annotated[str, Doc("The table, as it is written in SQL.")]
Prefix = Annotated[str, Doc("SQL to put before the statement.")]
Suffix = Annotated[str, Doc("SQL to put after it, such as `ORDER BY id` or `ON CONFLICT DO NOTHING`.")]


def _some(columns: list[str]) -> list[str]:
    if not columns:
        raise ValueError("give at least one column")
    return columns


Columns = Annotated[list[str], Parsed(_some, list[str]), Doc("The columns, as they are written in SQL.")]


class Sql(Settings, frozen=True, kw_only=True):
    """One statement on one database."""

    dsn: Annotated[
        str,
        Parsed(sql.keep_dsn_secret),
        Doc("`postgres://user:password@host:5432/database`, with TLS unless `?sslmode=disable`; or `file:PATH`."),
    ]
    driver: Annotated[sql.Driver, Doc("The kind of database.")]
    args_mapping: Annotated[str, Doc("Bloblang that gives an array with a value for each placeholder.")] = ""
    init_files: Annotated[list[str], Doc("Files of SQL to run first. A failure draws a warning.")] = []
    init_statement: Annotated[str, Doc("SQL to run after those, such as `CREATE TABLE IF NOT EXISTS`.")] = ""
    conn_max_open: Annotated[int, Doc("Most connections to PostgreSQL; 0 for 8."), Range(0)] = 0
    init_verify_conn: Ignored = None
    conn_max_idle: Ignored = None
    conn_max_idle_time: Ignored = None
    conn_max_life_time: Ignored = None
    secret_name: Unsupported = None
    iam_enabled: Unsupported = None
    azure: Unsupported = None
    region: Unsupported = None
    endpoint: Unsupported = None
    credentials: Unsupported = None

    def text(self) -> str:
        raise NotImplementedError

    def database(self) -> Expr:
        scripts = filter(None, (*self._init_scripts(), str(self.init_statement)))
        return Const(sql.Database(self.driver, self.dsn, tuple(scripts), self.conn_max_open or sql.MOST_CONNECTIONS))

    def values(self, component: Component) -> Expr:
        if not self.args_mapping:
            return Const(())
        return call(_as_values, component.flow.bloblang.query(self.args_mapping).value, span=self.span("args_mapping"))

    def _init_scripts(self) -> list[str]:
        try:
            return [_read(path) for path in expand(self.init_files)]
        except (OSError, UnicodeError, UsageError) as error:
            raise flow_error(f"cannot read these files: {reason(error)}", self.span("init_files")) from None

    def reading(self, component: Component, replays: bool) -> Inlet:
        arrives(component, "finite", replays=replays)
        values = messageless_function(self.values(component))
        return Inlet(call(sql.SqlSource, self.database(), Const(self.text()), values))

    def calling(self, component: Component, *, keeps_rows: bool) -> Steps:
        request = call(sql.Statement, self.database(), Const(self.text()), self.values(component))
        if not keeps_rows:
            return (Effect(None, sql.execute, request, component.name, component.span),)
        rows = new_slot("rows")
        return Effect(rows.name, sql.query, request, component.name, component.span), Set(BODY, or_(rows, ListOf(())))

    def writing(self, component: Component, max_in_flight: int) -> Expr:
        fixed, most = (Const(component.name), self.database(), Const(self.text())), Const(max_in_flight)
        return prepared(component, self.values(component), lambda values: call(sql.SqlSink, *fixed, values, most))


def _read(path: str) -> str:
    note_file(path)
    with open(path, encoding="utf-8") as file:
        return file.read()


@pure
def _as_values(values: Any) -> list[Any]:
    if not isinstance(values, list):
        raise ItemError("`args_mapping` must give an array, with a value for each placeholder")
    return values


def _lines(*parts: str) -> str:
    """A line each, so that a comment at the end of one cannot hide the next."""
    return "\n".join(filter(None, parts))


class Select(Sql, frozen=True, kw_only=True):
    table: Table
    columns: Columns
    where: Annotated[str, Doc("A condition, with `?` for each value and `??` for a question mark.")] = ""
    prefix: Prefix = ""
    suffix: Suffix = ""

    def text(self) -> str:
        select = f"SELECT {', '.join(self.columns)} FROM {self.table}"
        whole = _lines(self.prefix, select, self.where and f"WHERE {self.where}", self.suffix)
        return sql.with_positional_values(self.driver, whole)


class Insert(Sql, frozen=True, kw_only=True):
    table: Table
    columns: Columns
    args_mapping: Annotated[str, Doc("Bloblang that gives an array with a value for each column.")]
    prefix: Prefix = ""
    suffix: Suffix = ""

    def text(self) -> str:
        insert = f"INSERT INTO {self.table} ({', '.join(self.columns)}) VALUES ({', '.join('?' * len(self.columns))})"
        return sql.with_positional_values(self.driver, _lines(self.prefix, insert, self.suffix))


class Raw(Sql, frozen=True, kw_only=True):
    query: Annotated[str, Doc("The statement, with `$1`, `$2` for values in PostgreSQL and `?` in SQLite.")]
    unsafe_dynamic_query: Unsupported = None

    def text(self) -> str:
        if "${!" in self.query:
            raise flow_error("a query is not interpolated", self.span("query"), "use a placeholder and `args_mapping`")
        return str(self.query)


@INPUTS("sql_select")
class SelectInput(Select, frozen=True, kw_only=True):
    """A message for each row of a table, read as the flow takes them."""

    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> Inlet:
        return self.reading(component, self.auto_replay_nacks)


@INPUTS("sql_raw")
class RawInput(Raw, frozen=True, kw_only=True):
    """A message for each row of a query, read as the flow takes them."""

    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> Inlet:
        return self.reading(component, self.auto_replay_nacks)


@PROCESSORS("sql_select", calls_out=True)
class SelectProcessor(Select, frozen=True, kw_only=True):
    """Replaces the body by an array with an object for each row that is found."""

    def lower(self, component: Component) -> Steps:
        return per_message(component, *self.calling(component, keeps_rows=True))


@PROCESSORS("sql_insert", calls_out=True)
class InsertProcessor(Insert, frozen=True, kw_only=True):
    """Inserts a row for each message, which stays as it is. Rows go in batches, and one that is refused fails alone."""

    def lower(self, component: Component) -> Steps:
        steps = self.calling(component, keeps_rows=False)
        guarded = per_message(component, *steps)
        return guarded if reads_batch(steps) else (Each(guarded, None),)


@PROCESSORS("sql_raw", calls_out=True)
class RawProcessor(Raw, frozen=True, kw_only=True):
    """Runs a statement for each message in turn, and replaces the body by an array of its rows."""

    exec_only: Annotated[bool, Doc("Leave the body as it is.")] = False

    def lower(self, component: Component) -> Steps:
        return per_message(component, *self.calling(component, keeps_rows=not self.exec_only))


@OUTPUTS("sql_insert")
class InsertOutput(Insert, frozen=True, kw_only=True):
    """Inserts a row for each message, in order and in batches. One that is refused fails alone."""

    batching: Batching = Policy()
    max_in_flight: MaxInFlight = 64

    def lower(self, component: Component) -> Expr:
        return self.writing(component, self.max_in_flight)


@OUTPUTS("sql_raw")
class RawOutput(Raw, frozen=True, kw_only=True):
    """Runs a statement for each message, in order and in batches. One that is refused fails alone."""

    batching: Batching = Policy()
    max_in_flight: MaxInFlight = 64

    def lower(self, component: Component) -> Expr:
        return self.writing(component, self.max_in_flight)
