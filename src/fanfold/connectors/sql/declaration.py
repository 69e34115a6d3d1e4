"""Declares `sql_select`, `sql_insert` and `sql_raw`, as sources, calls and sinks."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Annotated, Any

from fanfold.base.credentials import without_credentials
from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError, UsageError
from fanfold.base.settings import Doc, Parsed, Range, Settings
from fanfold.base.sources import note_file
from fanfold.connectors import sql
from fanfold.connectors.catalog import CALLS, SINKS, SOURCES, Connector, PerItem
from fanfold.connectors.fields import Ignored, Unsupported
from fanfold.connectors.files.opening import expand, reason
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source

ValuesMapping = Annotated[str, PerItem("value")]
Values = Annotated[ValuesMapping, Doc("An expression that gives an array with a value for each placeholder.")]
Query = Annotated[str, Doc("The statement, with `$1`, `$2` for values in PostgreSQL and `?` in SQLite.")]
TableName = Annotated[str, Doc("The table, as it is written in SQL.")]
Prefix = Annotated[str, Doc("SQL to put before the statement.")]
Suffix = Annotated[str, Doc("SQL to put after it, such as `ORDER BY id` or `ON CONFLICT DO NOTHING`.")]


def _some(columns: list[str]) -> list[str]:
    if not columns:
        raise ValueError("give at least one column")
    return columns


Columns = Annotated[list[str], Parsed(_some, list[str]), Doc("The columns, as they are written in SQL.")]


class SqlConnector(Connector, frozen=True, kw_only=True):
    """One statement on one database."""

    dsn: Annotated[
        str,
        Parsed(sql.keep_dsn_secret),
        Doc("`postgres://user:password@host:5432/database`, with TLS unless `?sslmode=disable`; or `file:PATH`."),
    ]
    driver: Annotated[sql.SqlDriver, Doc("The kind of database.")]
    args_mapping: Values = ""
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

    @cached_property
    def text(self) -> str:
        raise NotImplementedError

    @cached_property
    def database(self) -> sql.SqlDatabase:
        try:
            scripts = [*map(_read, expand(self.init_files)), str(self.init_statement)]
        except (OSError, UnicodeError, UsageError) as error:
            raise flow_error(f"cannot read these files: {reason(error)}", self.span("init_files")) from None
        return sql.SqlDatabase(
            self.driver, self.dsn, tuple(filter(None, scripts)), self.conn_max_open or sql.MOST_CONNECTIONS
        )

    def check(self) -> None:
        _ = self.database, self.text

    def source(self, args_mapping: Callable[[], Any]) -> Source:
        return sql.SqlSource(self.database, self.text, lambda: _values(self.args_mapping, args_mapping()))

    def request(self, args_mapping: Any) -> sql.Statement:
        return self.statement(self.text, _values(self.args_mapping, args_mapping))

    def statement(self, text: str, values: Sequence[Any]) -> sql.Statement:
        return sql.Statement(self.database, text, values)

    def perform(self, call: Call, request: sql.Statement | sql.Transaction) -> Awaitable[Any]:
        if isinstance(request, sql.Transaction):
            return sql.transact(call, request)
        return sql.query(call, request) if self.has_result else sql.execute(call, request)

    def result(self, reply: Any) -> Any:
        return reply or []

    @property
    def transaction(self) -> str:
        return without_credentials(self.dsn)

    def queued(self, request: sql.Statement) -> list[Any]:
        return [request.text, list(request.values)]

    def joined(self, queued: list[list[Any]]) -> sql.Transaction:
        return sql.Transaction(self.database, queued)

    @property
    def sink_text(self) -> sql.SqlText:
        return self.text

    def sink(
        self,
        name: str,
        request_of: Callable[[Item], sql.Statement | sql.Transaction],
        max_in_flight: int,
        on_outage: OnOutage = "wait",
        is_retried_for_ever: bool = False,
    ) -> Sink:
        return sql.SqlSink(
            name,
            self.database,
            self.sink_text,
            lambda item: request_of(item).values,
            max_in_flight,
            on_outage,
            is_retried_for_ever,
        )


def _values(written: Any, computed: Any) -> Sequence[Any]:
    if written and not isinstance(computed, list):
        raise ItemError("`args_mapping` must give an array, with a value for each placeholder")
    return computed or ()


def _read(path: str) -> str:
    note_file(path)
    with open(path, encoding="utf-8") as file:
        return file.read()


def _lines(*parts: str) -> str:
    """A line each, so that a comment at the end of one cannot hide the next."""
    return "\n".join(filter(None, parts))


@SOURCES(
    "sql_select",
    path=("table",),
    doc="A record for each row of a table, read as the flow takes them.",
    unsimulated="its driver runs on threads of its own",
)
@CALLS(
    "sql_select",
    path=("table",),
    doc="Gives an array with an object for each row that is found.",
    unsimulated="its driver runs on threads of its own",
)
class Select(SqlConnector, frozen=True, kw_only=True):
    table: TableName
    columns: Columns
    where: Annotated[str, Doc("A condition, with `?` for each value and `??` for a question mark.")] = ""
    prefix: Prefix = ""
    suffix: Suffix = ""

    @cached_property
    def text(self) -> str:
        select = f"SELECT {', '.join(self.columns)} FROM {self.table}"
        whole = _lines(self.prefix, select, self.where and f"WHERE {self.where}", self.suffix)
        return sql.with_positional_values(self.driver, whole)

    @property
    def has_result(self) -> bool:
        return True


@SINKS("sql_insert", path=("table",), unsimulated="its driver runs on threads of its own")
@CALLS("sql_insert", path=("table",), parallel=True, unsimulated="its driver runs on threads of its own")
class Insert(SqlConnector, frozen=True, kw_only=True):
    """Inserts a row for each item, which stays as it is. Rows go in batches, and one that is refused fails alone."""

    table: TableName
    columns: Columns
    args_mapping: Annotated[ValuesMapping, Doc("An expression that gives an array with a value for each column.")]
    prefix: Prefix = ""
    suffix: Suffix = ""

    @cached_property
    def text(self) -> str:
        insert = f"INSERT INTO {self.table} ({', '.join(self.columns)}) VALUES ({', '.join('?' * len(self.columns))})"
        return sql.with_positional_values(self.driver, _lines(self.prefix, insert, self.suffix))


@SOURCES(
    "sql_raw",
    doc="A record for each row of a query, read as the flow takes them.",
    unsimulated="its driver runs on threads of its own",
)
class Raw(SqlConnector, frozen=True, kw_only=True):
    query: Query
    unsafe_dynamic_query: Unsupported = None

    @cached_property
    def text(self) -> str:
        return _text_of(self)


class RawStatement(Settings, frozen=True, kw_only=True):
    query: Query
    args_mapping: Values = ""
    exec_only: Annotated[bool | None, Doc("On a processor's last statement: return no rows, and keep the body.")] = None


def _text_of(statement: Raw | RawStatement) -> str:
    if "${!" in statement.query:
        hint = "use a placeholder and `args_mapping`"
        raise flow_error("a query is not interpolated", statement.span("query"), hint)
    return str(statement.query)


@SINKS(
    "sql_raw",
    doc="Runs statements for each item, in order and in batches. An item that is refused fails alone.",
    unsimulated="its driver runs on threads of its own",
)
class RawWrite(Raw, frozen=True, kw_only=True):
    query: Query = ""
    queries: Annotated[
        list[RawStatement], PerItem("entries"), Doc("Statements that follow `query`, all in one transaction.")
    ] = []

    @cached_property
    def _texts(self) -> tuple[str, ...]:
        return (self.text,) * bool(self.query) + tuple(map(_text_of, self.queries))

    def check(self) -> None:
        _ = self.database, self._texts
        if not (self.queries or "query" in self.written):
            raise flow_error("give `query` or `queries`", self.span())
        if self.args_mapping and not self.query:
            raise flow_error("`args_mapping` goes with a `query`", self.span("args_mapping"), "put it in `queries`")
        for early in self.queries[:-1]:
            if early.exec_only is False:
                raise flow_error("only the last statement can give rows", early.span("exec_only"))

    def request(self, args_mapping: Any, queries: list[dict[str, Any]]) -> sql.Statement | sql.Transaction:  # type: ignore[override]
        if not queries:
            return super().request(args_mapping)
        values = [_values(self.args_mapping, args_mapping)] * bool(self.query)
        for written, computed in zip(self.queries, queries, strict=True):
            values.append(_values(written.args_mapping, computed["args_mapping"]))
        return sql.Transaction(self.database, list(zip(self._texts, values, strict=True)))

    @property
    def sink_text(self) -> sql.SqlText:
        return self._texts if self.queries else self.text


@CALLS(
    "sql_raw",
    Example("driver: sqlite\ndsn: ':memory:'\nquery: SELECT 1 + 1 AS two", [{"two": 2}]),
    unsimulated="its driver runs on threads of its own",
)
class RawCall(RawWrite, frozen=True, kw_only=True):
    """Runs statements for each item in turn, and gives an array of the last one's rows."""

    exec_only: Annotated[bool, Doc("Return no rows, so that the body stays as it is.")] = False

    @property
    def has_result(self) -> bool:
        if not self.queries:
            return not self.exec_only
        return not (self.queries[-1].exec_only or (self.exec_only and not self.query))
