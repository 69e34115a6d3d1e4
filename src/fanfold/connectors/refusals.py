"""Marks an item as refused. A sink returns the items that it could not deliver, each with its error."""

from __future__ import annotations

from msgspec.structs import replace

from fanfold.runtime.items import Item
from fanfold.runtime.retries import PermanentError, TransientError, is_transient


def refused(item: Item, step: str, cause: Exception) -> Item:
    """The item gets an error of kind `output`, which still tells whether another attempt could help."""
    error_type = TransientError if is_transient(cause) else PermanentError
    error = error_type(str(cause), kind="output", status=getattr(cause, "status", None))
    error.step, error.attempts, error.lineage = step, getattr(cause, "attempts", 1), item.lineage
    return replace(item, error=error)
