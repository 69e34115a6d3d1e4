"""Gathers messages into tumbling or sliding windows of time. Times are nanoseconds since 1970.

Messages that belong to the same windows share one group, a *pane*, so each is held once however many windows it is in.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from heapq import heappop, heappush
from operator import itemgetter
from typing import Any

from msgspec import Struct

from fanfold.connectors.gathering.buffer import QUIET_SECONDS, Gatherer, Message, place_of, refusal
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.open_groups import Forming, Joined
from fanfold.runtime.session import Session

WINDOW_END = "window_end_timestamp"
YEAR_ONE = -62_135_596_800 * SECOND
"""Windows are counted from then, as in Go, so that weeks begin on Mondays."""
_CLOSED, _ARRIVED = "closed", "arrived"
_LONGEST_WAIT_SECONDS = 1.0
"""The system's clock may be set meanwhile."""


class Windowing(Struct, frozen=True):
    """A window holds the times after its start, up to and with its end."""

    size: int
    slide: int
    offset: int = 0
    lateness: int = 0

    def first_end(self, time: int) -> int:
        """Of the windows that hold the time."""
        return time + (YEAR_ONE + self.offset - time) % self.slide

    def last_end(self, time: int) -> int:
        return self.first_end(time + self.size) - self.slide


def end_text(end: int) -> str:
    return Timestamp(end).__json__()


def _ends(pane: Forming) -> tuple[int, int]:
    """Of its first window and its last. They are text in its key, since they may not fit in 64 bits."""
    first, last = pane.key.split()
    return int(first), int(last)


class Windows(Gatherer):
    """Windows close in order, once the system's clock has passed their ends by the allowed lateness.

    An input that is behind the clock, such as a consumer with a backlog, keeps a window open until it has gone quiet
    about it. A caller cannot be behind.
    """

    def __init__(self, rule: Windowing, name: str, session: Session) -> None:
        super().__init__(session, name)
        self._rule, self._numbering = rule, self.groups.numbering
        self._closed = int(self._numbering.entries.get(_CLOSED, YEAR_ONE))
        """The end of the latest window that has closed."""
        self._panes = {pane.number: pane for pane in (*self.groups.open.values(), *self.groups.taken.values())}
        self._coming: list[tuple[int, int]] = []
        """A heap of the panes that have been in no window yet: the first end and the number of each."""
        self._begun: list[Forming] = []
        """The panes that have been in a window, and are in the next one too."""
        self._waiting = Counter[int]()
        self._awaited: dict[int, float] = {}
        """Until when each overdue window waits for more."""
        for pane in self.groups.open.values():
            if _ends(pane)[0] <= self._closed:
                self._begun.append(pane)
            else:
                heappush(self._coming, (_ends(pane)[0], pane.number))
                self._count(pane, sum(len(member.result) for member in pane.members.values()))

    def add(self, block: BlockResult, items: Batch) -> Batch:
        rule, now, arrived = self._rule, self.session.clock.wall_time(), self._numbering.entries.get(_ARRIVED, 0)
        overdue = now - rule.lateness
        earliest = rule.first_end(max(self._closed + 1, overdue) if block.has_caller else self._closed + 1)
        by_pane: dict[tuple[int, int], list[Any]] = defaultdict(list)
        late = []
        for turn, item in enumerate(items, arrived):
            time, metadata = place_of(item)
            time = max(now, self._closed + 1) if time is None else time
            first, last = max(rule.first_end(time), earliest), rule.last_end(time)
            if first <= last:
                by_pane[first, last].append([turn, self.body_to_hold(item), metadata])
            else:
                late.append(refusal(item, f"the message is late: its window ended at `{end_text(last)}`"))
        self._numbering.set(_ARRIVED, arrived + len(items))
        for (first, last), messages in by_pane.items():
            self._join(block, first, last, messages)
            if first < overdue:
                self._awaited[first] = self.now + QUIET_SECONDS
        return late

    def _join(self, block: BlockResult, first: int, last: int, messages: list[Any]) -> None:
        pane, turn = self.groups.join(f"{first} {last}", Joined(messages))
        if pane.number not in self._panes:
            self._panes[pane.number] = pane
            heappush(self._coming, (first, pane.number))
        self._count(pane, len(messages))
        if block.has_caller:
            block.on_refusal.append(partial(self._withdraw, pane, turn, len(messages)))

    def _withdraw(self, pane: Forming, turn: int, messages: int) -> None:
        """Its caller is told of a failure, and will send it again."""
        if pane.number in self._waiting and self.groups.withdraw(pane, turn):
            self._count(pane, -messages)

    def _count(self, pane: Forming, change: int) -> None:
        self._waiting[pane.number] += change
        self.count_waiting(change)

    def close_due(self) -> float | None:
        while (end := self._next_end()) is not None:
            seconds = (end + self._rule.lateness - self.session.clock.wall_time()) / SECOND
            seconds = max(seconds, self._awaited.get(end, self.now) - self.now) if end in self._awaited else seconds
            if seconds > 0:
                return min(seconds, _LONGEST_WAIT_SECONDS)
            self._close(end)
        return None

    def close_all(self) -> None:
        while (end := self._next_end()) is not None:
            self._close(end)

    def _next_end(self) -> int | None:
        if self._begun:
            return self._rule.first_end(self._closed + 1)
        return self._coming[0][0] if self._coming else None

    def _close(self, end: int) -> None:
        panes = self._begun
        while self._coming and self._coming[0][0] <= end:
            number = heappop(self._coming)[1]
            self.count_waiting(-self._waiting.pop(number))
            if self._panes[number].members:
                panes.append(self._panes[number])
            else:
                del self._panes[number]
        ending = [pane for pane in panes if _ends(pane)[1] < end + self._rule.slide]
        for pane in ending:
            self.groups.close(pane.key)
        self._begun = [pane for pane in panes if pane.number not in self.groups.taken]
        self._closed = end
        self._numbering.set(_CLOSED, str(end))
        self._awaited.pop(end, None)
        if panes:
            self.complete([end_text(end), [pane.number for pane in panes], [pane.number for pane in ending]])

    def messages(self, batch: Any) -> list[Message]:
        end, panes, _ = batch
        held = [each for pane in panes for member in self._panes[pane].members.values() for each in member.result]
        return [(body, metadata | {WINDOW_END: end}) for _, body, metadata in sorted(held, key=itemgetter(0))]

    def release(self, batch: Any) -> None:
        for pane in batch[2]:
            self.groups.forget(pane)
            del self._panes[pane]
