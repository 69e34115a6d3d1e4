"""A dedupe key is only claimed while its item is at work. The item's outcome decides whether it is kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import ELEMENT, INDEX, PARENT, SITE, Lineage, ancestry, key_of, start_of
from fanfold.runtime.outcomes import Outcomes, ReleasedKey
from fanfold.runtime.session import Session


class Claim(Struct, eq=False):
    store: KeyStore
    key: Any
    item: Lineage
    seconds: float | None = None
    """How long the key is to be kept, if not as long as the store keeps any."""
    owner: str = ""
    """Names the item to a store that outlives the run, so that an item that runs again is not its own duplicate."""
    key_of_element: Callable[[Any], Any] | None = None
    """Set if the item claims for the elements of a list, which it may go on to split. It may raise ItemError."""
    is_reclaimed: bool = False
    """A retry took it before the item's steps ran."""
    may_run_again: bool = False
    """Its item ended well, but its result is gathered into one that failed or is incomplete."""
    kept: bool | None = None
    """None until it is resolved."""
    on_end: Sequence[Callable[[], None]] = ()

    def yields_to(self, owner: str | None) -> bool:
        """A step that a retry runs again must not find the key that was reclaimed for it."""
        return self.is_reclaimed and owner == self.owner


class KeyStore(ABC):
    name: str
    """That of its `Shared` node."""
    open: dict[Any, Claim]
    """The claims of this process that are not yet resolved, by key."""

    @abstractmethod
    async def reclaim(self, session: Session, claim: Claim) -> bool:
        """Claims a key again for a retry. False if another item has had it since."""

    @abstractmethod
    async def resolve(self, session: Session, kept: list[Claim], released: list[Claim], *, holds: bool) -> None:
        """With `holds`, the released keys still count as seen in this run, whose record has their items."""

    def withdraw(self, claim: Claim) -> None:
        """Its item is about to make another attempt."""
        self.close(claim, kept=False)

    def close(self, claim: Claim, *, kept: bool) -> None:
        if self.open.get(claim.key) is claim:
            del self.open[claim.key]
        claim.kept = kept
        for tell in claim.on_end:
            tell()


class Arrival(Struct, frozen=True):
    """An item that reached its gather."""

    item: Lineage
    acted: bool
    """Its steps make calls, so that its work is done even if its result is lost."""


async def resolve_claims(
    session: Session, outcomes: Outcomes, claims: list[Claim], arrivals: list[Arrival], *, on_record: bool
) -> None:
    """Keeps the keys of the items that got through. `on_record` says whether a retry will have the others."""
    failing: dict[Claim, Lineage] = {}
    if outcomes.failed:
        failures = _Failing(outcomes, arrivals, on_record=on_record)
        failing = failures.among(claims)
        for claim in claims if on_record else ():
            claim.may_run_again = failures.is_within_retried(claim.item)
        outcomes.released = [
            ReleasedKey(claim.store.name, claim.key, claim.seconds, claim.owner or key_of(claim.item), item)
            for claim, item in failing.items()
            if claim.is_reclaimed or not (item is claim.item and failures.restarts(item))
        ]
    for store in dict.fromkeys([claim.store for claim in claims]):
        kept = [claim for claim in claims if claim.store is store and claim not in failing]
        await _resolve(session, store, kept, [claim for claim in failing if claim.store is store], session.finite)


async def release_claims(session: Session, claims: list[Claim]) -> None:
    """Their items were abandoned."""
    for store in dict.fromkeys([claim.store for claim in claims]):
        await _resolve(session, store, [], [claim for claim in claims if claim.store is store], False)


async def _resolve(session: Session, store: KeyStore, kept: list[Claim], released: list[Claim], holds: bool) -> None:
    """A finite run holds a failed item's key, or whether its duplicates ran would depend on when it was committed."""
    try:
        await store.resolve(session, kept, released, holds=holds)
    finally:
        for claim in kept:
            store.close(claim, kept=True)
        for claim in released:
            store.close(claim, kept=False)


