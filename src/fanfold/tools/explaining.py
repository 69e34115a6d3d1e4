"""How a flow will run, in words, as its generated Python, or as a diagram."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import UsageError
from fanfold.base.located_yaml import read_yaml
from fanfold.base.secrets import mask
from fanfold.base.sources import read_source
from fanfold.base.spans import Span
from fanfold.base.traits import traits_of
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.connectors.batching import BatchingSink, BatchingSource
from fanfold.connectors.files import STANDARD_STREAM, FileSource
from fanfold.connectors.files.opening import is_url
from fanfold.connectors.http.urls import ENCODERS
from fanfold.jobs.environment import Environment
from fanfold.jobs.request import Request
from fanfold.jobs.wiring import Wired, wire
from fanfold.plan import nodes
from fanfold.plan.flow import Plan, StepInfo
from fanfold.plan.nodes import Call, Const, Node, Policy
from fanfold.plan.walk import walk
from fanfold.runtime.program import Form
from fanfold.scaling.cores import obstacle
from fanfold.testing.mocks import appends_as_effects
from fanfold.tools.overwrites import overwrites

_FUSED = "fused"
_BRANCHING = ("multicast", "switch", "broker")
"""The steps inside these do not follow one another."""
_WAITING = ("sleep", "delay", "throttle", "rate_limit")
_PORTS = {"input": "reads", "buffer": "buffers", "output": "writes"}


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


def as_mermaid(plan: Plan) -> str:
    ids = {step.name: f"s{number}" for number, step in enumerate(plan.outline)}
    lines = [
        *_boxes(plan, None, ids, notes_of(plan)),
        *(f"{ids[one]} --> {ids[other]}" for one, other in edges_of(plan.outline)),
    ]
    return mask("\n  ".join(["flowchart TD", *lines]))


def _programs(plan: Plan) -> list[CompiledEntry]:
    compiler = Compiler(plan)
    return [CompiledEntry(compiler, entry) for entry in plan.entries]


def notes_of(plan: Plan) -> dict[str, str]:
    """What each step does beyond computing, by its name."""
    found: dict[str, dict[str, None]] = {step.name: {} for step in plan.outline}
    shown = appends_as_effects(plan)
    for node in walk([*shown.entries, *shown.routines]):
        if (note := _note(node)) and (name := _step_of(node, plan, found)):
            found[name][note] = None
    ports = _ports(plan)
    for step in plan.outline:
        within = next((role for role, span in ports.items() if span.contains(step.span)), None)
        if within and step.parent is None:
            found[step.name][_PORTS[within]] = None
        elif step.kind in _WAITING:
            found[step.name]["waits"] = None
        elif not (within or found[step.name] or any(inner.parent == step.name for inner in plan.outline)):
            found[step.name][_FUSED] = None
    return {name: "; ".join(notes) for name, notes in found.items()}


def _step_of(node: Node, plan: Plan, names: dict[str, dict[str, None]]) -> str | None:
    name, span = getattr(node, "name", None), getattr(node, "span", None)
    return name if name in names else span and plan.step_at(span)


def _note(node: Node) -> str | None:
    match node:
        case nodes.Effect():
            return "keeps state between items" if traits_of(node.perform).in_process else "calls out or writes"
        case nodes.Invoke(span=Span()):
            return "runs other steps"
        case nodes.Expand():
            return f"splits, {_FUSED}"
        case nodes.Split():
            return f"splits and gathers, {_overlap(node.policy)}"
        case nodes.Rebatch():
            return f"cuts batches of {node.cuts_every:,}" if node.cuts_every else "holds the whole batch"
    return None


def _overlap(policy: Policy) -> str:
    words = {None: "calls share the run's window", 0: "all items at once", 1: "one item at a time"}
    overlap = words.get(policy.concurrency) or f"{policy.concurrency} items at a time"
    return overlap if policy.timeout is None else f"{overlap}, for at most {policy.timeout:g} s"


def _ports(plan: Plan) -> dict[str, Span]:
    """Only a pipeline has its input and output among its steps."""
    if plan.dialect != "pipeline" or not plan.outline:
        return {}
    from fanfold.dialects.pipeline.config import unwrapped

    source = plan.outline[0].span.in_file().source
    sections = unwrapped(read_yaml(source), source.span()).spans
    return {role: sections[role] for role in _PORTS if role in sections}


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
                lines[f"{span}: {plan.step_at(span) or node.name} {_note(node)}"] = None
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
        yield f"{name} streams: in a large JSON document it is read a window at a time"
    if paths.obstacle:
        yield f"{paths.obstacle.span}: {paths.obstacle.message}" if paths.obstacle.span else paths.obstacle.message


def _encoded(plan: Plan) -> Iterator[str]:
    places: dict[tuple[Span, str], set[int]] = {}
    for node in walk([*plan.entries, *plan.routines]):
        if isinstance(node, Call) and node.function in ENCODERS and node.span:
            where = "as one segment of the path" if node.function is ENCODERS[0] else "as a value in the query"
            places.setdefault((node.span.in_file(), where), set()).add(id(node))
    for (span, where), values in places.items():
        text = " ".join(span.source.text[span.start : span.end].split())
        yield f"{span}: {'a value' if len(values) == 1 else 'each value'} of {text}, {where}"


def _processes(request: Request) -> str:
    """Where the flow's own input and output cannot be had here, a file and standard output stand for them."""
    any_file = replace(request, input=request.flow, format="jsonl", data=None, output=request.output or "-")
    for asked, given in ((request, ""), (any_file, "with a file as --input: ")):
        try:
            reason = obstacle(_wired(asked))
        except (UsageError, FlowError) as error:
            refusal = str(error).partition("\n")[0]
        else:
            return given + (f"one, since {reason}" if reason else "a large input is divided among the cores")
    return f"not known until the flow can start: {refusal}"


def _wired(request: Request) -> Wired:
    wired = wire(request, read_source(request.flow), Environment())
    for path in (path for line in wired.lines if isinstance(line.source, FileSource) for path in line.source.paths):
        if not (path == STANDARD_STREAM or is_url(path) or os.path.exists(path)):
            raise UsageError(f"{path} does not exist")
    return wired


def _boxes(plan: Plan, parent: str | None, ids: dict[str, str], notes: dict[str, str]) -> Iterator[str]:
    for step in (step for step in plan.outline if step.parent == parent):
        note = notes[step.name]
        label = "<br>".join(map(_escaped, [step.kind, step.name, *[note] * (note not in ("", _FUSED))]))
        if inner := [f"  {line}" for line in _boxes(plan, step.name, ids, notes)]:
            yield from (f'subgraph {ids[step.name]}["{label}"]', *inner, "end")
        else:
            yield f'{ids[step.name]}["{label}"]'


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,:;()\[\]'/-]", lambda found: f"#{ord(found[0])};", text)


def edges_of(outline: Sequence[StepInfo]) -> Iterator[tuple[str, str]]:
    """A step follows those that it names, or else its elder sibling; a box's own step needs no arrow."""
    last: dict[str | None, StepInfo] = {}
    kinds = {step.name: step.kind for step in outline}
    for step in outline:
        elder = last.get(step.parent)
        side_by_side = step.kind in ("workflow", "when", "otherwise") or kinds.get(step.parent or "") in _BRANCHING
        before = step.after if step.after is not None else (elder.name,) if elder and not side_by_side else ()
        yield from ((name, step.name) for name in before if name != step.parent)
        last[step.parent] = step
