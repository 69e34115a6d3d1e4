"""Runs a Python file of the user's as a module: a file of plug-ins, or a flow."""

from __future__ import annotations

import linecache
import os
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType
from zlib import adler32, crc32

from fanfold.base.diagnostics import flow_error
from fanfold.base.sources import note_module
from fanfold.connectors.python_errors import described, last_line_in, line_span


class StopLoading(BaseException):
    """The file has defined all that is wanted of it, and the rest must not run."""


def load_module(file: str, text: str, what: str) -> ModuleType:
    """Runs the file once in a process. As a script can, it may import the modules beside it. Raises FlowError."""
    path = os.path.abspath(file)
    try:
        module = _module_of(path, text)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error.msg}" if isinstance(error, SyntaxError) else described(error)
        line = last_line_in(path, error) or getattr(error, "lineno", None) or 1
        raise flow_error(f"the {what} cannot be loaded: {cause}", line_span(path, line)) from error
    note_modules_beside(path)
    return module


def module_name(text: str) -> str:
    """It is the same on every machine, so that a pickle can name the file's classes."""
    data = text.encode(errors="replace")
    return f"fanfold_script_{crc32(data):08x}{adler32(data):08x}"


@cache
def _module_of(path: str, text: str) -> ModuleType:
    module = sys.modules[module_name(text)] = ModuleType(module_name(text))
    root, package = _root_of(path)
    module.__file__, module.__package__ = path, package
    sys.path += [folder for folder in dict.fromkeys([os.path.dirname(path), root]) if folder not in sys.path]
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path  # A worker has only the text.
    with suppress(StopLoading):
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return module


def _root_of(path: str) -> tuple[str, str]:
    """Gives the folder that the file's package is in, and the name of that package. It is empty if there is none."""
    folder, names = os.path.dirname(path), list[str]()
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, name = os.path.split(folder)
        names.insert(0, name)
    return folder, ".".join(names)


def note_modules_beside(path: str) -> None:
    """A resume is refused if one of the user's own modules has changed."""
    folders = {os.path.dirname(path), _root_of(path)[0]}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        tops = tuple(os.path.join(folder, name.partition(".")[0]) for folder in folders)
        if isinstance(file, str) and file.startswith(tops) and file != path and not name.startswith("fanfold."):
            note_module(file)
