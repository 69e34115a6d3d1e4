"""Lowers a Python flow to a plan.

A split that a `gather` closes is a `Split`. Any other is an `Expand`, whose children go on to the output and carry
their parent in their metadata. A `batch` outside every gathered split has the records enter in groups, and cuts each
group's items into lists.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import SourceText, Span
from fanfold.connectors.files.encodings import UNWRITABLE
from fanfold.connectors.python_errors import line_span
from fanfold.dialects.python.calls import CallStep
from fanfold.dialects.python.definition import BufferStep, Definition, FlowStep, Place
from fanfold.dialects.python.gathering import Stage, lower_stages
from fanfold.dialects.python.paths import elements_at, listed, parent_of
from fanfold.dialects.python.ports import accept, lower_input, lower_output
from fanfold.dialects.python.steps import BatchStep, DedupeStep, FilterStep, GatherStep, SplitStep
from fanfold.dialects.python.uris import BODIES
from fanfold.functions.arrays import in_runs
from fanfold.plan import nodes
from fanfold.plan.build import NULL, call, element, temporary
from fanfold.plan.flow import Entry, Intake, Plan, StepInfo
from fanfold.plan.nodes import BLOCK, BODY, METADATA, Const, DictOf, Expr, Set, Slot, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item, merge
from fanfold.runtime.ports import BodySink, Sink, Source

_RECORDS_IN_A_GROUP = 4096
_BYTES_IN_A_GROUP = 16 * limits.MIB
_SECONDS_FOR_A_GROUP = 1.0
_GROUPS_AT_ONCE = 2


class _Gathered(Struct):
    split: SplitStep
    inner: list[_Node]
    gather: GatherStep


_Node = FlowStep | _Gathered


class _Parent:
    def __init__(self, value: Expr | None) -> None:
        """It has no value after a batch, whose items may be those of several parents."""
        self.value, self.is_used = value, False


class _Position(Struct):
    name: str
    span: Span
    _parent: _Parent

    @property
    def parent(self) -> Expr:
        if self._parent.value is None:
            hint = "take what is needed from the parent in a `map` before the batch, or `gather` the split"
            raise flow_error("a batch may hold the items of several parents, so it has none", self.span, hint)
        self._parent.is_used = True
        return self._parent.value


def lower_definition(definition: Definition) -> Plan:
    return _Lowering(definition).plan()


class _Lowering:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._ends: dict[Place, int] = {}
        """Where the last step of each line was found."""
        self._input_span = self._find("read", definition.input.place)
        self._spans = {step.name: self._find(step.kind, step.place) for step in definition.steps}

    def _find(self, method: str, place: Place) -> Span:
        if (line := line_span(place.file, place.line)) is None:
            text = "\n" * (place.line - 1) + method
            return SourceText(place.file, text).span(place.line - 1)
        start = line.source.text.find(f"{method}(", self._ends.get(place, line.start), line.end)
        if start < 0:
            return line
        self._ends[place] = start + len(method)
        return line.source.span(start, start + len(method))

    def plan(self) -> Plan:
        definition = self._definition
        tree = _nested(definition.steps)
        output = definition.output
        sink = None if output is None else lower_output(output, self._find("write", output.place))
        intake, grouping, groups_at_once = None, None, None
        if any(isinstance(step, BufferStep) for step in definition.steps):
            steps, intake = self._buffered(tree)
        else:
            grouping, groups_at_once = _grouping(tree)
            steps, _ = self._stream(tree, is_alone=grouping is None)
        source = lower_input(definition.input, self._input_span)
        checking = Const(_checking_values) if _waits(steps) else None
        entry = Entry("main", steps, source, sink, wrap_source=grouping, wrap_sink=checking, concurrency=groups_at_once)
        most_calls = max((step.most_calls for step in definition.steps), default=0)
        outline, caps = tuple(self._outline(tree, None)), _call_caps(definition.steps)
        plan = Plan("python", (entry,), BODIES, accept, outline, items_at_once=most_calls, call_caps=caps)
        if intake is None:
            return plan
        retrying = replace(entry, name=intake.entry.name, source=None)
        return replace(plan, entries=(entry, retrying), intakes={entry.name: intake})

    def _outline(self, tree: Sequence[_Node], parent: str | None) -> Iterator[StepInfo]:
        for node in tree:
            for step in (node.split, node.gather) if isinstance(node, _Gathered) else (node,):
                yield StepInfo(step.name, step.kind, self._spans[step.name], parent)
                if isinstance(node, _Gathered) and step is node.split:
                    yield from self._outline(node.inner, step.name)

    def _at(self, step: FlowStep, parent: _Parent) -> _Position:
        return _Position(step.name, self._spans[step.name], parent)

    # Outside every gathered split.

    def _stream(self, tree: Sequence[_Node], *, is_alone: bool, follows_split: bool = False) -> tuple[Steps, bool]:
        """Gives the steps from here to the output, for a record that `is_alone` or else for the items of a batch.

        Also tells whether they use the parent of the item that comes in.
        """
        parent = _Parent(element(Slot(METADATA), "parent") if follows_split else None)
        cut = next((at for at, node in enumerate(tree) if isinstance(node, SplitStep | BatchStep)), len(tree))
        own, end, rest = [self._lowered(node, parent, 1) for node in tree[:cut]], tree[cut : cut + 1], tree[cut + 1 :]
        is_split = any(isinstance(node, SplitStep) for node in end)
        following, is_parent_used = self._stream(rest, is_alone=False, follows_split=is_split) if end else ((), False)
        match end:
            case [SplitStep() as split]:
                held = Slot(temporary("parent"))
                opening, elements = self._opening(split, parent, held.name, is_used=is_parent_used)
                own.append((*opening, Set(BODY, elements), Set(METADATA, DictOf(((Const("parent"), held),)))))
                span = self._spans[split.name]
                following = (nodes.Expand(split.name, Slot(BODY), None, (), span, divides=_divides(split)), *following)
            case [BatchStep() as batch]:
                following = (self._rebatch(batch), *following)
        if is_alone:
            return (*_joined(own), *following), parent.is_used
        is_split_later = any(isinstance(node, SplitStep) for node in tree[cut:])
        return (*_in_batch(tree[:cut], own, is_split_later, is_last=not end), *following), parent.is_used

    def _buffered(self, tree: Sequence[_Node]) -> tuple[Steps, Intake]:
        """Gives the steps from the buffer on, and those that lead up to it."""
        buffer, *others = (step for step in self._definition.steps if isinstance(step, BufferStep))
        cut = next((at for at, node in enumerate(tree) if node is buffer), None)
        if others:
            raise flow_error("a flow can have only one `window` or `group`", self._spans[others[0].name])
        if cut is None or any(isinstance(node, SplitStep | BatchStep) for node in tree[:cut]):
            problem = f"`{buffer.kind}` takes whole records, so no `batch` or open `split` may come before it"
            raise flow_error(problem, self._spans[buffer.name], "`gather` the split, or split afterwards")
        at, rest = self._at(buffer, _Parent(None)), tree[cut + 1 :]
        cutting = next((node for node in rest if isinstance(node, SplitStep | BatchStep)), None)
        if isinstance(cutting, BatchStep):
            problem = f"each result of `{buffer.kind}` goes on by itself, so a `batch` can follow only a `split` of it"
            raise flow_error(problem, self._spans[cutting.name])
        before, _ = self._stream(tree[:cut], is_alone=True)
        after, _ = self._stream(rest, is_alone=False)
        first = nodes.ErrorBoundary(buffer.unbuffered(before, at), any(isinstance(node, SplitStep) for node in rest))
        return (first, *buffer.lower(at), *after), buffer.intake("read", before, at)

    def _rebatch(self, batch: BatchStep) -> nodes.Rebatch:
        items, span = temporary("items"), self._spans[batch.name]
        lists = call(_as_lists, Slot(items), Const(batch.size), Const(batch.name))
        return nodes.Rebatch(batch.name, items, (), lists, span, cuts_every=batch.size, may_cut_short=True)

    # One item.

    def _lowered(self, node: _Node, parent: _Parent, depth: int) -> Steps:
        return (
            self._gathered(node, parent, depth) if isinstance(node, _Gathered) else node.lower(self._at(node, parent))
        )

    def _opening(self, split: SplitStep, outer: _Parent, slot: str, *, is_used: bool) -> tuple[Steps, Expr]:
        """Gives steps that set the slot to the parent, and the elements, which no longer need the BODY."""
        if not isinstance(split.by, str):
            return (Set(slot, Slot(BODY)),), split.by.applied(Slot(slot), self._at(split, outer), listed)
        elements = Slot(temporary("elements"))
        find = Set(elements.name, elements_at(Slot(BODY), split.by, self._spans[split.name]))
        return (find, Set(slot, parent_of(Slot(BODY), split.by, is_used=is_used))), elements

    def _gathered(self, node: _Gathered, outer: _Parent, depth: int) -> Steps:
        slot = "parent" if depth == 1 else f"parent {depth}"
        parent, gather = _Parent(Slot(slot)), node.gather
        stages = self._stages(node, parent, depth)
        results = Slot(temporary("results"))
        result = gather.function.applied(results, self._at(gather, parent)) if gather.function else results
        opening, elements = self._opening(node.split, outer, slot, is_used=parent.is_used)
        splits, values = lower_stages(stages, elements, gather.on_error, _divides(node.split))
        return (*opening, Set(BODY, NULL), *splits, Set(results.name, values), Set(BODY, result), Set(slot, NULL))

    def _stages(self, node: _Gathered, parent: _Parent, depth: int) -> list[Stage]:
        stages = [Stage(node.split.name, self._spans[node.split.name])]
        has_dedupe = False
        for inner in node.inner:
            first = inner.split if isinstance(inner, _Gathered) else inner
            steps = () if isinstance(inner, BatchStep) else self._lowered(inner, parent, depth + 1)
            is_dedupe = isinstance(inner, DedupeStep)
            if isinstance(inner, BatchStep):
                stages.append(Stage(inner.name, self._spans[inner.name], inner.size))
                has_dedupe = False
            elif (is_dedupe and _waits(stages[-1].steps)) or (has_dedupe and _waits(steps)):
                stages.append(Stage(f"from {first.name}", self._spans[first.name]))
                has_dedupe = False
            stages[-1].steps += steps
            has_dedupe |= is_dedupe
        return stages


def _nested(steps: Sequence[FlowStep]) -> list[_Node]:
    tree: list[_Node] = []
    for step in steps:
        if isinstance(step, GatherStep):
            at, split = [(at, node) for at, node in enumerate(tree) if isinstance(node, SplitStep)][-1]
            tree[at:] = [_Gathered(split, tree[at + 1 :], step)]
        else:
            tree.append(step)
    return tree


def _call_caps(steps: Sequence[FlowStep]) -> tuple[int, ...]:
    """A connector may have a cap for each host, or wait for many items to send at once."""
    calls = [step for step in steps if step.kind == "call"]
    return tuple(step.most_calls for step in calls) if all(isinstance(step, CallStep) for step in calls) else ()


def _checking_values(sink: Sink) -> Sink:
    """A function may give what JSON lacks. If calls were paid for, that item must be one that a retry can mend."""
    if isinstance(sink, BodySink):
        sink.checks_values = True
    return sink


def _divides(split: SplitStep) -> str:
    return split.by if isinstance(split.by, str) else "function"


def _joined(parts: Sequence[Steps]) -> Steps:
    return tuple(step for part in parts for step in part)


def _waits(steps: Steps) -> bool:
    return any(isinstance(node, nodes.Effect) for node in walk(steps))


def _in_batch(tree: Sequence[_Node], parts: list[Steps], is_split_later: bool, *, is_last: bool) -> Steps:
    """Items go on side by side. They pass a `dedupe` before that, while they are still in order."""
    first_call = next((at for at, part in enumerate(parts) if _waits(part)), None)
    in_order = [at + 1 for at, node in enumerate(tree[: first_call or 0]) if isinstance(node, DedupeStep)]
    cut = max(in_order, default=0)
    before, after = _joined(parts[:cut]), _joined(parts[cut:])
    if is_last and first_call is not None and not any(isinstance(node, _Gathered) for node in tree):
        after = (*after, Set(None, call(_show_success, Slot(BLOCK))))
    return (
        *[nodes.ErrorBoundary(before, is_split_later)] * bool(before),
        *[nodes.Each((nodes.ErrorBoundary(after, is_split_later),), None)] * bool(after),
    )


def _show_success(block: BlockResult) -> None:
    block.show_successes(1, unwritten=True)


# Batches of items from several records.


def _as_lists(items: Batch, size: int, step: str) -> list[Batch]:
    return [[merge(run, [item.body for item in run], step) for run in in_runs(items, size)]]


def _grouping(tree: Sequence[_Node]) -> tuple[Expr | None, int | None]:
    """Gives what groups the records of a flow with a `batch`, and how many groups may be at work.

    Where a record is one item, a group is one batch. Otherwise it is large, so that few batches are cut short.
    """
    places = [at for at, node in enumerate(tree) if isinstance(node, BatchStep)]
    if not places:
        return None, None
    batches = [node for node in tree if isinstance(node, BatchStep)]
    count, periods = prod(batch.size for batch in batches), [batch.seconds for batch in batches if batch.seconds]
    is_exact = not any(isinstance(node, SplitStep | FilterStep | DedupeStep) for node in tree[: places[-1]])
    if not is_exact:
        count = batches[0].size * -(-_RECORDS_IN_A_GROUP // batches[0].size)
    return Const(partial(_in_groups, count, min(periods, default=0), is_exact)), None if is_exact else _GROUPS_AT_ONCE


def _in_groups(count: int, seconds: float, is_exact: bool, source: Source) -> Source:
    """A finite input that can be read again is never cut by the clock, or a resume would make other batches."""
    from fanfold.connectors.batcher import BatchPolicy
    from fanfold.connectors.batching import BatchingSource

    period = 0 if source.resumable and not source.endless else seconds or _SECONDS_FOR_A_GROUP * source.endless
    return BatchingSource(
        source, BatchPolicy(count, 0 if is_exact else _BYTES_IN_A_GROUP, period, None, _size_of), True
    )


def _size_of(record: Item) -> int:
    with suppress(*UNWRITABLE):
        return len(BODIES.encode(record.body))
    return 0
