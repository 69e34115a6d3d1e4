"""Processors, by topic. `fields.PROCESSORS` imports a module when it is needed."""

from fanfold.dialects.pipeline.processors.lists import lower_processors

__all__ = ["lower_processors"]
