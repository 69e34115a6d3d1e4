"""Finds plug-ins in the files, modules and functions that the user names, and in installed packages."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.secrets import keep_environment
from fanfold.base.sources import read_source
from fanfold.plugins.declaring import MARKS
from fanfold.plugins.modules import load_module
from fanfold.plugins.plugin import Plugin, PluginMark
from fanfold.plugins.registry import Plugins

_DECORATE = "decorate a function with @fanfold.step, @fanfold.function, @fanfold.input or @fanfold.output"


def gather(given: Iterable[Any]) -> Plugins:
    """Each is a Python file, a module, a function, or a mapping of names to functions."""
    keep_environment()
    return Plugins(plugin for found in read_all(plugins_in, given) for plugin in found)


def plugins_in(given: Any, name: str | None = None) -> list[Plugin]:
    """A function that is not decorated is a step. `name` is for a function, in place of its own."""
    if isinstance(given, str | os.PathLike) and name is None:
        source = read_source(given)
        given = load_module(source.name, source.text, "plug-in file")
    if isinstance(given, Mapping):
        return [plugin for key, function in given.items() for plugin in plugins_in(function, key)]
    if isinstance(given, ModuleType):
        if found := [plugin for key, value in vars(given).items() for plugin in _marked(value, None, key)]:
            return found
        raise flow_error(f"{getattr(given, '__file__', given.__name__)} declares no plug-in", None, _DECORATE)
    if not callable(given):
        raise TypeError(f"a plug-in is a function, a module, a file or a mapping of names to functions, not {given!r}")
    own = getattr(given, "__name__", type(given).__name__)
    return list(_marked(given, name, own)) or [Plugin(name or own, given, PluginMark("step"))]


def _marked(value: Any, name: str | None, own_name: str) -> Iterator[Plugin]:
    marks = getattr(value, "__dict__", {}).get(MARKS, ()) if callable(value) else ()
    return (Plugin(name or mark.name or own_name, value, mark) for mark in marks)
