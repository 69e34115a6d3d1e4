"""Rewrites a plan for a retry, so that each scope can start at a split that the journal recorded.

`runtime.retry_state` holds the functions that the rewritten steps call.

Steps before that split are skipped and their slots restored. In the split, only unfinished items run. Steps after
it run again. A loop cannot be entered, so a scope whose split is in one runs from its start.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from fanfold.plan import nodes
from fanfold.plan.build import attribute, call, is_temporary, not_, temporary
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    LINEAGE,
    METADATA,
    Cond,
    Const,
    Expr,
    If,
    Node,
    Set,
    Slot,
    Split,
    Step,
    Steps,
)
from fanfold.plan.walk import ancestors, children, is_batch_step, rebuild, slots_read, slots_set, walk
from fanfold.runtime import retry_state
from fanfold.runtime.block import BlockResult

Names = frozenset[str]
_NONE: Names = frozenset()
_CLOSED = (nodes.Loop, nodes.For, nodes.Lambda, nodes.Rebatch, nodes.Each, Split)


def reenter(plan: Plan) -> Plan:
    entries = [replace(entry, steps=_reenter_record(entry.steps)) for entry in plan.entries]
    routines = [replace(routine, steps=_Scope(routine.steps).rewrite(routine.parameters)) for routine in plan.routines]
    return replace(plan, entries=tuple(entries), routines=tuple(routines))


def _reenter_record(steps: Steps) -> Steps:
    """A record is a scope up to its first batch step or error boundary."""
    ends = (at for at, step in enumerate(steps) if is_batch_step(step) or isinstance(step, nodes.ErrorBoundary))
    cut = next(ends, len(steps))
    return _Scope(steps[:cut]).rewrite([BODY, METADATA]) + reenter_boundaries(steps[cut:])


def reenter_boundaries(steps: Steps) -> Steps:
    """Makes each `ErrorBoundary` a scope. One is skipped for an item that picks up in a later one."""

    def rewrite(step: Step, later: Names) -> Step:
        if isinstance(step, nodes.Each):
            return replace(step, steps=tuple(rewrite(inner, later) for inner in step.steps))
        if not isinstance(step, nodes.ErrorBoundary):
            return step
        entered = replace(step, steps=_Scope(step.steps).rewrite([BODY, METADATA]))
        return If(not_(call(retry_state.is_entered_later, Slot(BLOCK), Slot(LINEAGE), Const(later))), (entered,))

    return tuple(rewrite(step, _points(_unguarded(steps[at + 1 :]))) for at, step in enumerate(steps))


def _unguarded(steps: Steps) -> Steps:
    """The steps of each `Each` and `ErrorBoundary` in its place, as one item goes through them."""
    return tuple(
        inner
        for step in steps
        for inner in (_unguarded(step.steps) if isinstance(step, nodes.Each | nodes.ErrorBoundary) else (step,))
    )


def steps_run_again(steps: Steps, resumption: retry_state.Resumption) -> Iterator[Step]:
    """The steps of one scope, other than its recorded splits, that are not skipped."""
    scope = _Scope(_unguarded(steps))
    known = replace(resumption, points={name: at for name, at in resumption.points.items() if name in scope.earlier})
    for step, position in scope.positions:
        if not retry_state.enters(known, _points([step])) and not retry_state.has_run(known, *position):
            yield step


def note_ends(node: Any) -> Any:
    """Where a fork has branches beside a split, a first run notes their slots, so that a retry need not repeat them."""
    node = rebuild(node, note_ends)
    if not isinstance(node, nodes.Fork):
        return node
    beside = [branch for branch, _, _, others in _relations(node) if others]
    slots = [slot for slot in slots_set(beside) if not is_temporary(slot)]
    if not beside:
        return node
    values = nodes.DictOf(tuple((Const(slot), Slot(slot)) for slot in slots))
    note = If(
        attribute(Slot(BLOCK), "failures"),
        (Set(None, call(BlockResult.note_fork_end, Slot(BLOCK), Slot(LINEAGE), values)),),
    )
    return nodes.Fork((*node.branches, nodes.Branch("#end", tuple(branch.name for branch in node.branches), (note,))))


def _points(parts: Iterable[Node]) -> Names:
    return frozenset(node.name for node in walk(parts, _enterable) if isinstance(node, Split | nodes.Invoke))


def _enterable(node: Node) -> Iterable[Node]:
    """A handler is entered only through an error."""
    return node.steps if isinstance(node, nodes.Try) else () if isinstance(node, _CLOSED) else children(node)


def _relations(fork: nodes.Fork) -> Iterator[tuple[nodes.Branch, Names, Names, Names]]:
    """Each branch with the points that are before it, after it and beside it."""
    points = {branch.name: _points(branch.steps) for branch in fork.branches}
    earlier = ancestors(fork.branches)
    splitting = [name for name in points if points[name]]
    for branch in fork.branches:
        before = _NONE.union(*(points[name] for name in splitting if name in earlier[branch.name]))
        after = _NONE.union(*(points[name] for name in splitting if branch.name in earlier[name]))
        yield branch, before, after, _NONE.union(*points.values()) - before - after - points[branch.name]


class _Scope:
    def __init__(self, steps: Steps) -> None:
        self.earlier: dict[str, Names] = {}
        self.positions: list[tuple[Step, tuple[Names, Names, Names]]] = []
        self._slot = temporary("resumption")
        self._steps = self._sequence(steps, _NONE, _NONE, _NONE)

    def rewrite(self, given: Iterable[str]) -> Steps:
        find = call(retry_state.resumption_at, Slot(BLOCK), Slot(LINEAGE), Const(self.earlier))
        restore = self._restore(retry_state.restored, [*given, *slots_set(self._steps)])
        return (Set(self._slot, find), If(Slot(self._slot), restore), *self._steps)

    def _restore(self, restored: Any, slots: Iterable[str]) -> Steps:
        named = [slot for slot in dict.fromkeys(slots) if not is_temporary(slot)]
        return tuple(Set(slot, call(restored, Slot(self._slot), Const(slot), Slot(slot))) for slot in named)

    def _enters(self, names: Names) -> Expr:
        return call(retry_state.enters, Slot(self._slot), Const(names))

    def _sequence(self, steps: Steps, before: Names, after: Names, beside: Names) -> Steps:
        points, result = [_points([step]) for step in steps], []
        for position, step in enumerate(steps):
            reached, later = before.union(*points[:position]), after.union(*points[position + 1 :])
            result.append(self._step(step, reached, later, beside))
        return tuple(result)

    def _step(self, step: Step, before: Names, after: Names, beside: Names) -> Step:
        own = _points([step])
        if own and isinstance(step, nodes.Fork):
            branches = [
                replace(branch, steps=self._sequence(branch.steps, before | earlier, after | later, beside | others))
                for branch, earlier, later, others in _relations(step)
            ]
            return nodes.Fork(tuple(branches))
        position = (before | own, after, beside)
        if not own or not isinstance(step, If | nodes.Try | nodes.Deadline):
            self.positions.append((step, position))
            self.earlier.update(dict.fromkeys(own, before - own))
        skipped = call(retry_state.has_run, Slot(self._slot), *map(Const, position))
        return If(not_(skipped), (self._enter(step, before, after, beside) if own else step,), self._instead(step))

    def _instead(self, step: Step) -> Steps:
        """Temporaries are not recorded, so a step that only works some out is still run."""
        slots = slots_set([step])
        acts = any(
            isinstance(node, nodes.Effect | nodes.Wait | nodes.Invoke | nodes.Drop | Split) for node in walk([step])
        )
        if slots and all(map(is_temporary, slots)) and not acts and BLOCK not in slots_read([step]):
            return (nodes.Try((step,), None, ()),)
        return self._restore(retry_state.restored_from_end, slots)

    def _enter(self, step: Step, *around: Names) -> Step:
        match step:
            case If():
                test = Cond(self._enters(_points(step.otherwise)), Const(False), step.test)
                test = Cond(self._enters(_points(step.then)), Const(True), test)
                return If(test, self._sequence(step.then, *around), self._sequence(step.otherwise, *around))
            case nodes.Try() | nodes.Deadline():
                return replace(step, steps=self._sequence(step.steps, *around))
            case Split():
                return self._split(step)
        return step

    def _split(self, split: Split) -> Split:
        recorded = call(retry_state.recorded_chunks, Slot(self._slot), Const(split.name))
        return replace(
            split,
            elements=Cond(self._enters(frozenset({split.name})), recorded, split.elements),
            steps=_Scope(split.steps).rewrite([split.element]),
            policy=replace(split.policy, interval=None),
            streams=True,
        )
