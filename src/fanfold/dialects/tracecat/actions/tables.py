"""The `core.table.*` actions. Each is one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, fields_of
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, Lowered
from fanfold.dialects.tracecat.tables.calls import TableEffect
from fanfold.dialects.tracecat.tables.columns import checked_name, moment_of, new_column
from fanfold.dialects.tracecat.tables.database import TableDatabase
from fanfold.dialects.tracecat.tables.files import read_table
from fanfold.dialects.tracecat.tables.table import NEWEST, NumberedRow, Row, Table, create_table, table_names
from fanfold.formats.json import compact_json
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.library.tables import tabulate
from fanfold.plan.build import temporary
from fanfold.plan.nodes import Effect, Slot

_MOST_ROWS = 1000
_LONGEST_TERM = 1000
_TableName = Annotated[str, Doc("The table's name.")]
_Limit = Annotated[int, Doc("Most rows."), Range(1, 200)]
_RowId = Annotated[str, Doc("The row's `id`.")]
_COLUMN = "`{name, type, nullable, default, options}`"


def _declared(name: str) -> Callable[[type[TableAction]], type[TableAction]]:
    return ACTIONS(f"core.table.{name}", unsimulated="its tables outlive the simulated run")


class TableAction(Action, frozen=True, kw_only=True):
    """It is its own request."""

    is_read: ClassVar[bool] = False

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in fields_of(type(self))}

    @property
    def identity(self) -> Any:
        return [type(self).__name__, self.arguments]

    @property
    def table_name(self) -> str:
        return str(getattr(self, "table", None) or getattr(self, "name", "")).lower()

    def apply(self, database: TableDatabase) -> Any:
        return self.apply_to(Table(database, self.table_name))

    def apply_to(self, table: Table) -> Any:
        raise NotImplementedError

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        site, result = arguments.site, temporary("result")
        written = arguments.written("table") or arguments.written("name")
        files = site.library.table_files(None if written is None or has_template(written) else str(written))
        effect = Effect(result, TableEffect(dict(map(read_table, files))), arguments.instance(), site.name, site.span)
        return Lowered((effect,), Slot(result))


# Reading rows.


class _ByValue(TableAction, frozen=True, kw_only=True):
    is_read: ClassVar[bool] = True
    table: _TableName
    column: Annotated[str, Doc("The column to look in.")]
    value: Annotated[Any, Doc("It is converted as for a write. Null finds null cells.")]

    def found(self, table: Table, limit: int) -> list[Row]:
        return [row for _, row in table.find(self.column, self.value, limit)]


@_declared("lookup")
class Lookup(_ByValue, frozen=True, kw_only=True):
    """Gives the oldest row whose cell equals the value, or null."""

    def apply_to(self, table: Table) -> Row | None:
        return next(iter(self.found(table, 1)), None)


@_declared("lookup_many")
class LookupMany(_ByValue, frozen=True, kw_only=True):
    """Gives the rows whose cell equals the value, oldest first."""

    limit: _Limit = 100

    def apply_to(self, table: Table) -> list[Row]:
        return self.found(table, self.limit)


@_declared("is_in")
class IsInTable(_ByValue, frozen=True, kw_only=True):
    """Gives whether any row's cell equals the value."""

    def apply_to(self, table: Table) -> bool:
        return bool(self.found(table, 1))


