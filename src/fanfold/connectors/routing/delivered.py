"""Keeps track of which output has which item, so that neither a resume nor a retry gives it one twice.

The two sinks stand outside and inside an output's batching: items are left out as they come, and noted as each write
is confirmed.
"""

from __future__ import annotations

from fanfold.connectors.routing.composite import Composite, Outcome, items_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.ports import Sink


class SkipDelivered(Composite):
    def __init__(self, name: str, sink: Sink) -> None:
        super().__init__(sink)
        self._name = name

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        recorder = block.session.recorder
        if recorder.continues:
            lacking = (
                [item for item in batch if not recorder.has_delivered(block, self._name, item.lineage)]
                for batch in batches
            )
            batches = list(filter(None, lacking))
        return await self.children[0].write(block, batches) if batches else []


class NoteDelivered(Composite):
    def __init__(self, name: str, sink: Sink) -> None:
        super().__init__(sink)
        self._name = name

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        async def note(refusals: Batch) -> Batch:
            refused = {id(item.lineage) for item in refusals}
            taken = [item.lineage for item in items_of(batches) if id(item.lineage) not in refused]
            block.session.recorder.note_delivered(block, self._name, taken, None)
            return refusals

        outcome = await self.children[0].write(block, batches)
        return await self.then([outcome], note) if block.session.recorder.keeps_failures else outcome


def tracked(name: str, sink: Sink, is_nested: bool) -> Sink:
    """A flow's only output needs no notes if it confirms at once, since its block is then committed with the write."""
    return SkipDelivered(name, NoteDelivered(name, sink)) if is_nested or sink.needs_loop else sink
