"""Defines a sink that runs steps on its items before it writes them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.connectors.routing.composite import Composite, Outcome, among, items_of, pass_reply, side_block
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import ELEMENT, SITE, Lineage, ancestry
from fanfold.runtime.ports import Sink


class Processed(Composite):
    """Runs steps on the items and writes the results. An item is refused if one of its results fails or is refused."""

    def __init__(
        self,
        steps: Callable[[BlockResult, Batch], Awaitable[list[Batch]]],
        sink: Sink | None,
        waits: bool,
        errors: Literal["refused", "read", "kept"],
    ) -> None:
        """Items that come with `errors` are let in if the steps `read` those, and also out again if they are `kept`."""
        super().__init__(*filter(None, [sink]))
        self._steps, self._keeps_errors = steps, errors == "kept"
        self._passes_failed = self.takes_failed
        self.needs_loop, self.takes_failed = self.needs_loop or waits, self.takes_failed or errors == "read"

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        side = side_block(block)
        results = [result for batch in batches for result in await self._steps(side, batch)]
        failed = self._failed(block, batches, results)
        if failed:
            results = among(results, [item for item in items_of(results) if id(item.lineage) not in failed])

        async def finish(refusals: Batch) -> Batch:
            pass_reply(side, block)
            return _blamed(batches, refusals) if refusals else refusals

        writes = [await sink.write(side, results) for sink in self.children if results]
        return await self.then([list(failed.values()), *writes], finish)

    def _failed(self, block: BlockResult, given: list[Batch], results: list[Batch]) -> dict[int, Item]:
        if self.children and (self._passes_failed or block.session.options.pass_failed):
            return {}
        allowed = {None, *(item.error for item in items_of(given) if self._keeps_errors)}
        return {id(item.lineage): item for item in items_of(results) if item.error not in allowed}


def _blamed(given: list[Batch], refusals: Batch) -> Batch:
    """The items that the refused ones were made from, each with an error of its own."""
    originals = {id(item.lineage): item for item in items_of(given)}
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
