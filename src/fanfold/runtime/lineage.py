"""An item's lineage says which item it is, and what it would take to run it again.

A lineage is the tuple `(parent's lineage, index, element, site, *context)`. It is a tuple because generated code builds
one for every item that fails, calls out or crosses a barrier. The element is the item as it was split, and the context
holds its parent's slots, named by the site. A record has no parent, and its index is its position in the input.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from fanfold.base.masked_values import redacted
from fanfold.base.spans import Span

Lineage = tuple[Any, ...]
PARENT, INDEX, ELEMENT, SITE, CONTEXT = range(5)
Level = tuple[str, str, int | None]
"""One generation of a lineage as plain data: the kind and name of the site, and the item's index there."""


class Site(Struct, frozen=True):
    """The step that made an item."""

    kind: Literal["record", "expand", "split", "invoke", "merge", "copy"]
    name: str
    slots: tuple[str, ...] = ()
    span: Span | None = None
    is_hidden: bool = False
    """Only the shape of its elements may be shown."""


STARTS = ("record", "expand", "merge")
"""The kinds of item that travel in a batch, and that a retry can start from."""
RECORD = Site("record", "", ("metadata",))


def ancestry(lineage: Lineage | None) -> Iterator[Lineage]:
    """The lineage, then its parent's, and so on up to the record's."""
    while lineage is not None:
        yield lineage
        lineage = lineage[PARENT]


def index_path(lineage: Lineage | None) -> tuple[int, ...]:
    """The record's position in the input, then the item's index in each split."""
    path: tuple[int, ...] = ()
    while lineage is not None:
        if lineage[INDEX] is not None:
            path = (lineage[INDEX], *path)
        lineage = lineage[PARENT]
    return path


def key_of(lineage: Lineage | None) -> str:
    """Text that tells an item from every other of its run, and is the same after a resume and in a retry."""
    key = ""
    while lineage is not None:
        key, lineage = child_key("", lineage[SITE].name, lineage[INDEX]) + key, lineage[PARENT]
    return key


def child_key(parent: str, step: str, index: int | None) -> str:
    return f"{parent}/{step}:{index}"


def children_prefix(parent: str, step: str) -> str:
    """What the keys of all the children that a step made of one item begin with."""
    return f"{parent}/{step}:"


def start_of(lineage: Lineage) -> Lineage:
    """The item itself if it travels in a batch, and otherwise its nearest ancestor that does."""
    return next(level for level in ancestry(lineage) if level[SITE].kind in STARTS)


def first_part(lineage: Lineage) -> Lineage:
    """An item that was merged from several is shown as the first of them, whose path it has."""
    while lineage[SITE].kind == "merge":
        lineage = lineage[PARENT]
    return lineage


def element_to_show(lineage: Lineage) -> Any:
    lineage = first_part(lineage)
    return redacted(lineage[ELEMENT]) if lineage[SITE].is_hidden else lineage[ELEMENT]


def context_of(lineage: Lineage) -> dict[str, Any]:
    return dict(zip(lineage[SITE].slots, lineage[CONTEXT:], strict=True))


def levels_of(lineage: Lineage) -> list[Level]:
    """From the record down to the item."""
    return [(level[SITE].kind, level[SITE].name, level[INDEX]) for level in ancestry(lineage)][::-1]


def from_levels(levels: list[Level], element: Any, context: dict[str, Any]) -> Lineage:
    """Only the item itself gets an element and a context. Its ancestors are there to tell which item it is."""
    parent: Lineage | None = None
    sites = [Site("copy" if kind == "merge" else kind, name) for kind, name, _ in levels]  # type: ignore[arg-type]
    for site, (_, _, index) in zip(sites[:-1], levels, strict=False):
        parent = (parent, index, None, site)
    return (parent, levels[-1][2], element, Site(sites[-1].kind, sites[-1].name, tuple(context)), *context.values())


def leaves(lineage: Lineage) -> int:
    """How many items this one counts for: more than one if it was merged from several."""
    return leaves_in(lineage[ELEMENT]) if lineage[SITE].kind == "merge" else 1


def leaves_in(items: Iterable[Any]) -> int:
    count = 0
    for item in items:
        count += leaves(item.lineage) if item.lineage[SITE].kind == "merge" else 1
    return count


def copied(lineage: Lineage, name: str, number: int) -> Lineage:
    """The lineage of an item that the step `name` repeated or inserted, so that its effects are told apart."""
    return (lineage, None, None, Site("copy", f"{name}#{number}"))
