"""The `FN.*` functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import unknown
from fanfold.base.spans import Span
from fanfold.languages.tracecat.library.calling import FUNCTIONS, Function, built_in, users_own

_TOPICS = ("logic", "collections", "text", "encodings", "tables", "times", "indicators")
"""Imported in turn until a name is found, so those with heavy imports come last."""


def all_functions() -> Catalog:
    for topic in _TOPICS:
        import_module(f"{__name__}.{topic}")
    return FUNCTIONS


def find_function(name: str, users: Mapping[str, Callable[..., Any]], span: Span) -> Function:
    if name in users:
        return users_own(name, users[name])
    for topic in _TOPICS:
        import_module(f"{__name__}.{topic}")
        if name in FUNCTIONS:
            return built_in(name)
    known = [*users, *(spelling for entry in FUNCTIONS for spelling in (entry.name, *entry.aliases))]
    raise unknown("function", name, known, span)
