"""What is in the store. Work is cut into pieces once, so a piece means the same to every attempt at it.

manifest                    the flow, and how it was asked for
contexts, calls             for a retry, those of the journal
input/N                     a piece of the records
arrays/NAME/N               a piece of a large array
splits/N.K                  the K-th split of the record that is alone in input/N, once it has been reached
STAGE/N.calls/              the finished calls of a piece, where STAGE is `input` or a split
STAGE/N.part, STAGE/N.done  what the piece led to, and then its counts
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.formats.lazy_array import LazyArray
from fanfold.jobs.request import Request
from fanfold.journal.calls import Replay
from fanfold.runtime.gather import Gather
from fanfold.runtime.ports import Records
from fanfold.scaling.temporal.store import Store

MANIFEST, CONTEXTS, INPUT = "manifest", "contexts", "input"
EARLIER_CALLS = "calls"
TOKENS = "tokens"
"""The folder in which each attempt at a piece leaves what language models have billed for it."""
HAS_WRITES = ".writes"
"""Ends the key of a group of calls that a retry may need."""

_PIECE_BYTES = limits.MIB
_MOST_ITEMS = 65_536
_MOST_ITEMS_THAT_WAIT = 1024
_FIRST_ITEMS = 16
_PIECES_FOR_A_LANE = 4


class StoredJob(Struct, kw_only=True):
    release: str
    """Of fanfold, which has to be the same everywhere."""
    request: Request
    text: str
    variables: dict[str, str]
    entry: str
    concurrency: int | None
    bodies_only: bool
    seed: str
    lanes: int
    retries: bool
    """Its records are the journal's units of failed work."""
    replay: Replay | None = None
    pieces: int = 0
    records: int = 0
    alone: dict[int, int] = {}
    """The pieces that hold one record whose splits are spread, each with that record's position."""


class Piece(Struct):
    start: int
    """The position of its first record, or the index of its first element."""
    contents: list[Any]
    """Blocks of records, or elements."""


class Sizer:
    """Pieces grow with the work that is known of, so a short run is still spread and a long one has few."""

    def __init__(self, manifest: StoredJob, *, waits: bool, multiple: int = 1, expected: int = 0) -> None:
        self._lanes, self._multiple, self._expected = manifest.lanes, multiple, expected
        self._least = max(_FIRST_ITEMS, manifest.request.options.pool_size // manifest.lanes if waits else 0)
        self._most = _MOST_ITEMS_THAT_WAIT if waits else _MOST_ITEMS
        self._fitting = _FIRST_ITEMS
        self.pieces = self.items = 0

    @property
    def next_size(self) -> int:
        grown = max(self._least, max(self.items, self._expected) // (self._lanes * _PIECES_FOR_A_LANE))
        return -(-min(grown, self._fitting, self._most) // self._multiple) * self._multiple

    def count(self, items: int, size: int) -> None:
        self.pieces, self.items = self.pieces + 1, self.items + items
        self._fitting = max(1, items * _PIECE_BYTES // size)


class StoredArray(LazyArray):
    is_repeatable = True

    def __init__(self, store: Store, chunks: Iterable[list[Any]], sizer: Sizer) -> None:
        self._store, self._folder = store, f"arrays/{os.urandom(8).hex()}"
        for elements in _cut(chunks, sizer):
            sizer.count(len(elements), store.put(f"{self._folder}/{sizer.pieces}", Piece(sizer.items, elements)))
        self.pieces, self._length = sizer.pieces, sizer.items

    def piece(self, number: int) -> Piece:
        piece: Piece = self._store.get(f"{self._folder}/{number}")
        return piece

    def chunks(self) -> Iterator[list[Any]]:
        return (self.piece(number).contents for number in range(self.pieces))

    def __len__(self) -> int:
        return self._length


def _cut(chunks: Iterable[list[Any]], sizer: Sizer) -> Iterator[list[Any]]:
    held: list[Any] = []
    for chunk in chunks:
        held += chunk
        start = 0
        while len(held) - start >= (size := sizer.next_size):
            yield held[start : start + size]
            start += size
        del held[:start]
    if held:
        yield held


def records_in(blocks: list[Records]) -> int:
    return sum(len(block.bodies) for block in blocks)


class PieceResult(Struct):
    """What a piece led to."""

    packed: dict[str, Any]
    """Its block: see `packing`."""
    records: int = 0
    earlier: list[str] = []
    """Pieces whose parts leave before this one: what a long record produced on its way."""


class GatheredPiece(Struct):
    """What a piece of a `Split` led to, in runs of items: what they left on the block, and their gather in parts."""

    runs: list[tuple[dict[str, Any], list[Gather]]]


class Opening(Struct):
    """A record as it stood at a split, as far as the items need it."""

    elements: StoredArray
    was_list: bool
    position: int
    metadata: dict[str, Any]
    """The record's own."""
    context: list[Any]
    """The value of each of the spread's slots."""
