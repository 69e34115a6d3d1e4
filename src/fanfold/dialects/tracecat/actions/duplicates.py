"""Deduplication. A key is kept for later runs only if its item came through without a failure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from hashlib import sha256
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from fanfold.base.declarations import Example
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range
from fanfold.connectors.seen_keys import Claim, seen_keys
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, Lowered
from fanfold.dialects.tracecat.actions.transforms import check_paths
from fanfold.formats.json import sorted_json
from fanfold.languages.tracecat.paths import Path, cached_path
from fanfold.plan.build import call, element, temporary
from fanfold.plan.nodes import BLOCK, LINEAGE, Raise, Set, Shared, Slot, Steps, Try
from fanfold.runtime.lineage import ELEMENT, INDEX, SITE, Lineage, ancestry, index_path
from fanfold.runtime.outcomes import BlockResult

Trail = tuple[tuple[str, int], ...]


class _Use(Struct, frozen=True):
    """What one run of an action claimed."""

    claim: Claim
    paths: dict[str, Path]
    trail: Trail

    def kept(self, failed: Sequence[Lineage]) -> set[bytes]:
        """The keys to store if those children failed. None, unless each is an item that the action gave."""
        try:
            released = {_key(child[ELEMENT], self.paths) for child in failed}
        except ItemError:
            return set()
        return self.claim.keys - released if released <= self.claim.keys else set()


class Ledger:
    """The claims of the records that are at work."""

    def __init__(self) -> None:
        self._uses: WeakKeyDictionary[BlockResult, dict[int, list[_Use]]] = WeakKeyDictionary()

    def claim(
        self, block: BlockResult, lineage: Lineage, keys: Sequence[bytes], paths: dict[str, Path], seconds: int
    ) -> set[bytes]:
        claim = seen_keys(block.session).claim(keys, seconds)
        if claim.keys:
            uses = self._uses.setdefault(block, {}).setdefault(index_path(lineage)[0], [])
            uses.append(_Use(claim, paths, _trail(lineage)))
        return claim.keys

    def renew(self, block: BlockResult, lineage: Lineage, receipt: dict[str, Any] | None) -> None:
        """A retry skips the action, so it claims here those of the action's keys that a failure released."""
        if receipt is not None:
            paths = {key: cached_path(key) for key in receipt["paths"]}
            self.claim(block, lineage, receipt["claimed"], paths, receipt["seconds"])

    def keep(self, block: BlockResult, record: Lineage) -> None:
        if uses := self._uses.get(block, {}).pop(record[INDEX], None):
            block.on_settled(partial(_settle, uses))

    def release(self, block: BlockResult, record: Lineage) -> None:
        if uses := self._uses.get(block, {}).pop(record[INDEX], None):
            uses[0].claim.store.settle((use.claim, set()) for use in uses)


_LEDGER = Shared("deduplication", Ledger)


def settling_claims(steps: Steps) -> Steps:
    """The steps of a whole record, and then what becomes of the keys that they claimed."""
    error, record = temporary("error"), (_LEDGER, Slot(BLOCK), Slot(LINEAGE))
    keep, release = Set(None, call(Ledger.keep, *record)), Set(None, call(Ledger.release, *record))
    return (Try((*steps, keep), error, (Raise(Slot(error)),), always=(release,)),)


def _settle(uses: list[_Use], failures: list[ItemError]) -> None:
    """A failure releases the keys that were claimed on the way to its item, or beneath it."""
    at: set[Trail] = set()
    beneath: dict[Trail, list[Lineage]] = {}
    for error in failures:
        trail = _trail(error.lineage)
        at.add(trail)
        for depth, level in enumerate(_levels(error.lineage)):
            beneath.setdefault(trail[:depth], []).append(level)
    lost = [any(use.trail[:depth] in at for depth in range(len(use.trail) + 1)) for use in uses]
    uses[0].claim.store.settle(
        (use.claim, set() if failed else use.kept(beneath.get(use.trail, ())))
        for use, failed in zip(uses, lost, strict=True)
    )


def _levels(lineage: Lineage | None) -> list[Lineage]:
    """The record, and then the item in each split."""
    return [level for level in ancestry(lineage) if level[INDEX] is not None][::-1]