@_declared("search_rows")
class SearchRows(TableAction, frozen=True, kw_only=True):
    """Gives the rows that pass every test, newest first."""

    is_read: ClassVar[bool] = True
    table: _TableName
    search_term: Annotated[
        str | None, Doc("Part of a text, JSON or select cell, in any case. `%` and `_` are wildcards.")
    ] = None
    start_time: Annotated[str | float | None, Doc("The earliest `created_at`.")] = None
    end_time: Annotated[str | float | None, Doc("The latest `created_at`.")] = None
    updated_after: Annotated[str | float | None, Doc("The earliest `updated_at`.")] = None
    updated_before: Annotated[str | float | None, Doc("The latest `updated_at`.")] = None
    limit: _Limit = 100
    cursor: Annotated[str | None, Doc("The `next_cursor` or `prev_cursor` of another page.")] = None
    reverse: Annotated[bool, Doc("No effect.")] = False
    paginate: Annotated[bool, Doc("Gives `{items, next_cursor, prev_cursor, has_more, has_previous}`.")] = False

    def apply_to(self, table: Table) -> Any:
        start, tests = self._start(), list(self._tests(table))

        def passing(rows: Iterator[NumberedRow], count: int) -> list[NumberedRow]:
            return list(islice((each for each in rows if all(test(each[1]) for test in tests)), count))

        found = passing(table.rows(start), self.limit + self.paginate)
        items, following = [row for _, row in found[: self.limit]], found[self.limit :]
        if not self.paginate:
            return items
        newer = passing(table.rows(start + 1, upwards=True), self.limit)
        return {
            "items": items,
            "next_cursor": f"row-{following[0][0]}" if following else None,
            "prev_cursor": f"row-{newer[-1][0]}" if newer else None,
            "has_more": bool(following),
            "has_previous": bool(newer),
        }

    def _start(self) -> int:
        if not self.cursor:
            return NEWEST
        number = self.cursor.removeprefix("row-")
        if not (number.isdecimal() and len(number) < len(str(NEWEST))):
            raise ItemError("the argument `cursor` must be the `next_cursor` or `prev_cursor` of an earlier search")
        return int(number)

    def _tests(self, table: Table) -> Iterator[Callable[[Row], bool]]:
        bounds = {
            "created_at": (self.start_time, self.end_time),
            "updated_at": (self.updated_after, self.updated_before),
        }
        for name, given in bounds.items():
            if given != (None, None):
                yield partial(_is_between, name, *map(table.column(name, to_write=False).converted, given))
        if self.search_term:
            if len(self.search_term) > _LONGEST_TERM:
                raise ItemError(f"the argument `search_term` can have at most {_LONGEST_TERM:,} characters")
            yield table.containing(self.search_term)


def _is_between(column: str, earliest: str | None, latest: str | None, row: Row) -> bool:
    return moment_of(earliest or row[column]) <= moment_of(row[column]) <= moment_of(latest or row[column])


@_declared("download")
class Download(TableAction, frozen=True, kw_only=True):
    """Gives the newest rows, as a list or as text."""

    is_read: ClassVar[bool] = True
    name: _TableName
    format: Annotated[Literal["json", "ndjson", "csv", "markdown"] | None, Doc("The kind of text.")] = None
    limit: Annotated[int, Doc("Most rows."), Range(1, _MOST_ROWS)] = _MOST_ROWS

    def apply_to(self, table: Table) -> list[Row] | str:
        rows = [row for _, row in islice(table.rows(), self.limit)]
        if self.format == "json":
            return compact_json(rows).decode()
        if self.format == "ndjson":
            return b"\n".join(map(compact_json, rows)).decode()
        return rows if self.format is None else tabulate(rows, self.format)


# Writing rows.


@_declared("insert_row")
class InsertRow(TableAction, frozen=True, kw_only=True):
    """Adds a row, and gives it as it is stored."""

    table: _TableName
    row_data: Annotated[dict[str, Any], Doc("Its values by column. The other columns get their defaults.")]
    upsert: Annotated[bool, Doc("If a row has the same unique value, sets the given columns of that one.")] = False

    def apply_to(self, table: Table) -> Row:
        cells = table.cells_of(self.row_data)
        _, row = table.upsert(cells, nulls_overwrite=True) if self.upsert else table.insert(cells)
        return row


@_declared("insert_rows")
class InsertRows(TableAction, frozen=True, kw_only=True):
    """Adds all of the rows or none, and gives how many it added or changed."""

    table: _TableName
    rows_data: Annotated[list[dict[str, Any]], Doc("At most 1,000 rows.")]
    upsert: Annotated[bool, Doc("As for `insert_row`, but a null keeps the old cell.")] = False

    def apply_to(self, table: Table) -> int:
        if len(self.rows_data) > _MOST_ROWS:
            raise ItemError(f"the argument `rows_data` can have at most {_MOST_ROWS:,} rows")
        store = partial(table.upsert, nulls_overwrite=False) if self.upsert else table.insert
        numbers = {store(table.cells_of(given))[0] for given in self.rows_data}
        if len(numbers) < len(self.rows_data):
            raise ItemError("two of the rows have the same value in the unique column")
        return len(numbers)


