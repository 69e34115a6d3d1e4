"""The `metrics` and `tracer` sections."""

from __future__ import annotations

from fanfold.base.addresses import parse_address
from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import span_of
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.config import PipelineConfig
from fanfold.plan.flow import MetricsAddress


def warn_of_exporters(config: PipelineConfig, top: Component) -> None:
    settings = config.metrics.get("prometheus")
    for key, value in (*config.metrics.items(), *(settings.items() if isinstance(settings, dict) else ())):
        if key in config.metrics and key not in ("none", "mapping", "prometheus"):
            top.flow.warn(f"nothing is exported to `{key}`; use `prometheus`", span_of(key, top.span))
        elif value and key != "prometheus":
            top.flow.warn(f"`{key}` has no effect in fanfold", span_of(key, top.span))
    for exporter in config.tracer.keys() - {"none"}:
        top.flow.warn(f"nothing is exported to `{exporter}`; use --traces URL", span_of(exporter, top.span))


def metrics_address(config: PipelineConfig, top: Component) -> MetricsAddress | None:
    """Asked once the input is lowered."""
    if "prometheus" not in config.metrics or not config.http.enabled:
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
