"""Reads and changes one table, within a transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from msgspec import Struct, convert
from msgspec.structs import asdict, replace

from fanfold.base.diagnostics import suggestion
from fanfold.base.errors import ItemError
from fanfold.dialects.tracecat.tables.columns import Column, checked_name
from fanfold.dialects.tracecat.tables.database import TableDatabase
from fanfold.languages.tracecat.values import to_plain

Row = dict[str, Any]
NumberedRow = tuple[int, Row]
"""Numbers grow in the order in which rows were added."""

NEWEST = 2**62
"""A number that is beyond that of any row."""
_OWN_TYPES = {"id": "TEXT", "created_at": "TIMESTAMPTZ", "updated_at": "TIMESTAMPTZ"}
"""The cells that each row has, and that no action can write."""
_WORKSPACE = str(UUID(int=0))


class _Definition(Struct, frozen=True):
    id: str
    name: str
    columns: list[Column]
    created_at: str
    updated_at: str


def table_names(database: TableDatabase) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM tables ORDER BY number")]


def create_table(database: TableDatabase, name: str, columns: list[Column]) -> Table:
    check_columns(columns)
    definition = _Definition(str(uuid4()), _free_name(database, name), columns, now := _now(), now)
    database.execute("INSERT INTO tables VALUES (NULL, ?, ?)", (definition.name, database.dump(definition)))
    return Table(database, name)


def check_columns(columns: Sequence[Column]) -> None:
    names = set(_OWN_TYPES)
    for column in columns:
        if column.name in names:
            raise ItemError(f"the table already has a column `{column.name}`")
        names.add(column.name)
    if len(unique := [column.name for column in columns if column.is_index]) > 1:
        raise ItemError(f"a table can have only one unique column, and not both `{unique[0]}` and `{unique[1]}`")


def _free_name(database: TableDatabase, name: str) -> str:
    if (name := checked_name(name)) in table_names(database):
        raise ItemError(f"there is already a table `{name}`")
    return name


def _now() -> str:
    now: str = to_plain(datetime.now(UTC))
    return now


class Table:
    def __init__(self, database: TableDatabase, name: str) -> None:
        found = database.execute(
            "SELECT number, definition FROM tables WHERE name = ?", (checked_name(name),)
        ).fetchone()
        if found is None:
            hint = suggestion(name, table_names(database)) or "create it with `core.table.create_table`"
            raise ItemError(f"there is no table `{name}`; {hint}")
        self._database, self._number = database, found[0]
        self._use(convert(database.load(found[1]), _Definition))

    def _use(self, definition: _Definition) -> None:
        self._definition, self.name, self.columns = definition, definition.name, definition.columns
        own = [Column(id=f"{definition.id} {name}", name=name, type=kind) for name, kind in _OWN_TYPES.items()]
        self._by_name = {column.name: column for column in (*own, *self.columns)}
        self._unique = next((column for column in self.columns if column.is_index), None)

    # Its definition.

    def summary(self) -> dict[str, Any]:
        times = {"created_at": self._definition.created_at, "updated_at": self._definition.updated_at}
        return {"id": self._definition.id, "name": self.name, "workspace_id": _WORKSPACE, **times}

    def metadata(self) -> dict[str, Any]:
        return {"id": self._definition.id, "name": self.name, "columns": list(map(asdict, self.columns))}

    def column(self, name: str, *, to_write: bool = True) -> Column:
        if (column := self._by_name.get(name.lower())) is None:
            hint = suggestion(name, self._by_name) or f"it has {', '.join(self._by_name)}"
            raise ItemError(f"the table `{self.name}` has no column `{name}`; {hint}")
        if to_write and column.name in _OWN_TYPES:
            raise ItemError(f"the column `{column.name}` is kept by the table, and cannot be changed")
        return column

    def rename(self, name: str) -> None:
        if checked_name(name) != self.name:
            self._redefine(name=_free_name(self._database, name))

    def set_columns(self, columns: list[Column]) -> None:
        """Each row is converted to them. A column is known by its id, and a new one starts as its default."""
        check_columns(columns)
        if columns == self.columns:
            return
        names = {column.id: column.name for column in self.columns}
        for number, row in self.rows():
            self._unindex(number, row)
        self._redefine(columns=columns)
        for number, row in self.rows():
            cells = {
                each.name: each.converted(row[names[each.id]]) if each.id in names else each.default for each in columns
            }
            self._store(number, {name: row[name] for name in _OWN_TYPES} | cells)

    def _redefine(self, **changes: Any) -> None:
        self._use(replace(self._definition, updated_at=_now(), **changes))
        values = self.name, self._database.dump(self._definition), self._number
        self._database.execute("UPDATE tables SET name = ?, definition = ? WHERE number = ?", values)

    # Reading.

    def rows(self, start: int = NEWEST, *, upwards: bool = False) -> Iterator[NumberedRow]:
        """From that number on, newest first unless `upwards`. They are fetched in parts, so they can be changed."""
        part = ">= ? ORDER BY number" if upwards else "<= ? ORDER BY number DESC"
        query = f"SELECT number, data FROM rows WHERE owner = ? AND number {part} LIMIT 200"
        while found := self._database.execute(query, (self._number, start)).fetchall():
            yield from ((number, self._database.load(data)) for number, data in found)
            start = found[-1][0] + (1 if upwards else -1)

    def find(self, name: str, value: Any, limit: int = 1) -> list[NumberedRow]:
        """The oldest rows that have the value in that column."""
        column, database = self.column(name, to_write=False), self._database
        query = "SELECT number, data FROM cells JOIN rows ON number = row WHERE digest = ? ORDER BY row LIMIT ?"
        found = database.execute(query, (database.digest(column.key(column.converted(value))), limit))
        return [(number, database.load(data)) for number, data in found]

    def containing(self, term: str) -> Callable[[Row], bool]:
        """Gives a test for rows in which a cell has the term, in any case and with SQL's wildcards."""
        import json

        names, pattern = [column.name for column in self.columns if column.is_searched], f"%{term.lower()}%"

        def has_term(cell: Any) -> bool:
            text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
            return bool(self._database.execute(r"SELECT ? LIKE ? ESCAPE '\'", (text.lower(), pattern)).fetchone()[0])

        return lambda row: any(has_term(row[name]) for name in names if row[name] is not None)

    # Writing.

    def cells_of(self, given: dict[str, Any]) -> Row:
        """Converts what an action was given for a row."""
        columns = [self.column(name) for name in given]
        return {column.name: column.converted(value) for column, value in zip(columns, given.values(), strict=True)}

    def insert(self, cells: Row) -> NumberedRow:
        now, defaults = _now(), {column.name: column.default for column in self.columns}
        return self._store(None, {"id": str(uuid4()), "created_at": now, "updated_at": now} | defaults | cells)

    def upsert(self, cells: Row, *, nulls_overwrite: bool) -> NumberedRow:
        if self._unique is None:
            hint = "give one `is_index: true` with `core.table.update_column`"
            raise ItemError(f"an upsert needs a unique column, and the table `{self.name}` has none; {hint}")
        if (name := self._unique.name) not in cells:
            raise ItemError(f"an upsert needs a value for the unique column `{name}`")
        if cells[name] is None or not (found := self.find(name, cells[name])):
            return self.insert(cells)
        return self.update(*found[0], {key: cell for key, cell in cells.items() if nulls_overwrite or cell is not None})

    def update(self, number: int, row: Row, cells: Row) -> NumberedRow:
        self._unindex(number, row)
        return self._store(number, row | cells | {"updated_at": _now()})

    def delete(self, number: int, row: Row) -> None:
        self._unindex(number, row)
        self._database.execute("DELETE FROM rows WHERE number = ?", (number,))

    def _store(self, number: int | None, row: Row) -> NumberedRow:
        for column in self.columns:
            cell = row[column.name]
            if cell is None and not column.nullable:
                raise ItemError(f"the column `{column.name}` cannot be null")
            if cell is not None and column.is_index and self.find(column.name, cell):
                raise ItemError(
                    f"two rows of `{self.name}` would have the same value in the unique column `{column.name}`"
                )
        values = number, self._number, self._database.dump(row)
        number = self._database.execute("REPLACE INTO rows VALUES (?, ?, ?)", values).lastrowid
        assert number is not None
        self._database.execute_many("INSERT INTO cells VALUES (?, ?)", self._index_entries(number, row))
        return number, row

    def _unindex(self, number: int, row: Row) -> None:
        self._database.execute_many("DELETE FROM cells WHERE digest = ? AND row = ?", self._index_entries(number, row))

    def _index_entries(self, number: int, row: Row) -> list[tuple[str, int]]:
        return [(self._database.digest(column.key(row[name])), number) for name, column in self._by_name.items()]
