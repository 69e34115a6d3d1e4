"""How a flow will run, in words or as its generated Python."""

from __future__ import annotations

import os
from collections.abc import Iterator

from msgspec.structs import replace

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import UsageError
from fanfold.base.secrets import mask
from fanfold.base.sources import read_source
from fanfold.base.spans import Span
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.connectors.batching import BatchingSink, BatchingSource
from fanfold.connectors.files import STANDARD_STREAM, FileSource
from fanfold.connectors.files.opening import is_url
from fanfold.connectors.http.urls import ENCODERS
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import PreparedJob, prepare
from fanfold.jobs.request import Request
from fanfold.plan import nodes
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Const
from fanfold.plan.walk import walk
from fanfold.runtime.program import Form
from fanfold.scaling.cores.forecast import forecast
from fanfold.tools.overwrites import overwrites
from fanfold.tools.step_notes import note_on, notes_of


def as_python(plan: Plan) -> str:
    """Constants and functions appear by name: they are globals of the generated module."""
    form, parts = Form(bodies_only=True), []
    for program in _programs(plan):
        parts.append(f"# {' '.join(program.name.split())}\n{program.code(form).source.rstrip()}")
    return mask("\n\n\n".join(parts))


def as_text(plan: Plan, request: Request) -> str:
    programs = _programs(plan)
    sections = {
        "Steps (neighbours that are fused run as one loop, with nothing held between them)": _table(plan),
        "Batches": [*_batches(plan, programs)] or ["no step holds a whole batch"],
        "Large documents": [line for program in programs for line in _streaming(program, request.output is not None)]
        or ["no array of the input is split, so each record is read whole"],
        "Percent-encoded in URLs": [*_encoded(plan)] or ["nothing"],
        "Processes": [_processes(request)],
    }
    return mask("\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items()))


def _programs(plan: Plan) -> list[CompiledEntry]:
    compiler = Compiler(plan)
    return [CompiledEntry(compiler, entry) for entry in plan.entries]


def _table(plan: Plan) -> list[str]:
    notes, depths, rows = notes_of(plan), dict[str | None, int]({None: -1}), []
    for step in plan.outline:
        depths[step.name] = depths.get(step.parent, -1) + 1
        rows.append((str(step.span.line), "  " * depths[step.name] + step.kind, step.name, notes[step.name]))
    rows.insert(0, ("LINE", "STEP", "NAME", "HOW"))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return [
        f"{at:>{widths[0]}}  {kind:<{widths[1]}}  {name:<{widths[2]}}  {how}".rstrip() for at, kind, name, how in rows
    ]


def _batches(plan: Plan, programs: list[CompiledEntry]) -> Iterator[str]:
    lines: dict[str, None] = {}
    for node in walk([*(step for program in programs for step in program.steps), *plan.entries]):
        match node:
            case nodes.Rebatch(span=None) if node.name.startswith("shared "):
                lines[f"the batch is held between two steps that use the {node.name}"] = None
            case nodes.Rebatch(span=Span() as span):
                lines[f"{span}: {plan.step_at(span) or node.name} {note_on(node)}"] = None
            case nodes.Split(span=Span() as span) if not isinstance(node.result, Const):
                lines[f"{span}: {node.name} keeps its items' results until the last has ended"] = None
            case Call() if node.function in (BatchingSource, BatchingSink):
                side = "input" if node.function is BatchingSource else "output"
                lines[f"the {side} forms batches, as its `batching` says"] = None
    yield from lines
    yield from (f"{found.span}: warning: {found.message}" for found in overwrites(plan))


def _streaming(program: CompiledEntry, has_output: bool) -> Iterator[str]:
    paths = program.streamed_paths(delivers=program.entry.sink is not None or has_output)
    for path in sorted(paths.arrays):
        name = f"`{'.'.join(path)}`" if path else "the document"
        yield f"{name} streams: in a large JSON document it is read a chunk at a time"
    if paths.obstacle:
        yield f"{paths.obstacle.span}: {paths.obstacle.message}" if paths.obstacle.span else paths.obstacle.message


def _encoded(plan: Plan) -> Iterator[str]:
    places: dict[tuple[Span, str], set[int]] = {}
    for node in walk([*plan.entries, *plan.routines]):
        if isinstance(node, Call) and node.span and any(node.function is encoder for encoder in ENCODERS):
            places.setdefault((node.span.in_file(), ENCODERS[node.function]), set()).add(id(node))
    for (span, where), values in places.items():
        text = " ".join(span.source.text[span.start : span.end].split())
        yield f"{span}: {'a value' if len(values) == 1 else 'each value'} of {text}, {where}"


def _processes(request: Request) -> str:
    """Where the flow's own input and output cannot be had here, a file and standard output stand for them."""
    any_file = replace(request, input=request.flow, format="jsonl", data=None, output=request.output or "-")
    for asked, given in ((request, ""), (any_file, "with a file as --input: ")):
        try:
            return given + forecast(_prepared(asked), knows_input=asked is request)
        except (UsageError, FlowError) as error:
            refusal = str(error).partition("\n")[0]
    return f"not known until the flow can start: {refusal}"


def _prepared(request: Request) -> PreparedJob:
    prepared = prepare(request, read_source(request.flow), Environment())
    for path in (
        path
        for pipeline in prepared.pipelines
        if isinstance(pipeline.source, FileSource)
        for path in pipeline.source.paths
    ):
        if not (path == STANDARD_STREAM or is_url(path) or os.path.exists(path)):
            raise UsageError(f"{path} does not exist")
    return prepared
