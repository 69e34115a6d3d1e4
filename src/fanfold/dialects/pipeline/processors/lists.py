"""Lowers a list of processors, and decides which of them a failed message skips."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import span_of
from fanfold.dialects.pipeline.component import Component, lower_all
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.metering import metered_processor, processor_meter
from fanfold.dialects.pipeline.steps import (
    NOT_FAILED,
    guard_of,
    has_effects,
    new_slot,
    on_batch,
    only_where,
    overlapping,
)
from fanfold.plan.build import call
from fanfold.plan.nodes import Expr, If, ListOf, RunBatch, Set, Slot, Steps
from fanfold.runtime.items import Batch


def lower_processors(written: Any, parent: Component, path: str, *, skip_failed: bool = False) -> Steps:
    """`written` is the YAML list. With `skip_failed`, as in strict mode, a failed message skips the rest."""
    if not isinstance(written, list | None):
        raise flow_error("expected a list of processors", span_of(written, parent.span), "start each with `- `")

    def lower(position: int, entry: Any) -> Steps:
        component = parent.child(PROCESSORS, entry, f"{path}.{position}")
        component = replace(component, followed_by=((written, position + 1), *parent.followed_by))
        return lower_processor(component, skip_failed=skip_failed or parent.flow.strict)

    return overlapping(tuple(step for steps in lower_all(written or (), lower) for step in steps))


def lower_children(written: Any, component: Component, field: str = "", *, skip_failed: bool = False) -> Steps:
    """The processors under a field of a processor."""
    path = ".".join(filter(None, (component.path, component.kind, field)))
    return lower_processors(written, component, path, skip_failed=skip_failed)


def lower_processor(component: Component, *, skip_failed: bool) -> Steps:
    """A declaration may set `calls_out`: if it holds an effect, a failed message passes all of it by.

    So it does if the processor `claims` a key, which only a message that may get through can have.
    One that `gathers` takes failed messages along with the others, so that a result that lacks them is failed too.
    """
    while component.kind == "resource":
        component = component.resource(PROCESSORS, component.read())
    meter = processor_meter(component)
    steps = metered_processor(component.lower(), meter)
    if skip_failed and component.option("gathers"):
        return _unless_all_failed(component, steps)
    acts = component.option("claims") or (component.option("calls_out") and has_effects(steps))
    if skip_failed or (acts and component.dead_letters_failed):
        return only_where(component, NOT_FAILED, steps)
    return steps


def _unless_all_failed(component: Component, steps: Steps) -> Steps:
    def build(batch: Slot) -> tuple[Steps, Expr]:
        results = new_slot("results")
        skip, run = Set(results.name, ListOf((batch,))), RunBatch(batch, steps, results.name)
        return (If(call(_are_all_failed, batch), (skip,), (run,)),), results

    return on_batch(guard_of(component), build)


def _are_all_failed(batch: Batch) -> bool:
    return all(item.error is not None for item in batch)
