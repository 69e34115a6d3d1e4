"""Which item is which, and what it would take to run it again.

A place is the tuple `(parent place, index, element, site, *context)`: a tuple because generated code builds one
for every item that fails, calls out or crosses a barrier. The element is the item as it was split, and the context
holds its parent's slots, named by the site. A record's place has no parent, and its index is its position in the input.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from fanfold.base.spans import Span

Lineage = tuple[Any, ...]
PARENT, INDEX, ELEMENT, SITE, CONTEXT = range(5)


class Site(Struct, frozen=True):
    """The step that made an item."""

    kind: Literal["record", "expand", "split", "invoke", "merge", "copy"]
    name: str
    slots: tuple[str, ...] = ()
    span: Span | None = None


RECORD = Site("record", "", ("metadata",))


def ancestry(lineage: Lineage | None) -> Iterator[Lineage]:
    """The place, then its parent, and so on up to the record."""
    while lineage is not None:
        yield lineage
        lineage = lineage[PARENT]


def index_path(lineage: Lineage | None) -> tuple[int, ...]:
    """The record's position in the input, then the item's ordinal in each split."""
    path: tuple[int, ...] = ()
    while lineage is not None:
        if lineage[INDEX] is not None:
            path = (lineage[INDEX], *path)
        lineage = lineage[PARENT]
    return path


def key_of(lineage: Lineage | None) -> str:
    """Text that tells an item from every other of its run, and is the same after a resume."""
    key = ""
    while lineage is not None:
        key, lineage = child_key("", lineage[SITE].name, lineage[INDEX]) + key, lineage[PARENT]
    return key


def child_key(parent: str, step: str, index: int | None) -> str:
    return f"{parent}/{step}:{index}"


def context_of(lineage: Lineage) -> dict[str, Any]:
    return dict(zip(lineage[SITE].slots, lineage[CONTEXT:], strict=True))


def leaves(lineage: Lineage) -> int:
    """How many items this one counts for: more than one if it was merged from several."""
    return leaves_in(lineage[ELEMENT]) if lineage[SITE].kind == "merge" else 1


def leaves_in(items: Iterable[Any]) -> int:
    count = 0
    for item in items:
        count += leaves(item.lineage) if item.lineage[SITE].kind == "merge" else 1
    return count


def copied(lineage: Lineage, name: str, number: int) -> Lineage:
    """The place of an item that the step `name` repeated or inserted, so that its effects are told apart."""
    return (lineage, None, None, Site("copy", f"{name}#{number}"))
