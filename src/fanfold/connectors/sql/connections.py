"""Defines what a database connection does, for any driver. Its methods block, and fail only with an ItemError.

An error of kind `target` would meet any row: the server is down, say, or the table is missing. One of kind `output`
is the fault of the values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import isfinite
from typing import Any

from fanfold.base.errors import ItemError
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
        for script in scripts:
            try:
                with self._translating():
                    self._run_script(script)
            except ItemError as error:
                log("warning", f"a statement that prepares the database failed: {error}")

    def query(self, text: str, values: BoundValues) -> SqlRows | None:
        """Runs a statement and gives its rows, or None if it is of a kind that has none."""
        with self._translating():
            cursor = self._execute(text, values)
            return None if cursor.description is None else self._rows(cursor.description, cursor.fetchall())

    def pages(self, text: str, values: BoundValues) -> Generator[SqlRows]:
        with self._translating():
            yield from self._pages(text, values)

    def transact(self, statements: Sequence[Sequence[Any]]) -> None:
        with self._translating(), self._transaction():
            for text, values in statements:
                self._execute(text, values)

    def write(self, text: str, rows: Sequence[BoundValues]) -> list[ItemError | None]:
        """Writes the rows in one transaction, and gives each row's error or None.

        Refused rows are found by bisection.
        """
        try:
            self._write_together(text, rows)
        except ItemError as error:
            if len(rows) == 1 or error.kind == "target":
                return [error] * len(rows)
            return self.write(text, rows[: len(rows) // 2]) + self.write(text, rows[len(rows) // 2 :])
        return [None] * len(rows)

    def _write_together(self, text: str, rows: Sequence[BoundValues]) -> None:
        with self._translating():
            if len(rows) == 1:  # Some statements cannot run in a transaction.
                self._execute(text, rows[0])
                return
            with self._transaction():
                self._execute_many(text, rows)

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
        names = [column[0] for column in description]
        return [dict(zip(names, map(_readable, row), strict=True)) for row in found]


def _readable(value: Any) -> Any:
    """Bytes are text where they can be, and a time without a zone is in UTC."""
    if type(value) is float and not isfinite(value):  # JSON would turn it into null.
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return text_if_it_is(value)
    if hasattr(value, "tzinfo"):
        return value.isoformat() if value.utcoffset() else value.replace(tzinfo=None).isoformat() + "Z"
    return value
