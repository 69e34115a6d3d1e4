"""Compiles a plan: runs the passes in order, emits Python source, and compiles that with a map of its lines."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import Span
from fanfold.compiler.entries import emit_entry, emit_routines, emit_value
from fanfold.compiler.passes.hoist import Hoister
from fanfold.compiler.passes.read_leniently import read_leniently
from fanfold.compiler.passes.separate import separate, separate_in_batch
from fanfold.compiler.passes.sequence import sequence
from fanfold.compiler.passes.stream import find_streamed_paths, steps_for_chunks, stream_splits
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.suspension import Suspension
from fanfold.formats.json import KeyOrder
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Deadline, Expr, Fork, Node, Shared, Split, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.catching import LINE_MAP
from fanfold.runtime.ports import Specialiser
from fanfold.runtime.program import Code, Form
from fanfold.runtime.streaming import StreamedPaths


class Compiler:
    """Compiles the parts of one plan, which share its routines and its state."""

    def __init__(self, plan: Plan | None = None, shared: dict[str, Any] | None = None) -> None:
        """`shared` holds the value of each `Shared` node by its key, if another compiler has some already."""
        self._plan, self.shared = plan, {} if shared is None else shared
        self._hoister = Hoister()
        routines = plan.routines if plan else ()
        self.suspension = Suspension(routines)  # The passes ask it which routines wait.
        self.suspension = Suspension(self.optimise(routine) for routine in routines)

    def make_state(self) -> dict[str, Any]:
        """Makes the values of the `Shared` nodes now, so that a journal can restore them before any is used.

        Those of a source are left out. A resume reads the input again, which makes their changes again.
        """
        assert self._plan is not None
        parts = [part for entry in self._plan.entries for part in (*entry.steps, entry.sink, entry.wrap_sink) if part]
        for node in walk([*parts, *self._plan.routines]):
            if isinstance(node, Shared) and node.key not in self.shared:
                self.shared[node.key] = node.make()
        return self.shared

    def optimise(self, node: Node) -> Any:
        if any(isinstance(inner, Fork) and len(inner.branches) > 1 for inner in walk([node])):
            from fanfold.compiler.passes.reenter import note_ends

            node = note_ends(node)
        return self._hoister.hoist(sequence(separate(read_leniently(node)), self.suspension))

    def evaluate(self, value: Expr) -> Any:
        """The value of an expression that needs no item, such as a source, a sink or a `Lambda`."""
        function, _ = self.build(lambda out: emit_value(self.optimise(value), out))
        return function()

    def build(self, emit: Callable[[Emitter], str]) -> tuple[Any, str]:
        """The function that `emit` writes and names, and all of the source."""
        out = Emitter(self.suspension, self.shared)
        if self._plan is not None:
            out.step_at = self._plan.step_at
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SyntaxWarning)  # Such as `1 is None`, where a constant meets a guard.
                name = emit(out)
                emit_routines(out)
                source, spans = out.render()
                code = compile(source, "<fanfold>", "exec")
        except (RecursionError, SyntaxError) as error:
            if isinstance(error, SyntaxError) and "too many" not in error.msg:
                raise
            raise flow_error("nested too deeply to compile", out.span, "split it into several steps") from None
        out.namespace[LINE_MAP] = cache(lambda line: self._describe(spans[line - 1]))
        exec(code, out.namespace)
        return out.namespace[name], source

    def _describe(self, span: Span | None) -> tuple[Span, str | None] | None:
        return (span, self._plan.step_at(span) if self._plan else None) if span else None


class CompiledEntry:
    """One entry of a plan as a `runtime.program.Program`. Each of its functions is compiled when first needed."""

    def __init__(self, compiler: Compiler, entry: Entry) -> None:
        self.compiler, self.entry = compiler, entry
        self.name, self.concurrency = entry.name, entry.concurrency
        self.needs_loop = compiler.suspension.waits(entry.steps) or self._waits_if_streamed()
        self._codes: dict[Form, Code] = {}

    def _waits_if_streamed(self) -> bool:
        """The timeout of a streamed split is a timer on the event loop, even if none of its steps waits."""
        has_time_limit = any(map(_has_time_limit, walk(self.entry.steps)))
        return has_time_limit and self.compiler.suspension.waits(stream_splits(self.steps))

    @cached_property
    def _reached(self) -> list[Node]:
        return self.compiler.suspension.reached([self.entry], lambdas=True)

    @property
    def stateful(self) -> bool:
        """Whether an item's result can depend on the items before it."""
        return any(isinstance(node, Shared) for node in self._reached)

    @cached_property
    def steps(self) -> Steps:
        """The entry's steps after all the passes have rewritten them."""
        return self._optimised(self.entry.steps)

    def _optimised(self, written: Steps) -> Steps:
        steps: Steps = self.compiler.optimise(Entry(self.name, written)).steps
        return steps

    def streamed_paths(self, *, delivers: bool) -> StreamedPaths:
        return find_streamed_paths(self.steps, delivers=delivers)

    def code(self, form: Form) -> Code:
        return self._codes.get(form) or self._codes.setdefault(form, self._compile(form))

    def _compile(self, form: Form) -> Code:
        steps = self._optimised(separate_in_batch(self.entry.steps)) if form.one_batch and self.stateful else self.steps
        steps = stream_splits(steps) if form.lazy else steps

        def emit(out: Emitter) -> str:
            out.keeps_state, out.timed = self.stateful, form.timed or any(map(_has_time_limit, self._reached))
            out.live = self.needs_loop or (out.keeps_state and out.splits(steps))
            return emit_entry(steps, form, out)

        function, source = self.compiler.build(emit)
        return Code(function, self.compiler.suspension.suspends(steps), source, self._specialiser_for(form, steps))

    def _specialiser_for(self, form: Form, steps: Steps) -> Callable[[KeyOrder | None], Specialiser] | None:
        def make(order: KeyOrder | None) -> Specialiser:
            from fanfold.compiler import specialising

            return specialising.Specialiser(self.compiler.build, steps, order)

        is_plain = form == Form(bodies_only=True, lazy=form.lazy) and not (self.needs_loop or self.stateful)
        steps = steps_for_chunks(steps) if form.lazy else steps
        return make if is_plain and steps and not any(map(_has_time_limit, self._reached)) else None


def _has_time_limit(node: Node) -> bool:
    return isinstance(node, Deadline) or (isinstance(node, Split) and node.policy.timeout is not None)
