"""What a retry keeps of a record's splits, and the functions through which its steps pick up from there.

`compiler.passes.reenter` calls these. A scope (a record, an item or a routine's call) with a failure beneath it is
entered again at the split or call that leads to the failure, with the slots that it had there.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from fanfold.runtime.block import BlockResult, ChunkSource, run_here
from fanfold.runtime.gather import DROPPED
from fanfold.runtime.lineage import Lineage, child_key, key_of
from fanfold.runtime.splits import GatheredSplit


class RecordedChunks(ChunkSource):
    """A split as the failure record has it: the elements of the items to run again, and the outcomes of the rest."""

    def __init__(self, elements: Iterable[Any], kept: dict[int, Any], duplicates: list[int]) -> None:
        """The `duplicates` are dropped now, since another run has had their keys."""
        self._elements, self._kept, self._duplicates = elements, kept, duplicates

    async def feed(self, split: GatheredSplit) -> None:
        split.block.counted_before(sum(outcome is not DROPPED for outcome in self._kept.values()))
        split.block.drop(len(self._duplicates))
        split.elements, split.kept = self._elements, self._kept | dict.fromkeys(self._duplicates, DROPPED)
        await run_here(split.block, split)


class SplitResumption(Struct):
    """A split or a call."""

    context: dict[str, Any]
    chunks: RecordedChunks | None = None
    inner: dict[int | None, Resumption] = {}
    """By the child's index, or None for a call."""


class Resumption(Struct):
    points: dict[str, SplitResumption] = {}
    ended: dict[str, Any] | None = None
    """The slots of branches beside the splits, if they all ran to their end."""


def resumption_at(block: BlockResult, lineage: Lineage, earlier: dict[str, frozenset[str]]) -> Resumption | None:
    """`earlier` lists the scope's points, each with those that it follows. What follows a point runs afresh."""
    key = key_of(lineage)
    found = block.resumptions.get(key)
    if found is None or found.points.keys().isdisjoint(earlier):
        return None
    del block.resumptions[key]
    points = {name: point for name, point in found.points.items() if name in earlier}
    points = {name: point for name, point in points.items() if earlier[name].isdisjoint(points)}
    for name, point in points.items():
        block.entered |= {key, child_key(key, name, None)} if point.chunks else {key}
        block.resumptions.update({child_key(key, name, index): inner for index, inner in point.inner.items()})
    return Resumption(points, found.ended) if points else None


def is_entered_later(block: BlockResult, lineage: Lineage, later: frozenset[str]) -> bool:
    """Whether the item picks up at one of these points."""
    found = block.resumptions.get(key_of(lineage))
    return found is not None and not later.isdisjoint(found.points)


def restored(resumption: Resumption, slot: str, otherwise: Any) -> Any:
    values = [point.context[slot] for point in resumption.points.values() if slot in point.context]
    return next((value for value in values if value is not None), None) if values else otherwise


def restored_from_end(resumption: Resumption, slot: str, otherwise: Any) -> Any:
    return (resumption.ended or {}).get(slot, otherwise)


def enters(resumption: Resumption | None, names: frozenset[str]) -> bool:
    return resumption is not None and not names.isdisjoint(resumption.points)


def has_run(
    resumption: Resumption | None, reached: frozenset[str], later: frozenset[str], beside: frozenset[str]
) -> bool:
    """Whether a step is skipped: it neither holds nor follows a point, and it ended before the failure was recorded."""
    if resumption is None or enters(resumption, reached):
        return False
    return enters(resumption, later) or (resumption.ended is not None and enters(resumption, beside))


def recorded_chunks(resumption: Resumption, name: str) -> RecordedChunks | list[Any]:
    return resumption.points[name].chunks or []
