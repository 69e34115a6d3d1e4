"""Defines a table's columns, and converts values to their types."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import uuid4

from msgspec import Struct, ValidationError, convert, field
from msgspec.structs import asdict, replace

from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json, parse_json, sorted_json
from fanfold.languages.tracecat.values import describe, to_plain

_SELECTS = ("SELECT", "MULTI_SELECT")
_DEFINING_FIELDS = ("name", "type", "nullable", "default", "options")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Column(Struct, frozen=True, kw_only=True):
    """Its fields are stored, and are what a table's metadata shows."""

    id: str = field(default_factory=lambda: str(uuid4()))
    name: str
    type: str
    nullable: bool = True
    default: Any = None
    options: list[str] | None = None
    is_index: bool = False
    """Its values are unique."""

    @property
    def is_searched(self) -> bool:
        return self.type in ("TEXT", "JSONB", *_SELECTS)

    def converted(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            value = _CONVERTERS[self.type](value)
        except (ValueError, TypeError, ArithmeticError, OSError):
            raise ItemError(
                f"the column `{self.name}` takes {self.type}, and got {describe(value)} that is not"
            ) from None
        if self.options and not set(value if isinstance(value, list) else [value]).issubset(self.options):
            raise ItemError(f"the column `{self.name}` takes only its options: {', '.join(self.options)}")
        return value

    def key(self, cell: Any) -> str:
        """Text that is the same for two cells exactly if they are equal and in this column."""
        if self.type != "NUMERIC" or cell is None:
            return f"{self.id} {sorted_json(cell).decode()}"
        number = _decimal(cell)
        digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
        return f"{self.id} {number < 0} {digits} {number.adjusted() if digits else 0}"

    def updated(self, changes: dict[str, Any]) -> Column:
        kept = asdict(self)
        if str(changes.get("type") or self.type).upper() not in _SELECTS:
            kept["options"] = None
        given = {key: value for key, value in changes.items() if value is not None or key in ("default", "options")}
        return _checked(kept | {key: given[key] for key in (*_DEFINING_FIELDS, "is_index") if key in given})


def new_column(definition: dict[str, Any], *, unique: Any = False) -> Column:
    return _checked(
        {key: definition[key] for key in _DEFINING_FIELDS if definition.get(key) is not None} | {"is_index": unique}
    )


def _checked(fields: dict[str, Any]) -> Column:
    try:
        column = convert(fields, Column, strict=False)
    except ValidationError as error:
        raise ItemError(f"a column is not valid: {str(error)[0].lower()}{str(error)[1:]}") from None
    column = replace(column, name=checked_name(column.name), type=column.type.upper())
    if column.type not in _CONVERTERS:
        raise ItemError(f"`{column.type}` is not a type of column; the types are {', '.join(_CONVERTERS)}")
    if bool(column.options) != (column.type in _SELECTS):
        raise ItemError(f"the column `{column.name}` {'cannot have' if column.options else 'needs'} `options`")
    return replace(column, default=column.converted(column.default))


def checked_name(name: str) -> str:
    """Takes that of a table or a column."""
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise ItemError(f"`{name[:100]}` is not a valid name: use letters, digits and `_`, and start with no digit")
    return name.lower()


def _decimal(value: Any) -> Decimal:
    text = value.strip() if isinstance(value, str) else compact_json(value).decode()
    if not re.fullmatch(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?", text):
        raise ValueError
    return Decimal(text)


def _integer(value: Any) -> int:
    number = _decimal(value)
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError
    return int(number)


def _numeric(value: Any) -> Any:
    return parse_json(str(_decimal(value)))


def _boolean(value: Any) -> bool:
    if isinstance(value, str):
        value = _TRUTHS.get(value.lower())
    if value not in (0, 1):
        raise ValueError
    return bool(value)


def moment_of(value: Any) -> datetime:
    """Takes ISO text, which is in UTC if it has no zone, or seconds since the epoch."""
    if not isinstance(value, str):
        return datetime.fromtimestamp(float(_decimal(value)), UTC)
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def _several(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise ValueError
    return list(map(str, value))


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "TEXT": str,
    "INTEGER": _integer,
    "NUMERIC": _numeric,
    "BOOLEAN": _boolean,
    "DATE": lambda value: datetime.fromisoformat(value).date().isoformat(),
    "TIMESTAMPTZ": lambda value: to_plain(moment_of(value)),
    "JSONB": lambda value: value,
    "SELECT": str,
    "MULTI_SELECT": _several,
}
