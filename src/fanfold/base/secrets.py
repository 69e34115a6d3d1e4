"""Keeps secrets out of everything that fanfold prints or stores."""

from __future__ import annotations

import re

MASK = "***"
_SHORTEST_SECRET = 4  # Masking "1" or "no" everywhere would garble messages and hide nothing.
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")
_SECRET_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie", "set-cookie"})

_known: list[str] = []


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_secret_header(name: str) -> bool:
    return name.lower() in _SECRET_HEADERS


def keep_secret(value: str) -> None:
    """From now on, mask this value, also where it was percent-encoded or escaped for JSON."""
    if len(value) < _SHORTEST_SECRET or value in _known:
        return
    import json
    from urllib.parse import quote, quote_plus

    spellings = {str(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]}
    _known[:] = sorted({*_known, *spellings}, key=len, reverse=True)


def known_secrets() -> list[str]:
    """Longest first, so that a secret that contains another is replaced whole."""
    return _known


def mask(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text)
