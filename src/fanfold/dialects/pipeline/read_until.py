"""Defines the `read_until` input, which gives another input an end."""

from __future__ import annotations

from typing import Annotated

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Settings
from fanfold.connectors.fields import Duration
from fanfold.dialects.pipeline.component import Component, together
from fanfold.dialects.pipeline.fields import INPUTS, InputField
from fanfold.dialects.pipeline.inputs import LoweredInput, lower_input
from fanfold.dialects.pipeline.processors.logging import false_on_error
from fanfold.dialects.pipeline.steps import seeing_batch
from fanfold.languages.bloblang import BATCH_INDEX
from fanfold.plan.build import FALSE, call, not_
from fanfold.plan.nodes import BLOCK, LINEAGE, Const, If, Lambda, Set, Slot


@INPUTS("read_until", kept=True, unsimulated="it leaves records unread, which the simulator would count as lost")
class ReadUntil(Settings, frozen=True, kw_only=True):
    """Reads another input until a message passes a check, or until none has come for a time."""

    input: Annotated[InputField, Doc("The input.")]
    check: Annotated[
        str, Doc("A Bloblang test on the first message of each batch. The batch that passes is the last.")
    ] = ""
    idle_timeout: Annotated[Duration, Doc("End after this long without a message.")] = 0.0
    restart_input: Annotated[bool, Doc("Start the input again if it ends first.")] = False

    def lower(self, component: Component) -> LoweredInput:
        from fanfold.connectors.until import RestartingSource, UntilSource, note_verdict

        if not (self.check or self.idle_timeout):
            raise flow_error("nothing would end this input", component.span, "give a `check` or an `idle_timeout`")
        inner = replace(component, ended_by="idle_timeout" if self.idle_timeout else "check")
        path = f"{component.path}.read_until.input"
        if component.flow.options.input_replaced:
            return lower_input(self.input, inner, path)
        child, check = together(
            lambda: lower_input(self.input, inner, path),
            lambda: false_on_error(component, component.flow.bloblang.check(self.check).value) if self.check else FALSE,
        )
        source, name = child.wrapped(child.source), Const(f"end of {component.name}")
        if self.restart_input:
            source = call(RestartingSource, source, Lambda((), source))
        checked = "after steps" if child.steps or child.own_steps else "at once" if self.check else "never"
        verdict = If(not_(Slot(BATCH_INDEX)), (Set(None, call(note_verdict, Slot(BLOCK), Slot(LINEAGE), name, check)),))
        return LoweredInput(
            call(UntilSource, source, name, Const(checked), Const(self.idle_timeout)),
            steps=() if checked == "never" else (*child.steps, *seeing_batch(component, verdict)),
            own_steps=child.own_steps,
        )
