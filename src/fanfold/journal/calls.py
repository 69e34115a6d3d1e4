"""Records finished calls in groups, and after a resume answers them from the record.

Code that runs between one reply and the next request is several times slower than in a loop, since it has left the
processor's cache each time. So a call that ends is only put in a list, and the books are done for a whole group.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, get_type_hints

import msgspec

from fanfold.base.errors import ItemError
from fanfold.journal import codec
from fanfold.journal.keys import CallKeys
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.lineage import INDEX, PARENT, Lineage, key_of
from fanfold.runtime.session import Session

GROUP_SIZE = 60
"""With a window of open calls, what a crash can repeat stays under two windows."""
GROUP_SECONDS = 0.05
MOST_GROUP_BYTES = 900_000_000
"""SQLite refuses a row of a billion bytes."""
_WHOLE_RECORD = 2**62

Group = tuple[int, int, bytes]
"""Finished calls: the record and the child of the furthest item among them, and their outcomes."""


class CallLog:
    def __init__(self, groups: Iterable[Any], seed: str, commit: Callable[[], None], *, records: bool) -> None:
        """`groups` are those taken before, decoded. Without `records` no input comes again: calls only get keys."""
        self._keys, self._commit, self._records = CallKeys(seed), commit, records
        self._finished: list[tuple[Call, Any]] = []
        self._attend_at = 1
        """How many finished calls there may be before something has to be done. It is 1 while no timer is set."""
        self.made: dict[str, int] = {}
        """By step. A call that is recorded counts once its group is taken."""
        self._recorded: dict[tuple[str, int], list[Any]] = {}
        for group in groups:
            for prefix, finished in group.items():
                for index, outcome in zip(finished[::2], finished[1::2], strict=True):
                    self._recorded.setdefault((prefix, index), []).append(outcome)

    def forget_failures(self) -> None:
        """Calls that are on record as failed will be made again."""
        self._recorded = {
            key: results
            for key, outcomes in self._recorded.items()
            if (results := [outcome for outcome in outcomes if not isinstance(outcome, ItemError)])
        }

    def attach(self, session: Session, *, sends_keys: bool) -> None:
        session.perform, session.key_for = self._perform, self._keys.key if sends_keys else None

    async def _perform(self, call: Call, request: Any) -> Any:
        site = call.site
        if site.repeats:  # A failed attempt does not count as an occurrence, so the next attempt has the same key.
            use = f"{key_of(call.lineage)}/{site.name}"
            occurrences = call.block.occurrences if call.occurrences is None else call.occurrences
            call.occurrence = occurrences.get(use, 0)
        if self._recorded and (key := (self._keys.prefix(call), call.lineage[INDEX] or 0)) in self._recorded:
            outcome, call.block.answered_from_record = self._replay(key, site), True
        else:
            try:
                outcome = await site.perform(call, request)
            except ItemError as error:
                outcome = error
            call.block.answered_from_record = False
            self._finished.append((call, outcome))
            if len(self._finished) >= self._attend_at:
                self._attend(call)
        if isinstance(outcome, ItemError):
            raise outcome
        if site.repeats:
            occurrences[use] = occurrences.get(use, 0) + 1
        return outcome

    def _replay(self, key: tuple[str, int], site: EffectSite) -> Any:
        outcome = self._recorded[key].pop(0)
        if not self._recorded[key]:
            del self._recorded[key]
        result_type = _result_type(site.perform)
        return (
            outcome if result_type is None or isinstance(outcome, ItemError) else msgspec.convert(outcome, result_type)
        )

    def _attend(self, last: Call) -> None:
        if not self._records:
            self._count(last.site, 1)
            self._finished.clear()
        elif self._attend_at == 1:
            self._attend_at = GROUP_SIZE
            last.session.clock.call_later(GROUP_SECONDS, self._on_timer)
        else:
            self._commit()

    def _on_timer(self) -> None:
        self._attend_at = 1
        if self._finished:
            self._commit()

    def _count(self, site: EffectSite, calls: int) -> None:
        self.made[site.name] = self.made.get(site.name, 0) + calls

    def take_group(self) -> Group | None:
        """Of all the finished calls, or as many of the first as fit in one."""
        size = len(self._finished)
        if not size:
            return None
        while True:
            families, firsts = self._by_family(self._finished[:size])
            outcomes = codec.encode(families)
            if len(outcomes) <= MOST_GROUP_BYTES or size == 1:
                break
            size //= 2
        del self._finished[:size]
        furthest = (0, 0)
        for call, finished in zip(firsts, families.values(), strict=True):
            self._count(call.site, len(finished) // 2)
            furthest = max(furthest, _record_and_child(call.lineage, max(finished[::2])))
        return *furthest, codec.compressed(outcomes)

    def _by_family(self, finished: list[tuple[Call, Any]]) -> tuple[dict[str, list[Any]], list[Call]]:
        """By the prefix of their keys: an index, its outcome, another index and so on. Also a call of each family."""
        families: dict[str, list[Any]] = {}
        firsts = []
        for call, outcome in finished:
            prefix = call.key_prefix or self._keys.prefix(call)
            if prefix not in families:
                families[prefix] = []
                firsts.append(call)
            families[prefix] += call.lineage[INDEX] or 0, outcome
        return families, firsts


def _record_and_child(sibling: Lineage, index: int) -> tuple[int, int]:
    """Of the item with that index."""
    lineage, child = sibling, None
    own: Any = None if lineage[INDEX] is None else index
    while (lineage := lineage[PARENT]) is not None:
        child, own = own, lineage[INDEX]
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
