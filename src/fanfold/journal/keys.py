"""The key of a call is a UUID: a digest of what its family of calls has in common, and then its item's index."""

from __future__ import annotations

from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import INDEX, PARENT, SITE, Lineage, Site, key_of

_FIRST_ENDING = 10**11
"""Plus an index, it gives the twelve digits that end a UUID."""


class _Family(Struct, frozen=True):
    """The calls that the items of one split make at one step."""

    parent: Lineage | None
    site: Site
    seed: str | None
    name: str


class CallKeys:
    def __init__(self, *, numbers_first_turn: bool = False) -> None:
        """Otherwise an item's first call at a step has one key, whether or not the code could bring it there again."""
        self._numbers_first_turn = numbers_first_turn
        self._latest: dict[str, _Family] = {}
        """By step. Siblings start one after another."""

    def key(self, call: Call) -> str:
        family = call.family or self.family_of(call)
        return f"{_as_prefix(family + call.salt) if call.salt else family}{_FIRST_ENDING + index_of(call)}"

    def family_of(self, call: Call) -> str:
        step = call.step if call.occurrence or self._numbers_first_turn else call.site.name
        call.family = self.family(call.block.seed, call.lineage, step)
        return call.family

    def family(self, seed: str | None, item: Lineage, step: str) -> str:
        parent, site, family = item[PARENT], item[SITE], self._latest.get(step)
        if not (family and family.parent is parent and family.site is site and family.seed is seed):
            if len(self._latest) > 1000:  # A step in a loop has a name for each turn.
                self._latest.clear()
            family = self._latest[step] = _Family(
                parent, site, seed, _as_prefix(f"{seed}{key_of(parent)}/{site.name}/{step}")
            )
        return family.name


def index_of(call: Call) -> int:
    return (call.lineage[INDEX] or 0) if call.index is None else call.index


@lru_cache(1024)  # The items of several splits take turns.
def _as_prefix(text: str) -> str:
    digest = xxh3_128_hexdigest(text.encode(errors="replace"))
    return f"{digest[:8]}-{digest[8:12]}-4{digest[12:15]}-8{digest[15:18]}-"
