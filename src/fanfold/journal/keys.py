"""The key of a call is a UUID: a digest of what its family of calls has in common, and then its item's index."""

from __future__ import annotations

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
    occurrence: int | None
    prefix: str


class CallKeys:
    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._latest: dict[str, _Family] = {}
        """By step. Siblings start one after another."""

    def key(self, call: Call) -> str:
        return f"{self.prefix(call)}{_FIRST_ENDING + (call.lineage[INDEX] or 0)}"

    def prefix(self, call: Call) -> str:
        parent, site, family = call.lineage[PARENT], call.lineage[SITE], self._latest.get(call.site.name)
        if not (family and family.parent is parent and family.site is site and family.occurrence == call.occurrence):
            digest = xxh3_128_hexdigest(f"{self._seed}{key_of(parent)}/{site.name}/{call.step}".encode())
            prefix = f"{digest[:8]}-{digest[8:12]}-4{digest[12:15]}-8{digest[15:18]}-"
            family = self._latest[call.site.name] = _Family(parent, site, call.occurrence, prefix)
        call.key_prefix = family.prefix
        return family.prefix
