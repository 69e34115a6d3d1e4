"""Split a collection into items, process each with its parent's context, and gather the results in order."""

from importlib import import_module
from typing import TYPE_CHECKING

from fanfold.base.diagnostics import FlowError
from fanfold.flow import Flow
from fanfold.loading import load, loads
from fanfold.results import Failure, Message, Result, RunError

if TYPE_CHECKING:
    from fanfold import helix, runs
    from fanfold.connectors.python_calls import Outcome as Outcome
    from fanfold.connectors.python_calls import RetryAfter as RetryAfter
    from fanfold.fanout import amap as amap
    from fanfold.fanout import map as map
    from fanfold.plugins.declaring import function as function
    from fanfold.plugins.declaring import input as input
    from fanfold.plugins.declaring import output as output
    from fanfold.plugins.declaring import step as step

__all__ = ["Failure", "Flow", "FlowError", "Message", "Result", "RunError", "helix", "load", "loads", "runs"]
_HOMES = {
    **dict.fromkeys(("Outcome", "RetryAfter"), "connectors.python_calls"),
    **dict.fromkeys(("amap", "map"), "fanout"),
    **dict.fromkeys(("function", "input", "output", "step"), "plugins.declaring"),
}
"""Also public, but left out of `__all__`, or `import *` would hide the built-in `map` and `input`."""

if not TYPE_CHECKING:

    def __getattr__(name):
        """What few programs use is imported only when one does."""
        if name in _HOMES:
            return getattr(import_module(f"fanfold.{_HOMES[name]}"), name)
        if name not in __all__:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        return import_module(f"fanfold.{name}")
