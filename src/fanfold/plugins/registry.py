"""Holds the plug-ins that one flow can name. Every load imports this module, so it imports little itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from fanfold.base.diagnostics import flow_error

if TYPE_CHECKING:
    from fanfold.plugins.plugin import Plugin


class Plugins:
    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.all: dict[tuple[str, str], Plugin] = {}
        """By role and name."""
        for plugin in plugins:
            if self.all.setdefault((plugin.role, plugin.name), plugin).function != plugin.function:
                raise flow_error(f"two plug-in {plugin.role}s are called `{plugin.name}`", None, "give one a `name=`")
        self.functions: dict[str, Callable[..., Any]] = {
            name: plugin.for_expressions() for (role, name), plugin in self.all.items() if role == "function"
        }
        """The table that each language takes."""

    def find(self, role: str, name: str) -> Plugin | None:
        return self.all.get((role, name))
