"""Shares out the elements of a huge array.

The fork happens inside the generated code's loop over the array's windows, so a worker has its parent's context and
carries on in that very loop, with the windows of its own ranges.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.files.documents import StreamedArray
from fanfold.connectors.files.opening import reason
from fanfold.formats.json_stream import JsonStream
from fanfold.runtime.committer import Finished
from fanfold.runtime.gather import Outcomes
from fanfold.runtime.outcomes import BlockResult
from fanfold.scaling.cores.parts import Declined, Part, Relay
from fanfold.scaling.cores.ranges import ArrayCutter, Mark, Range, chunks_of
from fanfold.scaling.cores.sharing import Chunk, Share

if TYPE_CHECKING:
    from fanfold.scaling.cores.driver import SpreadEngine


class StreamedBlock(BlockResult):
    """The task of a streamed record."""

    def __init__(self, driver: SpreadEngine) -> None:
        super().__init__(driver.session)
        self.driver = driver

    def chunks(self, elements: Any, *, resumable: bool, multiple: int = 1) -> AsyncGenerator[Chunk]:
        if resumable and multiple == 1 and _can_be_cut(elements):
            return _Children(self, elements).chunks(self.skipped_children)
        return super().chunks(elements, resumable=resumable, multiple=multiple)

    def gathered_chunks(self, elements: Any, outcomes: Outcomes) -> AsyncGenerator[Chunk]:
        if isinstance(outcomes.values, list | deque) and _can_be_cut(elements):
            return _Gathered(self, elements, outcomes).chunks(0)
        return super().gathered_chunks(elements, outcomes)


def _can_be_cut(elements: Any) -> bool:
    return isinstance(elements, StreamedArray) and elements.source.size is not None


class _Children(Share):
    """The elements replace their parent, and leave as they are done."""

    cutter: ArrayCutter

    def __init__(self, block: StreamedBlock, array: StreamedArray) -> None:
        super().__init__(block.driver, ArrayCutter(array.source.name, array.source.size or 0))
        self.block, self._array = block, array
        self._read = 0
        """How many elements lie before the parent's own reader. Those before `position` are settled."""

    async def chunks(self, skipped: int) -> AsyncGenerator[Chunk]:
        self.position = skipped
        for chunk in self._array.chunks():
            if not self._read:
                self._reader = self._array.reader  # The flow may read the array again meanwhile, for its size.
            if self.driver.session.stopping:
                raise Interrupted
            start, self._read = self._read, self._read + len(chunk)
            if self._read <= self.position:
                continue
            yield self.position, chunk[self.position - start :] if self.position > start else chunk
            self.position, reader = self._read, self._reader
            await self.flush()
            if reader.opening and (workers := self.is_due(Mark(0, reader.offset, 0))):
                self.here, self.cutter.opening = Mark(0, reader.offset, reader.line), reader.opening
                async with aclosing(self.share_out(workers)) as chunks:
                    async for numbered in chunks:
                        yield numbered

    async def flush(self) -> None:
        """Follows each window that the parent runs itself."""
        await self.driver.settle_children(self.block.taken(), self.position)

    async def work(self, order: Range, relay: Relay) -> AsyncGenerator[Chunk]:
        _, offset, line = order.start
        reader, position = JsonStream(chunks_of(self._array.source.name, offset), offset, line), order.position
        reader.opening = self.cutter.opening
        for chunk in reader.later_chunks():
            if reader.peek() != b",":  # The parent runs the last window, and goes on from there.
                break
            yield position, chunk
            position += len(chunk)
            await self.hand_over(relay)
            relay.end_part(len(chunk))
            if reader.offset >= order.end.offset:
                relay.report(Mark(0, reader.offset, reader.line))
                return
        raise Declined

    async def hand_over(self, relay: Relay) -> None:
        """Follows each window that a worker runs."""
        await relay.release(Finished(self.block.taken(), 0, None))

    async def settle(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        await self.driver.settle_children(block, self.position)

    def arrive(self, mark: Mark) -> None:
        self.here, self._read = mark, self.position
        try:
            self._reader.jump(mark.offset, mark.line)
        except (ItemError, OSError) as error:
            raise Abort(f"{self._array.source.name}: {reason(error)}") from None


class _Gathered(_Children):
    """The elements' results come back to their parent, a window at a time.

    What a failure does to a split depends on all the failures before it, so a window with one is the parent's to run.
    """

    def __init__(self, block: StreamedBlock, array: StreamedArray, outcomes: Outcomes) -> None:
        super().__init__(block, array)
        self._outcomes, self.cutter.counts = outcomes, True  # An item can see its index.

    async def flush(self) -> None:
        assert self.block.on_flush is not None
        await self.block.on_flush(self.block, None)

    def become_worker(self) -> None:
        self.block.taken()
        self._taken_results()
        self._outcomes.failures.clear()

    async def hand_over(self, relay: Relay) -> None:
        await super().hand_over(relay)
        if self._outcomes.failures or relay.part.is_placed:
            raise Declined
        relay.part.results = self._taken_results()

    def _taken_results(self) -> Outcomes:
        outcomes = self._outcomes
        taken = Outcomes(list(outcomes.values), dropped=outcomes.dropped, dropped_at=outcomes.dropped_at)
        outcomes.values.clear()
        outcomes.dropped, outcomes.dropped_at = 0, []
        return taken

    async def settle(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        assert part.results is not None
        self.block.absorb(block)
        deque(map(self._outcomes.values.append, part.results.values), 0)
        self._outcomes.dropped += part.results.dropped
        self._outcomes.dropped_at += part.results.dropped_at
