"""Deduplication. A key is kept for later runs only if its item came through without a failure."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from typing import Annotated, Any

from msgspec import Struct

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range
from fanfold.connectors.seen_keys import SeenKeys
from fanfold.connectors.shared_keys import owner_of
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, Lowered
from fanfold.dialects.tracecat.actions.transforms import check_paths
from fanfold.formats.json import sorted_json
from fanfold.languages.tracecat.paths import JsonPath, cached_path
from fanfold.plan.build import call
from fanfold.plan.nodes import BLOCK, LINEAGE, Const, Shared, Slot
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim
from fanfold.runtime.lineage import Lineage


class _Claimant(Struct, frozen=True):
    """One run of an action."""

    store: SeenKeys
    block: BlockResult
    lineage: Lineage
    step: str


def _key(item: Any, paths: dict[str, JsonPath]) -> bytes:
    values = []
    for name, path in paths.items():
        if not (found := path.matches(item)):
            raise ItemError(f"an item has no `{name}` to deduplicate by")
        values.append(found)
    return sha256(sorted_json(values)).digest()


class _Keyed(Action, frozen=True, kw_only=True):
    keys: Annotated[list[str], Doc("Paths such as `user.id`. An item without one of them fails.")]
    expire_seconds: Annotated[int, Doc("For how long a key counts as seen."), Range(0)] = 3600

    def paths(self) -> dict[str, JsonPath]:
        try:
            return {key: cached_path(key) for key in self.keys}
        except FlowError as error:
            raise ItemError(f"a key is not a valid path: {error.diagnostics[0].message}") from None

    def sift(self, claimant: _Claimant) -> Any:
        raise NotImplementedError

    def claim(self, claimant: _Claimant, keys: Iterable[bytes]) -> set[bytes]:
        """Gives those of the keys that are new."""
        store, block, lineage = claimant.store, claimant.block, claimant.lineage
        owner, key_of_element = owner_of(block, lineage, claimant.step), partial(_key, paths=self.paths())
        return store.claim(
            block, [Claim(store, key, lineage, self.expire_seconds, owner, key_of_element) for key in keys]
        )

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        check_paths(arguments.written("keys"))
        site = arguments.site
        if arguments.written("persist") is False:
            return Lowered((), call(cls.run, arguments.instance(), span=site.span))
        name = f"deduplication in {site.library.workflow_name}"
        store = Shared(name, partial(SeenKeys, name, site.library.workflow_name))
        claimant = call(_Claimant, store, Slot(BLOCK), Slot(LINEAGE), Const(str(site.name)))
        return Lowered((), call(cls.sift, arguments.instance(), claimant, span=site.span))


@ACTIONS(
    "core.transform.deduplicate",
    Example("{items: [{id: 1, a: 1}, {id: 1, b: 2}], keys: [id], persist: false}", [{"id": 1, "a": 1, "b": 2}]),
    simulated=[
        Usage(
            "[{action: core.transform.deduplicate, args: {items: '${{ <item>.items }}', keys: [id]}}]",
            "splits dedupes races",
        )
    ],
)
class Deduplicate(_Keyed, frozen=True, kw_only=True):
    """Gives one object for each distinct key, with later duplicates merged over the first."""

    items: Annotated[dict[str, Any] | list[dict[str, Any]], Doc("An object, or a list of them.")]
    persist: Annotated[
        bool, Doc("Also leaves out keys that this workflow has seen, in any run, within their expiry.")
    ] = True

    def _merged(self) -> dict[bytes, dict[str, Any]]:
        merged: dict[bytes, dict[str, Any]] = {}
        paths = self.paths()
        for item in self.items if isinstance(self.items, list) else [self.items]:
            key = _key(item, paths)
            merged[key] = merged[key] | item if key in merged else item
        return merged

    def run(self) -> list[dict[str, Any]]:
        return list(self._merged().values())

    def sift(self, claimant: _Claimant) -> list[dict[str, Any]]:
        merged = self._merged()
        new = self.claim(claimant, merged) if self.persist else merged.keys()
        return [item for key, item in merged.items() if key in new]


@ACTIONS("core.transform.is_duplicate", Example("{item: {id: 7}, keys: [id], expire_seconds: 0}", False))
class IsDuplicate(_Keyed, frozen=True, kw_only=True):
    """Gives whether the item's key was seen within its expiry, and notes it as seen."""

    item: Annotated[dict[str, Any], Doc("An object.")]

    def sift(self, claimant: _Claimant) -> bool:
        return not self.claim(claimant, [_key(self.item, self.paths())])
