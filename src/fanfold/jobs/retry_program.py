"""Runs the units that are on record through the flow as it is now, each from the split that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, repeat
from typing import Any

from msgspec import Struct

from fanfold.compiler.passes.continue_from import between
from fanfold.compiler.passes.reenter import reenter, reenter_boundaries
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.formats.lazy_array import LazyArray
from fanfold.journal.units import Merged, Restart, StoredPoint, StoredScope, Unit, Waiting
from fanfold.plan.build import batch_function
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import METADATA
from fanfold.runtime.block import BlockResult
from fanfold.runtime.claims import Claim, KeyStore
from fanfold.runtime.gather import DROPPED
from fanfold.runtime.items import Batch, Item, rejoin
from fanfold.runtime.lineage import PARENT, Site, ancestry, child_key, from_levels, key_of, leaves
from fanfold.runtime.program import Code, Form, Record
from fanfold.runtime.retry_state import RecordedChunks, Resumption, SplitResumption
from fanfold.runtime.streaming import StreamedPaths


class RetryUnit(Struct):
    """A row of the table of units."""

    id: int
    position: int
    unit: Unit
    failed: int
    pending: int


class RetryProgram:
    """A `runtime.program.Program` whose records are `RetryUnit`."""

    def __init__(self, compiler: Compiler, plan: Plan, entry: Entry, read_context: Callable[[int], Any]) -> None:
        self._entry, self._compiler, entered = entry, compiler, reenter(plan)
        self._whole = CompiledEntry(compiler, entry)
        self._reentered = CompiledEntry(Compiler(entered, compiler.shared), entered.entries[plan.entries.index(entry)])
        self.name, self.concurrency, self.needs_loop = entry.name, entry.concurrency, self._reentered.needs_loop
        self._context = lru_cache(64)(read_context)
        self._segment = cache(self._compile_segment)

    def streamed_paths(self, *, delivers: bool) -> StreamedPaths:
        return StreamedPaths()

    def code(self, form: Form) -> Code:
        return Code(partial(self._run, Form(bodies_only=form.bodies_only)), suspends=True, source="")

    def _compile_segment(self, start: str | None, end: str | None) -> Any:
        return self._compiler.evaluate(batch_function(reenter_boundaries(between(self._entry.steps, start, end))))

    async def _run(self, form: Form, block: BlockResult, records: Iterable[Record]) -> None:
        for _, work, _ in records:
            block.seed, start = work.unit.seed, work.unit.start
            taken = await self._reclaim(block, work.unit)
            if isinstance(start, Restart) and len(start.levels) == 1 and not work.unit.passed_by:
                await self._run_record(form, block, work, self._item(start), taken)
            else:
                await self._run_item(form, block, work.unit, taken)

    async def _run_item(self, form: Form, block: BlockResult, unit: Unit, taken: set[str]) -> None:
        key, delivered = _key_of_start(unit.start), len(block.delivered)
        if unit.scope is not None and unit.scope.points:
            block.resumptions = {key: self._resumption(unit.scope, key, taken)}
        batches = await self._run_parts(block, [unit.start], None, taken)
        deliver(form, block, _without(unit.passed_by, batches) if unit.passed_by else batches)
        if unit.scope is not None and len(block.delivered) == delivered + 1:
            block.name_result(delivered, batches[0][0].lineage)

    async def _reclaim(self, block: BlockResult, unit: Unit) -> set[str]:
        """Claims the keys that the unit gave back. Gives the items whose keys another run has had since."""
        taken = set()
        for key in unit.keys:
            if isinstance(store := self._compiler.shared.get(key.store), KeyStore):
                claim = Claim(
                    store, key.key, from_levels(key.levels, None, {}), key.seconds, key.owner, is_reclaimed=True
                )
                if await store.reclaim(block.session, claim):
                    block.claim(claim)
                else:
                    taken.add(key_of(claim.item))
        return taken

    async def _run_record(self, form: Form, block: BlockResult, work: RetryUnit, record: Item, taken: set[str]) -> None:
        program, delivered, scope = self._whole, len(block.delivered), work.unit.scope
        if scope is not None and scope.points:
            key = key_of(record.lineage)
            program, block.resumptions = self._reentered, {key: self._resumption(scope, key, taken)}
        code = program.code(form)
        running = code.function(block, [(work.position, record.body, record.metadata)])
        if code.suspends:
            await running
        if scope is not None and len(block.delivered) == delivered + 1:
            block.name_result(delivered, record.lineage)

    async def _run_parts(
        self, block: BlockResult, parts: list[Restart | Waiting | Merged], end: str | None, taken: set[str]
    ) -> list[Batch]:
        """Brings each part up to the step `end`, or to the end of the flow, in the order in which they stood."""
        order: Batch = []
        starting: dict[str | None, Batch] = defaultdict(list)
        arrived: list[Batch] = []
        for part in parts:
            if isinstance(part, Merged):
                merged = list(chain.from_iterable(await self._run_parts(block, part.parts, part.step, taken)))
                order += merged
                arrived += await self._segment(part.step, end)(block, merged) if merged else ()
            elif isinstance(part, Waiting):
                order.append(_waiting(part))
                block.entered.update(map(key_of, ancestry(order[-1].lineage)))
                arrived.append(order[-1:])
            elif taken.isdisjoint(map(key_of, ancestry((item := self._item(part)).lineage[PARENT]))):
                block.entered.update(map(key_of, ancestry(item.lineage[PARENT])))
                order.append(item)
                starting[part.levels[-1][1] or None].append(item)
            else:
                block.drop(1)
        for step, batch in starting.items():
            arrived += await self._segment(step, end)(block, batch)
        return arrived if end is None else [rejoin(order, arrived)]

    def _item(self, restart: Restart) -> Item:
        context = self._context(restart.context)
        return Item(restart.element, context[METADATA], None, from_levels(restart.levels, restart.element, context))

    def _resumption(self, scope: StoredScope, key: str, taken: set[str]) -> Resumption:
        points = {}
        for name, point in scope.points.items():
            inner = {at: self._resumption(inside, child_key(key, name, at), taken) for at, inside in point.inner}
            duplicates = [index for index in point.again if child_key(key, name, index) in taken] if taken else []
            chunks = _chunks(point, duplicates, self._context) if point.size else None
            points[name] = SplitResumption(self._context(point.context), chunks, inner)
        return Resumption(points, None if scope.ended is None else self._context(scope.ended))


def _key_of_start(start: Restart | Waiting | Merged) -> str:
    if isinstance(start, Merged):
        return child_key(_key_of_start(start.parts[0]), start.step, None) if start.parts else ""
    return key_of(from_levels(start.levels, None, {}))


def _without(passed_by: dict[str, bool], batches: list[Batch]) -> list[Batch]:
    def has_passed(item: Item) -> bool:
        return next((passed_by[key] for key in map(key_of, ancestry(item.lineage)) if key in passed_by), False)

    return list(filter(None, ([item for item in batch if not has_passed(item)] for batch in batches)))


def _chunks(point: StoredPoint, duplicates: list[int], read_context: Callable[[int], Any]) -> RecordedChunks:
    others, taken = {*point.dropped, *point.again}, range(point.size - point.unread)
    finished = (index for index in taken if index not in others)
    kept = dict(zip(finished, chain(point.results, repeat(DROPPED)), strict=False))
    first = [point.again.get(index) for index in taken]
    elements = _WithUnread(first, point, read_context) if point.unread else first
    return RecordedChunks(elements, kept | dict.fromkeys(point.dropped, DROPPED), duplicates)


class _WithUnread(LazyArray):
    """The elements that a streamed split had taken, and then the rest, a stored chunk at a time."""

    is_repeatable = True

    def __init__(self, taken: list[Any], point: StoredPoint, read_context: Callable[[int], Any]) -> None:
        self._taken, self._point, self._read_context = taken, point, read_context

    def chunks(self) -> Iterator[list[Any]]:
        yield self._taken
        start = len(self._taken)
        while start < len(self):
            yield (chunk := self._read_context(self._point.chunks + start))
            start += len(chunk)

    def __len__(self) -> int:
        return self._point.size


def _waiting(part: Waiting) -> Item:
    """One that was itself merged from several items still counts for them all."""
    item = Item(part.body, part.metadata, None, from_levels(part.levels, part.body, {}))
    if part.leaves == 1:
        return item
    return Item(
        part.body,
        part.metadata,
        None,
        (item.lineage[PARENT], None, [item] * part.leaves, Site("merge", part.levels[-1][1])),
    )


def deliver(form: Form, block: BlockResult, batches: list[Batch]) -> None:
    if not form.bodies_only:
        block.delivered += batches
        return
    for item in chain.from_iterable(batches):
        if item.error is None:
            block.delivered.append(item.body)
            block.merged += leaves(item.lineage) - 1
        else:
            block.dead_letter(item)