@_declared("update_row")
class UpdateRow(TableAction, frozen=True, kw_only=True):
    """Sets the given columns of a row, and gives the row. An unknown id fails."""

    table: _TableName
    row_id: _RowId
    row_data: Annotated[dict[str, Any], Doc("The new values by column.")]

    def apply_to(self, table: Table) -> Row:
        if not (found := table.find("id", self.row_id.lower())):
            raise ItemError(f"the table `{table.name}` has no row with the id `{self.row_id}`")
        _, row = table.update(*found[0], table.cells_of(self.row_data))
        return row


@_declared("delete_row")
class DeleteRow(TableAction, frozen=True, kw_only=True):
    """Deletes a row if it exists, and gives null."""

    table: _TableName
    row_id: _RowId

    def apply_to(self, table: Table) -> None:
        for number, row in table.find("id", self.row_id.lower()):
            table.delete(number, row)


# Tables and columns.


@_declared("create_table")
class CreateTable(TableAction, frozen=True, kw_only=True):
    """Creates a table, and gives `{id, name, workspace_id, created_at, updated_at}`."""

    name: Annotated[str, Doc("Letters, digits and `_`. It is put in lower case.")]
    columns: Annotated[list[dict[str, Any]] | None, Doc(f"Each is {_COLUMN}.")] = None
    raise_on_duplicate: Annotated[bool, Doc("If false, a table that exists is given unchanged.")] = True

    def apply(self, database: TableDatabase) -> dict[str, Any]:
        if not self.raise_on_duplicate and checked_name(self.name) in table_names(database):
            return Table(database, self.name).summary()
        return create_table(database, self.name, list(map(new_column, self.columns or ()))).summary()


@_declared("list_tables")
class ListTables(TableAction, frozen=True, kw_only=True):
    """Gives each table as `create_table` does."""

    is_read: ClassVar[bool] = True

    def apply(self, database: TableDatabase) -> list[dict[str, Any]]:
        return [Table(database, name).summary() for name in table_names(database)]


@_declared("get_table_metadata")
class GetTableMetadata(TableAction, frozen=True, kw_only=True):
    """Gives a table's metadata: `{id, name, columns}`."""

    is_read: ClassVar[bool] = True
    name: _TableName

    def apply_to(self, table: Table) -> dict[str, Any]:
        return table.metadata()


@_declared("update_table")
class UpdateTable(TableAction, frozen=True, kw_only=True):
    """Renames a table, and gives its metadata."""

    name: _TableName
    new_name: Annotated[str, Doc("Its new name.")]

    def apply_to(self, table: Table) -> dict[str, Any]:
        table.rename(self.new_name)
        return table.metadata()


@_declared("create_column")
class CreateColumn(TableAction, frozen=True, kw_only=True):
    """Adds a column, in which each row gets the default, and gives the table's metadata."""

    table: _TableName
    column: Annotated[dict[str, Any], Doc(f"{_COLUMN}.")]

    def apply_to(self, table: Table) -> dict[str, Any]:
        table.set_columns([*table.columns, new_column(self.column)])
        return table.metadata()


@_declared("update_column")
class UpdateColumn(TableAction, frozen=True, kw_only=True):
    """Changes a column, and gives the table's metadata. It fails if a row's cell does not fit."""

    table: _TableName
    column: Annotated[str, Doc("The column's name.")]
    update: Annotated[dict[str, Any], Doc(f"Any of {_COLUMN}, or `is_index` to make it unique.")]

    def apply_to(self, table: Table) -> dict[str, Any]:
        old = table.column(self.column)
        table.set_columns([old.updated(self.update) if column is old else column for column in table.columns])
        return table.metadata()


@_declared("delete_column")
class DeleteColumn(TableAction, frozen=True, kw_only=True):
    """Deletes a column with its cells, and gives the table's metadata."""

    table: _TableName
    column: Annotated[str, Doc("The column's name.")]

    def apply_to(self, table: Table) -> dict[str, Any]:
        old = table.column(self.column)
        table.set_columns([column for column in table.columns if column is not old])
        return table.metadata()
