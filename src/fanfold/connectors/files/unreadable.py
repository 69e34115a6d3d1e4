"""Stands in for a record that a scanner could not read, so that the records around it still run."""

from __future__ import annotations

from typing import Any

from fanfold.base.errors import ItemError
from fanfold.runtime.ports import Records

_SHOWN_BYTES = 64 * 1024


def unreadable(found: Any, where: str, cause: Exception | str, cursor: Any = None) -> Records:
    """A record that fails alone. Its body is what was found, as text."""
    if isinstance(cause, UnicodeDecodeError):
        cause = f"byte {cause.start:,} is not UTF-8"
    body = found[:_SHOWN_BYTES].decode(errors="replace") if isinstance(found, bytes) else found
    return Records([body], cursor=cursor, error=ItemError(f"{where}: {cause}", kind="input"))
