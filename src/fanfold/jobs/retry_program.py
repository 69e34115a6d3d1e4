"""Runs the units that are on record through the flow as it is now, each from the split that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from typing import Any

from msgspec import Struct

from fanfold.compiler.passes.continue_from import between
from fanfold.compiler.passes.reenter import reenter
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.journal.database import Database
from fanfold.journal.units import Level, Merged, Restart, StoredPoint, StoredScope, Unit, Waiting
from fanfold.plan.build import batch_function
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import METADATA
from fanfold.runtime.gather import DROPPED
from fanfold.runtime.items import Batch, Item, rejoin
from fanfold.runtime.lineage import Lineage, Site, key_of
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.program import Code, Form, Record
from fanfold.runtime.retry_state import Kept, Point, Resumption
from fanfold.runtime.streaming import StreamedPaths


class Work(Struct):
    """A row of the table of units."""

    id: int
    position: int
    unit: Unit
    failed: int
    pending: int
    result: tuple[str, int, int, int] | None
    """The file, range and checksum of the result that this record has already given."""


class RetryProgram:
    """A `runtime.program.Program` whose records are `Work`."""

    stateful = False

    def __init__(self, plan: Plan, entry: Entry, read_context: Callable[[int], dict[str, Any]]) -> None:
        self._plan, self._entry = plan, entry
        self._whole = CompiledEntry(Compiler(plan), entry)
        self.name, self.concurrency, self.needs_loop = entry.name, entry.concurrency, self._whole.needs_loop
        self._context = lru_cache(64)(read_context)
        self._segment = cache(self._compile_segment)

    def streamed_paths(self, *, delivers: bool) -> StreamedPaths:
        return StreamedPaths()

    def code(self, form: Form) -> Code:
        return Code(partial(self._run, Form(bodies_only=form.bodies_only)), suspends=True, source="")

    @cached_property
    def _reentered(self) -> CompiledEntry:
        plan = reenter(self._plan)
        return CompiledEntry(Compiler(plan), plan.entries[self._plan.entries.index(self._entry)])

    def _compile_segment(self, start: str | None, end: str | None) -> Any:
        return self._whole.compiler.evaluate(batch_function(between(self._entry.steps, start, end)))

    async def _run(self, form: Form, block: BlockResult, records: Iterable[Record]) -> None:
        for _, work, _ in records:
            start = work.unit.start
            if isinstance(start, Restart) and len(start.levels) == 1:
                await self._run_record(form, block, work, self._item(start))
            else:
                deliver(form, block, await self._run_parts(block, [start], None))

    async def _run_record(self, form: Form, block: BlockResult, work: Work, record: Item) -> None:
        program, delivered = self._whole, len(block.delivered)
        if work.unit.scope is not None and work.unit.scope.points:
            program, block.resumptions[key_of(record.lineage)] = self._reentered, self._resumption(work.unit.scope)
        code = program.code(form)
        running = code.function(block, [(work.position, record.body, record.metadata)])
        if code.suspends:
            await running
        if work.result is not None and len(block.delivered) == delivered + 1:
            block.results[work.position] = delivered

    async def _run_parts(
        self, block: BlockResult, parts: list[Restart | Waiting | Merged], end: str | None
    ) -> list[Batch]:
        """Brings each part up to the step `end`, or to the end of the flow, in the order in which they stood."""
        order: Batch = []
        starting: dict[str | None, Batch] = defaultdict(list)
        arrived: list[Batch] = []
        for part in parts:
            if isinstance(part, Merged):
                merged = list(chain.from_iterable(await self._run_parts(block, part.parts, part.step)))
                order += merged
                arrived += await self._segment(part.step, end)(block, merged)
            elif isinstance(part, Waiting):
                block.succeeded += part.leaves
                order.append(Item(part.body, part.metadata, None, _lineage(part.levels, part.body, {})))
                arrived.append(order[-1:])
            else:
                block.succeeded += 1
                order.append(self._item(part))
                starting[part.levels[-1][1] or None].append(order[-1])
        for step, batch in starting.items():
            arrived += await self._segment(step, end)(block, batch)
        return arrived if end is None else [rejoin(order, arrived)]

    def _item(self, restart: Restart) -> Item:
        context = self._context(restart.context)
        return Item(restart.element, context[METADATA], None, _lineage(restart.levels, restart.element, context))

    def _resumption(self, scope: StoredScope) -> Resumption:
        points = {
            name: Point(
                self._context(point.context), _elements(point), {at: self._resumption(s) for at, s in point.inner}
            )
            for name, point in scope.points.items()
        }
        return Resumption(points, None if scope.ended is None else self._context(scope.ended))


def context_in(database: Database, context: int) -> Any:
    return database.decode(database.value("SELECT slots FROM contexts WHERE id = ?", context))


def _elements(point: StoredPoint) -> list[Any]:
    given = dict.fromkeys(point.dropped, Kept(DROPPED)) | point.again
    results = map(Kept, chain(point.results, iter(lambda: DROPPED, None)))
    return [given[index] if index in given else next(results) for index in range(point.size)]


def _lineage(levels: list[Level], element: Any, context: dict[str, Any]) -> Lineage:
    """Only the item itself has its element and context; its ancestors are there to tell which item it is."""
    parent: Lineage | None = None
    sites = [Site("copy" if kind == "merge" else kind, name) for kind, name, _ in levels]  # type: ignore[arg-type]
    for site, (_, _, index) in zip(sites[:-1], levels, strict=False):
        parent = (parent, index, None, site)
    return (parent, levels[-1][2], element, Site(sites[-1].kind, sites[-1].name, tuple(context)), *context.values())


def deliver(form: Form, block: BlockResult, batches: list[Batch]) -> None:
    if not form.bodies_only:
        block.delivered += batches
        return
    for item in chain.from_iterable(batches):
        if item.error is None:
            block.delivered.append(item.body)
        else:
            block.dead_letter(item)
