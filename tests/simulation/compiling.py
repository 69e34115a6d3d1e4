"""Loads and compiles each flow once for all its processes, since that would otherwise take most of the time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from msgspec.structs import replace

from fanfold.compiler import program
from fanfold.compiler.program import CompiledEntry
from fanfold.jobs.request import Request


@contextmanager
def compiled_once() -> Iterator[None]:
    """Each process still gets state of its own, which the code is bound to afresh."""
    load, compile_entry, find_paths = Request.plan, CompiledEntry._compile, CompiledEntry.streamed_paths
    plans, codes, paths, compile_source = {}, {}, {}, cache(compile)

    def plan(request, source, environment, **options):
        key = (source.text, request.replaces_input, request.output, *options.items())
        return plans.get(key) or plans.setdefault(key, load(request, source, environment, **options))

    def code(entry, form):
        key, state = (id(entry.entry.steps), form), entry.compiler.shared
        if key not in codes:
            codes[key] = compile_entry(entry, form), dict(state), entry
            return codes[key][0]
        first, first_state, _ = codes[key]
        renewed = {id(value): state[name] for name, value in first_state.items()}
        namespace = {name: renewed.get(id(value), value) for name, value in first.function.__globals__.items()}
        exec(compile_source(first.source, "<fanfold>", "exec"), namespace)
        return replace(first, function=namespace[first.function.__name__])

    def streamed_paths(entry, *, delivers):
        if (key := (id(entry.entry.steps), delivers)) not in paths:
            paths[key] = find_paths(entry, delivers=delivers), entry
        return paths[key][0]

    with (
        patch.object(Request, "plan", plan),
        patch.multiple(CompiledEntry, _compile=code, streamed_paths=streamed_paths),
        patch.object(program, "compile", compile_source, create=True),
    ):
        yield
