"""Finished calls as they are stored: in groups, each of which maps a family of calls to a flat list of its entries."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from fanfold.runtime.recorder import Point

Families = dict[str, list[Any]]
"""`FIELDS` values for each call: its item's index, and then the fields of its `Recorded`."""
FIELDS = 5
CallId = tuple[str, int]
"""A family and an index, from which the call's idempotency key is made."""


class Recorded(NamedTuple):
    outcome: Any
    """The result, or the ItemError."""
    digest: int
    """Of the request. It is 0 for a read, and if it is not known."""
    salt: str
    """What its idempotency key was varied by."""
    item: str | None
    """For a write, the key of its item."""


class CallGroup(Struct):
    entry: str
    first: int
    """The position of the earliest record among its calls."""
    last: Point
    """The furthest item among them."""
    has_writes: bool
    """Whether a retry could have a use for it."""
    data: bytes


class RecordedCalls:
    """Finds the calls of earlier runs. It holds only where each is, so that memory does not grow with the replies."""

    def __init__(self, groups: Iterable[Any], load: Callable[[Any], Families | None]) -> None:
        """`load` gives the group with an id, of which `groups` lists all in the order in which they were stored."""
        self._load, self._groups = load, list(groups)
        self._entries_of = lru_cache(4)(self._read)
        self._where: dict[str, dict[int, tuple[Any, ...]]] = {}
        for group in self._groups:
            alone = (group,)
            for family, values in (load(group) or {}).items():
                known = self._where.setdefault(family, {})
                for index in dict.fromkeys(values[::FIELDS]):
                    known[index] = known[index] + alone if index in known else alone
        self._untaken: dict[tuple[str, int], list[Recorded]] = {}

    def __bool__(self) -> bool:
        return bool(self._where)

    def all(self, family: str, index: int) -> list[Recorded]:
        """Oldest first."""
        groups = self._where.get(family, {}).get(index, ())
        return [entry for group in groups for entry in self._entries_of(group).get((family, index), ())]

    def untaken(self, family: str, index: int) -> list[Recorded]:
        """Those with the latest key that have not answered yet. The caller removes the one that does."""
        key = family, index
        if key not in self._untaken:
            if not (entries := self.all(family, index)):
                return entries
            self._untaken[key] = [entry for entry in entries if entry.salt == entries[-1].salt]
            del self._where[family][index]
        found = self._untaken[key]
        if len(found) == 1:
            del self._untaken[key]
        return found

    def writes_with(self, digest: int, scope: str) -> list[CallId]:
        """Those with this request, by items whose keys begin with `scope`."""
        calls = self._writes.get((digest, _record_of(scope)), {})
        return [call for call, item in calls.items() if f"{item}/".startswith(scope)]

    @cached_property
    def _writes(self) -> dict[tuple[int, str], dict[CallId, str]]:
        found: dict[tuple[int, str], dict[CallId, str]] = {}
        for group in self._groups:
            for call, entries in self._read(group).items():
                for entry in entries:
                    if entry.item is not None:
                        found.setdefault((entry.digest, _record_of(entry.item)), {})[call] = entry.item
        return found

    def _read(self, group: Any) -> dict[tuple[str, int], list[Recorded]]:
        found: dict[tuple[str, int], list[Recorded]] = {}
        for family, values in (self._load(group) or {}).items():
            for at in range(0, len(values), FIELDS):
                found.setdefault((family, values[at]), []).append(Recorded(*values[at + 1 : at + FIELDS]))
        return found


def _record_of(key: str) -> str:
    return key.split("/", 2)[1]
