"""Lowers a Benthos or Expanso pipeline (an input, processors and an output) to one entry of a plan."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.located_yaml import Map, plain, span_of
from fanfold.base.settings import read, read_as
from fanfold.base.spans import SourceText
from fanfold.connectors import files
from fanfold.connectors.cursors import WithCursors
from fanfold.connectors.routing import RejectFailed
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.assembly import assembled
from fanfold.dialects.pipeline.component import Component, PipelineLowering, lower_all, resource_section, together
from fanfold.dialects.pipeline.config import ExpansoJob, PipelineConfig
from fanfold.dialects.pipeline.fields import BUFFERS, CACHES, INPUTS, OUTPUTS, PROCESSORS, RATE_LIMITS, SCANNERS
from fanfold.dialects.pipeline.inputs import LoweredInput, lower_input, standard_input
from fanfold.dialects.pipeline.metrics import metrics_address, warn_of_exporters
from fanfold.dialects.pipeline.outputs import STANDARD_OUTPUT, LoweredOutput, lower_output
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.steps import NOT_FAILED, has_effects, new_slot, only_where
from fanfold.dialects.variables import Variables
from fanfold.languages.bloblang import BODIES, body_value
from fanfold.languages.bloblang.values import document
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Intake, Plan
from fanfold.plan.nodes import Call, Cond, Expand, Expr, If, Lambda, Node, Steps, Try
from fanfold.plan.walk import children, walk

__all__ = ["catalogs", "lower", "lower_processors", "open_flow", "plan_of"]

_ENTRY, _INTAKE = "pipeline", "input"


def catalogs() -> tuple[Catalog, ...]:
    return INPUTS, SCANNERS, BUFFERS, PROCESSORS, OUTPUTS, CACHES, RATE_LIMITS


def lower(source: SourceText, options: LoadOptions) -> Plan:
    config, top = open_flow(source, options)
    (entry, intake), *_ = together(lambda: _entry(config, top), lambda: _check_resources(top))
    metrics = metrics_address(config, top)  # It may warn, and the plan takes the warnings so far.
    plan = replace(plan_of(entry, top), metrics=metrics, intake=intake)
    return replace(plan, entries=(entry, replace(entry, name=_INTAKE, source=None))) if intake else plan


def open_flow(source: SourceText, options: LoadOptions) -> tuple[PipelineConfig, Component]:
    """The file's sections, and the component under which any of them, such as a list of processors, is lowered."""
    variables = Variables(source, options.environment)
    start = variables.source.span(0, 1)
    written = assembled(variables, options)
    replaced = {"input": options.input_replaced, "output": options.output_replaced}
    unused = {f"{side}{suffix}" for side in replaced if replaced[side] for suffix in ("", "_resources")}
    variables.require(written, unused | {"tests"} | ({"http"} if options.input_replaced else set()))
    config, top = (
        read(ExpansoJob, written, start),
        Component(PipelineLowering(options, variables, _plugins(options) | _templates(options)), written.span),
    )
    _configure(config, top)
    return config, top


def _plugins(options: LoadOptions) -> dict[tuple[Catalog, str], Declaration]:
    if not options.plugins.all:
        return {}
    from fanfold.dialects.pipeline.plugins import declarations_of

    return declarations_of(options.plugins)


def _templates(options: LoadOptions) -> dict[tuple[Catalog, str], Declaration]:
    if not options.template_files:
        return {}
    from fanfold.dialects.pipeline.templates import read_templates

    return read_templates(options.template_files, options)


def plan_of(entry: Entry, top: Component) -> Plan:
    if top.flow.calls_cache_functions:
        from fanfold.dialects.pipeline.cache_operations import check_cache_functions

        check_cache_functions(entry)
    top.flow.decoding.note_reads([entry], CONTENT)
    return Plan("pipeline", (entry,), BODIES, _accept, tuple(top.flow.outline), warnings=tuple(top.flow.warnings))


def _accept(body: Any) -> Any:
    return body.encode() if isinstance(body, str) else body


def _configure(config: PipelineConfig, top: Component) -> None:
    flow = top.flow
    flow.cache_function = _cache_function
    flow.strict, flow.server = config.error_handling.strict, config.http
    flow.log_level, flow.log_fields = config.logger.level, plain(config.logger.static_fields)
    top.warn_of_ignored(config)
    warn_of_exporters(config, top)
    for catalog in (INPUTS, PROCESSORS, OUTPUTS, CACHES, RATE_LIMITS):
        flow.resources[catalog] = {}
        read_all(partial(_add_resource, flow.resources[catalog], top), getattr(config, resource_section(catalog)))


def _cache_function(user: Component, *arguments: Any) -> Expr:
    from fanfold.dialects.pipeline.cache_operations import cache_function

    user.flow.calls_cache_functions = True
    return cache_function(user, *arguments)


def _add_resource(known: dict[str, Map], top: Component, entry: Any) -> None:
    if not isinstance(entry, Map) or not entry.get("label"):
        raise flow_error("a resource needs a `label`", span_of(entry, top.span))
    label = str(read_as(str, entry["label"], entry.spans["label"]))
    top.flow.claim_label(label, entry.spans["label"])
    if (first := known.setdefault(label, entry)) is not entry:
        raise flow_error(f"the label `{label}` is used twice", entry.spans["label"], f"the other is at {first.span}")


