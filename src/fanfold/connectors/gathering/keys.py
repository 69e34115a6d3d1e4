"""Gathers the messages that share a key, until there are as many as they say."""

from __future__ import annotations

from collections import OrderedDict
from functools import partial
from typing import Any

from fanfold.connectors.gathering.buffer import STEP, Gatherer, Message, place_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import leaves
from fanfold.runtime.open_groups import Forming, Joined
from fanfold.runtime.rejoining import Repeats, digest_of
from fanfold.runtime.session import Session


def group_metadata(key: str, size: int | None, members: int) -> dict[str, Any]:
    return {"group_key": key, "group_complete": size is not None and members >= size}


class KeyedGroups(Gatherer):
    """A message's place is its group's key, the group's size and its own key."""

    def __init__(self, timeout: float, name: str, session: Session) -> None:
        """A group without a new member for `timeout` seconds is given up on. With 0, none is."""
        super().__init__(session, name)
        self._timeout, self._repeats = timeout, Repeats(session, name.removesuffix("group") + STEP)
        self._last_joined = OrderedDict.fromkeys(self.groups.open, self.now)
        """When each open group last got a member, the longest ago first."""
        self.count_waiting(sum(len(group.members) for group in self.groups.open.values()))

    def add(self, block: BlockResult, items: Batch) -> Batch:
        for item in items:
            (key, size, member_key), metadata = place_of(item)
            body = self.body_to_hold(item)
            member = Joined([body, metadata], {}, size, member_key, digest_of(key, member_key, body))
            if self._repeats.is_repeat(member, self.groups.open.get(key)):
                block.drop(leaves(item.lineage))
                continue
            group, turn = self.groups.join(key, member)
            self.count_waiting(1)
            self._last_joined[key] = self.now
            self._last_joined.move_to_end(key)
            if group.is_full():
                self._close(key)
            elif block.has_caller:
                block.on_refusal.append(partial(self._withdraw, group, turn))
        return []

    def _withdraw(self, group: Forming, turn: int) -> None:
        """Its caller is told of a failure, and will send it again."""
        if self.groups.withdraw(group, turn):
            self.count_waiting(-1)
            if not group.members:
                del self._last_joined[group.key]

    def close_due(self) -> float | None:
        while self._timeout and self._last_joined:
            key, joined = next(iter(self._last_joined.items()))
            if (seconds := joined + self._timeout - self.now) > 0:
                return seconds
            self._close(key)
        return None

    def close_all(self) -> None:
        for key in list(self.groups.open):
            self._close(key)

    def _close(self, key: str) -> None:
        group = self.groups.close(key)
        del self._last_joined[key]
        self._repeats.remember(group)
        self.count_waiting(-len(group.members))
        self.complete(group.number)

    def messages(self, batch: Any) -> list[Message]:
        group = self.groups.taken[batch]
        shared = group_metadata(group.key, group.size, len(group.members))
        return [(member.result[0], member.result[1] | shared) for member in group.members.values()]

    def release(self, batch: Any) -> None:
        self.groups.forget(batch)
