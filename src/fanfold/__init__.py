"""Split a collection into items, process each with its parent's context, and gather the results in order."""

from fanfold.base.diagnostics import FlowError
from fanfold.flow import Flow
from fanfold.loading import load, loads
from fanfold.results import Failure, Message, Result, RunError

__all__ = ["Failure", "Flow", "FlowError", "Message", "Result", "RunError", "load", "loads"]