class _Failing:
    """Where in a block the failures are."""

    def __init__(self, outcomes: Outcomes, arrivals: list[Arrival], *, on_record: bool) -> None:
        failed = [error.lineage for error in outcomes.failures if error.lineage and not error.dead_lettered]
        failed += [lineage for item in outcomes.dead_letters for lineage in _lost_with(item, on_record=on_record)]
        self._at = {key_of(_item_of(lineage)) for lineage in failed}
        self._children = _by_parent(level for lineage in failed for level in ancestry(lineage))
        self._arrived = _by_parent(each.item for each in arrivals if on_record or each.acted)

    def among(self, claims: list[Claim]) -> dict[Claim, Lineage]:
        """The claims to release, each with the item that a retry must drop if it cannot have the key."""
        by_item: dict[tuple[str, object], list[Claim]] = defaultdict(list)
        for claim in claims:
            by_item[key_of(_item_of(claim.item)), claim.key_of_element].append(claim)
        failing: dict[Claim, Lineage] = {}
        for (item, _), own in by_item.items():
            if item in self._at or item in self._children or (own[0].key_of_element and self._failed_above(own[0])):
                failing |= self._released(item, own)
        return failing

    def restarts(self, item: Lineage) -> bool:
        """Whether a retry runs the item from its start, so that it claims its keys itself."""
        return key_of(_item_of(item)) in self._at

    def is_within_retried(self, item: Lineage) -> bool:
        """Whether it is part of an item that a retry will enter."""
        start = start_of(item)
        return start is not item and ((key := key_of(start)) in self._at or key in self._children)

    def _failed_above(self, claim: Claim) -> bool:
        """An item that has reached its gather is done, whatever happens to its parent."""
        item = _item_of(claim.item)
        arrived = self._arrived.get(key_of(_item_of(item[PARENT])), {}) if item[PARENT] else {}
        return key_of(item) not in arrived and any(key_of(level) in self._at for level in ancestry(item))

    def _released(self, item: str, claims: list[Claim]) -> dict[Claim, Lineage]:
        key_of_element = claims[0].key_of_element
        if key_of_element is None:
            return {claim: claim.item for claim in claims}
        children = self._children.get(item, {})
        failed = _by_key(children.values(), key_of_element)
        if item not in self._at and children and failed.keys() <= {claim.key for claim in claims}:
            return {claim: failed[claim.key] for claim in claims if claim.key in failed}
        done = _by_key(self._arrived.get(item, {}).values(), key_of_element).keys() - failed.keys()
        return {claim: failed.get(claim.key, claim.item) for claim in claims if claim.key not in done}


def _lost_with(item: Item, *, on_record: bool) -> Iterator[Lineage]:
    """The items whose keys a dead letter releases. Those that reached an `archive` in good order wait on record."""
    assert item.error is not None
    yield item.lineage
    merged = next((level for level in ancestry(item.lineage) if level[SITE].kind == "merge"), None)
    is_lost = not on_record or item.error.kind == "output"
    for part in merged[ELEMENT] if merged else ():
        if part.error is not None or is_lost:
            yield from _lost_with(Item(None, {}, part.error or item.error, part.lineage), on_record=on_record)


def _item_of(lineage: Lineage) -> Lineage:
    """A routine that an item runs is still that item."""
    while lineage[SITE].kind == "invoke":
        lineage = lineage[PARENT]
    return lineage


def _by_parent(items: Iterable[Lineage]) -> dict[str, dict[str, Lineage]]:
    found: dict[str, dict[str, Lineage]] = defaultdict(dict)
    for item in items:
        if item[PARENT] is not None and item[INDEX] is not None:
            found[key_of(_item_of(item[PARENT]))][key_of(item)] = item
    return found


def _by_key(items: Iterable[Lineage], key_of_element: Callable[[Any], Any]) -> dict[Any, Lineage]:
    """None is the key of an element that has none."""
    found: dict[Any, Lineage] = {}
    for item in items:
        try:
            found[key_of_element(item[ELEMENT])] = item
        except ItemError:
            found[None] = item
    return found
