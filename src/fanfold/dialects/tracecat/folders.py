"""The user's folders of action templates, workflows and tables. A file is parsed only when it may be the one wanted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.located_yaml import Map
from fanfold.base.sources import note_source, peek_source, read_document
from fanfold.base.spans import SourceText
from fanfold.dialects.tracecat.documents import TracecatWorkflow, is_template, names_of, read_workflow

_SUFFIXES = (".yaml", ".yml", ".json")
_TABLE_TYPE = re.compile(r"type\W+table\b")


class DefinitionFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.stem = os.path.splitext(os.path.basename(path))[0]
        self.problem: FlowError | None = None
        try:
            self.source = peek_source(path)
        except FlowError as error:
            self.source, self.problem = SourceText(path, ""), error

    @cached_property
    def document(self) -> Any:
        try:
            return read_document(self.source, yaml_1_1=True)
        except FlowError as error:
            self.problem = error
            return None

    @property
    def workflow(self) -> TracecatWorkflow:
        document = self.document
        if self.problem:
            raise self.problem
        return read_workflow(document, self.source.span())

    @property
    def action(self) -> str | None:
        """The action that it defines."""
        definition = self.document["definition"] if is_template(self.document) else None
        return f"{definition.get('namespace')}.{definition.get('name')}" if isinstance(definition, Map) else None

    @property
    def table(self) -> str | None:
        """The table that it declares."""
        is_table = isinstance(self.document, Map) and self.document.get("type") == "table"
        return str(self.document.get("name")).lower() if is_table else None

    @property
    def aliases(self) -> list[str]:
        """The names of the workflow that it holds."""
        document = self.document
        if isinstance(document, Map) and not is_template(document) and document.keys() & {"actions", "definition"}:
            return names_of(document, self.path)
        return [self.stem] if isinstance(document, list) or self.problem else []


class Folders:
    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        for folder in folders:
            if not os.path.isdir(folder):
                raise flow_error(
                    f"{folder} is not a folder", None, "--actions takes a folder of templates and workflows"
                )

    @cached_property
    def files(self) -> list[DefinitionFile]:
        paths = {os.path.realpath(path): path for folder in self._folders for path in _paths_under(folder)}
        return [DefinitionFile(path) for path in paths.values()]

    def template(self, name: str) -> DefinitionFile | None:
        return _only([file for file in self._mentioning(name.rpartition(".")[2]) if file.action == name], name)

    def workflow(self, alias: str) -> DefinitionFile | None:
        return _only([file for file in self._mentioning(alias) if alias in file.aliases], alias)

    def tables(self, name: str | None) -> list[DefinitionFile]:
        """The file that declares that table, or with None those of all tables."""
        files = [file for file in self.files if _TABLE_TYPE.search(file.source.text) and file.table]
        names = dict.fromkeys(str(file.table) for file in files) if name is None else [name.lower()]
        return list(filter(None, (_only([file for file in files if file.table == each], each) for each in names)))

    def problems_with(self, name: str) -> Iterator[FlowError]:
        """The errors of unreadable files that may have been meant to define the action."""
        return (file.problem for file in self._mentioning(name.rpartition(".")[2]) if file.problem)

    def _mentioning(self, word: str) -> list[DefinitionFile]:
        return [file for file in self.files if word == file.stem or word in file.source.text]


def _paths_under(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(parent, name) for name in sorted(names) if name.endswith(_SUFFIXES))
        yield from filter(os.path.isfile, paths)


def _only(files: list[DefinitionFile], name: str) -> DefinitionFile | None:
    if len(files) > 1:
        raise flow_error(
            f"`{name}` is defined by both {files[0].path} and {files[1].path}", None, "remove or rename one"
        )
    if not files:
        return None
    note_source(files[0].source)
    return files[0]
