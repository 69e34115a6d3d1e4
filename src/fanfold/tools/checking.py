"""Finds the errors and warnings of a flow file without running it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostic, Diagnostics, FlowError, suggestion
from fanfold.base.errors import UsageError
from fanfold.base.flow_files import yaml_files
from fanfold.base.located_yaml import read_yaml, span_of
from fanfold.base.secrets import mask
from fanfold.base.settings import Settings, fields_of
from fanfold.base.sources import read_source
from fanfold.base.spans import SourceText
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.dialects import recognise
from fanfold.jobs.manifest import Environment
from fanfold.jobs.request import Request
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call
from fanfold.runtime.program import Form
from fanfold.tools.file_kinds import kind_of_file
from fanfold.tools.flow_tests.cases import read_suite
from fanfold.tools.hidden_errors import with_hidden_errors
from fanfold.tools.overwrites import overwrites

_UNSET = re.compile(r"the variable `(.*)` is not set")
_PLACED = re.compile(r":(\d+):(\d+): (.*)", re.DOTALL)


class Finding(Struct, frozen=True):
    severity: Literal["error", "warning"]
    file: str
    diagnostic: Diagnostic

    def __str__(self) -> str:
        found = self.diagnostic
        return str(replace(found, message=f"{'' if found.span else f'{self.file}: '}{self.severity}: {found.message}"))

    def as_json(self) -> dict[str, Any]:
        found = self.diagnostic
        span = found.span and found.span.in_file()
        return {
            "severity": self.severity,
            "file": span.source.name if span else self.file,
            "line": span and span.line,
            "column": span and span.column,
            "message": mask(found.message),
            "help": found.hint and mask(found.hint),
            "note": found.note,
            "excerpt": span and mask(span.source.text.split("\n")[span.line - 1]),
        }


def files_to_check(paths: Iterable[str]) -> list[str]:
    """Gives the files that are named, and those under a folder that are not another tool's."""
    files = [path for path, folder in yaml_files(paths).items() if folder is None or kind_of_file(path) != "other"]
    if not files:
        raise UsageError("found no flow to check; name a file, a folder or ./...")
    return files


def check(request: Request, *, kind: str | None = None) -> list[Finding]:
    """In the order of the file. Its `kind` is found out if it is not given."""
    try:
        errors, warnings = _findings(request, read_source(request.flow), kind or kind_of_file(request.flow))
    except FlowError as error:
        errors, warnings = list(error.diagnostics), []
    found = [Finding("error", request.flow, each) for each in errors]
    return sorted(found + [Finding("warning", request.flow, each) for each in warnings], key=_position)


def _findings(request: Request, source: SourceText, kind: str) -> tuple[list[Diagnostic], list[Diagnostic]]:
    if kind == "tests":
        read_suite(source.name)
        return [], []
    if kind == "template":
        return _template_errors(request, source), []
    try:
        plan, unset = plan_for_reading(request, source)
    except FlowError:
        return with_hidden_errors(source, partial(_diagnostics, request)), _slips(source)
    for entry in plan.entries:
        CompiledEntry(Compiler(plan), entry).code(Form())
    return [], [*unset, *_doubts(plan, source), *_slips(source), *overwrites(plan)]


def _diagnostics(request: Request, source: SourceText) -> tuple[Diagnostic, ...]:
    try:
        plan_for_reading(request, source)
    except FlowError as error:
        return error.diagnostics
    return ()


def _template_errors(request: Request, source: SourceText) -> list[Diagnostic]:
    from fanfold.tools.flow_tests.running import ExtraSources
    from fanfold.tools.flow_tests.templates import template_failures

    supplied = ExtraSources(**{name: getattr(request, name) for name in ExtraSources.__struct_fields__})
    tests = template_failures(source, supplied.options(source))
    return [replace(found, message=f"test `{name}`: {found.message}") for name, failures in tests for found in failures]


def _position(finding: Finding) -> tuple[bool, str, int, int]:
    span = finding.diagnostic.span
    name = span.in_file().source.name if span else finding.file
    return name != finding.file, name, span.line if span else 0, span.column if span else 0


def is_unset_variable(found: Diagnostic) -> bool:
    return _UNSET.match(found.message) is not None


def plan_with_any_variables(request: Request, source: SourceText) -> Plan | None:
    """Gives None if the flow is invalid."""
    words: dict[str, str] = {}
    for _ in range(2):
        try:
            return request.plan(source, Environment(words))
        except FlowError as error:
            words = _words_for(error.diagnostics)
    return None


def _words_for(diagnostics: Iterable[Diagnostic]) -> dict[str, str]:
    return {name: "unset" for found in diagnostics for name in _UNSET.findall(found.message)}


def plan_for_reading(request: Request, source: SourceText) -> tuple[Plan, list[Diagnostic]]:
    """With a warning for each unset variable that only the input or the output needs: a run may replace those."""
    try:
        return request.plan(source, Environment()), []
    except FlowError as error:
        unset = list(filter(is_unset_variable, error.diagnostics))
        if not unset:
            raise
    replaced = replace(request, input="-", output="-")
    try:
        return replaced.plan(source, Environment()), unset
    except FlowError as error:
        with Diagnostics() as diagnostics:
            diagnostics.add(error)
            diagnostics.add(FlowError(*_errors_behind(unset, replaced, source)))
        raise


def _errors_behind(unset: list[Diagnostic], request: Request, source: SourceText) -> list[Diagnostic]:
    """An unset variable stops a flow from being read further. With any word in its place, the other lines can be."""
    lines = {found.span.line for found in unset if found.span}
    try:
        request.plan(source, Environment(_words_for(unset)))
    except FlowError as error:
        return [found for found in error.diagnostics if found.span and found.span.line not in lines]
    return []


def _doubts(plan: Plan, source: SourceText) -> Iterator[Diagnostic]:
    yield from (_located(warning, source) for warning in plan.warnings)
    for entry in plan.entries:
        try:
            if isinstance(entry.wrap_source, Call):  # Here a dialect refuses to start without its secrets.
                Compiler(plan).evaluate(entry.wrap_source)
        except UsageError as refusal:
            yield from map(Diagnostic, str(refusal).splitlines())


def _slips(source: SourceText) -> list[Diagnostic]:
    """Tracecat lets unknown fields through, so `depend_on` means no dependency, and may be the cause of an error."""
    with suppress(FlowError):
        if recognise(source) == "tracecat":
            from fanfold.dialects.tracecat.documents import read_workflow

            return list(_near_misses(read_workflow(read_yaml(source, yaml_1_1=True), source.span())))
    return []


def _near_misses(value: object) -> Iterator[Diagnostic]:
    if isinstance(value, list):
        yield from (found for entry in value for found in _near_misses(entry))
    elif isinstance(value, Settings) and value.is_written:
        fields = fields_of(type(value))
        for key in value.written:
            if key in fields:
                yield from _near_misses(getattr(value, fields[key].attribute))
            elif hint := suggestion(key, fields.keys() - value.written.keys()):
                yield Diagnostic(f"`{key}` is no field, and is ignored", span_of(key, value.span()), hint)


def _located(warning: str, source: SourceText) -> Diagnostic:
    """A plan's warning is text, which may start with its place."""
    placed = _PLACED.fullmatch(warning.removeprefix(source.name))
    if placed is None:
        return Diagnostic(warning)
    start = sum(len(line) + 1 for line in source.text.split("\n")[: int(placed[1]) - 1]) + int(placed[2]) - 1
    return Diagnostic(placed[3], source.span(start, start + 1))
