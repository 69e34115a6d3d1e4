"""Whether a flow can be distributed, and at which of its splits one record's work can be spread."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import Struct

from fanfold.base.errors import UsageError
from fanfold.compiler.passes.stream import stream_splits
from fanfold.compiler.suspension import Suspension
from fanfold.dialects.tracecat.tables.calls import TableEffect
from fanfold.jobs.preparing import PreparedJob
from fanfold.plan import nodes
from fanfold.plan.build import is_temporary
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import BODY, ERROR, METADATA, Each, Expand, Node, Rebatch, Slot, Split, Steps
from fanfold.plan.walk import is_batch_step, slots_read, slots_set, walk
from fanfold.runtime.groups import join_group


class DistributedSplit(Struct, frozen=True):
    """A split that a record reaches at most once."""

    node: Split | Expand
    slots: tuple[str, ...]
    """The record's named slots there, and the temporaries that the items read."""
    read: frozenset[str]
    """Those that the items read."""
    waits: bool
    width: int | None
    """How many items the flow lets be at work at once, if it says."""
    steps: Steps = ()
    """What each child of an `Expand` goes through,"""
    tail: Steps = ()
    """and then all of them together."""
    multiple: int = 1
    """Its children are cut into batches of this size, which no piece may divide."""


def entry_of(plan: Plan, name: str) -> Entry:
    return next(entry for entry in plan.entries if entry.name == name)


def check_distributable(prepared: PreparedJob) -> None:
    if len(prepared.pipelines) > 1:
        raise _refusal("it has several triggers", "choose one with --workflow")
    (pipeline,) = prepared.pipelines
    if pipeline.source.endless or pipeline.source.wants_results:
        raise _refusal("its input never ends", "give it a file with --input, or run several copies without --temporal")
    if prepared.plan.intakes:
        raise _refusal("its buffer gathers messages in groups, which live in one process")
    steps = entry_of(prepared.plan, pipeline.program.name).steps
    for node in Suspension(prepared.plan.routines).reached(steps, lambdas=True):
        if isinstance(node, nodes.Shared):
            state = node.key if node.key.startswith("cache") else "a counter, a cache or a seeded generator"
            raise _refusal(f"its items share state ({state}), which lives in one process")
        if isinstance(node, nodes.Effect) and node.perform is join_group:
            raise _refusal(f"the step `{node.name}` aggregates exchanges in groups, which live in one process")
        if isinstance(node, nodes.Effect) and isinstance(node.perform, TableEffect):
            raise _refusal(f"the step `{node.name}` uses a table, which lives on one machine")


def _refusal(reason: str, hint: str = "run it without --temporal") -> UsageError:
    return UsageError(f"this flow cannot be distributed: {reason}; {hint}")


def find_spreads(steps: Steps, suspension: Suspension) -> list[DistributedSplit]:
    cut = next((at for at, step in enumerate(steps) if is_batch_step(step)), len(steps))
    if cut < len(steps) and isinstance(expand := steps[cut], Expand):
        return [_spread_of_expand(expand, steps[: cut + 1], steps[cut + 1 :], suspension)]
    splits = [node for node in walk(steps[:cut], _reached_once) if isinstance(node, Split) and not _is_timed(node)]
    return [_spread_of_split(split, steps[:cut], suspension) for split in splits]


def notes_on(steps: Steps, spreads: list[DistributedSplit], suspension: Suspension) -> Iterator[str]:
    """What a user who gave one large record would not expect."""
    splits = [node for node in suspension.reached(steps) if isinstance(node, Split | Expand)]
    if splits and not spreads:
        timed = isinstance(splits[0], Split) and _is_timed(splits[0])
        reason = "has a timeout or an interval" if timed else "is inside another step"
        yield f"the split `{splits[0].name}` {reason}, so all items of a record run on one worker"
    for name in dict.fromkeys(spread.node.name for spread in spreads if spread.width == 1):
        yield f"the flow runs the items of `{name}` one at a time, so only one chunk of them is at work at once"


def _is_timed(split: Split) -> bool:
    return split.policy.timeout is not None or bool(split.policy.interval)


def _reached_once(node: Node) -> Iterable[Node]:
    match node:
        case nodes.If():
            return (*node.then, *node.otherwise)
        case nodes.Try() | nodes.Branch():
            return node.steps
        case nodes.Fork():
            return node.branches
    return ()


def _slots(before: Steps, read: set[str]) -> tuple[str, ...]:
    slots = dict.fromkeys([BODY, METADATA, ERROR, *slots_set(before)])
    return tuple(slot for slot in slots if slot in read or not is_temporary(slot))


def _spread_of_split(split: Split, scope: Steps, suspension: Suspension) -> DistributedSplit:
    inside = (*split.steps, split.result)
    read, waits = slots_read(inside) - {split.element, split.index}, suspension.waits(inside)
    return DistributedSplit(
        split, _slots(scope, read), frozenset(read), waits, split.policy.concurrency if waits else None
    )


def _spread_of_expand(expand: Expand, before: Steps, after: Steps, suspension: Suspension) -> DistributedSplit:
    streamed = stream_splits((Expand(expand.name, Slot(BODY), None, ()), *after))[0]
    multiple = streamed.streams if isinstance(streamed, Expand) else 0
    cut = len(after) if multiple else next(at for at, step in enumerate(after) if isinstance(step, Rebatch))
    slots = tuple(slot for slot in _slots(before, slots_read(after[:cut])) if slot not in (BODY, ERROR))
    widths = [step.concurrency if isinstance(step, Each) else 1 for step in after[:cut] if suspension.waits([step])]
    width = min(filter(None, widths), default=None)
    return DistributedSplit(
        expand, slots, frozenset(slots), bool(widths), width, after[:cut], after[cut:], multiple or 1
    )
