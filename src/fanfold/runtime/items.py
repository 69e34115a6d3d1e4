"""An item as an object, which it becomes only where a batch is held or a sink needs more than bodies."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.traits import carries
from fanfold.runtime.lineage import ELEMENT, SITE, Lineage, Site, ancestry


class Item(Struct, frozen=True, gc=False):
    """Nothing that it holds leads back to it, so the garbage collector need not track it."""

    body: Any
    metadata: dict[str, Any]
    error: ItemError | None
    lineage: Lineage


carries(Item)
Batch = list[Item]


def merge(parts: Batch, body: Any, name: str) -> Item:
    """The one item that the step `name` makes of several. It has the first's metadata, and fails if any part did."""
    error = None
    for part in parts:
        error = error or part.error
    return Item(body, parts[0].metadata, error, (parts[0].lineage, None, parts, Site("merge", name)))


def rejoin(batch: Batch, *results: list[Batch]) -> Batch:
    """What became of parts of a batch, as one batch in the order of the items that they came from."""
    order = {id(item.lineage): position for position, item in enumerate(batch)}

    def origin(item: Item) -> int:
        return next(order[id(level)] for level in ancestry(item.lineage) if id(level) in order)

    return sorted(chain.from_iterable(chain.from_iterable(results)), key=origin)


def answering(sent: Batch, results: Batch) -> Batch | None:
    """The results, each in the position of the item that it came from. None if they do not pair up.

    What comes of several items that were merged answers them in the order in which they were merged.
    """
    positions = {id(item.lineage): position for position, item in enumerate(sent)}
    merges: dict[int, tuple[int, ...]] = {}

    def origins(lineage: Lineage) -> tuple[int, ...]:
        for level in ancestry(lineage):
            if id(level) in positions:
                return (positions[id(level)],)
            if level[SITE].kind == "merge":
                if id(level) not in merges:
                    merges[id(level)] = tuple(
                        dict.fromkeys(at for part in level[ELEMENT] for at in origins(part.lineage))
                    )
                return merges[id(level)]
        return ()

    groups: dict[int, Batch] = defaultdict(list)
    found = {}
    for result in results:
        each = origins(result.lineage)
        key = each[0] if len(each) == 1 else -id(each)
        groups[key].append(result)
        found[key] = each
    if any(len(found[key]) != len(group) for key, group in groups.items()):
        return None
    paired = {at: result for key, group in groups.items() for at, result in zip(found[key], group, strict=True)}
    return [paired[at] for at in range(len(sent))] if len(paired) == len(sent) else None
