"""Finds the arrays and objects that a flow only splits, so that a huge one can be read a chunk at a time."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from fanfold.base.traits import traits_of
from fanfold.compiler.reading import PathReader
from fanfold.formats.json import FieldPath
from fanfold.plan.nodes import BODY, ITEM_SLOTS, Call, Expand, Slot, Split, Steps
from fanfold.plan.walk import has_split, rebuild, slots_read, slots_set, walk
from fanfold.runtime.streaming import StreamedPaths


def find_streamed_paths(steps: Steps, *, delivers: bool) -> StreamedPaths:
    reader = PathReader(steps)
    if delivers:
        reader.span = None
        reader.use(reader.slots.get(BODY, frozenset()))
    obstacles = {path: reader.obstacle_to(path) for path in reader.split_at if path not in reader.looked_into}
    arrays = frozenset(path for path, obstacle in obstacles.items() if obstacle is None)
    read = frozenset(reader.read) | (reader.split_at.keys() - arrays - reader.looked_into) | (reader.measured - arrays)
    blocked = [*obstacles.values(), *map(reader.obstacle_to, reader.split_after_use)]
    obstacle = None if arrays else next(iter(blocked), None)
    needed = frozenset(reader.selected - reader.optional)
    measured, by_key = arrays & reader.measured, arrays & reader.split_by_key
    parses = any(isinstance(node, Call) and traits_of(node.function).parses for node in walk(steps))
    return StreamedPaths(arrays, read, obstacle, measured, by_key, needed, has_split(steps), parses, reader.reads_rest)


def split_paths(steps: Steps) -> dict[str, list[FieldPath]]:
    """The paths of the record's arrays that each split divides, by its name."""
    found: dict[str, list[FieldPath]] = {}
    reader = PathReader(steps)
    for path in sorted(reader.split_at.keys() - reader.looked_into - reader.split_by_key):
        for split in reader.split_at[path]:
            found.setdefault(split.name, []).append(path)
    return found


def stream_splits(steps: Steps) -> Steps:
    """The steps with each split of the document taking its elements a chunk at a time."""
    reader = PathReader(steps)
    splits = {node for found in reader.split_at.values() for node in found}

    def mark(node: Any) -> Any:
        marked = rebuild(node, mark)
        if node in splits and isinstance(node, Split):
            return replace(marked, streams=True)
        return replace(marked, streams=reader.multiple) if node in splits and reader.barrier is None else marked

    return tuple(map(mark, steps))


def steps_for_chunks(steps: Steps) -> Steps:
    """Steps that run a chunk of a streamed `Expand` as a record with its parent's metadata, or else none."""
    for position, step in enumerate(steps):
        if isinstance(step, Expand) and step.streams:
            following = steps[position + 1 :]
            if slots_read(following).intersection(slots_set(steps[: position + 1])).issubset(ITEM_SLOTS):
                return (replace(step, children=Slot(BODY), streams=0), *following)
            break
    return ()
