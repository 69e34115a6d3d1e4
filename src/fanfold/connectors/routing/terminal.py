"""Defines the sinks that write nowhere: they drop an item, refuse it, or make it the reply."""

from __future__ import annotations

from fanfold.base.errors import ItemError
from fanfold.connectors.refusals import refused
from fanfold.connectors.routing.composite import ItemFunction, items_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import leaves_in
from fanfold.runtime.ports import Sink


class Discard(Sink):
    """Drops every item."""

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        block.discard(leaves_in(items_of(batches)))
        return []


class Reject(Sink):
    """Refuses every item, with a message."""

    def __init__(self, name: str, reason: ItemFunction) -> None:
        self._name, self._reason = name, reason

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        return [refused(item, self._name, self._cause(batch, at)) for batch in batches for at, item in enumerate(batch)]

    def _cause(self, batch: Batch, at: int) -> ItemError:
        try:
            return ItemError(self._reason(batch[at], batch, at))
        except ItemError as error:
            return error


class Respond(Sink):
    """The items become the reply to the caller who waits."""

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        block.add_to_reply(*items_of(batches))
        return []
