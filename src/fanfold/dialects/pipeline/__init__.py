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
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.assembly import assembled
from fanfold.dialects.pipeline.component import Component, PipelineLowering, lower_all, resource_section, together
from fanfold.dialects.pipeline.config import ExpansoJob, PipelineConfig
from fanfold.dialects.pipeline.entries import LoweredEntry, lower_entry
from fanfold.dialects.pipeline.fields import BUFFERS, CACHES, INPUTS, OUTPUTS, PROCESSORS, RATE_LIMITS, SCANNERS
from fanfold.dialects.pipeline.metrics import configure_metrics, metrics_address
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.variables import Variables
from fanfold.languages.bloblang import BODIES
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Expr

__all__ = ["catalogs", "lower", "lower_processors", "open_flow", "plan_of"]


def catalogs() -> tuple[Catalog, ...]:
    return INPUTS, SCANNERS, BUFFERS, PROCESSORS, OUTPUTS, CACHES, RATE_LIMITS


def lower(source: SourceText, options: LoadOptions) -> Plan:
    config, top = open_flow(source, options)
    return whole_plan(config, top, lambda: [lower_entry(config, top)])


def whole_plan(config: PipelineConfig, top: Component, lower_entries: Callable[[], list[LoweredEntry]]) -> Plan:
    lowered, *_ = together(lower_entries, lambda: _check_resources(top))
    metrics = metrics_address(config, top)  # It may warn, and the plan takes the warnings so far.
    intakes = {each.entry.name: each.intake for each in lowered if each.intake}
    retrying = (replace(each.entry, name=each.intake.entry.name, source=None) for each in lowered if each.intake)
    return replace(plan_of(top, *(each.entry for each in lowered), *retrying), metrics=metrics, intakes=intakes)


def open_flow(source: SourceText, options: LoadOptions) -> tuple[PipelineConfig, Component]:
    """The file's sections, and the component under which any of them, such as a list of processors, is lowered."""
    variables = Variables(source, options.environment)
    return open_config(assembled(variables, options), variables, options)


def open_config(written: Map, variables: Variables, options: LoadOptions) -> tuple[PipelineConfig, Component]:
    replaced = {"input": options.input_replaced, "output": options.output_replaced}
    unused = {f"{side}{suffix}" for side in replaced if replaced[side] for suffix in ("", "_resources")}
    variables.require(written, unused | {"tests"} | ({"http"} if options.input_replaced else set()))
    config, top = (
        read(ExpansoJob, written, variables.source.span(0, 1)),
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


def plan_of(top: Component, *entries: Entry) -> Plan:
    if top.flow.calls_cache_functions:
        from fanfold.dialects.pipeline.cache_operations import check_cache_functions

        read_all(check_cache_functions, entries)
    top.flow.decoding.note_reads(entries, CONTENT)
    return Plan("pipeline", entries, BODIES, _accept, tuple(top.flow.outline), warnings=tuple(top.flow.warnings))


def _accept(body: Any) -> Any:
    return body.encode() if isinstance(body, str) else body


def _configure(config: PipelineConfig, top: Component) -> None:
    flow = top.flow
    flow.cache_function = _cache_function
    flow.strict, flow.server = config.error_handling.strict, config.http
    flow.log_level, flow.log_fields = config.logger.level, plain(config.logger.static_fields)
    top.warn_of_ignored(config)
    configure_metrics(config, top)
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
