"""Recognises a flow's dialect (Helix, pipeline, Tracecat or Python), and has that dialect lower it to a plan.

A dialect is imported only for a flow that is written in it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module

from msgspec.structs import replace

from fanfold.base.diagnostics import FlowError, flow_error, suggestion, unknown
from fanfold.base.located_yaml import read_yaml
from fanfold.base.sources import current_reads, python_flow_named, recording
from fanfold.base.spans import SourceText
from fanfold.dialects.options import LoadOptions
from fanfold.plan.flow import Plan

_IDENTIFYING_KEYS = {
    "helix": ("workflows", "steps"),
    "tracecat": ("actions", "definition"),
    "pipeline": (
        *("pipeline", "input", "output", "config", "buffer", "http", "logger", "metrics"),
        *("input_resources", "processor_resources", "output_resources", "cache_resources", "rate_limit_resources"),
    ),
}
DIALECTS = tuple(_IDENTIFYING_KEYS)
_VARIABLE = re.compile(r"\$\{\w")
_HELIX_KEY = r"""(?m)(?:^|\A\s*\{\s*)["']?(?:workflows|steps)["']?\s*:"""


def lower(source: SourceText, options: LoadOptions) -> Plan:
    return with_installed_plugins(lambda options: _lower(source, options), options)


def with_installed_plugins(lower: Callable[[LoadOptions], Plan], options: LoadOptions) -> Plan:
    reads = current_reads()
    try:
        with recording(reads):
            return _with_installed_plugins(lower, options)
    finally:
        reads.keep_variables(options.environment)  # A diagnostic's excerpt may show them too.


def _with_installed_plugins(lower: Callable[[LoadOptions], Plan], options: LoadOptions) -> Plan:
    try:
        return lower(options)
    except FlowError as error:
        from fanfold.plugins.unknown import lower_with_installed

        return lower_with_installed(lambda plugins: lower(replace(options, plugins=plugins)), options.plugins, error)


def _lower(source: SourceText, options: LoadOptions) -> Plan:
    try:
        dialect = "pipeline.streams" if options.streams else _dialect_of(source, options)
        if options.schedule and dialect != "tracecat":
            hint = "this flow can have a `generate` input or a `timer` trigger instead"
            raise flow_error("--schedule is for Tracecat workflows", source.span(0, 1), hint)
        plan: Plan = import_module(f"{__name__}.{dialect}").lower(source, options)
    except RecursionError:
        raise flow_error("the flow is nested too deeply", source.span(0, 1)) from None
    return plan


def _dialect_of(source: SourceText, options: LoadOptions) -> str:
    """With overrides, a pipeline needs no text of its own."""
    dialect = "pipeline" if options.overrides and not source.text.strip() else recognise(source)
    if options.overrides and dialect != "pipeline":
        raise flow_error("--set is for pipelines", source.span(0, 1), "use a variable, or change the file")
    return dialect


def recognise(source: SourceText) -> str:
    if python_flow_named(source.name):
        return "python"
    try:
        document = read_yaml(source)
    except FlowError:
        if _VARIABLE.search(source.text):  # These two dialects substitute variables before the YAML is parsed.
            return "helix" if re.search(_HELIX_KEY, source.text) else "pipeline"
        raise
    if isinstance(document, list):
        return "tracecat"
    keys = list(document) if isinstance(document, dict) else []
    for dialect, identifying in _IDENTIFYING_KEYS.items():
        if any(key in identifying for key in keys):
            return dialect
    known = [key for identifying in _IDENTIFYING_KEYS.values() for key in identifying]
    for key in keys:
        if suggestion(key, known):
            raise unknown("field", key, known, key.span)
    hint = "a flow has `workflows` (Helix), `pipeline` (Benthos, Expanso) or `actions` (Tracecat) at its top"
    raise flow_error("the file is empty" if document is None else "this is not a flow", source.span(0, 1), hint)
