"""Plans for a part of a pipeline: some of its processors, with others in place of the mocked ones, or one mapping."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json

from fanfold.base.diagnostics import Diagnostics, flow_error, unknown
from fanfold.base.located_yaml import List, Map, span_of
from fanfold.base.spans import SourceText, Span, Text
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline import lower_processors, open_flow, plan_of
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.processors.lists import lower_processor
from fanfold.dialects.pipeline.steps import per_message
from fanfold.dialects.variables import Variables
from fanfold.languages.bloblang import body_bytes
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import BODY, Const, Set, Slot, Steps

ALL_PROCESSORS = "/pipeline/processors"


def processors_plan(source: SourceText, options: LoadOptions, target: str, replacements: Mapping[str, Map]) -> Plan:
    """The target and the keys of the replacements are labels or JSON pointers."""
    config, top = open_flow(source, options)
    document = config.written
    with Diagnostics() as diagnostics:
        for name, replacement in replacements.items():
            with diagnostics.collect():
                _replace(document, name, replacement)
    if target == ALL_PROCESSORS and not config.pipeline.processors and "pipeline" not in document:
        return plan_of(top, Entry("pipeline", ()))
    path, found = _find(document, target)
    steps = _lower_one(found, top, path) if isinstance(found, Map) else lower_processors(found, top, path)
    return plan_of(top, Entry("pipeline", steps))


def mapping_plan(text: Text, options: LoadOptions) -> Plan:
    written = Map.at({Text.at("mapping", text.span): text}, text.span)
    _, top = open_flow(SourceText(text.span.source.name, "{}"), options)
    return plan_of(top, Entry("pipeline", _lower_one(written, top, "mapping")))


def lines_plan(source: SourceText, options: LoadOptions, *, is_raw: bool, indents: bool) -> Plan:
    """A mapping, with its variables replaced, for lines of text. `this` is a line itself if it `is_raw`."""
    variables = Variables(source, options.environment)
    text = Text.at(variables.source.text, variables.source.span())
    variables.require({"mapping": text}, set())
    _, top = open_flow(SourceText(source.name, "{}"), options)
    steps = top.flow.bloblang.mapping(text, call(_as_text, Slot(BODY)) if is_raw else None).steps
    indenting = (Set(BODY, call(_indented, Slot(BODY), Const(not is_raw))),) if indents else ()
    return plan_of(top, Entry("pipeline", per_message(top, *steps, *indenting)))


def _as_text(line: bytes) -> str:
    return line.decode(errors="replace")


def _indented(body: Any, parses_text: bool) -> Any:
    """Text that holds no object or array stays as it is."""
    with suppress(DecodeError):
        if not isinstance(body, bytes) or (parses_text and body.startswith((b"{", b"["))):
            return json.format(body_bytes(body), indent=2)
    return body


def _lower_one(written: Map, top: Component, path: str) -> Steps:
    return lower_processor(top.child(PROCESSORS, written, path), skip_failed=top.flow.strict)


def _replace(document: Map, name: str, replacement: Map) -> None:
    """In place, since the resources that the flow has already found are the same objects."""
    appends = name.endswith("/-")
    _, found = _find(document, Text.at(name[:-2], _span(name, document)) if appends else name)
    if not isinstance(found, List if appends else Map):
        raise flow_error(
            f"`{name}` is not {'the end of a list' if appends else 'one processor'}", _span(name, document)
        )
    if isinstance(found, List):
        found.append(replacement)
        found.spans.append(replacement.span)
        return
    label = {"label": found["label"]} if "label" in found else {}
    found.clear()
    found.update(replacement | label)
    found.span, found.spans = replacement.span, found.spans | replacement.spans


def _find(document: Map, name: str) -> tuple[str, Any]:
    """The dotted path of what a label or a pointer names, and its YAML."""
    if not name.startswith("/"):
        labelled = {str(value["label"]): (path, value) for path, value in _labelled(document, ())}
        if name not in labelled:
            raise unknown("label", name, labelled, _span(name, document), "give a label, or a pointer from `/`")
        return labelled[name]
    keys = [key.replace("~1", "/").replace("~0", "~") for key in name.removeprefix("/config").split("/")[1:]]
    found: Any = document
    for key in keys:
        entries = _entries(found)
        if key not in entries:
            raise unknown("key", key, entries, _span(name, document), f"`{name}` points at nothing in the flow")
        found = entries[key]
    return ".".join(keys), found


def _labelled(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Map]]:
    if isinstance(value, Map) and value.get("label"):
        yield ".".join(path), value
    for key, entry in _entries(value).items():
        if path or key != "tests":
            yield from _labelled(entry, (*path, key))


def _entries(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(position): entry for position, entry in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _span(name: str, document: Map) -> Span:
    return span_of(name, document.span)
