"""Keeps the members of groups in the journal, from when they join until their group has been delivered.

So a crash loses none, although their source was acknowledged long before. Helix's `aggregate` and a pipeline's
gathering buffers decide when a group is complete, and what happens to it then.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.runtime.recorder import Recorder
from fanfold.runtime.state import MEMBERS, Entries, HeldItems

OPENED = "opened"


class Joined(Struct, frozen=True, gc=False):
    """One member of a group. Its fields are plain data."""

    result: Any
    metadata: dict[str, Any] = {}
    size: int | None = None
    """How many members it says that its group has."""
    member_key: str | None = None
    digest: int = 0
    """Of its keys and its result, if it has a `member_key`."""


class Forming(Struct):
    number: int
    key: Any
    members: dict[int, Joined] = {}
    """By their turns in the group."""
    member_keys: set[str | None] = set()
    size: int | None = None
    """The latest that a member has given."""

    def add(self, turn: int, member: Joined) -> None:
        self.members[turn], self.size = member, member.size or self.size
        self.member_keys.add(member.member_key)

    def is_full(self, default_size: int | None = None) -> bool:
        size = self.size or default_size
        return size is not None and len(self.members) >= size


def state_names(step: str) -> tuple[str, str]:
    """Under which the journal has a step's members, and its numbering."""
    return MEMBERS + step, f"groups of {step}"


class OpenGroups:
    """One step's groups in one run."""

    def __init__(self, recorder: Recorder, step: str) -> None:
        held, numbering = state_names(step)
        self._held = recorder.attach(held, HeldItems())
        self.numbering = recorder.attach(numbering, Entries())
        """How many groups were opened, and whatever else the step must remember of them."""
        self.open: dict[Any, Forming] = {}
        """By key."""
        self.taken: dict[int, Forming] = {}
        """Complete groups that have not been delivered, by number."""
        self._restore()

    def join(self, key: Any, member: Joined) -> tuple[Forming, int]:
        """Gives the open group of that key, and the member's turn in it."""
        forming = self.open.get(key) or self._start(key)
        turn = next(reversed(forming.members), 0) + 1
        forming.add(turn, member)
        self._hold(forming, turn)
        return forming, turn

    def withdraw(self, forming: Forming, turn: int) -> bool:
        """Takes a member out again, unless its group is complete by now. Says whether it did."""
        if self.open.get(forming.key) is not forming:
            return False
        forming.member_keys.discard(forming.members.pop(turn).member_key)
        self._held.set(f"{forming.number}.{turn}", None)
        if forming.members:
            self._hold(forming, next(iter(forming.members)))
        else:
            del self.open[forming.key]
        return True

    def close(self, key: Any) -> Forming:
        forming = self._take(key)
        self._hold(forming, next(reversed(forming.members)), last=True)
        return forming

    def forget(self, number: int) -> None:
        """The complete group has been delivered, or is on record as failed."""
        for turn in forming.members if (forming := self.taken.pop(number, None)) else ():
            self._held.set(f"{number}.{turn}", None)

    def _start(self, key: Any) -> Forming:
        number = self.numbering.entries.get(OPENED, 0) + 1
        self.numbering.set(OPENED, number)
        forming = self.open[key] = Forming(number, key)
        return forming

    def _hold(self, forming: Forming, turn: int, *, last: bool = False) -> None:
        member = forming.members[turn]
        metadata = member.metadata if turn == next(iter(forming.members)) else None
        stored = [forming.number, turn, forming.key, member.result, metadata, last]
        if member.size or member.member_key is not None:
            stored += member.size, member.member_key, member.digest
        self._held.set(f"{forming.number}.{turn}", stored)

    def _take(self, key: Any) -> Forming:
        forming = self.open.pop(key)
        self.taken[forming.number] = forming
        return forming

    def _restore(self) -> None:
        in_order = sorted(self._held.entries.values(), key=lambda held: held[:2])
        for number, turn, key, result, metadata, last, *rest in in_order:
            if key in self.open and self.open[key].number != number:
                self._take(key)
            self.open.setdefault(key, Forming(number, key)).add(turn, Joined(result, metadata or {}, *rest))
            if last:
                self._take(key)
