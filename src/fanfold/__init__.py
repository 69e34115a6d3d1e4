"""Split a collection into items, process each with its parent's context, and gather the results in order."""

from importlib import import_module
from typing import TYPE_CHECKING

from fanfold.base.diagnostics import FlowError
from fanfold.flow import Flow
from fanfold.loading import load, loads
from fanfold.results import Failure, Message, Result, RunError

if TYPE_CHECKING:
    from fanfold import helix, runs

__all__ = ["Failure", "Flow", "FlowError", "Message", "Result", "RunError", "helix", "load", "loads", "runs"]

if not TYPE_CHECKING:

    def __getattr__(name):
        """What few programs use is imported only when one does."""
        if name not in __all__:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        return import_module(f"fanfold.{name}")
