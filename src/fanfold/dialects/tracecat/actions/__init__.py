"""The built-in actions."""

from __future__ import annotations

from importlib import import_module

from fanfold.base.declarations import Catalog
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action

_TOPICS = ("control", "transforms", "http", "duplicates", "scripts", "workflows")
"""Imported in turn until a name is found, so those with heavy imports come last."""


def all_actions() -> Catalog:
    for topic in _TOPICS:
        import_module(f"{__name__}.{topic}")
    return ACTIONS


def built_in(name: str) -> type[Action] | None:
    for topic in _TOPICS:
        if name.startswith("core.") and name not in ACTIONS:
            import_module(f"{__name__}.{topic}")
    return ACTIONS.find(name, None).target if name in ACTIONS else None
