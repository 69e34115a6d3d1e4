"""Keeps what a caller sent for the flow's server alone from going on to other services."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import IDEMPOTENCY_KEY
from fanfold.connectors.fields import Included

_REQUEST_MARK = "http_server_verb"
"""Only the metadata of a caller's request has this key."""


def passed_on(selected: dict[str, Any], metadata: dict[str, Any], setting: Any, assigned: set[Any]) -> dict[str, Any]:
    """Leaves out a caller's credentials, cookies and `Idempotency-Key`, unless a mapping or the setting names them."""
    if _REQUEST_MARK not in metadata:
        return selected
    cookies = metadata.get("Cookie")
    private = _private(tuple(selected))
    if isinstance(cookies, str):  # Each is also in the metadata under its own name.
        private = private.union(pair.partition("=")[0].strip() for pair in cookies.split(";"))
    if not private:
        return selected
    named = assigned.union(filter(setting.spells_out, private) if isinstance(setting, Included) else ())
    return {name: value for name, value in selected.items() if name not in private or name in named}


@lru_cache(256)
def _private(names: tuple[str, ...]) -> frozenset[str]:
    """Nearly all requests have the same names."""
    return frozenset(name for name in names if is_credential_name(name) or name.lower() == IDEMPOTENCY_KEY)
