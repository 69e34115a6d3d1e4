"""Gives an error as a flow reads it. Flows and their tests look for Benthos's words, so it starts with those."""

from __future__ import annotations

from fanfold.base.errors import ItemError
from fanfold.languages.bloblang.context import ERROR_SOURCE


def error_text(error: ItemError | None) -> str | None:
    if error is None:
        return None
    if line := getattr(error, ERROR_SOURCE, {}).get("line"):
        return f"failed assignment (line {line}): {error}"
    if error.kind == "http" and error.status is not None:
        return f"HTTP request returned unexpected response code ({error.status}): {error}"
    if error.kind == "timeout":
        return f"context deadline exceeded: {error}"
    return str(error).replace("Connection refused", "connection refused") if error.kind == "target" else str(error)
