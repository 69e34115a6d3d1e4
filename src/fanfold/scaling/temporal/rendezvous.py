"""Where a record meets a split that can be spread. Generated code calls these.

The first time, the record's context and the elements go to the store, and the record stops. When the items have run,
it is run again from its start, as a workflow of Temporal's is: its calls are answered from the record, and at the
split it gets back its slots and takes the chunks that the workers have gathered.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn

from msgspec import Struct

from fanfold.base.errors import Interrupted
from fanfold.formats.lazy_array import LazyArray
from fanfold.runtime.block import BlockResult, ChunkSource
from fanfold.runtime.lineage import CONTEXT, INDEX, PARENT, Lineage
from fanfold.runtime.splits import GatheredSplit
from fanfold.scaling.temporal.distribution import DistributedSplit
from fanfold.scaling.temporal.packing import pack
from fanfold.scaling.temporal.pieces import GatheredPiece, Opening, Sizer, StoredArray, StoredJob
from fanfold.scaling.temporal.sessions import ChunkSession
from fanfold.scaling.temporal.store import Placeholder, Store

_FEWEST_SPREAD = 17  # More than one piece.


class Wanted(Struct, frozen=True):
    """The items that have to run before the record can go on."""

    number: int
    opening: Opening
    piece: int = 0
    taken: int = 0
    failed: int = 0


class Rendezvous:
    """Those of one record, in one attempt to run it."""

    def __init__(
        self, session: ChunkSession, store: Store, manifest: StoredJob, spreads: list[DistributedSplit], piece: int
    ) -> None:
        self.session, self.store, self._manifest, self._spreads, self._piece = session, store, manifest, spreads, piece
        found = {number: self.store.find(self.stage(number)) for number in range(len(spreads))}
        self.opened: dict[int, Opening] = {number: opening for number, opening in found.items() if opening}
        self.to_close = set(self.opened)
        self.wanted: Wanted | None = None

    def stage(self, number: int) -> str:
        return f"splits/{self._piece}.{number}"

    def stop_for(self, wanted: Wanted) -> NoReturn:
        """Branches beside the split still run to their ends, so that none of their calls is cut off."""
        self.wanted = self.wanted or wanted
        raise Interrupted

    def open(self, number: int, elements: Any, lineage: Lineage, context: list[Any], whole: Any) -> NoReturn:
        """`whole` is what the record itself needs when it goes on."""
        spread = self._spreads[number]
        was_list = type(elements) is list
        if not isinstance(elements, StoredArray):
            expected = len(elements) if was_list else 0
            sizer = Sizer(self._manifest, waits=spread.waits, multiple=spread.multiple, expected=expected)
            elements = StoredArray(self.store, [elements] if was_list else elements.chunks(), sizer)
        seen = [
            value if slot in spread.read else Placeholder() for slot, value in zip(spread.slots, context, strict=True)
        ]
        opening = Opening(elements, was_list, lineage[INDEX], lineage[CONTEXT], seen)
        self.store.put(f"{self.stage(number)}.record", whole)
        self.store.put(self.stage(number), opening)
        self.stop_for(Wanted(number, opening))


def _rendezvous(block: BlockResult) -> Rendezvous:
    session: Any = block.session
    rendezvous: Rendezvous = session.rendezvous
    return rendezvous


def _is_worth_spreading(elements: Any, context: list[Any]) -> bool:
    """A stream that is being read, or a function, cannot leave the process."""
    large = isinstance(elements, LazyArray) or (type(elements) is list and len(elements) >= _FEWEST_SPREAD)
    return large and not any(isinstance(value, Iterator | AsyncIterator) or callable(value) for value in context)


def begin(block: BlockResult) -> None:
    """The waits before a split that has been reached are not repeated."""
    block.skips_waits = bool(_rendezvous(block).to_close)


def at_expand(children: Any, block: BlockResult, lineage: Lineage, number: int, context: list[Any], error: Any) -> Any:
    """The children of a record that has failed stay with it, since they are one failure."""
    if error is None and _is_worth_spreading(children, context):
        _rendezvous(block).open(number, children, lineage, context, pack(block))
    return children


def at_split(elements: Any, block: BlockResult, lineage: Lineage, number: int, context: list[Any]) -> Any:
    """Gives what the split takes its chunks from."""
    rendezvous = _rendezvous(block)
    if number in rendezvous.opened:
        rendezvous.to_close.discard(number)
        block.skips_waits = bool(rendezvous.to_close)
        return _StoredChunks(rendezvous, number)
    if _is_worth_spreading(elements, context):
        rendezvous.open(number, elements, lineage, context, context)
    return elements


def restored(elements: Any, position: int, otherwise: Any) -> Any:
    """A slot as the items saw it. One that was still null may belong to a branch beside the split."""
    value = elements.context[position] if isinstance(elements, _StoredChunks) else None
    return otherwise if value is None else value


class _StoredChunks(ChunkSource):
    """Those that the workers have gathered."""

    def __init__(self, rendezvous: Rendezvous, number: int) -> None:
        self._rendezvous, self._number = rendezvous, number
        self.context: list[Any] = rendezvous.store.get(f"{rendezvous.stage(number)}.record")

    async def feed(self, split: GatheredSplit) -> None:
        rendezvous, opening, gather = self._rendezvous, self._rendezvous.opened[self._number], split.gather
        split.elements = list(iter(opening.elements)) if opening.was_list else opening.elements
        for piece in range(opening.elements.pieces):
            key = f"{rendezvous.stage(self._number)}.items/{piece}.part"
            found: GatheredPiece | None = rendezvous.store.find(key, shared=[split.origin[PARENT], *self.context])
            if found is None:
                rendezvous.stop_for(Wanted(self._number, opening, piece, gather.size, len(gather.failures)))
            for packed, parts in found.runs:
                split.block.absorb(rendezvous.session.unpack(packed))
                if not all(map(split.take, parts)):
                    return
