"""The `FN.*` functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fanfold.base.diagnostics import unknown
from fanfold.base.spans import Span
from fanfold.languages.tracecat.library.calling import FUNCTIONS, BuiltinFunction, built_in, users_own


def find_function(name: str, users: Mapping[str, Callable[..., Any]], span: Span) -> BuiltinFunction:
    if name in users:
        return users_own(name, users[name])
    if name in FUNCTIONS:
        return built_in(name)
    known = [*users, *(spelling for entry in FUNCTIONS for spelling in (entry.name, *entry.aliases))]
    raise unknown("function", name, known, span)
