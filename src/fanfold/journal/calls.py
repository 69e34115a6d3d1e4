"""Gives each call its key, records finished calls in groups, and after a resume answers them from the record.

A key is a UUID: a digest of what a family of calls has in common, and then the item's index. A fast service answers
in the time of a few dozen Python calls, so all that can be is worked out for a family and not for a call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, get_type_hints

import msgspec
from xxhash import xxh3_128_hexdigest

from fanfold.base.errors import ItemError
from fanfold.journal import codec
from fanfold.runtime.effects import Call, EffectSite, Perform
from fanfold.runtime.places import INDEX, PARENT, SITE, Place, Site, key_of

GROUP_SIZE = 60
"""With a window of open calls, what a crash can repeat stays under two windows."""
GROUP_SECONDS = 0.05
_WHOLE_RECORD = 2**62
_FIRST_ENDING = 10**11
"""Plus an index, it gives the twelve digits that end a UUID."""

Group = tuple[int, int, bytes]
"""Finished calls: the record and the child of the furthest item among them, and their outcomes."""


class _Family(msgspec.Struct, frozen=True):
    """The calls that the items of one split make at one step."""

    parent: Place | None
    site: Site
    step: str
    prefix: str
    """Of their keys."""


class CallLog:
    def __init__(
        self, groups: Iterable[Any], seed: str, commit: Callable[[], None], *, records: bool, sends_keys: bool
    ) -> None:
        """`groups` are those taken before, decoded. Without `records` no input comes again: calls only get keys."""
        self._seed, self._commit = seed, commit
        self._records, self._sends_keys = records, sends_keys
        self._finished: dict[str, list[Any]] = {}
        """By a family's prefix: an index, its outcome, another index and so on."""
        self._firsts: list[tuple[EffectSite, Place]] = []
        """A call of each of those families."""
        self._uncommitted = 0
        self._timer_set = False
        self.made: dict[str, int] = {}
        """By step. A call that is recorded counts once its group is taken."""
        self._recorded: dict[str, list[Any]] = {}
        for group in groups:
            for prefix, finished in group.items():
                for index, outcome in zip(finished[::2], finished[1::2], strict=True):
                    self._recorded.setdefault(f"{prefix}{_FIRST_ENDING + index}", []).append(outcome)

    def around(self, perform: Perform) -> Perform:
        latest: dict[str, _Family] = {}  # By step. Siblings start one after another.

        async def perform_on_record(site: EffectSite, call: Call, request: Any) -> Any:
            task, place, step = call.task, call.place, site.name
            if site.repeats:  # A failed attempt does not count as an occurrence, so the next attempt has the same key.
                use = f"{key_of(place)}/{step}"
                step += f"#{task.occurrences.get(use, 0)}"
            family = latest.get(site.name)
            if not (family and family.parent is place[PARENT] and family.site is place[SITE] and family.step == step):
                family = latest[site.name] = self._family(place, step)
            index, call.step = place[INDEX] or 0, step
            key = f"{family.prefix}{_FIRST_ENDING + index}"
            if self._recorded and key in self._recorded:
                outcome, task.answered_from_record = self._replay(key, site), True
            else:
                if self._sends_keys:
                    call.idempotency_key = key
                try:
                    outcome = await perform(site, call, request)
                except ItemError as error:
                    outcome = error
                task.answered_from_record = False
                if finished := self._finished.get(family.prefix):
                    finished += index, outcome
                else:
                    self._record_first(family, site, call, [index, outcome])
                self._uncommitted += 1
                if self._uncommitted >= GROUP_SIZE:
                    self._commit()
            if isinstance(outcome, ItemError):
                raise outcome
            if site.repeats:
                task.occurrences[use] = task.occurrences.get(use, 0) + 1
            return outcome

        return perform_on_record

    def _family(self, place: Place, step: str) -> _Family:
        digest = xxh3_128_hexdigest(f"{self._seed}{key_of(place[PARENT])}/{place[SITE].name}/{step}".encode())
        return _Family(
            place[PARENT], place[SITE], step, f"{digest[:8]}-{digest[8:12]}-4{digest[12:15]}-8{digest[15:18]}-"
        )

    def _replay(self, key: str, site: EffectSite) -> Any:
        outcome = self._recorded[key].pop(0)
        if not self._recorded[key]:
            del self._recorded[key]
        result_type = _result_type(site.perform)
        return (
            outcome if result_type is None or isinstance(outcome, ItemError) else msgspec.convert(outcome, result_type)
        )

    def _record_first(self, family: _Family, site: EffectSite, call: Call, finished: list[Any]) -> None:
        if self._records:
            self._finished[family.prefix] = finished
            self._firsts.append((site, call.place))
            if not self._timer_set:
                self._timer_set = True
                call.session.clock.call_later(GROUP_SECONDS, self._on_timer)
        else:
            self._count(site, 1)
            self._uncommitted = 0

    def _on_timer(self) -> None:
        self._timer_set = False
        if self._finished:
            self._commit()

    def _count(self, site: EffectSite, calls: int) -> None:
        self.made[site.name] = self.made.get(site.name, 0) + calls

    def take_group(self) -> Group | None:
        if not self._finished:
            return None
        furthest = (0, 0)
        for (site, place), finished in zip(self._firsts, self._finished.values(), strict=True):
            self._count(site, len(finished) // 2)
            furthest = max(furthest, _record_and_child(place, max(finished[::2])))
        outcomes = codec.encode(self._finished)
        self._finished, self._firsts, self._uncommitted = {}, [], 0
        return *furthest, outcomes


def _record_and_child(sibling: Place, index: int) -> tuple[int, int]:
    """Of the item with that index."""
    place, child = sibling, None
    own: Any = None if place[INDEX] is None else index
    while (place := place[PARENT]) is not None:
        child, own = own, place[INDEX]
    return own, _WHOLE_RECORD if child is None else child


@cache
def _result_type(perform: Callable[..., Any]) -> Any:
    """A Struct is stored as its fields, and rebuilt from the annotation of the function that gave it."""
    annotations = {"return": getattr(perform, "__annotations__", {}).get("return")}
    holder: Any = type("Holder", (), {"__annotations__": annotations})
    try:
        hint = get_type_hints(holder, getattr(perform, "__globals__", {}))["return"]
    except NameError:
        return None
    return hint if isinstance(hint, type) and issubclass(hint, msgspec.Struct) else None