def _trail(lineage: Lineage | None) -> Trail:
    return tuple((level[SITE].name, level[INDEX]) for level in _levels(lineage))


def _key(item: Any, paths: dict[str, Path]) -> bytes:
    values = []
    for name, path in paths.items():
        if not (found := path.matches(item)):
            raise ItemError(f"an item has no `{name}` to deduplicate by")
        values.append(found)
    return sha256(sorted_json(values)).digest()


class _Keyed(Action, frozen=True, kw_only=True):
    keys: Annotated[list[str], Doc("Paths such as `user.id`. An item without one of them fails.")]
    expire_seconds: Annotated[int, Doc("For how long a key counts as seen."), Range(0)] = 3600

    def paths(self) -> dict[str, Path]:
        try:
            return {key: cached_path(key) for key in self.keys}
        except FlowError as error:
            raise ItemError(f"a key is not a valid path: {error.diagnostics[0].message}") from None

    def sift(self, ledger: Ledger, block: BlockResult, lineage: Lineage) -> tuple[Any, dict[str, Any]]:
        """The result, and the receipt from which a retry renews the claim."""
        raise NotImplementedError

    def receipt(self, claimed: Iterable[bytes]) -> dict[str, Any]:
        return {"claimed": list(claimed), "paths": self.keys, "seconds": self.expire_seconds}

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        check_paths(arguments.written("keys"))
        site = arguments.site
        if arguments.written("persist") is False:
            return Lowered((), call(cls.run, arguments.instance(), span=site.span))
        site.library.around_record = settling_claims
        sifted, receipt, here = Slot(temporary("sifted")), f"{site.name}.claim", (_LEDGER, Slot(BLOCK), Slot(LINEAGE))
        site.library.after_scatter[site.name] = (Set(None, call(Ledger.renew, *here, Slot(receipt))),)
        sift = Set(sifted.name, call(cls.sift, arguments.instance(), *here, span=site.span))
        return Lowered((sift, Set(receipt, element(sifted, 1))), element(sifted, 0))


@ACTIONS(
    "core.transform.deduplicate",
    Example("{items: [{id: 1, a: 1}, {id: 1, b: 2}], keys: [id], persist: false}", [{"id": 1, "a": 1, "b": 2}]),
)
class Deduplicate(_Keyed, frozen=True, kw_only=True):
    """Gives one object for each distinct key, with later duplicates merged over the first."""

    items: Annotated[dict[str, Any] | list[dict[str, Any]], Doc("An object, or a list of them.")]
    persist: Annotated[bool, Doc("Also leaves out keys that any call or run has seen within their expiry.")] = True

    def _merged(self) -> dict[bytes, dict[str, Any]]:
        merged: dict[bytes, dict[str, Any]] = {}
        paths = self.paths()
        for item in self.items if isinstance(self.items, list) else [self.items]:
            key = _key(item, paths)
            merged[key] = merged[key] | item if key in merged else item
        return merged

    def run(self) -> list[dict[str, Any]]:
        return list(self._merged().values())

    def sift(self, ledger: Ledger, block: BlockResult, lineage: Lineage) -> tuple[Any, dict[str, Any]]:
        if not self.persist:
            return self.run(), self.receipt(())
        merged = self._merged()
        new = ledger.claim(block, lineage, list(merged), self.paths(), self.expire_seconds)
        return [item for key, item in merged.items() if key in new], self.receipt(new)


@ACTIONS("core.transform.is_duplicate", Example("{item: {id: 7}, keys: [id], expire_seconds: 0}", False))
class IsDuplicate(_Keyed, frozen=True, kw_only=True):
    """Gives whether the item's key was seen within its expiry, and notes it as seen."""

    item: Annotated[dict[str, Any], Doc("An object.")]

    def sift(self, ledger: Ledger, block: BlockResult, lineage: Lineage) -> tuple[Any, dict[str, Any]]:
        paths = self.paths()
        new = ledger.claim(block, lineage, [_key(self.item, paths)], paths, self.expire_seconds)
        return not new, self.receipt(new)
