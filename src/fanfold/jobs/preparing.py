"""Gives each entry of a flow its source and its sink: the flow's own, or those that the request puts in their place."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import spans
from fanfold.base.diagnostics import suggestion
from fanfold.base.errors import ItemError, UsageError
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.connectors import files
from fanfold.connectors.files.marks import PathTemplate
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import parse_json
from fanfold.jobs import inputs
from fanfold.jobs.manifest import Environment
from fanfold.jobs.request import Request
from fanfold.journal.state import PYTHON
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Expr
from fanfold.runtime.log import log
from fanfold.runtime.ports import Sink, Source
from fanfold.runtime.program import Program

Port = TypeVar("Port", Source, Sink)


class Pipeline(Struct, frozen=True):
    program: Program
    source: Source
    sink: Sink | None

    @property
    def needs_loop(self) -> bool:
        return self.program.needs_loop or self.source.needs_loop or (self.sink is not None and self.sink.needs_loop)


class PreparedJob(Struct, frozen=True):
    request: Request
    source: spans.SourceText
    environment: Environment
    plan: Plan
    pipelines: list[Pipeline]
    written: Collection[PathTemplate] = ()
    """The paths that its steps write to, and those that its outputs compute."""
    shared: dict[str, Any] = {}
    """The values of the plan's `Shared` nodes."""

    @property
    def sources(self) -> list[Source]:
        return [pipeline.source for pipeline in self.pipelines]


def prepare(
    request: Request, source: spans.SourceText, environment: Environment, plan: Plan | None = None
) -> PreparedJob:
    plan = plan or request.plan(source, environment)
    compiler, entries = Compiler(plan), _entries(plan, request)
    shared = compiler.make_state()
    pipelines = [
        Pipeline(CompiledEntry(compiler, entry), _source(entry, plan, request, Compiler(plan)), sink)
        for entry, sink in zip(entries, prepare_output(plan, request, entries, compiler), strict=True)
    ]
    for at, entry in enumerate(entries):
        if (intake := plan.intakes.get(entry.name)) is not None:
            buffer = intake.wrap(pipelines[at].source, CompiledEntry(compiler, intake.entry))
            pipelines[at] = replace(pipelines[at], source=buffer)
    running = [replace(entry, sink=None) if request.output else entry for entry in entries]
    prepared = PreparedJob(
        request, source, environment, plan, pipelines, inputs.written_paths([*running, *plan.routines]), shared
    )
    inputs.expect_outputs(prepared.sources, prepared.written)
    if request.watch:
        inputs.keep_from_watchers(prepared.sources, [*prepared.written, *zip([source.name, *_output_paths(prepared)])])
    return prepared


def prepare_output(
    plan: Plan, request: Request, entries: list[Entry], compiler: Compiler | None = None
) -> list[Sink | None]:
    path, apostrophes = request.output, not request.no_apostrophe
    output = None if path is None else files.output_sink(path, plan.bodies, apostrophes=apostrophes)
    return [_sink(entry, output, compiler or Compiler(plan)) for entry in entries]


def check_files(prepared: PreparedJob) -> None:
    """Refuses what would fail or destroy data, before any output is touched."""
    for source in prepared.sources:
        source.check()
    written, output = _output_paths(prepared), prepared.request.output
    inputs.check_apart(prepared.sources, [prepared.source.name, *prepared.environment.reads.texts], written)
    if output is not None:
        inputs.check_not_standard_output(output)


def _output_paths(prepared: PreparedJob) -> list[str]:
    """Those that are known beforehand."""
    written = [path for pipeline in prepared.pipelines if pipeline.sink is not None for path in pipeline.sink.files()]
    written += [template[0] for template in prepared.written if len(template) == 1]
    return written if prepared.request.output is None else [*written, prepared.request.output]


def log_warnings(prepared: PreparedJob) -> None:
    for warning in prepared.plan.warnings:
        log("warning", warning)


def _entries(plan: Plan, request: Request) -> list[Entry]:
    names = [entry.name for entry in plan.entries]
    if request.workflow is not None and request.workflow not in names:
        hint = suggestion(request.workflow, names) or f"the flow has {', '.join(names)}"
        raise UsageError(f"no workflow is called `{request.workflow}`; {hint}")
    if not request.inputs and request.table != SheetOptions():
        raise UsageError("the options for a table go with --input; a flow's own reader does what its fields say")
    if not request.inputs and request.record is not None:
        raise UsageError("--record goes with --input; in a flow, `parse_xml` reads XML")
    if request.inputs and request.data is not None:
        raise UsageError("give --input or --data, not both")
    if request.schedule and (request.replaces_input or request.options.listen is not None):
        raise UsageError("a schedule gives each run its `inputs`; leave out --input, --data and --listen")
    if request.watch and (request.data is not None or request.schedule or request.options.listen is not None):
        raise UsageError("--watch takes files; leave out --data, --listen and --schedule")
    named = [entry for entry in plan.entries if request.workflow in (None, entry.name)]
    if request.replaces_input:
        # These records share the run's worker pool. A Python flow sets a limit only for batches of records.
        return [named[0] if plan.dialect == PYTHON else replace(named[0], concurrency=None)]
    if triggered := [entry for entry in named if entry.source is not None]:
        return triggered
    raise UsageError("this flow has no input of its own; give it one with --input FILE or --data JSON")


def _source(entry: Entry, plan: Plan, request: Request, compiler: Compiler) -> Source:
    source: Source
    if request.inputs and plan.file_source is not None:
        source = plan.file_source(request.inputs, request.reading_options)
    elif request.inputs:
        source = files.input_source(
            request.inputs, request.format, request.encoding, plan.accept, request.table, record=request.record
        )
    elif request.data is not None:
        try:
            source = files.ValuesSource([parse_json(request.data)])
        except ItemError as error:
            raise UsageError(f"--data is {error}") from None
    else:
        assert entry.source is not None
        source = compiler.evaluate(entry.source)
    if request.watch:
        from fanfold.connectors.files.watched import WatchedFiles

        source = WatchedFiles(source)
    return wrapped(source, entry.wrap_source, compiler)


def _sink(entry: Entry, output: Sink | None, compiler: Compiler) -> Sink | None:
    sink: Sink | None = output or (None if entry.sink is None else compiler.evaluate(entry.sink))
    return sink and wrapped(sink, entry.wrap_sink, compiler)


def wrapped(port: Port, wrapper: Expr | None, compiler: Compiler) -> Port:
    wrapped: Port = port if wrapper is None else compiler.evaluate(wrapper)(port)
    return wrapped
