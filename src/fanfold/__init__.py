"""Split a collection into items, process each with its parent's context, and gather the results in order."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` is left until after the command line has paused the collector.
if TYPE_CHECKING:
    from fanfold import helix as helix
    from fanfold import runs as runs
    from fanfold import testing as testing
    from fanfold.base.diagnostics import FlowError
    from fanfold.connectors.python_calls import RetryAfter as RetryAfter
    from fanfold.connectors.python_calls import ServiceError as ServiceError
    from fanfold.connectors.python_policy import Outcome as Outcome
    from fanfold.fanout.flows import PythonFlow as PythonFlow
    from fanfold.fanout.flows import read as read
    from fanfold.fanout.maps import amap as amap
    from fanfold.fanout.maps import map as map
    from fanfold.flow import Flow
    from fanfold.loading import load, loads
    from fanfold.plugins.declaring import function as function
    from fanfold.plugins.declaring import input as input
    from fanfold.plugins.declaring import output as output
    from fanfold.plugins.declaring import step as step
    from fanfold.results import Failure, Message, Result, RunError

__all__ = ["Failure", "Flow", "FlowError", "Message", "Result", "RunError", "load", "loads"]
"""The other names are public too, but `import *` would hide the built-in `map` and `input`."""

_MODULES = ("helix", "runs", "testing")
_HOMES = {
    "FlowError": "base.diagnostics",
    "Flow": "flow",
    **dict.fromkeys(("load", "loads"), "loading"),
    **dict.fromkeys(("Failure", "Message", "Result", "RunError"), "results"),
    "Outcome": "connectors.python_policy",
    **dict.fromkeys(("RetryAfter", "ServiceError"), "connectors.python_calls"),
    **dict.fromkeys(("amap", "map"), "fanout.maps"),
    **dict.fromkeys(("PythonFlow", "read"), "fanout.flows"),
    **dict.fromkeys(("function", "input", "output", "step"), "plugins.declaring"),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Each part is imported when it is first used."""
        if name in _MODULES:
            return import_module(f"fanfold.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"fanfold.{_HOMES[name]}"), name))

    def __dir__():
        return sorted([*_MODULES, *_HOMES])
