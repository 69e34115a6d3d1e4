"""Makes a copy of an item or its context that may be shown."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from fanfold.base.masking import LONG, MASK
from fanfold.base.secret_patterns import is_credential_name, is_secret_field
from fanfold.base.secrets import REDACTED, Secret, is_revealed, keep, keep_passing_credential, mask

_MAPS_OF_PARAMETERS = ("metadata", "headers", "params", "query", "credentials")
_DEEPEST = 300


def masked_context(slots: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
    """Of the `hidden` slots only the shape is left."""
    return dict(masked({name: redacted(value) if name in hidden else value for name, value in slots.items()}))


def redacted(value: Any) -> Any:
    """Leaves only its keys and its shape."""
    return value if is_revealed() else _redacted(value)


def _redacted(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) and depth < _DEEPEST:
        return {name: _redacted(entry, depth + 1) for name, entry in value.items()}
    is_list = isinstance(value, list) and depth < _DEEPEST
    return [_redacted(entry, depth + 1) for entry in value] if is_list else REDACTED


def keep_hidden(value: Any) -> Any:
    """Gives the value itself. From now on its long strings are masked wherever they turn up."""
    parts = [value]
    while parts:
        part = parts.pop()
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str) and len(part) >= LONG:
            keep(Secret(part, mask=REDACTED))
    return value


def masked(value: Any) -> Any:
    """A credential that is known by its place in the value is also masked wherever else it occurs there."""
    if is_revealed():
        return value
    for name, credential in _credentials(value, "", 0):
        keep_passing_credential(name, credential)
    return _masked(value, "", 0)


def _is_credential(name: Any, value: Any, within: str, beside: dict[Any, Any]) -> bool:
    if not (isinstance(name, str) and isinstance(value, str | int)) or isinstance(value, bool):
        return False
    if isinstance(cookies := beside.get("Cookie"), str) and f"{name}={value}" in cookies.replace('"', ""):
        return True  # A pipeline's server also puts each cookie in the metadata under its own name.
    return is_secret_field(name) or (within.lower().endswith(_MAPS_OF_PARAMETERS) and is_credential_name(name))


def _credentials(value: Any, within: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < _DEEPEST:
        for name, entry in value.items():
            if _is_credential(name, entry, within, value):
                yield name, str(entry)
            elif isinstance(entry, dict | list):
                yield from _credentials(entry, str(name), depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST:
        for entry in value:
            yield from _credentials(entry, within, depth + 1)


def _masked(value: Any, within: str, depth: int) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, bytes):
        return mask(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if not isinstance(value, dict | list):
        return value
    if depth >= _DEEPEST:
        return MASK
    if isinstance(value, list):
        return [_masked(entry, within, depth + 1) for entry in value]
    return {
        _masked(name, "", depth): masked_credential(str(entry))
        if _is_credential(name, entry, within, value)
        else _masked(entry, str(name), depth + 1)
        for name, entry in value.items()
    }


def masked_credential(value: str) -> str:
    """Gives the variable that it comes from, if that is all there is to it."""
    shown = mask(value)
    return shown if is_revealed() or re.fullmatch(r"(?:\w+[ =])?\$\{\w+\}", shown) else MASK
