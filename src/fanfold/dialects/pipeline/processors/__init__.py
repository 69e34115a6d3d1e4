"""Processors. Importing a module of this package declares those that it holds."""

from fanfold.dialects.pipeline.processors import batches, branching, content, control, splitting, state, telling
from fanfold.dialects.pipeline.processors.lists import lower_processors

__all__ = ["batches", "branching", "content", "control", "lower_processors", "splitting", "state", "telling"]
