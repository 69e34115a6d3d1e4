"""Knows the messages that a buffer has taken in, since a queue sends again what it was not told of before a crash."""

from __future__ import annotations

from collections.abc import Callable

from xxhash import xxh3_64_intdigest

from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import CONTEXT, INDEX, PARENT, SITE, Lineage
from fanfold.runtime.ports import ORIGIN
from fanfold.runtime.session import Session
from fanfold.runtime.state import PAST_MEMBERS, HeldItems

_MOST_REMEMBERED = 500_000
"""More than a consumer reads in the 5 seconds between two commits of Kafka's offsets."""


class Redeliveries:
    def __init__(self, session: Session, name: str) -> None:
        self._writes = session.recorder.attach(f"{PAST_MEMBERS}the input of {name}", HeldItems())
        """The digests of each write to the buffer, by its number. They are committed with its messages."""
        self._known = {digest for digests in self._writes.entries.values() for digest in digests}
        self._oldest, self._latest = min(self._writes.entries, default=1), max(self._writes.entries, default=0)

    def take_in(self, items: Batch, add: Callable[[Batch], Batch]) -> tuple[Batch, Batch]:
        """Has the items that are new added. Gives those that `add` refused, and those that were here before."""
        new, repeated, digests = [], [], set()
        for item in items:
            digest = _digest_of(item.lineage)
            if digest in self._known or digest in digests:
                repeated.append(item)
            else:
                new.append(item)
                if digest is not None:
                    digests.add(digest)
        refused = add(new)
        if digests := digests.difference(_digest_of(item.lineage) for item in refused):
            self._known |= digests
            self._latest += 1
            self._writes.set(self._latest, list(digests))
            self.forget(keeping=_MOST_REMEMBERED)
        return refused, repeated

    def forget(self, *, keeping: int = 0) -> None:
        while len(self._known) > keeping:
            self._known.difference_update(self._writes.entries[self._oldest])
            self._writes.set(self._oldest, None)
            self._oldest += 1


def _digest_of(lineage: Lineage) -> int | None:
    """An item that was merged from several has none, since it may have other parts the next time."""
    below = ""
    while lineage[PARENT] is not None:
        if lineage[SITE].kind == "merge":
            return None
        below, lineage = f"/{lineage[SITE].name}:{lineage[INDEX]}{below}", lineage[PARENT]
    origin = lineage[CONTEXT].get(ORIGIN)
    return None if origin is None else xxh3_64_intdigest(f"{origin}{below}".encode(errors="replace")) >> 1