def _check_resources(top: Component) -> None:
    """A resource is lowered where it is used, which would leave the errors of an unused one unseen."""

    def check(catalog: Catalog, label: str) -> None:
        beside = ("processors",) if catalog in (INPUTS, OUTPUTS) else ()
        with top.flow.only_checking():
            component = top.resource(catalog, label, beside=beside)
            if top.flow.variables.are_set(component.body):
                component.lower()

    resources = [(catalog, label) for catalog, entries in top.flow.resources.items() for label in entries]
    lower_all(resources, lambda _, resource: check(*resource))


def _entry(config: PipelineConfig, top: Component) -> tuple[Entry, Intake | None]:
    steps, lowered_input, lowered_output = together(
        lambda: _processors(config, top), lambda: _input(config, top), lambda: _output(config, top)
    )
    gathering, intake = lowered_input.gathering, None
    if top.flow.cursor_caches and top.flow.arrival != "requests":  # A caller is answered for what is stored.
        writing = partial(WithCursors, entry=_INTAKE if gathering else _ENTRY, caches=dict(top.flow.cursor_caches))
        lowered_input = lowered_input.followed_by(LoweredInput(wraps=(lambda source: call(writing, source),)))
    first = (*lowered_input.own_steps, *lowered_input.steps)
    if gathering is not None:
        intake = Intake(Entry(_INTAKE, (*first, *gathering.held)), gathering.wrap)
        first = (*only_where(gathering.component, gathering.is_alone, (*first, *gathering.alone)), gathering.unmark)
    steps = (*first, *steps, *lowered_output.steps)
    if has_effects(steps):
        from fanfold.dialects.pipeline.handling import with_handlers_marked
        from fanfold.dialects.pipeline.live_counts import counted_live

        steps = with_handlers_marked(steps, output_handles=top.flow.output_reads_errors)
        steps = counted_live(steps, errors_are_final=top.dead_letters_failed and not top.flow.output_reads_errors)
    entry = Entry(
        _ENTRY,
        steps,
        lowered_input.source,
        lowered_output.sink,
        _as_function(lowered_input.wrapped) if lowered_input.wraps else None,
        _as_function(lowered_output.wrapped) if lowered_output.wraps else None,
        config.pipeline.threads if config.pipeline.threads > 0 else None,
    )
    return entry, intake


def _as_function(wrapped: Callable[[Expr], Expr]) -> Expr:
    port = new_slot("port")
    return Lambda((port.name,), wrapped(port))


def _processors(config: PipelineConfig, top: Component) -> Steps:
    """They are lowered first, since the input's scanner depends on what they do."""
    steps = lower_processors(config.pipeline.processors, top, "pipeline.processors")
    comes_first = not (isinstance(config.input, dict) and config.input.get("processors"))
    top.flow.parses_json = comes_first and not top.flow.error_readers and _always_parses(steps)
    return steps


def _always_parses(steps: Steps) -> bool:
    """Whether a message that is not JSON cannot but fail in the first processor."""
    first = steps[0] if steps else None
    while isinstance(first, If) and first.test is NOT_FAILED:
        first = first.then[0]
    nodes = first.steps if isinstance(first, Try) else [first.children] if isinstance(first, Expand) else []
    return any(
        isinstance(node, Call) and node.function in (body_value, document) for node in walk(nodes, _unconditional)
    )


def _unconditional(node: Node) -> list[Node]:
    if isinstance(node, Cond | If):
        return [node.test]
    return [] if isinstance(node, Try | Lambda) else children(node)


def _input(config: PipelineConfig, top: Component) -> LoweredInput:
    flow, before = top.flow, len(top.flow.outline)
    if config.input is None:
        lowered_input = standard_input(files.Lines(omit_blank=flow.parses_json))
    else:
        lowered_input = lower_input(config.input, top, "input")
    if config.buffer:
        lowered_input = lowered_input.followed_by(top.child(BUFFERS, config.buffer, "buffer").lower())
    flow.outline = flow.outline[before:] + flow.outline[:before]
    return lowered_input


def _output(config: PipelineConfig, top: Component) -> LoweredOutput:
    """A failed message passes the output's processors by, unless the output is one that acts on errors."""
    readers = top.flow.error_readers
    lowered_output = (
        LoweredOutput(STANDARD_OUTPUT) if config.output is None else lower_output(config.output, top, "output")
    )
    top.flow.output_reads_errors = top.flow.error_readers > readers
    if top.flow.strict and top.flow.options.pass_failed:
        return replace(lowered_output, wraps=(*lowered_output.wraps, lambda sink: call(RejectFailed, sink)))
    if top.flow.output_reads_errors or not top.dead_letters_failed:
        return lowered_output
    output = replace(top, name="output", span=span_of(config.output, top.span))
    return replace(lowered_output, steps=only_where(output, NOT_FAILED, lowered_output.steps))
