"""Adds the steps and wrappers that count what components do. Where no metrics are served, it adds nothing."""

from __future__ import annotations

import re
from time import perf_counter_ns
from typing import Any

from msgspec.structs import replace

from fanfold.base.declarations import Catalog
from fanfold.dialects.pipeline.component import Component
from fanfold.plan.build import NULL, call, temporary
from fanfold.plan.nodes import BATCH_MARKS, Call, Const, Each, Expr, Node, Raise, Set, Slot, Step, Steps, Try
from fanfold.plan.walk import is_batch_step, walk
from fanfold.runtime.meters import BatchMeter, CacheMeter, InputMeter, OutputMeter, ProcessorMeter, RateLimitMeter
from fanfold.runtime.metrics import Labels, Series

TEMPLATES_LABEL = "#templates"
"""A label that is never shown. It has the keys of the templates' metrics mappings that apply to the series."""


def labels_of(component: Component, below: str = "") -> Labels:
    """In Benthos's paths a resource has no place of its own, and a `switch` output leaves out `cases`."""
    path = component.path
    for resource in component.resources[-1:]:
        path = path.replace(resource, resource.partition(".")[0], 1)
    path = re.sub(r"\.switch\.cases\.(\d+\.output)", r".switch.\1", path)
    labels: Labels = ("label", component.label), ("path", f"root.{path}{below}")
    if component.metrics_mappings:
        labels = (*labels, (TEMPLATES_LABEL, " ".join(component.metrics_mappings)))
    return (*labels, ("stream", component.stream)) if component.stream and not component.resources else labels


def error_counter(component: Component) -> Series | None:
    """That of a processor."""
    return component.flow.processor_errors.get(component.in_stream(component.path))


def processor_meter(component: Component) -> ProcessorMeter | None:
    """Made before the processor is lowered."""
    if not component.flow.is_metered:
        return None
    meter = ProcessorMeter(labels_of(component))
    component.flow.processor_errors[component.in_stream(component.path)] = meter.errors
    return meter


def metered_processor(steps: Steps, meter: ProcessorMeter | None) -> Steps:
    """It adds no barrier, so the messages meet the steps as they would without it."""
    if meter is None:
        return steps
    if len(steps) == 1 and isinstance(steps[0], Each) and not any(map(is_batch_step, steps[0].steps)):
        return (replace(steps[0], steps=metered_processor(steps[0].steps, meter)),)
    began = None if any(map(is_batch_step, steps)) else temporary("began")
    enter = Set(began, call(ProcessorMeter.enter, Const(meter), Slot(BATCH_MARKS)))
    leave = Set(None, call(ProcessorMeter.leave, Const(meter), Slot(BATCH_MARKS), Slot(began) if began else NULL))
    return enter, *steps, leave


def is_metering(step: Step) -> bool:
    return isinstance(step, Set) and _calls([step], ProcessorMeter.enter, ProcessorMeter.leave)


def _calls(nodes: list[Node], *functions: object) -> bool:
    return any(isinstance(node, Call) and node.function in functions for node in walk(nodes))


def metered_input(source: Expr, steps: Steps, component: Component) -> tuple[Expr, Steps]:
    """An input that is made of others leaves the counting to them."""
    if not component.flow.is_metered:
        return source, steps
    from fanfold.connectors.metered import metered_source

    if _calls([source, *steps], metered_source, InputMeter.receive):
        return source, steps
    meter = Const(InputMeter(component.kind, labels_of(component)))
    source = source if source is NULL else call(metered_source, source, meter)
    return source, (Set(None, call(InputMeter.receive, meter)), *steps)


def metered_output(sink: Expr, component: Component) -> Expr:
    """Likewise."""
    if not component.flow.is_metered or sink is NULL:
        return sink
    from fanfold.connectors.metered import metered_sink

    if _calls([sink], metered_sink):
        return sink
    return call(metered_sink, sink, Const(OutputMeter(component.kind, labels_of(component))))


def metered_handover(component: Component) -> Steps:
    """Counts for an output that has no sink, since it hands each message to another stream."""
    if not component.flow.is_metered:
        return ()
    meter = Const(OutputMeter(component.kind, labels_of(component)))
    return (Set(None, call(OutputMeter.note_write, meter, call(perf_counter_ns), Const(1), Const(1), Const(0))),)


def metered_resource(user: Component, catalog: Catalog, label: str) -> Any:
    """Lowers a cache or a rate limit, both of which have a field for a meter."""
    with user.flow.only_checking():  # It is no step of the flow.
        resource = user.resource(catalog, label)
        lowered = resource.lower()
    if not (user.flow.is_metered and hasattr(lowered, "meter")):
        return lowered
    return replace(lowered, meter=(CacheMeter if catalog.kind == "cache" else RateLimitMeter)(labels_of(resource)))


def metered_cache(steps: Steps, request: Slot, answer: Slot, meter: CacheMeter) -> Steps:
    began, caught = Slot(temporary("began")), Slot(temporary("caught"))
    failed = Set(None, call(CacheMeter.note_error, Const(meter), request)), Raise(caught)
    answered = Set(None, call(CacheMeter.note_answer, Const(meter), request, answer, began))
    return Set(began.name, call(perf_counter_ns)), Try(steps, caught.name, failed), answered


def batch_meter(component: Component) -> BatchMeter | None:
    return BatchMeter(labels_of(component, ".batching")) if component.flow.is_metered else None
