"""Reads the files under `--actions` that declare tables, as Tracecat's Git sync writes them."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import field

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, read
from fanfold.dialects.tracecat.documents import OpenSettings
from fanfold.dialects.tracecat.folders import DefinitionFile
from fanfold.dialects.tracecat.tables.columns import Column, checked_name, new_column
from fanfold.dialects.tracecat.tables.table import check_columns


class _TableFile(OpenSettings, frozen=True, kw_only=True):
    name: Annotated[str, Doc("The table's name.")]
    columns: Annotated[list[dict[str, Any]], Doc("One may have `unique: true`.")] = field(default_factory=list)


def read_table(file: DefinitionFile) -> tuple[str, list[Column]]:
    table = read(_TableFile, file.document, file.source.span())
    try:
        columns = [new_column(each, unique=each.get("unique") or False) for each in plain(table.columns)]
        check_columns(columns)
        return checked_name(table.name), columns
    except ItemError as error:
        raise flow_error(error.message, table.span("columns")) from None
