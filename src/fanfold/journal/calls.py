"""Records each finished call, in groups, and after a resume answers it from the record."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from hashlib import blake2b
from typing import Any, get_type_hints

import msgspec

from fanfold.base.errors import ItemError
from fanfold.journal import codec
from fanfold.runtime.effects import Call, EffectSite, Perform
from fanfold.runtime.places import INDEX, PARENT, Place, key_of

GROUP_SIZE = 60
"""With a window of open calls, what a crash can repeat stays under two windows."""
_GROUP_SECONDS = 0.05
_WHOLE_RECORD = 2**62


class CallLog:
    def __init__(
        self, groups: Iterable[Any], seed: str, commit: Callable[[], None], *, records: bool, sends_keys: bool
    ) -> None:
        """`groups` are those taken before, decoded. Without `records` no input comes again: calls only get keys."""
        self._seed, self._commit = seed, commit
        self._records, self._sends_keys = records, sends_keys
        self._finished: list[tuple[str, Any]] = []
        self._places: list[Place] = []
        self._timer_set = False
        self.made: dict[str, int] = {}
        """By step."""
        self._recorded: dict[str, list[Any]] = {}
        for group in groups:
            for key, outcome in group:
                self._recorded.setdefault(key, []).append(outcome)

    def around(self, perform: Perform) -> Perform:
        async def perform_on_record(site: EffectSite, call: Call, request: Any) -> Any:
            task, name = call.task, f"{key_of(call.place)}/{site.name}"
            # A failed attempt does not count as an occurrence, so the next attempt has the same key.
            occurrence = task.occurrences.get(name, 0) if site.repeats else 0
            call.name = f"{name}#{occurrence}"
            key = blake2b((self._seed + call.name).encode(), digest_size=16).hexdigest()
            if replayed := key in self._recorded:
                outcome = self._replay(key, site)
            else:
                if self._sends_keys:
                    call.idempotency_key = f"{key[:8]}-{key[8:12]}-4{key[13:16]}-8{key[17:20]}-{key[20:]}"
                try:
                    outcome = await perform(site, call, request)
                except ItemError as error:
                    outcome = error
                self.made[site.name] = self.made.get(site.name, 0) + 1
                if self._records:
                    self._record(key, outcome, call)
            task.answered_from_record = replayed
            if isinstance(outcome, ItemError):
                raise outcome
            if site.repeats:
                task.occurrences[name] = occurrence + 1
            return outcome

        return perform_on_record

    def _replay(self, key: str, site: EffectSite) -> Any:
        outcome = self._recorded[key].pop(0)
        if not self._recorded[key]:
            del self._recorded[key]
        result_type = _result_type(site.perform)
        return (
            outcome if result_type is None or isinstance(outcome, ItemError) else msgspec.convert(outcome, result_type)
        )

    def _record(self, key: str, outcome: Any, call: Call) -> None:
        self._finished.append((key, outcome))
        self._places.append(call.place)
        if len(self._finished) >= GROUP_SIZE:
            self._commit()
        elif not self._timer_set:
            self._timer_set = True
            call.session.clock.call_later(_GROUP_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        if self._finished:
            self._commit()

    def take_group(self) -> tuple[int, int, bytes] | None:
        """The record and child of the furthest item among the calls that have finished, and their outcomes."""
        if not self._finished:
            return None
        position, child = max(map(_record_and_child, self._places))
        outcomes = codec.encode(self._finished)
        self._finished, self._places = [], []
        return position, child, outcomes


def _record_and_child(place: Place) -> tuple[int, int]:
    child = None
    while place[PARENT] is not None:
        child, place = place[INDEX], place[PARENT]
    return place[INDEX], _WHOLE_RECORD if child is None else child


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
