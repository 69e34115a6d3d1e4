"""Reads the files of `fanfold streams`. The root config has the settings, and all the streams share the resources."""

from __future__ import annotations

import os

from msgspec import Struct

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.flow_files import matching_files, yaml_files
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.settings import read
from fanfold.base.sources import read_source
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.assembly import add_resources, read_config
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.config import ExpansoJob, PipelineConfig
from fanfold.dialects.variables import Variables

_STREAM_SECTIONS = ("input", "buffer", "pipeline", "output")
_ROOT_SECTIONS = ("http", "logger", "metrics", "tracer", "error_handling")
_OWN_FILE = "each stream is a YAML file with an `input` and an `output`"


class Stream(Struct, frozen=True):
    id: str
    config: PipelineConfig


def read_streams(root: Map, variables: Variables, options: LoadOptions) -> list[Stream]:
    """Adds their resources to the root config. A file that has only resources or tests is no stream."""
    for section in filter(root.__contains__, _STREAM_SECTIONS):
        raise flow_error(f"the root config takes no `{section}`", span_of(section, root.spans[section]), _OWN_FILE)
    named = matching_files((variables.source.name, *options.resource_files, *options.template_files))
    others, streams = set(map(os.path.abspath, named)), dict[str, Stream]()

    def add(path: str, folder: str | None) -> None:
        written = read_config(variables.replaced(read_source(path)))
        variables.require(written, {"tests"})
        config = read(ExpansoJob, written, written.span)
        add_resources(root, written)
        if any(section in written for section in _STREAM_SECTIONS):
            stream = Stream(_id_of(path, folder), config)
            if (first := streams.setdefault(stream.id, stream)) is not stream:
                raise flow_error(f"two streams are called `{stream.id}`", written.span, f"see {first.config.span()}")

    found = yaml_files(options.streams).items()
    read_all(lambda file: add(*file), (file for file in found if os.path.abspath(file[0]) not in others))
    if not streams:
        raise flow_error(f"found no stream in {', '.join(options.streams)}", None, _OWN_FILE)
    return list(streams.values())


def _id_of(path: str, folder: str | None) -> str:
    """That of `flows/eu/orders.yaml` under `flows` is `eu_orders`."""
    name = os.path.basename(path) if folder is None else os.path.relpath(path, folder)
    return os.path.splitext(name)[0].replace(os.sep, "_")


def check_settings(stream: Stream, top: Component) -> None:
    """Those of a stream's own file do not count. That is an error where it would let in or let through more."""
    config = stream.config
    for section in filter(config.written.__contains__, _ROOT_SECTIONS):
        message, span = f"a stream's `{section}` has no effect", config.span(section)
        is_stricter = config.error_handling.strict and not top.flow.strict
        if (section == "http" and config.http.restriction()) or (section == "error_handling" and is_stricter):
            raise flow_error(message, span, "move it to the root config, and name that with -o")
        top.flow.warn(f"{message}; it belongs in the root config", span)
