"""Puts a pipeline's YAML together from its file, the overrides of `--set` and the files of `--resources`."""

from __future__ import annotations

import os
from typing import Any

from fanfold.base.diagnostics import read_all, unknown
from fanfold.base.flow_files import matching_files
from fanfold.base.located_yaml import List, Map, span_of
from fanfold.base.settings import read_as
from fanfold.base.sources import read_document, read_source
from fanfold.base.spans import SourceText
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.config import unwrapped
from fanfold.dialects.variables import Variables

RESOURCE_SECTIONS = tuple(f"{kind}_resources" for kind in ("input", "processor", "output", "cache", "rate_limit"))


def assembled(variables: Variables, options: LoadOptions) -> Map:
    config = read_config(variables.source)
    if options.overrides:
        from fanfold.dialects.pipeline.overrides import apply_override

        read_all(lambda override: apply_override(config, override), options.overrides)
    own = os.path.abspath(variables.source.name)
    others = [path for path in matching_files(options.resource_files) if os.path.abspath(path) != own]
    read_all(lambda path: _add_file(config, variables.replaced(read_source(path))), others)
    return config


def read_config(source: SourceText) -> Map:
    """An empty file is a config with no sections."""
    document, start = read_document(source), source.span(0, 1)
    return Map.at({}, start) if document is None else unwrapped(document, start)


def _add_file(config: Map, source: SourceText) -> None:
    other = read_config(source)
    for key in other:
        if key not in (*RESOURCE_SECTIONS, "tests"):
            hint = f"a file of resources has only {', '.join(RESOURCE_SECTIONS)}"
            raise unknown("section", key, RESOURCE_SECTIONS, span_of(key, other.span), hint)
    add_resources(config, other)


def add_resources(config: Map, other: Map) -> None:
    """Those of the other file come after the config's own."""
    for section in RESOURCE_SECTIONS:
        if more := _entries(other, section):
            own = _entries(config, section)
            config[section] = List.at(own + more, more.span, own.spans + more.spans)
            config.spans[section] = more.span


def _entries(config: Map, section: str) -> List:
    if config.get(section) is None:
        return List.at([], config.span, [])
    entries: List = read_as(list[Any], config[section], config.spans[section])
    return entries
