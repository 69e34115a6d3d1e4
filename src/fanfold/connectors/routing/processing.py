"""Defines a sink that runs steps on its items before it writes them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Literal

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.connectors.routing.composite import Composite, Outcome, among, items_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import ELEMENT, SITE, Lineage, ancestry, leaves_in
from fanfold.runtime.ports import Sink


class Processed(Composite):
    """Runs steps on the items and writes the results. An item is refused if one of its results fails or is refused."""

    def __init__(
        self,
        steps: Callable[[BlockResult, Batch], Awaitable[list[Batch]]],
        sink: Sink | None,
        waits: bool,
        errors: Literal["refused", "read", "kept"],
        overlaps: bool,
    ) -> None:
        """Items that come with `errors` are let in if the steps `read` those, and also out again if they are `kept`.

        With `overlaps`, the batches of one write wait side by side.
        """
        super().__init__(*filter(None, [sink]))
        self._steps, self._keeps_errors = steps, errors == "kept"
        self._overlaps = overlaps and waits
        self._passes_failed = self.takes_failed
        self.needs_loop, self.takes_failed = self.needs_loop or waits, self.takes_failed or errors == "read"

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        side = block.side_block()
        results = await self._run_steps(side, batches)
        failed = self._failed(block, batches, results)
        removed = self._count_removed(batches, results, side.dead_letters) if side.dropped else 0
        for error in side.failures:  # The failed items that a step has removed are refused, and go on record then.
            error.dead_lettered = False
        if failed:
            results = among(results, [item for item in items_of(results) if id(item.lineage) not in failed])

        async def finish(refusals: Batch) -> Batch:
            refusals = _blamed(batches, refusals) if refusals else refusals
            if side.claims:
                _claim_for_originals(batches, side.claims)
            block.end_side_block(side)
            if dropped := removed + side.not_own - discarded:
                block.discard(min(dropped, leaves_in(items_of(batches)) - leaves_in(refusals)))
            return refusals

        discarded = side.not_own
        writes = [await sink.write(side, results) for sink in self.children if results]
        return await self.then([list(failed.values()), side.dead_letters, *writes], finish)

    async def _run_steps(self, side: BlockResult, batches: list[Batch]) -> list[Batch]:
        if self._overlaps:
            from fanfold.runtime.concurrent import run_each

            return await run_each(side, None, batches, partial(self._steps, side))
        return [result for batch in batches for result in await self._steps(side, batch)]

    def _count_removed(self, given: list[Batch], results: list[Batch], dead_letters: Batch) -> int:
        """How many of the items led to no result, and to no failure."""
        originals = _by_lineage(given)
        ends = items_of([*results, dead_letters])
        left = {id(original.lineage) for item in ends for original in _origins(item.lineage, originals)}
        return leaves_in(item for key, item in originals.items() if key not in left)

    def _failed(self, block: BlockResult, given: list[Batch], results: list[Batch]) -> dict[int, Item]:
        if self.children and (self._passes_failed or block.session.options.pass_failed):
            return {}
        allowed = {None, *(item.error for item in items_of(given) if self._keeps_errors)}
        return {id(item.lineage): item for item in items_of(results) if item.error not in allowed}


def _by_lineage(batches: list[Batch]) -> dict[int, Item]:
    return {id(item.lineage): item for item in items_of(batches)}


def _claim_for_originals(given: list[Batch], claims: list[Claim]) -> None:
    """A key is kept or released with the item that was given, since only that has an outcome."""
    originals = _by_lineage(given)
    for claim in claims:
        claim.item = next((item.lineage for item in _origins(claim.item, originals)), claim.item)


def _blamed(given: list[Batch], refusals: Batch) -> Batch:
    """The items that the refused ones were made from, each with an error of its own."""
    originals = _by_lineage(given)
    blamed: dict[int, Item] = {}
    for item in refusals:
        assert item.error is not None
        for original in _origins(item.lineage, originals):
            if original.error is not item.error:
                original = replace(original, error=_again(item.error, original.lineage))
            blamed.setdefault(id(original.lineage), original)
    return list(blamed.values())


def _origins(lineage: Lineage, originals: dict[int, Item]) -> Iterator[Item]:
    for level in ancestry(lineage):
        if id(level) in originals:
            yield originals[id(level)]
            return
        if level[SITE].kind == "merge":
            for part in level[ELEMENT]:
                yield from _origins(part.lineage, originals)
            return


def _again(error: ItemError, lineage: Lineage) -> ItemError:
    copy = ItemError(error.message)
    vars(copy).update(vars(error), lineage=lineage, kind="output")
    return copy
