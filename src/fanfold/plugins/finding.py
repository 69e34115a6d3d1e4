"""Finds plug-ins in the files, modules and functions that the user names, and in installed packages."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.secrets import keep_environment
from fanfold.base.sources import note_file, read_source
from fanfold.base.spans import SourceText, Span
from fanfold.connectors.python_calls import described, last_line_in
from fanfold.plugins.declaring import MARKS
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
        given = _run_file(read_source(given))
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


def _run_file(source: SourceText) -> ModuleType:
    try:
        module, imported = _module_of(os.path.abspath(source.name), source.text)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error.msg}" if isinstance(error, SyntaxError) else described(error)
        raise flow_error(f"the plug-in file cannot be loaded: {cause}", _line_of(error, source)) from error
    for path in imported:
        note_file(path)
    return module


@cache
def _module_of(path: str, text: str) -> tuple[ModuleType, list[str]]:
    """Runs the file once in a process. As a script can, it may import modules beside it, whose paths are given too."""
    module = ModuleType(f"fanfold_plugin_{_module_of.cache_info().misses}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    if os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    before = set(sys.modules)
    exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    imported = {name: getattr(sys.modules[name], "__file__", None) or "" for name in sys.modules.keys() - before}
    beside = os.path.dirname(path) + os.sep
    return module, [file for name, file in imported.items() if file.startswith(beside + name.partition(".")[0])]


def _line_of(error: BaseException, source: SourceText) -> Span:
    path, lines = os.path.abspath(source.name), source.text.split("\n")
    number = min(last_line_in(path, error) or getattr(error, "lineno", None) or 1, len(lines))
    end = sum(len(line) + 1 for line in lines[:number]) - 1
    return source.span(end - len(lines[number - 1].lstrip()), end)
