"""Defines `inproc`, the input and the output that join streams.

No queue stands between the two. The output is lowered to the processors and the output of the stream that reads it, so
a message is one item from the first input to the last output, and is acknowledged, resumed and retried as one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error, read_all, suggestion
from fanfold.base.errors import UsageError
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS
from fanfold.dialects.pipeline.inputs import LoweredInput, Pipe, arrives, metered
from fanfold.dialects.pipeline.metering import metered_handover
from fanfold.dialects.pipeline.outputs import LoweredOutput, as_sink, in_turn, shielded
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Expr

_NEEDS_STREAMS = "it needs other streams"


@INPUTS("inproc", takes=str, unsimulated=_NEEDS_STREAMS)
def inproc_input(name: str, component: Component) -> LoweredInput:
    """Under `fanfold streams`, reads what other streams write to this name."""
    if component.flow.pipe_readers is not None:
        if component.needs_end or component.ended_by:
            hint = "end the input of the stream that writes to it, or use a `broker`"
            raise flow_error("`inproc` cannot be inside `sequence` or `read_until`", component.span, hint)
        return LoweredInput(pipes=(Pipe(str(name), (metered(LoweredInput(), component),)),))
    arrives(component, "endless")
    return LoweredInput(_outside_streams(component, "--input"))


@OUTPUTS("inproc", takes=str, unsimulated=_NEEDS_STREAMS)
def inproc_output(name: str, component: Component) -> LoweredOutput:
    """Under `fanfold streams`, writes to the stream that reads this name, or to each of several in turn."""
    known = component.flow.pipe_readers
    if known is None or component.flow.is_checking:
        return LoweredOutput(_outside_streams(component, "--output"))
    if name not in known:
        hint = suggestion(name, known) or f"give a stream the input `inproc: {name}`"
        raise flow_error(f"no stream reads `{name}`", component.span, hint)
    if len(known[name]) == 1:
        only: LoweredOutput = known[name][0](component, False)
        return replace(only, steps=metered_handover(component))

    def sink_for(read: Callable[[Component, bool], LoweredOutput]) -> Expr:
        readers = component.flow.error_readers
        return as_sink(read(component, True), component, readers)

    return LoweredOutput(
        in_turn(shielded(read_all(sink_for, known[name]), component), component), steps=metered_handover(component)
    )


def _outside_streams(component: Component, option: str) -> Expr:
    """Such a flow can still be checked and tested, and run with another input or output."""
    return call(_refuse, Const(f"{component.span}: `inproc` joins streams; use `fanfold streams`, or give {option}"))


def _refuse(message: str) -> NoReturn:
    raise UsageError(message)
