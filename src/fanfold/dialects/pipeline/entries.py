"""Lowers an input, a buffer, processors and an output to an entry of a plan."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import span_of
from fanfold.connectors import files
from fanfold.connectors.cursors import WithCursors
from fanfold.connectors.routing import RejectFailed
from fanfold.dialects.pipeline.component import Component, together
from fanfold.dialects.pipeline.config import PipelineConfig
from fanfold.dialects.pipeline.fields import BUFFERS
from fanfold.dialects.pipeline.inputs import Gathering, LoweredInput, lower_input, metered, standard_input, without_key
from fanfold.dialects.pipeline.metering import is_metering
from fanfold.dialects.pipeline.outputs import LoweredOutput, lower_output, standard_output
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.steps import NOT_FAILED, has_effects, new_slot, only_where
from fanfold.languages.bloblang import body_value
from fanfold.languages.bloblang.values import document
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Intake
from fanfold.plan.nodes import METADATA, Call, Cond, Const, Expand, Expr, If, Lambda, Node, Set, Slot, Step, Steps, Try
from fanfold.plan.walk import children, walk
from fanfold.runtime.ports import ORIGIN


class LoweredEntry(Struct, frozen=True):
    entry: Entry
    intake: Intake | None


def lower_entry(config: PipelineConfig, top: Component) -> LoweredEntry:
    name, intake_name, start = top.stream or "pipeline", top.in_stream("input"), len(top.flow.outline)
    steps, lowered_input, lowered_output = together(
        lambda: _processors(config, top), lambda: entry_input(config, top, start), lambda: entry_output(config, top)
    )
    lowered_input, steps = _up_to_buffer(lowered_input, (*steps, *lowered_output.steps, *(lowered_output.onward or ())))
    gathering, intake = lowered_input.gathering, None
    if top.flow.cursor_caches and top.flow.arrival != "requests":  # A caller is answered for what is stored.
        writing = partial(WithCursors, entry=intake_name if gathering else name, caches=dict(top.flow.cursor_caches))
        lowered_input = lowered_input.followed_by(LoweredInput(wraps=(lambda source: call(writing, source),)))
    first = (*lowered_input.own_steps, *lowered_input.steps)
    if gathering is not None:
        first = (Set(METADATA, call(without_key, Slot(METADATA), Const(ORIGIN))), *first)
        intake = Intake(Entry(intake_name, (*first, *gathering.held)), gathering.wrap)
        first = (*only_where(gathering.component, gathering.is_alone, (*first, *gathering.alone)), gathering.unmark)
    steps = (*first, *steps)
    if has_effects(steps):
        from fanfold.dialects.pipeline.handling import with_handlers_marked
        from fanfold.dialects.pipeline.live_counts import counted_live

        steps = with_handlers_marked(steps, output_handles=top.flow.output_reads_errors)
        steps = counted_live(steps, errors_are_final=top.dead_letters_failed and not top.flow.output_reads_errors)
    entry = Entry(
        name,
        steps,
        lowered_input.source,
        lowered_output.sink,
        _as_function(lowered_input.wrapped) if lowered_input.wraps else None,
        _as_function(lowered_output.wrapped) if lowered_output.wraps else None,
        config.pipeline.threads if config.pipeline.threads > 0 else None,
    )
    return LoweredEntry(entry, intake)


def _up_to_buffer(lowered_input: LoweredInput, rest: tuple[Step | Gathering, ...]) -> tuple[LoweredInput, Steps]:
    """If a later stream has a buffer that gathers, all the steps before that count as the input's."""
    steps: list[Step] = []
    for step in rest:
        if not isinstance(step, Gathering):
            steps.append(step)
        elif lowered_input.gathering is None:
            lowered_input, steps = lowered_input.followed_by(LoweredInput(steps=tuple(steps), gathering=step)), []
        else:
            hint = f"the other is at {lowered_input.gathering.component.span}"
            raise flow_error("a message can pass only one buffer that gathers", step.component.span, hint)
    return lowered_input, tuple(steps)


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
    first = next(filterfalse(is_metering, steps), None)
    while isinstance(first, If) and first.test is NOT_FAILED:
        first = next(filterfalse(is_metering, first.then), None)
    nodes = first.steps if isinstance(first, Try) else [first.children] if isinstance(first, Expand) else []
    return any(
        isinstance(node, Call) and node.function in (body_value, document) for node in walk(nodes, _unconditional)
    )


def _unconditional(node: Node) -> list[Node]:
    if isinstance(node, Cond | If):
        return [node.test]
    return [] if isinstance(node, Try | Lambda) else children(node)


def entry_input(config: PipelineConfig, top: Component, start: int) -> LoweredInput:
    """With its buffer. In the outline they go to `start`, before the processors that were lowered first."""
    flow, before = top.flow, len(top.flow.outline)
    if config.input is None:
        lowered_input = metered(standard_input(files.Lines(omit_blank=flow.parses_json)), replace(top, path="input"))
    else:
        lowered_input = lower_input(config.input, top, "input")
    if config.buffer:
        lowered_input = lowered_input.followed_by(top.child(BUFFERS, config.buffer, "buffer").lower())
    flow.outline[start:] = flow.outline[before:] + flow.outline[start:before]
    return lowered_input


def entry_output(config: PipelineConfig, top: Component) -> LoweredOutput:
    """A failed message passes the output's processors by, unless the output is one that acts on errors."""
    readers = top.flow.error_readers
    lowered_output = standard_output(top) if config.output is None else lower_output(config.output, top, "output")
    reads_errors = top.flow.error_readers > readers
    if lowered_output.onward is None:  # Otherwise the last stream has said so of its own.
        top.flow.output_reads_errors = reads_errors
    if top.flow.strict and top.flow.options.pass_failed:
        return replace(lowered_output, wraps=(*lowered_output.wraps, lambda sink: call(RejectFailed, sink)))
    if reads_errors or not top.dead_letters_failed:
        return lowered_output
    output = replace(top, name=top.in_stream("output"), span=span_of(config.output, top.span))
    return replace(lowered_output, steps=only_where(output, NOT_FAILED, lowered_output.steps))
