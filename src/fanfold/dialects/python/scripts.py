"""Finds the flow that `FILE.py:NAME` stands for: one that this process has run, or else one that the file defines."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

from msgspec import Struct

from fanfold.base.diagnostics import flow_error, suggestion
from fanfold.base.secrets import keep_environment
from fanfold.base.sources import NO_FILE, python_flow_named
from fanfold.base.spans import SourceText
from fanfold.dialects.python.definition import Defined, Definition, flows_in
from fanfold.formats.python_values import SCRIPTS
from fanfold.plugins.modules import StopLoading, load_module, module_name, note_modules_beside

DEFAULT_NAME = "flow"
UNNAMED = "#"
"""Starts the name of a flow that is not a global of its file, so that no other process can find it."""
_STARTED = "__fanfold_flow__"


class LiveFlow(Struct, frozen=True):
    """A flow that was made in this process, from this text of its file."""

    definition: Definition
    text: str
    module: ModuleType | None


LIVE: dict[str, LiveFlow] = {}
"""By absolute `FILE.py:NAME`, those whose runs this process may still resume or retry."""
_starting: ContextVar[LiveFlow | None] = ContextVar("starting", default=None)
_is_loading = ContextVar("is_loading", default=False)


@contextmanager
def starting(flow: LiveFlow) -> Iterator[None]:
    """Meanwhile it is the flow that is meant, whatever other threads run under its name."""
    token = _starting.set(flow)
    try:
        yield
    finally:
        _starting.reset(token)


def stop_if_loading(flow: Defined, namespace: dict[str, object]) -> None:
    """A script need not guard its `run()` with `if __name__ == "__main__"`: loading it ends there."""
    if _is_loading.get() and str(namespace.get("__name__")).startswith(module_name("")[:-16]):
        namespace[_STARTED] = flow
        raise StopLoading


def find_definition(source: SourceText) -> Definition:
    file, name = python_flow_named(source.name) or (source.name, None)
    keep_environment()
    live = _starting.get() or LIVE.get(f"{os.path.abspath(file)}:{name or DEFAULT_NAME}")
    if live is not None and live.text == source.text:
        if live.module is not None:
            sys.modules[module_name(source.text)] = _as_script(live.module)
            note_modules_beside(os.path.abspath(file))
        return live.definition
    if name is not None and name.startswith(UNNAMED):
        raise flow_error(*_why_unreachable(file))
    return _named(_as_script(_loaded(file, source.text)), file, name).definition


def _why_unreachable(file: str) -> tuple[str, None, str]:
    again = (
        "there, `run(resume=True)` carries it on, and `fanfold.runs.retry` runs its failures until that process ends"
    )
    if os.path.basename(file) == NO_FILE:
        return "this flow was made in a notebook or at a prompt, so there is no file to load it from", None, again
    hint = f"run the script again: {again}. To use the commands, assign the flow to a global"
    return f"this flow is not a global of {file}, so loading the file does not give it", None, hint


def _loaded(file: str, text: str) -> ModuleType:
    """The file sees none of our own arguments."""
    token, arguments, sys.argv = _is_loading.set(True), sys.argv, [file]
    try:
        return load_module(file, text, "flow file")
    finally:
        sys.argv = arguments
        _is_loading.reset(token)


def _as_script(module: ModuleType) -> ModuleType:
    SCRIPTS[:] = [module, *(other for other in SCRIPTS if other is not module)]
    return module


def _named(module: ModuleType, file: str, name: str | None) -> Defined:
    flows = dict(flows_in(vars(module)))
    started = flows.pop(_STARTED, None)
    if (found := flows.get(name or DEFAULT_NAME) or (None if name else started)) is not None:
        return found
    wanted = name or DEFAULT_NAME
    if wanted in vars(module):
        kind = type(vars(module)[wanted]).__name__
        raise flow_error(f"`{wanted}` in {file} is a `{kind}`, not a flow", None, "a flow starts with fanfold.read()")
    hint = f"name one as {file}:NAME; it has {', '.join(flows)}" if flows else None
    where = 'assign it at the top level, outside `if __name__ == "__main__"`'
    raise flow_error(f"{file} has no flow called `{wanted}`", None, suggestion(wanted, flows) or hint or where)
