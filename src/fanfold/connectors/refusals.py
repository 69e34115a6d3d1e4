"""How an output gives back an item that it could not deliver, and whether another attempt could help."""

from __future__ import annotations

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.runtime.items import Item


class PermanentError(ItemError):
    """Another attempt would be wrong or useless: the request is invalid, say, or `Retry-After` is too far off."""


class Refusal(ItemError):
    transient = False
    """Whether another attempt could help."""


def refused(item: Item, step: str, cause: Exception) -> Item:
    error = Refusal(str(cause), kind="output", status=getattr(cause, "status", None))
    error.transient = _is_transient(cause)
    error.step, error.attempts, error.lineage = step, getattr(cause, "attempts", 1), item.lineage
    return replace(item, error=error)


def _is_transient(cause: Exception) -> bool:
    if not isinstance(cause, ItemError) or isinstance(cause, PermanentError):
        return False
    status = cause.status or 0
    return cause.kind in ("timeout", "target") or status in (408, 429) or status >= 500
