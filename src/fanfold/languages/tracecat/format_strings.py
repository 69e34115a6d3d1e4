"""Python's `str.format`, less the fields that reach into an argument and from there into the interpreter."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from string import Formatter

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span


@lru_cache(maxsize=512)
def checked_format(text: str) -> str:
    for _, name, specification, _ in Formatter().parse(text):
        if name and ("." in name or "[" in name):
            raise ItemError(f"the format field `{{{name}}}` is not supported: it has an attribute or an index")
        if specification:
            checked_format(specification)
    return text


def check_literal_format(text: object, span: Span) -> None:
    """Refuses those fields at load. Any other error in a constant fails only the item that reaches it."""
    try:
        with suppress(ValueError):
            checked_format(text if isinstance(text, str) else "")
    except ItemError as error:
        raise flow_error(error.message, span, "pass that part as an argument of its own") from None
