"""Finds the steps of a flow that only compute, which can therefore run in another process or be run again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.traits import traits_of
from fanfold.compiler.suspension import Suspension
from fanfold.plan import nodes
from fanfold.plan.build import is_temporary
from fanfold.plan.nodes import Call, Node, Put, Set, Slot, Step, Steps
from fanfold.plan.walk import ancestors, has_split, slots_read, slots_set, walk

_COMPUTING = (
    *(nodes.Const, nodes.Apply, nodes.ListOf, nodes.TupleOf, nodes.DictOf, nodes.Cond, nodes.Do, nodes.Cached),
    *(nodes.If, nodes.Loop, nodes.For, nodes.Raise),
)
_OF_THE_RUN = frozenset({nodes.ERROR, nodes.LINEAGE, nodes.BLOCK, nodes.DESCENDANTS, nodes.BATCH_MARKS})


class Computation(Struct, frozen=True):
    """Neighbouring steps whose only effect is to set some slots from others."""

    steps: Steps
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Computations:
    """Replaces the computations of an entry, where an item can wait for one without any other change.

    Items must reach the flow's first call in input order. So before it, only what every record passes once counts.
    """

    def __init__(
        self, steps: Steps, suspension: Suspension, change: Callable[[Computation], Steps], *, streams: bool = False
    ) -> None:
        """If the record `streams`, the steps before its split are left as they are."""
        self._suspension, self._change, self._streams = suspension, change, streams
        self._filled = set(filter(None, map(_changed_in_place, walk(steps))))
        self._reads, self._writes = _reads(steps), _writes(steps)
        self._has_waited = self._has_split = False
        self.steps = self._in(steps)

    def _in(self, steps: Steps) -> Steps:
        result: list[Step] = []
        neighbours: list[Step] = []
        made: set[str] = set()
        for step in steps:
            made.update(_writes([step]))
            # A container that is filled in place must stay the same object, so only its maker may see it.
            if all(map(_computes, walk([step]))) and (slots_read([step]) & self._filled) <= made:
                neighbours.append(step)
            else:
                result += [*self._changed(tuple(neighbours)), self._inside(step)]
                neighbours, made = [], set()
        return (*result, *self._changed(tuple(neighbours)))

    def _changed(self, steps: Steps) -> Steps:
        may_wait = self._has_waited if self._has_split else not self._streams
        if not may_wait or not any(isinstance(node, Call) for node in walk(steps)):
            return steps
        computation = self._computation(steps)
        return self._change(computation) if self._filled.isdisjoint(computation.inputs) else steps

    def _inside(self, step: Step) -> Step:
        waits = self._suspension.waits([step])
        self._has_split |= has_split([step])
        match step:
            case nodes.Try() | nodes.ErrorBoundary() | nodes.Rebatch() | nodes.RunBatch():
                step = replace(step, steps=self._in(step.steps))
            case nodes.If() if self._has_waited:
                step = replace(step, then=self._in(step.then), otherwise=self._in(step.otherwise))
            case nodes.Each() if waits or step.concurrency == 1:
                step = replace(step, steps=self._in(step.steps))
            case nodes.Split(policy=policy) if (waits or policy.concurrency == 1) and policy.timeout is None:
                step = replace(step, steps=self._in(step.steps))
            case nodes.Fork(branches=branches) if _is_chain(branches):
                step = nodes.Fork(tuple(replace(branch, steps=self._in(branch.steps)) for branch in branches))
        self._has_waited |= waits
        return step

    def _computation(self, steps: Steps) -> Computation:
        reads, writes = _reads(steps), _writes(steps)
        outputs = tuple(slot for slot in slots_set(steps) if not is_temporary(slot) or self._reads[slot] > reads[slot])
        own = {slot for slot in writes if is_temporary(slot) and self._writes[slot] == writes[slot]}
        read: set[str] = set()
        for step in steps:
            read |= slots_read([step])
            if isinstance(step, Set) and step.slot is not None and step.slot not in read:
                own.add(step.slot)
        return Computation(steps, tuple(sorted({*reads, *outputs} - own)), outputs)


def _computes(node: Node) -> bool:
    match node:
        case Call():
            traits = traits_of(node.function)
            return (traits.pure or traits.repeatable) and not (traits.foreign or traits.random or traits.awaits)
        case Slot(name=slot) | Set(slot=slot) | Put(slot=slot):
            return slot not in _OF_THE_RUN
        case nodes.Try():
            return not (node.boundary or node.handles) and node.caught not in _OF_THE_RUN
        case nodes.Lambda():
            return not node.suspends
    return isinstance(node, _COMPUTING)


def _changed_in_place(node: Node) -> str | None:
    match node:
        case Put(slot=slot) | Set(slot=None, value=Call(arguments=(Slot(name=slot), *_))):
            return slot if isinstance(node, Put) or is_temporary(slot) else None
    return None


def _is_chain(branches: tuple[nodes.Branch, ...]) -> bool:
    earlier = ancestors(branches)
    return all(first.name in earlier[second.name] for first, second in pairwise(branches))


def _reads(steps: Iterable[Node]) -> Counter[str]:
    return Counter(
        node.name if isinstance(node, Slot) else node.slot for node in walk(steps) if isinstance(node, Slot | Put)
    )


def _writes(steps: Iterable[Node]) -> Counter[str]:
    written: Counter[str] = Counter()
    for node in walk(steps):
        match node:
            case (
                Set(slot=str(slot)) | nodes.For(slot=slot) | nodes.Effect(slot=str(slot)) | nodes.Try(caught=str(slot))
            ):
                written[slot] += 1
            case nodes.Expand(caught=str(slot)) | nodes.RunBatch(into=str(slot)) | nodes.Rebatch(batch=slot):
                written[slot] += 1
            case nodes.Split():
                written.update([node.element, node.into])
            case nodes.Lambda():
                written.update(node.parameters)
    return written
