"""Starlang, the language of Helix workflows: text to syntax (`parser`), syntax to plan (`lowering`).

A script reads the slots BODY and METADATA (the headers), and the properties as its `ScriptEnvironment` says.
"""

from __future__ import annotations

from fanfold.base.declarations import Catalog
from fanfold.languages.starlang.exchange import header_value, with_header
from fanfold.languages.starlang.library import FUNCTIONS
from fanfold.languages.starlang.lowering.document import lower, lower_condition
from fanfold.languages.starlang.script import Script, ScriptEnvironment
from fanfold.languages.starlang.streams import collect_async, collected, is_async_stream, is_stream, split_elements
from fanfold.languages.starlang.values import describe, text_of, truth

__all__ = [
    "Script",
    "ScriptEnvironment",
    "catalogs",
    "collect_async",
    "collected",
    "describe",
    "header_value",
    "is_async_stream",
    "is_stream",
    "lower",
    "lower_condition",
    "split_elements",
    "text_of",
    "truth",
    "with_header",
]


def catalogs() -> tuple[Catalog, ...]:
    return (FUNCTIONS,)
