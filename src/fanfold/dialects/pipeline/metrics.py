"""The `metrics` and `tracer` sections."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

from fanfold.base.addresses import parse_address
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.settings import read_as
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.config import PipelineConfig
from fanfold.dialects.pipeline.messages import as_texts
from fanfold.dialects.pipeline.metering import TEMPLATES_LABEL
from fanfold.dialects.pipeline.steps import alone_function
from fanfold.languages.bloblang import DELETED, Bloblang
from fanfold.plan.flow import MetricsAddress
from fanfold.plan.nodes import Do, Expr, TupleOf
from fanfold.runtime.items import Item
from fanfold.runtime.log import log
from fanfold.runtime.metrics import registry

_DEFAULT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_UNDERSTOOD = ("prometheus", "mapping", "use_histogram_timing", "histogram_buckets", "add_process_metrics")

_Mapping = Callable[[Item], Any]
_Shown = tuple[str, dict[str, str]] | None


def configure_metrics(config: PipelineConfig, top: Component) -> None:
    """Comes before any component is lowered."""
    _warn_of_exporters(config, top)
    bounds, written = _bucket_bounds(config.metrics.get("prometheus")), config.metrics.get("mapping")
    rename = renaming(read_as(str, written, span_of(written, top.span)), top.flow.bloblang) if written else None
    is_asked = _asks_for_prometheus(config)
    top.flow.is_metered = registry.serving == "always" or (is_asked and registry.serving == "if asked")
    if top.flow.is_metered:
        registry.bounds = bounds
        own = [top.flow.options.evaluate(rename)] if rename else []
        registry.rename = partial(_shown_as, top.flow.metrics_mappings, own)


def _asks_for_prometheus(config: PipelineConfig) -> bool:
    """Older configs, and `--set`, name the exporter under `type`."""
    return config.http.enabled and ("prometheus" in config.metrics or config.metrics.get("type") == "prometheus")


def _bucket_bounds(settings: Any) -> list[float]:
    if not isinstance(settings, Map) or not read_as(bool, settings.get("use_histogram_timing", False), settings.span):
        return []
    written = settings.get("histogram_buckets")
    seconds = read_as(list[float], written, settings.spans["histogram_buckets"]) if written else _DEFAULT_BUCKETS
    return sorted({round(each * 1e9) for each in seconds if isfinite(each)})


def renaming(text: str, bloblang: Bloblang, **variables: str) -> Expr:
    """Gives a function from an Item, whose body is a series's name and whose metadata its labels, to the new ones."""
    mapped = bloblang.mapped(text, variables)
    return alone_function(Do(mapped.steps, TupleOf((mapped.value, mapped.metadata))))


def _shown_as(of_templates: dict[str, _Mapping], own: list[_Mapping], name: str, labels: dict[str, str]) -> _Shown:
    """The mappings of the templates round a component come first, from the inside out."""
    templates = [of_templates[key] for key in reversed(labels.pop(TEMPLATES_LABEL, "").split())]
    shown: _Shown = name, labels
    for mapping in (*templates, *own):
        shown = shown and _renamed(mapping, *shown)
    return shown


def _renamed(mapping: _Mapping, name: str, labels: dict[str, str]) -> _Shown:
    try:
        root, metadata = mapping(Item(name, labels, None, ()))
    except ItemError as error:
        log("warning", f"a metrics mapping failed on {name}, which is left as it is: {error}")
        return name, labels
    return None if root is DELETED else (root if isinstance(root, str) else name, as_texts(metadata))


def _warn_of_exporters(config: PipelineConfig, top: Component) -> None:
    settings = config.metrics.get("prometheus")
    for key, value in (*config.metrics.items(), *(settings.items() if isinstance(settings, dict) else ())):
        exporter = value if key == "type" else key
        if key in config.metrics and exporter not in ("none", "mapping", "prometheus"):
            top.flow.warn(f"nothing is exported to `{exporter}`; use `prometheus`", span_of(key, top.span))
        elif value and key not in (*_UNDERSTOOD, "type"):
            top.flow.warn(f"`{key}` has no effect in fanfold", span_of(key, top.span))
    for exporter in config.tracer.keys() - {"none"}:
        top.flow.warn(f"nothing is exported to `{exporter}`; use --traces URL", span_of(exporter, top.span))


def metrics_address(config: PipelineConfig, top: Component) -> MetricsAddress | None:
    """Asked once the input is lowered."""
    if not _asks_for_prometheus(config):
        return None
    try:
        host, port = parse_address(config.http.address)
    except ValueError as error:
        raise flow_error(str(error), span_of(config.http.address, top.span)) from None
    shared = port in top.flow.ports and not top.flow.options.input_replaced
    if not shared and (key := config.http.restriction()):
        top.flow.warn(f"no metrics are served, since `{key}` needs an `http_server` here", config.http.span(key))
        return None
    return MetricsAddress(host, port, shared=shared)
