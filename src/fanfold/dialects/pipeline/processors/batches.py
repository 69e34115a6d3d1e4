"""Processors that cut, group, pick from or add to a batch, and leave the bodies alone."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any

from msgspec.structs import replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, Settings
from fanfold.dialects.pipeline.component import Component, lower_all
from fanfold.dialects.pipeline.fields import PROCESSORS, ProcessorField
from fanfold.dialects.pipeline.messages import Origin, failed
from fanfold.dialects.pipeline.processors.lists import lower_children
from fanfold.dialects.pipeline.processors.logging import false_on_error
from fanfold.dialects.pipeline.steps import each_value, new_slot, on_batch, origin_of
from fanfold.functions.arrays import flattened, in_runs
from fanfold.languages.bloblang import BATCH_INDEX, body_bytes
from fanfold.plan.build import NULL, call, element, not_
from fanfold.plan.nodes import BLOCK, Cond, Const, Expr, If, ListOf, Rebatch, RunBatch, Set, Slot, Steps
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import copied


@PROCESSORS("split", Example("size: 10", [1], 1), simulated=[Usage("[split: {size: <1|2|3>}]")])
class SplitProcessor(Settings, frozen=True, kw_only=True):
    """Cuts a batch into smaller batches. It never opens a body: `unarchive` does that."""

    size: Annotated[int, Doc("Most messages in a batch; 0 for no limit."), Range(0)] = 1
    byte_size: Annotated[int, Doc("Most bytes in a batch; 0 for no limit. A larger message goes alone."), Range(0)] = 0

    def lower(self, component: Component) -> Steps:
        batch, every = new_slot("batch"), None if self.byte_size else self.size or None
        return (Rebatch(component.name, batch.name, (), call(self._cut, batch), component.span, every),)

    def _cut(self, batch: Batch) -> list[Batch]:
        most = self.size or len(batch)
        if not self.byte_size:
            return in_runs(batch, most)
        batches: list[Batch] = []
        filled = 0
        for item in batch:
            size = len(body_bytes(item.body))
            if not batches or len(batches[-1]) == most or filled + size > self.byte_size:
                batches.append([])
                filled = 0
            batches[-1].append(item)
            filled += size
        return batches


@PROCESSORS(
    "select_parts",
    Example("parts: [0, -1]", [1, 1], 1),
    simulated=[Usage("[select_parts: {parts: [0, 1]}]", "discards")],
)
class SelectParts(Settings, frozen=True, kw_only=True):
    """Keeps the messages at the listed positions of the batch, in that order."""

    parts: Annotated[list[int], Doc("Positions. A negative one counts from the end; one out of range is ignored.")] = []

    def lower(self, component: Component) -> Steps:
        return on_batch(
            component, lambda batch: ((), _choosing(component, call(self._select, batch, Const(component.name)), batch))
        )

    def _select(self, batch: Batch, step: str) -> Batch:
        chosen: Batch = []
        uses = Counter[int]()
        for position in (part % len(batch) for part in self.parts if -len(batch) <= part < len(batch)):
            item = batch[position]
            chosen.append(replace(item, lineage=copied(item.lineage, step, uses[position])) if uses[position] else item)
            uses[position] += 1
        return chosen


def _choosing(component: Component, chosen: Expr, batch: Expr) -> Expr:
    return call(_chosen, chosen, Slot(BLOCK), batch, Const(not component.dead_letters_failed))


def _chosen(chosen: Batch, block: BlockResult, batch: Batch, handled: bool) -> list[Batch]:
    if chosen is not batch:
        block.remove_missing(batch, chosen, handled=handled)
    return [chosen]


@PROCESSORS(
    "insert_part",
    Example("content: '${! this + 1 }'", [1, 2], 1),
    simulated=[
        Usage("[insert_part: {content: '{\"n\":0}'}, mapping: 'root = if <unwanted> { deleted() }']", "adds drops")
    ],
)
class InsertPart(Settings, frozen=True, kw_only=True):
    """Adds a message to the batch, with the metadata of the first."""

    index: Annotated[int, Doc("Its position. -1 appends it, and -2 puts it before the last.")] = -1
    content: Annotated[str, Doc("Its body. Interpolated, on the first message.")] = ""

    def lower(self, component: Component) -> Steps:
        content, values = on_first(component.interpolation(self.content).data), new_slot("contents")

        def build(batch: Slot) -> tuple[Steps, Expr]:
            inserted = call(self._insert, batch, element(values, 0), origin_of(component))
            return each_value(batch, content, values), inserted

        return on_batch(component, build)

    def _insert(self, batch: Batch, content: bytes | ItemError, origin: Origin) -> list[Batch]:
        first = batch[0]
        if isinstance(content, ItemError):
            return [[failed(first, content, origin), *batch[1:]]]
        at = self.index if self.index >= 0 else max(len(batch) + self.index + 1, 0)
        new = Item(content, first.metadata, first.error, copied(first.lineage, origin.step, 0))
        return [[*batch[:at], new, *batch[at:]]]


def on_first(value: Expr) -> Expr:
    """For `each_value`: the value for the first message, and null for the others."""
    return Cond(Slot(BATCH_INDEX), NULL, value)


@PROCESSORS("bounds_check", Example("min_parts: 2", [], 1), simulated=[Usage("[bounds_check: {max_parts: 1000}]")])
class BoundsCheck(Settings, frozen=True, kw_only=True):
    """Drops a whole batch that is outside any of the bounds."""

    max_parts: Annotated[int, Doc("Most messages.")] = 100
    min_parts: Annotated[int, Doc("Fewest messages.")] = 1
    max_part_size: Annotated[int, Doc("Most bytes in a message.")] = 1 << 30
    min_part_size: Annotated[int, Doc("Fewest bytes in a message.")] = 1

    def lower(self, component: Component) -> Steps:
        return on_batch(component, lambda batch: ((), _choosing(component, call(self._within, batch), batch)))

    def _within(self, batch: Batch) -> Batch:
        sizes_fit = (self.min_part_size <= len(body_bytes(item.body)) <= self.max_part_size for item in batch)
        return batch if self.min_parts <= len(batch) <= self.max_parts and all(sizes_fit) else []


@PROCESSORS(
    "group_by_value",
    Example("value: '${! this.kind }'", [{"kind": "a"}], {"kind": "a"}),
    simulated=[Usage("[group_by_value: {value: '${! this.n % 2 }'}]")],
)
class GroupByValue(Settings, frozen=True, kw_only=True):
    """Makes a batch of the messages with each distinct value, in the order in which the values first appear."""

    value: Annotated[str, Doc("The value. Interpolated.")]

    def lower(self, component: Component) -> Steps:
        value, values, origin = component.text(self.value), new_slot("values"), origin_of(component)
        return on_batch(
            component, lambda batch: (each_value(batch, value, values), call(_by_value, batch, values, origin))
        )


def _by_value(batch: Batch, values: list[Any], origin: Origin) -> list[Batch]:
    groups: dict[str | None, Batch] = {}
    for item, value in zip(batch, values, strict=True):
        if type(value) is not str:
            item, value = failed(item, value, origin), None
        if value in groups:
            groups[value].append(item)
        else:
            groups[value] = [item]
    return list(groups.values())


class GroupByCase(Settings, frozen=True, kw_only=True):
    check: Annotated[str, Doc("A Bloblang test. One that fails counts as false.")]
    processors: Annotated[list[ProcessorField], Doc("Run on the group.")] = []


@PROCESSORS(
    "group_by",
    Example("[{check: this > 0, processors: [{mapping: root = -this}]}]", [-1], 1),
    takes=list[GroupByCase],
    simulated=[Usage("[group_by: [{check: <test>, processors: [<steps>]}]]")],
)
def group_by(groups: list[GroupByCase], component: Component) -> Steps:
    """Makes a batch of the messages that pass each check first, and then one of the rest."""
    lowered = lower_all(groups, lambda position, group: _lower_group(position, group, component))
    chosen, numbers = new_slot("group"), new_slot("groups")
    choose = (
        Set(chosen.name, Const(0)),
        *(
            If(not_(chosen), (If(check, (Set(chosen.name, Const(number)),)),))
            for number, (check, _) in enumerate(lowered, 1)
        ),
    )

    def build(batch: Slot) -> tuple[Steps, Expr]:
        results = [new_slot("results") for _ in lowered]
        blocks = [
            RunBatch(call(_members, batch, numbers, Const(number)), steps, results[number - 1].name)
            for number, (_, steps) in enumerate(lowered, 1)
        ]
        rest = ListOf((call(_members, batch, numbers, Const(0)),))
        return (*each_value(batch, chosen, numbers, choose), *blocks), call(flattened, ListOf((*results, rest)))

    return on_batch(component, build)


def _lower_group(position: int, group: GroupByCase, component: Component) -> tuple[Expr, Steps]:
    check, inner = component.check(group.check)
    return false_on_error(component, check), lower_children(group.processors, inner, f"{position}.processors")


def _members(batch: Batch, numbers: list[int], wanted: int) -> Batch:
    return [item for item, number in zip(batch, numbers, strict=True) if number == wanted]
