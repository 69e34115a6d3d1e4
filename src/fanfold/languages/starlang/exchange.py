"""Headers: a dict that is never changed, whose names ignore case and keep their first spelling."""

from __future__ import annotations

from typing import Any

from fanfold.base.traits import inline, pure, returns


@pure
@inline("{0}[{1}]", None, None, when="{1} in {0}")
def header_value(headers: dict[str, Any], name: str) -> Any:
    """Null if it is absent."""
    return headers.get(_spelling(headers, name))


@pure
@returns(dict)
def with_header(headers: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """A copy with the header set, or for null removed."""
    name = _spelling(headers, name)
    changed = {**headers, name: value}
    if value is None:
        del changed[name]
    return changed


def _spelling(headers: dict[str, Any], name: str) -> str:
    if name not in headers:
        lowered = name.lower()
        for known in headers:
            if known.lower() == lowered:
                return known
    return name
