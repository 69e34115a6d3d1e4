"""Loads and compiles each flow once for all its processes, since that would otherwise take most of the time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from msgspec.structs import replace

from fanfold.compiler import program
from fanfold.compiler.program import CompiledEntry, Compiler, emit_value
from fanfold.jobs import inputs
from fanfold.jobs.request import Request
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Shared
from fanfold.plan.walk import walk


@contextmanager
def compiled_once() -> Iterator[None]:
    """Each process still gets state of its own, which the code is bound to afresh."""
    load, compile_entry, find_paths = Request.plan, CompiledEntry._compile, CompiledEntry.streamed_paths
    plans, codes, paths, walks, compile_source = {}, {}, {}, {}, cache(compile)

    def plan(request, source, environment, **options):
        key = (source.text, request.replaces_input, request.output, *options.items())
        if (loaded := plans.get(key)) is None:
            loaded = load(request, source, environment, **options)
            plans[key] = None if _holds_state(loaded) else loaded
        return loaded

    def bound(function, source, old_state, state):
        renewed = {id(value): state[name] for name, value in old_state.items()}
        namespace = {name: renewed.get(id(value), value) for name, value in function.__globals__.items()}
        exec(compile_source(source, "<fanfold>", "exec"), namespace)
        return namespace[function.__name__]

    def code(entry, form):
        key, state = (id(entry.entry.steps), form), entry.compiler.shared
        if key not in codes:
            codes[key] = compile_entry(entry, form), dict(state), entry
        first, old_state, _ = codes[key]
        return replace(first, function=bound(first.function, first.source, old_state, state))

    def evaluate(compiler, value):
        # A source's state is made while it is compiled, so one that has any is compiled each time.
        if id(value) not in codes or not codes[id(value)][2].keys() <= compiler.shared.keys():
            function, source = compiler.build(lambda out: emit_value(compiler.optimise(value), out))
            codes[id(value)] = function, source, dict(compiler.shared), value
        return bound(*codes[id(value)][:3], compiler.shared)()

    def walk_once(nodes):
        """The same parts of a plan are searched at every start."""
        for node in nodes:
            if id(node) not in walks:
                walks[id(node)] = list(walk([node]))
            yield from walks[id(node)]

    def streamed_paths(entry, *, delivers):
        if (key := (id(entry.entry.steps), delivers)) not in paths:
            paths[key] = find_paths(entry, delivers=delivers), entry
        return paths[key][0]

    with (
        patch.object(Request, "plan", plan),
        patch.object(Compiler, "evaluate", evaluate),
        patch.object(program, "walk", walk_once),
        patch.object(inputs, "walk", walk_once),
        patch.multiple(CompiledEntry, _compile=code, streamed_paths=streamed_paths),
        patch.object(program, "compile", compile_source, create=True),
    ):
        yield


def _holds_state(plan: Plan) -> bool:
    """A cache outside the process is an object of the plan, which a killed process must not pass on."""
    shared = (node for node in walk([*plan.entries, *plan.routines]) if isinstance(node, Shared))
    return any(node.make() is node.make() for node in shared)
