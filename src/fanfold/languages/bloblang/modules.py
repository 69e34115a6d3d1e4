"""A mapping's text with the files that it imports."""

from __future__ import annotations

import os

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.sources import read_source
from fanfold.base.spans import Text
from fanfold.languages.bloblang.parser import parse_mapping
from fanfold.languages.bloblang.syntax import Import, MapDefinition, Syntax


class StatementBlock(Struct, frozen=True):
    statements: list[Syntax]
    folder: str | None
    """Where its file is, for `file_rel`."""


class Module:
    def __init__(self, text: str, folder: str | None) -> None:
        self.maps: dict[str, StatementBlock] = {}
        self._files: dict[str, StatementBlock | None] = {}
        self.main = self._read(text, folder)

    def _read(self, text: str, folder: str | None) -> StatementBlock:
        block = StatementBlock(parse_mapping(text), folder)
        for statement in block.statements:
            if isinstance(statement, MapDefinition):
                if statement.name in self.maps:
                    raise flow_error(f"the map `{statement.name}` is defined twice", statement.span)
                self.maps[statement.name] = StatementBlock(statement.statements, folder)
            elif isinstance(statement, Import):
                imported = self._import(statement, folder)
                block = imported if statement.whole else block
        return block

    def _import(self, statement: Import, folder: str | None) -> StatementBlock:
        if folder is None:
            raise flow_error("it may not import files", statement.span)
        path = os.path.normpath(os.path.join(folder, statement.path))
        if not os.path.exists(path) and os.path.exists(statement.path):  # Benthos starts at the working directory.
            path = os.path.normpath(statement.path)
        if path not in self._files:
            self._files[path] = None
            self._files[path] = self._read(_file_text(path, statement), os.path.dirname(path))
        if (block := self._files[path]) is None:
            raise flow_error(f"`{statement.path}` imports itself", statement.span)
        return block


def _file_text(path: str, statement: Import) -> Text:
    source = read_source(path, statement.span)
    return Text.at(source.text, source.span())
