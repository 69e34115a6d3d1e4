"""Defines what a database connection does, for any driver. Its methods block, and fail as `errors` describes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from math import isfinite
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.connectors.sql.errors import OutcomeUnknown
from fanfold.connectors.sql.statements import SqlText
from fanfold.formats.sheets import column_names
from fanfold.functions.encodings import text_if_it_is
from fanfold.runtime.log import log

BoundValues = Sequence[Any]
SqlRows = list[dict[str, Any]]

PAGE_ROWS = 500
UNBINDABLE = (TypeError, ValueError, OverflowError, RecursionError)


class SqlConnection(ABC):
    errors: tuple[type[Exception], ...]
    """The driver's own."""

    def set_up(self, scripts: Sequence[str]) -> None:
        """As in Benthos, a script that fails draws a warning: it may create what is there already."""
        for script in scripts:
            try:
                with self._translating():
                    self._run_script(script)
            except ItemError as error:
                if not self.is_usable:
                    raise ItemError(error.message, kind="target") from None
                log("warning", f"a statement that prepares the database failed: {error}")

    def query(self, text: str, values: BoundValues) -> SqlRows | None:
        """Runs a statement and gives its rows, or None if it is of a kind that has none."""
        with self._translating():
            return self._fetched(self._execute(text, values))

    def _fetched(self, cursor: Any) -> SqlRows | None:
        return None if cursor.description is None else self._rows(cursor.description, cursor.fetchall())

    def pages(self, text: str, values: BoundValues) -> Generator[SqlRows]:
        with self._translating():
            yield from self._pages(text, values)

    def transact(self, statements: Sequence[Sequence[Any]]) -> SqlRows | None:
        """Gives the rows of the last statement."""
        rows = None
        with self._atomically():
            for text, values in statements:
                rows = self._fetched(self._execute(text, values))
        return rows

    def write(self, text: SqlText, rows: Sequence[BoundValues], outcomes: list[ItemError | None]) -> None:
        """Writes the rows in one transaction, and appends each row's error or None to the outcomes.

        Refused rows are found by bisection. An error that is no row's fault is raised, and no later row is written.
        """
        try:
            self._write_together(text, rows)
        except ItemError as error:
            if len(rows) > 1 and error.kind != "target":
                self.write(text, rows[: len(rows) // 2], outcomes)
                self.write(text, rows[len(rows) // 2 :], outcomes)
            elif error.kind == "output":
                outcomes.append(error)
            else:
                raise
        else:
            outcomes += [None] * len(rows)

    def _write_together(self, text: SqlText, rows: Sequence[BoundValues]) -> None:
        if not isinstance(text, str):
            self.transact([statement for row in rows for statement in zip(text, row, strict=True)])
        elif len(rows) == 1:  # Some statements cannot run in a transaction.
            with self._translating():
                self._execute(text, rows[0])
        elif rows:
            with self._atomically():
                self._execute_many(text, rows)

    @contextmanager
    def _atomically(self) -> Iterator[None]:
        is_committing = False
        try:
            with self._translating(), self._transaction():
                yield
                is_committing = True
        except OutcomeUnknown as error:
            raise error if is_committing else ItemError(error.message, kind="target") from None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise self._explained(error) from None
        except UNBINDABLE as error:
            raise ItemError(f"a value cannot be bound: {error}", kind="output") from None

    @property
    def is_usable(self) -> bool:
        return True

    def is_alive(self) -> bool:
        """Tells whether the server is still at the other end, after the connection has been idle."""
        return True

    @abstractmethod
    def interrupt(self) -> None:
        """Ends the statement that another thread is running."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _run_script(self, script: str) -> None: ...

    @abstractmethod
    def _execute(self, text: str, values: BoundValues) -> Any:
        """Gives a cursor."""

    @abstractmethod
    def _execute_many(self, text: str, rows: Sequence[BoundValues]) -> None: ...

    @abstractmethod
    def _pages(self, text: str, values: BoundValues) -> Iterator[SqlRows]: ...

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _explained(self, error: Any) -> ItemError: ...

    def _rows(self, description: Any, found: Sequence[BoundValues]) -> SqlRows:
        names = _distinct(tuple(column[0] for column in description))
        return [dict(zip(names, map(_readable, row), strict=True)) for row in found]


@lru_cache(256)
def _distinct(names: tuple[str, ...]) -> Sequence[str]:
    """A join can repeat a name. It is numbered as in a CSV file, or one value would replace the other."""
    return names if len(set(names)) == len(names) else column_names(list(names))


def _readable(value: Any) -> Any:
    if type(value) is float and not isfinite(value):  # JSON would turn it into null.
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return text_if_it_is(value)
    return value
