"""How an output gives back an item that it could not deliver."""

from __future__ import annotations

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.runtime.items import Item


def refused(item: Item, step: str, cause: Exception) -> Item:
    error = ItemError(str(cause), kind="output", status=getattr(cause, "status", None))
    error.step, error.attempts, error.place = step, getattr(cause, "attempts", 1), item.place
    return replace(item, error=error)
