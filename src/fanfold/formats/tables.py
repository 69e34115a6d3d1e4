"""Makes rows of bodies, and defines what writes a format that can be written only once all of its rows are known."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import chain, repeat
from operator import itemgetter
from typing import IO, Any, ClassVar

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json, parse_json
from fanfold.formats.library_values import as_builtin

Row = dict[Any, Any]


def rows_of(bodies: list[Any]) -> list[Row]:
    """An object is a row and a list of objects a row each. Anything else goes in the column `value`."""
    if {dict}.issuperset(map(type, bodies)) and all(bodies):
        return bodies
    return [row for body in bodies for row in _rows_of(body)]


def _rows_of(body: Any) -> list[Row]:
    if type(body) is bytes:
        with suppress(UnicodeDecodeError, ItemError):
            body = body.decode()
            body = parse_json(body)
    if isinstance(shape := _as_object_or_list(body), dict):
        return [shape]
    if type(shape) in (list, tuple):
        parts = list(map(_as_object_or_list, shape))
        if all(isinstance(part, dict) for part in parts):
            return parts
    return [{"value": body}]


def _as_object_or_list(value: Any) -> Any:
    """Gives a dict for a Python value that has named fields, such as a dataclass, and a list for a data frame."""
    if type(value).__module__ == "builtins" or isinstance(value, dict):
        return value
    if isinstance(value, Struct) and not hasattr(value, "__json__"):
        return dict(zip(value.__struct_encode_fields__, astuple(value), strict=True))
    if hasattr(type(value), "__dataclass_fields__"):
        from dataclasses import fields

        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping):
        return dict(value)
    return value if (converted := as_builtin(value)) is NotImplemented else converted


def by_column(rows: Sequence[Row]) -> dict[Any, list[Any]]:
    """Gives the values under each key, in the order in which the keys appear. A row that lacks one has None there."""
    if len(set(map(len, rows))) == 1:
        with suppress(KeyError):
            return {key: list(map(itemgetter(key), rows)) for key in rows[0]}
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(keys))
    return {key: list(map(dict.get, rows, repeat(key))) for key in keys}


def check_width(columns: int) -> None:
    if columns > limits.TABLE_COLUMNS:
        raise ItemError(f"the table would be over the limit of {limits.TABLE_COLUMNS:,} columns", kind="output")


def key_text(key: Any) -> str:
    """Gives a key that is not text as JSON would spell it."""
    return str(key) if isinstance(key, str) else compact_json(key).decode().strip('"')


class ColumnBlock(Struct):
    """Some rows, by column."""

    size: int
    columns: dict[str, list[Any]]
    schema: Any = None
    """The types of the columns, if the rows come from a file that declares them."""

    @classmethod
    def of(cls, rows: Sequence[Row], schema: Any = None) -> ColumnBlock:
        columns = by_column(rows)
        if not {str}.issuperset(map(type, columns)):
            columns = by_column([{key_text(key): value for key, value in row.items()} for row in rows])
        "".join(columns).encode()  # A lone surrogate in a name fails its body, and not the run.
        return cls(len(rows), columns or {"value": [None] * len(rows)} if rows else {}, schema)

    @classmethod
    def joined(cls, blocks: Sequence[ColumnBlock]) -> ColumnBlock:
        names = dict.fromkeys(chain.from_iterable(block.columns for block in blocks))
        columns = {name: list(chain.from_iterable(block.column(name) for block in blocks)) for name in names}
        return cls(sum(block.size for block in blocks), columns)

    def column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [None] * self.size


class TableWriter(ABC):
    """Is shown every row, so that it knows the columns and refuses what they cannot hold, and then writes one file."""

    opening: ClassVar[bytes]
    """The first bytes of a file of its format."""

    def take(self, bodies: list[Any]) -> ColumnBlock:
        """Gives the bodies' rows, or raises what encoding a body can and takes none. A body may be a whole file."""
        if bytes in map(type, bodies) and any(map(self.is_file, bodies)):
            if len(bodies) > 1:
                raise ItemError("a file must be taken by itself", kind="output")
            schema, rows = self.read(BytesIO(bodies[0]))
            block = ColumnBlock.of(list(rows), schema)
        else:
            block = ColumnBlock.of(rows_of(bodies))
        self.admit(block)
        return block

    def make_room(self, bodies: list[Any]) -> None:
        """Widens the columns as `take` would, or raises as it would, but counts no row."""
        self.admit(ColumnBlock(0, ColumnBlock.of(rows_of(bodies)).columns))

    def is_file(self, body: Any) -> bool:
        return type(body) is bytes and body.startswith(self.opening)

    def file_of(self, blocks: Iterable[ColumnBlock]) -> bytes:
        self.write(file := BytesIO(), blocks)
        return file.getvalue()

    @abstractmethod
    def admit(self, block: ColumnBlock) -> None:
        """Widens the table for these rows, and puts their values in the form that `write` needs."""

    @abstractmethod
    def read(self, file: IO[bytes]) -> tuple[Any, Iterator[Row]]:
        """Gives the declared schema and the rows of a file to be added to. Raises ItemError if that would harm it."""

    @abstractmethod
    def write(self, file: IO[bytes], blocks: Iterable[ColumnBlock]) -> None:
        """Writes blocks that it has admitted. Raises OSError."""
