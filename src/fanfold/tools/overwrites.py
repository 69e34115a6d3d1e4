"""Finds the places where what is written for one item or batch replaces what was written for another."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fanfold.base.diagnostics import Diagnostic
from fanfold.base.spans import Span
from fanfold.connectors import files
from fanfold.formats.paths import fill_path
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import BODY, METADATA, Call, Const, Effect, Expand, Node, Rebatch, Set, Shared, Split
from fanfold.plan.walk import children, slots_read, slots_set, walk

_UNIQUE = re.compile("uuid|ksuid|ulid|nano|random|snowflake")
"""In the names of the functions that give another value each time. A time in seconds or milliseconds does not."""


def overwrites(plan: Plan) -> Iterator[Diagnostic]:
    for entry in plan.entries:
        yield from _in_sink(entry, plan)
    spans = {span: None for split in walk([*plan.entries, *plan.routines]) for span in _in_split(split)}
    for span in spans:
        hint = "put a placeholder that differs between items in the path, such as {HelixSplitIndex}, or append"
        yield Diagnostic("every item of the split overwrites the same file, so only the last is kept", span, hint)


def _in_sink(entry: Entry, plan: Plan) -> Iterator[Diagnostic]:
    hint = "put `${! counter() }` or `${! uuid_v4() }` in the path, or append with `codec: lines`"
    for node in walk([entry.sink] if entry.sink else []):
        match node:
            case Call(files.file_sink, (Const(path), _, Const(files.Codec(replace=True)))) if path != "-":
                message = f"each message or batch overwrites {path}, so only the last is kept"
                yield Diagnostic(message, _output_span(plan, path), hint)
            case Call(files.ComputedFileSink, (path, _, Const(files.Codec(replace=True)))):
                if not _varies(path, _own_to_each_message(entry)):
                    span = next(inner.span for inner in _paths(path))
                    yield Diagnostic("two batches can get the same path, and one would overwrite the other", span, hint)


def _output_span(plan: Plan, path: str) -> Span | None:
    spans = [step.span for step in reversed(plan.outline) if step.kind == "file"]
    return next((span for span in spans if path in span.source.text[span.start : span.end]), next(iter(spans), None))


def _own_to_each_message(entry: Entry) -> set[str]:
    """After a split the metadata is the parent's, until a step sets it."""
    own = {BODY, METADATA}
    for step in entry.steps:
        inside = list(walk([step]))
        if any(isinstance(node, Expand) or (isinstance(node, Rebatch) and node.cuts_every) for node in inside):
            own.discard(METADATA)
        elif any(isinstance(node, Set) and node.slot == METADATA for node in inside):
            own.add(METADATA)
    return own


def _in_split(split: Node) -> Iterator[Span | None]:
    if not isinstance(split, Split):
        return
    computed = [node for node in walk(split.steps) if isinstance(node, Set) and not isinstance(node.value, Const)]
    own = {split.element, *slots_set(computed)}
    for node in walk(split.steps, _outside_splits):
        match node:
            case Effect(perform=files.write_file, request=Call(arguments=(*_, path, Const(True)))):
                if any(_paths(path)) and not _varies(path, own):
                    yield node.span


def _outside_splits(node: Node) -> list[Node]:
    return [] if isinstance(node, Split) else children(node)


def _paths(node: Node) -> Iterator[Call]:
    return (inner for inner in walk([node]) if isinstance(inner, Call) and inner.function is fill_path)


def _varies(path: Node, own_slots: set[str]) -> bool:
    paths = list(_paths(path))
    return not own_slots.isdisjoint(slots_read(paths)) or any(map(_is_unique, walk(paths)))


def _is_unique(node: Node) -> bool:
    from fanfold.languages.bloblang import catalogs

    unique = [entry.target for entry in catalogs()[0] if _UNIQUE.search(entry.name)]
    return isinstance(node, Shared) or (isinstance(node, Call) and node.function in unique)
