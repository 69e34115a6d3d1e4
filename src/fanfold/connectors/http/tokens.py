"""Finds the tokens in a reply: fields that are named like one, cookies, or the whole of a login's reply."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from fanfold.base.secret_patterns import is_credential_name

_MOST_BYTES = 32_768
_STRUCTURED = frozenset({b"", b"{", b"[", b"<"})
_OAUTH = ("access_token", "accessToken", "id_token", "refresh_token")

# These patterns are compiled on first use, since most flows have no use for them.
_LOGIN = r"(?i)[/_.-](?:tokens?|log[-_]?[io]n|sign[-_]?in|o?auth\d?|authenticate)(?:$|[/_.-])"
_JSON_FIELD = r'"([\w-]*(?:[tT]oken|jwt|ession(?:_id|Id)?))"\s*:\s*"((?:[^"\\]|\\/){8,})"'
_FORM_FIELD = r"(?:^|&)(\w+_token)=([^&\s]{8,})"
_COOKIE = r"(?:^|, )([\w.-]+)=\"?([^;,\"\s]{8,})"


class Token(NamedTuple):
    field: str | None
    """Where another reply has its like. It is None if there are several such places."""
    value: str
    is_certain: bool
    """The call is there to give it. Otherwise the call may have done more, and must not be made again lightly."""


def tokens_in(url: str, reply: Mapping[str, Any]) -> list[Token]:
    """It is quick for a reply that has none."""
    body, cookies = reply["body"], reply["headers"].get("set-cookie")
    text, is_small = "", len(body) < _MOST_BYTES
    find = body.find  # `in` takes twice as long on short bytes.
    if is_small and (find(b"oken") >= 0 or find(b"jwt") >= 0 or find(b"ession") >= 0 or body[:1] not in _STRUCTURED):
        text = body.decode(errors="replace").strip()
    elif cookies is None:
        return []
    is_login = re.search(_LOGIN, "/" + "/".join(url.partition("?")[0].split("/")[3:])) is not None
    fields = [*re.findall(_JSON_FIELD, text), *re.findall(_FORM_FIELD, text)]
    found = [(name, value.replace("\\/", "/")) for name, value in fields if _is_token_name(name)]
    if is_login and not found and re.fullmatch(r'"?[\w.~+/=-]{8,}"?', text):
        found.append(("body", text.strip('"')))
    found += [(f"cookie {name}", value) for name, value in re.findall(_COOKIE, cookies or "")]
    places = Counter(name for name, _ in found)
    return [
        Token(name, value, is_login or name in _OAUTH) if places[name] == 1 else Token(None, value, False)
        for name, value in found
    ]


def _is_token_name(name: str) -> bool:
    return is_credential_name(name) or name.lower().startswith("session")
