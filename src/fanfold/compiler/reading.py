"""Works out which paths of a record a flow reads, and which it splits.

Each slot is followed as the set of paths of the record that its value may be. Selecting a field makes a path
longer; any other use reads all that is under it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from fanfold.base.diagnostics import Diagnostic
from fanfold.base.spans import Span
from fanfold.base.traits import traits_of
from fanfold.formats.json import FieldPath
from fanfold.plan import nodes
from fanfold.plan.build import distinct, identical
from fanfold.plan.nodes import BODY, Expand, Node, Rebatch, Split, Step, Steps
from fanfold.plan.walk import children, is_batch_step, walk

FieldPaths = frozenset[FieldPath]
_NOTHING: FieldPaths = frozenset()
_COMPUTED = "\0computed"
"""Starts the path of a value that was computed from the rest of that path, which is therefore read already."""
_ENTRIES = "\0entries"
"""Ends the path of an array that lists the entries of the object at the rest of that path."""
_MOST_PATHS = 32
"""A slot that may be more paths than this reads them all. Each choice in a chain can double their number."""


class PathReader:
    """Walks a plan's steps, and tracks which paths of the record each slot may hold."""

    def __init__(self, steps: Steps) -> None:
        self.slots: dict[str, FieldPaths] = {BODY: frozenset({()})}
        self.read: dict[FieldPath, Span | None] = {}
        self.looked_into: set[FieldPath] = set()
        self.measured: set[FieldPath] = set()
        self.reads_rest = False
        """The flow uses all of the record that lies beside the array that it splits."""
        self.selected: set[FieldPath] = set()
        self.optional: set[FieldPath] = set()
        """Paths that some condition or fallback deals with."""
        self._in_choice = False
        self._looks = 0
        """How often a slot that holds a part of the record was looked at."""
        self.split_at: dict[FieldPath, list[Split | Expand]] = {}
        self.split_by_key: set[FieldPath] = set()
        self._split_by_index: set[FieldPath] = set()
        self.split_after_use: list[FieldPath] = []
        self.barrier: Rebatch | None = None
        self.multiple = 1
        self.span: Span | None = None
        self._repeating = False
        self._tries: list[dict[str, FieldPaths]] = []
        """For each `Try` that is open, all that its steps have set each slot to."""
        self._replaced: dict[str, FieldPaths] = {}
        """What each slot held before the innermost `_aside` first set it."""
        self._follow_entry(steps)

    def obstacle_to(self, array: FieldPath) -> Diagnostic | None:
        name = f"`{'.'.join(array)}`" if array else "the document"
        for path, span in self.read.items():
            if path == array[: len(path)] or array == path[: len(array)]:
                user = "this" if span else "the flow's result"
                return Diagnostic(f"{user} needs all of {name}, so it cannot be streamed", span)
        if len({split.name for split in self.split_at[array]}) > 1 or (
            array in self.split_by_key and array in self._split_by_index
        ):
            return Diagnostic(f"this splits {name} again, so it cannot be streamed", self.split_at[array][-1].span)
        if self.barrier is not None:
            return Diagnostic(
                f"this needs every element of {name} at once, so it cannot be streamed", self.barrier.span
            )
        return None

    def use(self, paths: FieldPaths) -> None:
        for path in sorted(paths):
            if not _is_computed(path):
                self.read.setdefault(_in_record(path), self.span)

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
                if step.cuts_every and (counted or step.may_cut_short):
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
                    self.split_after_use.append(_in_record(path[1:]))
                else:
                    self.split_at.setdefault(_in_record(path), []).append(node)
                    (self.split_by_key if _is_entries(path) else self._split_by_index).add(_in_record(path))

    def _steps(self, steps: tuple[Any, ...]) -> None:
        for step in steps:
            self._step(step)

    def _step(self, node: Step) -> None:
        self.span = getattr(node, "span", None) or self.span
        if is_batch_step(node):
            self.use(self._held(BODY))
        match node:
            case nodes.Set():
                self._set(node.slot, self._value(node.value))
            case nodes.If():
                with self._testing(node.test):
                    self._either(node.then, node.otherwise)
            case nodes.Try():
                self._try(node)
            case nodes.Deadline() | nodes.ErrorBoundary():
                self._steps(node.steps)
            case nodes.Fork():
                self._steps(tuple(step for branch in node.branches for step in branch.steps))
            case Split():
                self._split(node, node.elements)
                with self._aside():
                    self._store(node.element, _NOTHING)
                    self._repeat((*node.steps, node.result))
            case nodes.Effect(slot=slot):
                self.use(self._value(node.request))
                self._set(slot, _NOTHING)
            case _:
                self._repeat(tuple(children(node)))

    def _set(self, slot: str | None, paths: FieldPaths) -> None:
        if slot is None:
            return
        if self._repeating:  # In a loop, a value may come round to a use that was already passed.
            self.use(paths)
            return
        self._store(slot, paths)
        self._note_set(slot, paths)

    def _note_set(self, slot: str, paths: FieldPaths) -> None:
        if self._tries:
            self._tries[-1][slot] = self._union(self._tries[-1].get(slot, _NOTHING), paths)

    def _held(self, slot: str) -> FieldPaths:
        return self.slots.get(slot, _NOTHING)

    def _store(self, slot: str, paths: FieldPaths) -> None:
        self._replaced.setdefault(slot, self._held(slot))
        self.slots[slot] = paths

    @contextmanager
    def _aside(self) -> Iterator[dict[str, FieldPaths]]:
        """Undoes what is set inside it. The dict then holds those slots as they were at the end."""
        outer, self._replaced = self._replaced, {}
        changed: dict[str, FieldPaths] = {}
        yield changed
        changed.update((slot, self.slots[slot]) for slot in self._replaced)
        self.slots.update(self._replaced)
        self._replaced = outer

    @contextmanager
    def _choice(self) -> Iterator[None]:
        outer, self._in_choice = self._in_choice, True
        yield
        self._in_choice = outer

    @contextmanager
    def _testing(self, test: Node) -> Iterator[None]:
        """What follows a test is a choice only if the test looks at the record, and not at an error, say."""
        looks = self._looks
        with self._choice():
            self.use(self._value(test))
        with self._choice() if self._looks > looks else nullcontext():
            yield

    def _join(self, first: dict[str, FieldPaths], second: dict[str, FieldPaths]) -> None:
        """Goes on after one of two alternatives, each given by the slots that it changed."""
        for slot in first | second:
            before = self._held(slot)
            self._store(slot, self._union(first.get(slot, before), second.get(slot, before)))

    def _union(self, first: FieldPaths, second: FieldPaths) -> FieldPaths:
        paths = first | second
        return paths if len(paths) <= _MOST_PATHS else frozenset({min(self._computed([paths]))})

    def _either(self, first: Steps, second: Steps) -> None:
        with self._aside() as after_first:
            self._steps(first)
        with self._aside() as after_second:
            self._steps(second)
        self._join(after_first, after_second)

    def _try(self, node: nodes.Try) -> None:
        self._tries.append({})
        with self._aside() as succeeded:
            self._steps(node.steps)
        ever = self._tries.pop()
        for slot, paths in ever.items():
            self._note_set(slot, paths)
        with self._aside() as handled:
            self._join(ever, {})  # The failure may have come at any point.
            self._steps(node.handler)
        self._join(succeeded, succeeded if node.raises_again and not node.always else handled)
        self._steps(node.always)

    def _repeat(self, parts: tuple[Node, ...]) -> None:
        outer, self._repeating = self._repeating, True
        for part in parts:
            if isinstance(part, Step):
                self._step(part)
            else:
                self.use(self._value(part))
        self._repeating = outer

    def _value(self, node: Node) -> FieldPaths:
        match node:
            case nodes.Slot():
                self._looks += not all(map(_is_computed, self._held(node.name)))
                return self._held(node.name)
            case nodes.Cached():
                return self._value(node.value)
            case nodes.Cond():
                with self._testing(node.test):
                    return self._union(self._value(node.then), self._value(node.otherwise))
            case nodes.Do():
                with self._choice():  # Each language's fallback is steps inside an expression.
                    self._steps(node.steps)
                return self._value(node.result)
            case nodes.Call():
                return self._call(node)
            case nodes.Lambda():
                with self._aside():
                    self._repeat((node.body,))
            case _:
                return self._computed([self._value(child) for child in children(node)])
        return _NOTHING

    def _call(self, node: nodes.Call) -> FieldPaths:
        arguments, traits = [self._value(argument) for argument in node.arguments], traits_of(node.function)
        self.span = node.span or self.span
        if node.function is identical or node.function is distinct:
            return _NOTHING
        if traits.omits and arguments[0] == {()}:
            self.reads_rest |= isinstance(is_used := node.arguments[2], nodes.Const) and is_used.value
            return _NOTHING
        if traits.falls_back:
            self.optional |= arguments[0]
        if traits.measures:
            self.measured |= {_in_record(path) for path in arguments.pop(0) if not _is_computed(path)}
        key = node.arguments[1] if traits.selects else None
        result = _NOTHING
        if traits.forwards:
            result = arguments.pop(0)
        elif arguments and any(map(_is_entries, arguments[0])):
            pass  # The elements of such an array are on no path.
        elif isinstance(key, nodes.Const) and isinstance(key.value, str):
            self.looked_into |= arguments[0]
            result = frozenset(path if _is_computed(path) else (*path, str(key.value)) for path in arguments.pop(0))
            (self.optional if self._in_choice else self.selected).update(result)
        elif traits.lists_entries:
            result = frozenset(path if _is_computed(path) else (*path, _ENTRIES) for path in arguments.pop(0))
        elif traits.carries:
            result = arguments[0]
        computed = self._computed(arguments)
        return result or computed

    def _computed(self, inputs: list[FieldPaths]) -> FieldPaths:
        for paths in inputs:
            self.use(paths)
        return frozenset(path if _is_computed(path) else (_COMPUTED, *path) for path in next(filter(None, inputs), ()))


def _is_entries(path: FieldPath) -> bool:
    return path[-1:] == (_ENTRIES,)


def _in_record(path: FieldPath) -> FieldPath:
    return path[:-1] if _is_entries(path) else path


def _is_computed(path: FieldPath) -> bool:
    return path[:1] == (_COMPUTED,)
