"""A split whose items' outcomes are gathered, a chunk at a time, wherever those items ran."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import groupby
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.plan.nodes import Policy
from fanfold.runtime.block import BlockResult, OpenSplit
from fanfold.runtime.catching import caught
from fanfold.runtime.gather import DROPPED, ClosedSplit, Gather
from fanfold.runtime.lineage import PARENT, Lineage


class GatheredSplit(OpenSplit):
    """Runs its items one at a time. An outcome is an item's result, DROPPED or its ItemError."""

    gathers = True

    def __init__(
        self,
        block: BlockResult,
        policy: Policy,
        gather: Gather,
        origin: Lineage,
        elements: Any,
        items: Callable[..., Any],
    ) -> None:
        """`origin` is the lineage of any child, with nothing for its index and element."""
        super().__init__(elements, items)
        self.block, self.policy, self.gather, self.origin = block, policy, gather, origin
        self.kept: dict[int, Any] = {}
        """By index, the outcomes of items that need not run, since they have before."""
        self._ended = 0

    async def run_to_close(self) -> ClosedSplit:
        gather = self.gather
        try:
            await self._run_chunks()
        except Exception as broken_stream:
            gather.cause = caught(broken_stream, self.origin[PARENT])
        for index, outcome in self.kept.items():
            self._finish_late(index, outcome)
        return ClosedSplit(self.origin, gather, self.policy, self.elements, self._ended)

    async def _run_chunks(self) -> None:
        await self.block.run_chunks(self)

    async def run(self, start: int, chunk: list[Any]) -> bool:
        if not self.kept:
            return await self._run_items(start, chunk)
        for is_kept, group in groupby(range(start, start + len(chunk)), set(self.kept).__contains__):
            indexes = list(group)
            if is_kept:
                self.gather.size = indexes[-1] + 1
                for index in indexes:
                    self._gather_one(index, self.kept.pop(index))
            elif not await self._run_items(indexes[0], [chunk[index - start] for index in indexes]):
                return False
        return True

    async def _run_items(self, start: int, chunk: list[Any]) -> bool:
        gather, failures = self.gather, len(self.gather.failures)
        if (running := self.items(gather, start, chunk)) is not None:
            await running
        self._ended += gather.size - start
        if self.block.is_streamed:
            self.block.keep_lineages_of({failed.index for failed in gather.failures[failures:]})
        return gather.cause is None

    async def drain(self) -> None:
        """Waits until every item that was given has ended."""

    def take(self, part: Gather) -> bool:
        """Takes the next chunk as it was gathered elsewhere, where only its last item may have failed.

        Says whether the split goes on.
        """
        gather = self.gather
        deque(map(gather.values.append, part.values), 0)
        gather.dropped += part.dropped
        gather.dropped_at += part.dropped_at
        self._ended += part.size - gather.size
        gather.size = part.size
        return not any(gather.fail(self.policy, failed.index, failed.error) for failed in part.failures)

    def _gather_one(self, index: int, outcome: Any) -> bool:
        self._ended += 1
        if outcome is DROPPED:
            self.gather.drop(index)
        elif isinstance(outcome, ItemError):
            return not self.gather.fail(self.policy, index, outcome)
        else:
            self.gather.values.append(outcome)
        return True

    def _finish_late(self, index: int, outcome: Any) -> None:
        self.gather.finish_late(index, outcome)
        self._ended += 1
