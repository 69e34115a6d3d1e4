"""Defines the sinks that distribute items among other sinks: to all, to each in turn, or by a test."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.connectors.refusals import refused
from fanfold.connectors.routing.composite import (
    Composite,
    ItemFunction,
    Outcome,
    among,
    as_they_are,
    items_of,
)
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import leaves_in
from fanfold.runtime.ports import Sink
from fanfold.runtime.state import Entries


class OneByOne(Composite):
    """Writes each batch on its own, which keeps the order where several sinks inside share a file."""

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        return await self.then([await self.children[0].write(block, [batch]) for batch in batches], as_they_are)


class FanOut(Composite):
    """Writes every item to every sink. With `in_turn`, a sink gets only the items that those before it confirmed."""

    def __init__(self, sinks: Sequence[Sink], in_turn: bool) -> None:
        super().__init__(*sinks)
        self._in_turn = in_turn

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        side = block.side_block()

        async def finish(refusals: Batch) -> Batch:
            block.end_side_block(side)
            return refusals

        if self._in_turn:
            return await self.then([await self._write_from(0, side, batches)], finish)
        return await self.then([await sink.write(side, batches) for sink in self.children], finish)

    async def _write_from(self, position: int, block: BlockResult, batches: list[Batch]) -> Outcome:
        async def go_on(refusals: Batch) -> Outcome:
            lineages = {id(item.lineage) for item in refusals}
            rest = among(batches, [item for item in items_of(batches) if id(item.lineage) not in lineages])
            if not rest or position + 1 == len(self.children):
                return refusals
            return await self.then([refusals, await self._write_from(position + 1, block, rest)], as_they_are)

        return await self.then([await self.children[position].write(block, batches)], go_on)


class Turns(Entries):
    """Counts the batches that an output has distributed, so that a resume or a retry goes on with the same turns."""

    answers_retry = True

    def take(self) -> int:
        self.set("next", (turn := int(self.entries.get("next", 0))) + 1)
        return turn


class RoundRobin(Composite):
    """Writes each batch to the next sink. With `least_busy`, it prefers those with the fewest unconfirmed batches."""

    def __init__(self, sinks: Sequence[Sink], turns: Turns, least_busy: bool) -> None:
        super().__init__(*sinks)
        self._turns, self._least_busy, self._busy = turns, least_busy, [0] * len(sinks)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        return await self.then([await self._write(block, batch) for batch in batches], as_they_are)

    async def _write(self, block: BlockResult, batch: Batch) -> Outcome:
        count, turn = len(self.children), self._turns.ask(batch[0].lineage, self._turns.take)
        chosen = min(((turn + step) % count for step in range(count)), key=self._busy.__getitem__)
        self._busy[chosen] += self._least_busy

        async def finish(refusals: Batch) -> Batch:
            self._busy[chosen] -= self._least_busy
            return refusals

        return await self.then([await self.children[chosen].write(block, [batch])], finish)


class SwitchRoute(Struct, frozen=True):
    check: ItemFunction
    sink: Sink
    goes_on: bool
    """Later routes are tried too."""
    for_failed: bool
    """Whether an item with an error may take it."""


class SwitchSink(Composite):
    """Each item takes the first route whose check it passes. One with no route is dropped, or refused if `strict`."""

    def __init__(self, name: str, routes: Sequence[SwitchRoute], strict: bool) -> None:
        super().__init__(*(route.sink for route in routes))
        self._name, self._routes, self._strict = name, routes, strict
        self.takes_failed = self.takes_failed or any(route.for_failed for route in routes)
        self._copies = any(route.goes_on for route in routes)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        routed: list[list[Batch]] = [[] for _ in self._routes]
        passes_failed = block.session.options.pass_failed
        strays = [item for batch in batches for item in self._sort(batch, routed, passes_failed)]
        side = block.side_block() if self._copies else block
        writes = [await sink.write(side, own) for sink, own in zip(self.children, routed, strict=True) if own]

        async def finish(refusals: Batch) -> Batch:
            if side is not block:
                block.end_side_block(side)
            return refusals

        return await self.then([self._unrouted(block, strays), *writes], finish)

    def _sort(self, batch: Batch, routed: list[list[Batch]], passes_failed: bool) -> Batch:
        """Adds each route's share of the batch to `routed`, and gives the items that took none."""
        shares: dict[int, Batch] = {}
        strays = []
        for index, item in enumerate(batch):
            taken = False
            for number, route in enumerate(self._routes):
                is_open = item.error is None or passes_failed or route.for_failed or route.sink.takes_failed
                if is_open and route.check(item, batch, index):
                    shares.setdefault(number, []).append(item)
                    taken = True
                    if not route.goes_on:
                        break
            if not taken:
                strays.append(item)
        for number, share in shares.items():
            routed[number].append(share)
        return strays

    def _unrouted(self, block: BlockResult, strays: Batch) -> Batch:
        if self._strict:
            cause = ItemError("no case of the switch matches")
            return [item if item.error else refused(item, self._name, cause) for item in strays]
        block.discard(leaves_in(item for item in strays if item.error is None))
        return [item for item in strays if item.error is not None]
