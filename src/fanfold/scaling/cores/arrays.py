"""Shares out the elements of a huge array. A worker is forked while the split is open, and so has its context."""

from __future__ import annotations

from collections import deque

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.files.documents import StreamedArray
from fanfold.connectors.files.opening import reason
from fanfold.formats.json_stream import JsonStream
from fanfold.runtime.block import BlockResult, OpenSplit, run_here
from fanfold.runtime.committer import Finished
from fanfold.runtime.driver import Driver
from fanfold.runtime.splits import GatheredSplit
from fanfold.scaling.cores.parts import Declined, Part, Relay
from fanfold.scaling.cores.ranges import ArrayCutter, InputRange, Mark, chunks_of
from fanfold.scaling.cores.sharing import Setting, Share


class ParallelChunks:
    """A `runtime.block.ChunkRunner`."""

    def __init__(self, driver: Driver, setting: Setting) -> None:
        self._driver, self._setting = driver, setting

    async def __call__(self, block: BlockResult, split: OpenSplit) -> None:
        array = split.elements
        can_be_cut = isinstance(array, StreamedArray) and array.source.size is not None and split.multiple == 1
        if can_be_cut and not split.gathers:
            await _Children(self._driver, self._setting, block, split).run(block.skipped_children)
        elif can_be_cut and isinstance(split, GatheredSplit) and isinstance(split.gather.values, list | deque):
            await _Gathered(self._driver, self._setting, block, split).run(0)
        else:
            await run_here(block, split)


class _Children(Share):
    """The elements replace their parent, and leave as they are done."""

    cutter: ArrayCutter

    def __init__(self, driver: Driver, setting: Setting, block: BlockResult, split: OpenSplit) -> None:
        self._array: StreamedArray = split.elements
        super().__init__(driver, setting, ArrayCutter(self._array.source.name, self._array.source.size or 0))
        self.block, self.split = block, split
        self._read = 0
        """How many elements lie before the parent's own reader. Those before `position` are done."""

    async def run(self, skipped: int) -> None:
        self.position = skipped
        for chunk in self._array.chunks():
            if not self._read:
                self._reader = self._array.reader  # The flow may read the array again meanwhile, for its size.
            if self.driver.session.stopping:
                raise Interrupted
            start, self._read = self._read, self._read + len(chunk)
            if self._read <= self.position:
                continue
            self.block.show_split(self._read - self.position, replaces=False)
            if not await self.split.run(
                self.position, chunk[self.position - start :] if self.position > start else chunk
            ):
                return
            self.position, reader = self._read, self._reader
            await self.flush()
            if reader.opening and (workers := self.is_due(Mark(0, reader.offset, 0))):
                self.here, self.cutter.opening = Mark(0, reader.offset, reader.line), reader.opening
                await self.share_out(workers)

    async def flush(self) -> None:
        """Follows each chunk that the parent runs itself."""
        await self.driver.release_children(self.block.taken(), self.position)

    def become_worker(self) -> None:
        self.block.taken()
        self.block.tally = None

    async def work(self, order: InputRange, relay: Relay) -> Mark:
        _, offset, line = order.start
        name, position = self._array.source.name, order.position
        reader = JsonStream(chunks_of(name, offset), offset, line, name)
        reader.opening, reader.decode_chunk = self.cutter.opening, self._array.decode_chunk
        for chunk in reader.later_chunks():
            if reader.peek() != b",":  # The parent runs the last chunk, and goes on from there.
                break
            await self.split.run(position, chunk)
            position += len(chunk)
            await self.hand_over(relay)
            relay.end_part(len(chunk))
            if reader.offset >= order.end.offset:
                return Mark(0, reader.offset, reader.line)
        raise Declined

    async def hand_over(self, relay: Relay) -> None:
        """Follows each chunk that a worker runs."""
        await relay.release(Finished(self.block.taken(), 0, None))

    async def take(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        await self.driver.release_children(block, self.position)

    def arrive(self, mark: Mark) -> None:
        self.here, self._read = mark, self.position
        try:
            self._reader.jump(mark.offset, mark.line)
        except (ItemError, OSError) as error:
            raise Abort(f"{self._array.source.name}: {reason(error)}") from None


class _Gathered(_Children):
    """The elements' results come back to their parent, a chunk at a time.

    What a failure does to a split depends on all the failures before it, so a chunk with one is the parent's to run.
    """

    split: GatheredSplit

    def __init__(self, driver: Driver, setting: Setting, block: BlockResult, split: GatheredSplit) -> None:
        super().__init__(driver, setting, block, split)
        self.cutter.counts = True  # An item can see its index.

    async def flush(self) -> None:
        assert self.block.on_flush is not None
        await self.block.on_flush(self.block, None)

    def become_worker(self) -> None:
        super().become_worker()
        self.split.gather.taken()

    async def hand_over(self, relay: Relay) -> None:
        await super().hand_over(relay)
        if self.split.gather.failures or relay.part.has_positions:
            raise Declined
        relay.part.results = self.split.gather.taken()

    async def take(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        assert part.results is not None
        self.block.absorb(block)
        self.block.show_split(part.count, replaces=False)
        self.block.show_successes(part.count)
        self.split.take(part.results)
