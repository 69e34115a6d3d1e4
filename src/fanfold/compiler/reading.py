"""Works out which paths of a record a flow reads, and which it splits.

Each slot is followed as the set of paths of the record that its value may be. Selecting a field makes a path
longer; any other use reads all that is under it.
"""

from __future__ import annotations

from typing import Any

from fanfold.base.diagnostics import Diagnostic
from fanfold.base.spans import Span
from fanfold.base.traits import traits_of
from fanfold.plan import nodes
from fanfold.plan.build import distinct, identical
from fanfold.plan.nodes import BODY, Expand, Node, Rebatch, Split, Step, Steps
from fanfold.plan.walk import children, is_batch_step, walk

Path = tuple[str, ...]
Paths = frozenset[Path]
_NOTHING: Paths = frozenset()
_COMPUTED = "\0computed"
"""Starts the path of a value that was computed from the rest of that path, which is therefore read already."""


class PathReader:
    def __init__(self, steps: Steps) -> None:
        self.slots: dict[str, Paths] = {BODY: frozenset({()})}
        self.read: dict[Path, Span | None] = {}
        self.looked_into: set[Path] = set()
        self.measured: set[Path] = set()
        self.split_at: dict[Path, list[Split | Expand]] = {}
        self.split_after_use: list[Path] = []
        self.barrier: Rebatch | None = None
        self.multiple = 1
        self.span: Span | None = None
        self._repeating = False
        self._ever: dict[str, Paths] = {}
        self._follow_entry(steps)

    def obstacle_to(self, array: Path) -> Diagnostic | None:
        name = f"`{'.'.join(array)}`" if array else "the document"
        for path, span in self.read.items():
            if path == array[: len(path)] or array == path[: len(array)]:
                user = "this" if span else "the flow's result"
                return Diagnostic(f"{user} needs all of {name}, so it cannot be streamed", span)
        if len({split.name for split in self.split_at[array]}) > 1:
            return Diagnostic(f"this splits {name} again, so it cannot be streamed", self.split_at[array][-1].span)
        if self.barrier is not None:
            return Diagnostic(
                f"this needs every element of {name} at once, so it cannot be streamed", self.barrier.span
            )
        return None

    def use(self, paths: Paths) -> None:
        for path in sorted(paths):
            if not _is_computed(path):
                self.read.setdefault(path, self.span)

    def _follow_entry(self, steps: Steps) -> None:
        for position, step in enumerate(steps):
            if isinstance(step, Expand):
                self._split(step, step.children)
                self.slots[BODY] = _NOTHING
                self._find_barrier(steps[position + 1 :])
                self._repeat(steps[position + 1 :])
                return
            self._step(step)

    def _find_barrier(self, steps: Steps) -> None:
        for position, step in enumerate(steps):
            if isinstance(step, Rebatch):
                before = steps[:position]
                counted = not any(map(is_batch_step, before)) and not any(type(n) is nodes.Drop for n in walk(before))
                if step.cuts_every and counted:
                    self.multiple = step.cuts_every
                else:
                    self.barrier = step
                return

    def _split(self, node: Split | Expand, elements: Node) -> None:
        self.span = node.span
        paths = self._value(elements)
        if self._repeating:
            self.use(paths)
        else:
            for path in sorted(paths):
                if _is_computed(path):
                    self.split_after_use.append(path[1:])
                else:
                    self.split_at.setdefault(path, []).append(node)

    def _steps(self, steps: tuple[Any, ...]) -> None:
        for step in steps:
            self._step(step)

    def _step(self, node: Step) -> None:
        self.span = getattr(node, "span", None) or self.span
        if is_batch_step(node):
            self.use(self.slots.get(BODY, _NOTHING))
        match node:
            case nodes.Set():
                self._set(node.slot, self._value(node.value))
            case nodes.If():
                self.use(self._value(node.test))
                self._either(node.then, node.otherwise)
            case nodes.Try():
                self._try(node)
            case nodes.Deadline():
                self._steps(node.steps)
            case nodes.Fork():
                self._steps(tuple(step for branch in node.branches for step in branch.steps))
            case Split():
                self._split(node, node.elements)
                outer = dict(self.slots)
                self.slots[node.element] = _NOTHING
                self._repeat((*node.steps, node.result))
                self.slots = outer
            case nodes.Effect(slot=slot):
                self.use(self._value(node.request))
                self._set(slot, _NOTHING)
            case _:
                self._repeat(tuple(children(node)))

    def _set(self, slot: str | None, paths: Paths) -> None:
        if slot is None:
            return
        if self._repeating:  # In a loop, a value may come round to a use that was already passed.
            self.use(paths)
            paths = self.slots.get(slot, _NOTHING)
        self.slots[slot] = paths
        self._ever[slot] = self._ever.get(slot, _NOTHING) | paths

    def _either(self, first: Steps, second: Steps) -> None:
        before = dict(self.slots)
        self._steps(first)
        after, self.slots = self.slots, before
        self._steps(second)
        self.slots = _joined(self.slots, after)

    def _try(self, node: nodes.Try) -> None:
        outer, self._ever = self._ever, dict(self.slots)
        self._steps(node.steps)
        succeeded, self.slots = self.slots, dict(self._ever)
        self._ever = _joined(outer, self._ever)
        self._steps(node.handler)
        self.slots = _joined(self.slots, succeeded)
        self._steps(node.always)

    def _repeat(self, parts: tuple[Node, ...]) -> None:
        outer, self._repeating = self._repeating, True
        for part in parts:
            if isinstance(part, Step):
                self._step(part)
            else:
                self.use(self._value(part))
        self._repeating = outer

    def _value(self, node: Node) -> Paths:
        match node:
            case nodes.Slot():
                return self.slots.get(node.name, _NOTHING)
            case nodes.Cached():
                return self._value(node.value)
            case nodes.Cond():
                self.use(self._value(node.test))
                return self._value(node.then) | self._value(node.otherwise)
            case nodes.Do():
                self._steps(node.steps)
                return self._value(node.result)
            case nodes.Call():
                return self._call(node)
            case nodes.Lambda():
                outer = dict(self.slots)
                self._repeat((node.body,))
                self.slots = outer
            case _:
                return self._computed([self._value(child) for child in children(node)])
        return _NOTHING

    def _call(self, node: nodes.Call) -> Paths:
        arguments, traits = [self._value(argument) for argument in node.arguments], traits_of(node.function)
        self.span = node.span or self.span
        if node.function is identical or node.function is distinct:
            return _NOTHING
        if traits.measures:
            self.measured |= {path for path in arguments.pop(0) if not _is_computed(path)}
        key = node.arguments[1] if traits.selects else None
        result = _NOTHING
        if isinstance(key, nodes.Const) and isinstance(key.value, str):
            self.looked_into |= arguments[0]
            result = frozenset(path if _is_computed(path) else (*path, str(key.value)) for path in arguments.pop(0))
        elif traits.forwards:
            result = arguments.pop(0)
        elif traits.carries:
            result = arguments[0]
        computed = self._computed(arguments)
        return result or computed

    def _computed(self, inputs: list[Paths]) -> Paths:
        for paths in inputs:
            self.use(paths)
        return frozenset(path if _is_computed(path) else (_COMPUTED, *path) for path in next(filter(None, inputs), ()))


def _is_computed(path: Path) -> bool:
    return path[:1] == (_COMPUTED,)


def _joined(first: dict[str, Paths], second: dict[str, Paths]) -> dict[str, Paths]:
    return {slot: first.get(slot, _NOTHING) | second.get(slot, _NOTHING) for slot in first.keys() | second.keys()}
