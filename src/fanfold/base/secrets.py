"""Keeps secrets out of everything that fanfold prints or stores."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

MASK = "***"
IDEMPOTENCY_KEY = "idempotency-key"
"""The header that, like a credential, is not passed on from a caller unless the flow says so."""
_SHORT = 3
"""A secret of this length is masked only as a whole word. Masking "1" or "no" would garble all and hide nothing."""
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(?=@)")
_SECRET_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie", "set-cookie"})

_names: dict[str, str] = {}
"""The name of each spelling of each secret. Longest first, so that one that contains another is replaced whole."""


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_secret_header(name: str) -> bool:
    return name.lower() in _SECRET_HEADERS


def keep_secret(value: str, name: str | None = None) -> None:
    """From now on, mask this value, also where it was escaped or encoded.

    A later process knows it by its name: by default that of a variable that holds it, else its turn.
    """
    global _names
    if len(value) < _SHORT or value in _names:
        return
    name = name or next((key for key in sorted(os.environ) if os.environ[key] == value), f"#{len(_names)}")
    if len(value) == _SHORT and (name.endswith("KEY") or not value.isalnum()):  # Such as SORT_KEY=sku.
        return
    spellings = _spellings(value.encode(errors="replace").decode())
    named = _names | {spelling: f"{name}:{how}" for how, spelling in spellings.items()}
    _names = dict(sorted(named.items(), key=lambda entry: -len(entry[0])))


def _spellings(value: str) -> dict[str, str]:
    """Of those that come out the same, the last gives the name."""
    import json
    from base64 import b64encode, urlsafe_b64encode
    from urllib.parse import quote, quote_plus

    data, encoded = value.encode(), {}
    for how, encode in (("base64url", urlsafe_b64encode), ("base64", b64encode)):
        encoded[how] = encode(data).decode()
        for before in range(3 * (len(data) > _SHORT)):  # Within longer text, the digits that it alone decides.
            digits = encode(bytes(before) + data).decode()
            encoded[f"{how}+{before}"] = digits[(4 * before + 2) // 3 : 4 * (before + len(data)) // 3]
    escaped = {"repr": repr(value)[1:-1], "utf8json": json.dumps(value, ensure_ascii=False)[1:-1], "path": quote(value)}
    usual = {"json": json.dumps(value)[1:-1], "form": quote_plus(value), "url": quote(value, safe=""), "": value}
    return {"hex": data.hex(), **encoded, **escaped, **usual}


def _pattern(secrets: list[str]) -> str:
    return "|".join(re.escape(it) if len(it) > _SHORT else rf"(?<!\w){re.escape(it)}(?!\w)" for it in secrets)


def keep_url_passwords(text: str) -> None:
    for _, password in _URL_PASSWORD.findall(text):
        keep_secret(password)


def keep_written_credentials(document: object, key: str = "") -> None:
    """Finds passwords and credential headers that a flow spells out, wherever its dialect puts them."""
    if isinstance(document, dict):
        header = str(document.get("name"))  # As in `{name: Cookie, constant: ...}`.
        for name, value in document.items():
            keep_written_credentials(value, header if name != "name" and is_secret_header(header) else name)
    elif isinstance(document, list):
        for value in document:
            keep_written_credentials(value)
    elif isinstance(document, str) and "{" not in document and (is_secret_header(key) or key.lower() == "password"):
        keep_secret(str(document))
        if "authorization" in key.lower():
            keep_secret(document.rpartition(" ")[2])  # A service may quote the token without its scheme.


def known_secrets() -> Collection[str]:
    return _names


def mask(text: str) -> str:
    if found := [secret for secret in _names if secret in text]:
        text = re.sub(_pattern(found), MASK, text)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "@" in text else text


def hide_secrets(data: bytes) -> list[bytes | str]:
    """The pieces between the secrets, with the name of each secret in its place."""
    found = [secret for secret in _names if secret.encode() in data]
    parts = re.split(f"({_pattern(found)})".encode(), data) if found else [data]
    return [_names[part.decode()] if position % 2 else part for position, part in enumerate(parts)]


def reveal_secrets(parts: list[bytes | str]) -> bytes:
    """A secret that this process has not been given stays masked."""
    for variable in {part.rpartition(":")[0] for part in parts if isinstance(part, str)} & os.environ.keys():
        keep_secret(os.environ[variable], variable)
    values = {name: secret for secret, name in _names.items()}
    return b"".join(part if isinstance(part, bytes) else values.get(part, MASK).encode() for part in parts)
