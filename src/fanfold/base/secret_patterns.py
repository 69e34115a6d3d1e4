"""Tells what is, or could be, a secret from its name or its shape alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import lru_cache

# These patterns are compiled on first use, since most flows have no use for them.
_CREDENTIAL_NAME = (
    r"(?i)(?:.*[-_.])?(?:auth|authorization|authentication|cookie|pwd|sig|signature|credentials?|jwt|appid)"
    r"|.*(?:password|passwd|secret)|(?!.*(?:page|next|cursor|continuation|sync|idempotency)).*token"
    r"|(?:.*(?:api|access|secret|subscription|auth|app|application|license|private|functions|client)[-_]?)?key"
)
_SECRET_VARIABLE = r"(?i)TOKEN|SECRET|PASSWORD|PASSPHRASE|(?:^|[_.])(?:PASS|PW|PIN|SALT)(?:$|[_.])"
_WORD = r"[A-Za-z][a-z]{0,19}(?:[A-Z][a-z]{2,19})*\d{0,4}|[A-Z]{1,12}\d{0,4}|\d{1,10}[a-zA-Z]{0,2}|\d+T\d+Z?"
_HOST = r"(?:[\w-]+\.)+[a-z]+(?::\d+)?|[\w.-]+:\d+|\[[\da-f:]+\](?::\d+)?"
_FILE = r"(?:~|\.\.?|[A-Za-z]:)[/\\].*|.*/.*\.\w{1,8}"
_UNPRONOUNCEABLE = r"[b-df-hj-np-tv-xz]{6}|(?:[jqxz].*){3}"
_SHORTEST_GUESS = 12
_SECRET_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie", "set-cookie"})


@lru_cache(1024)
def is_credential_name(name: str) -> bool:
    """Tells whether a header or query parameter of this name carries a credential. `sort_key` does not."""
    return re.fullmatch(_CREDENTIAL_NAME, name) is not None


def is_secret_header(name: str) -> bool:
    return name.lower() in _SECRET_HEADERS


def is_secret_field(name: str) -> bool:
    """Tells whether an entry of this name holds a credential wherever it stands. `key` and `token` may be data."""
    name = name.lower()
    is_oauth = name in ("access_token", "refresh_token", "id_token", "client_secret")
    return is_oauth or name in _SECRET_HEADERS or ("-" in name and is_credential_name(name))


def secret_parts(name: str, value: str) -> list[str]:
    """Gives a header's value without its scheme, or that of each of its cookies."""
    return re.findall(r'="?([^;,"]+)', value) if name.lower().endswith("cookie") else [value.rpartition(" ")[2]]


def is_named_like_credential(name: str, value: str) -> bool:
    """Tells whether a variable's name gives it away. `SORT_KEY=region` and `MAX_TOKENS=500` are settings."""
    if name in ("PWD", "OLDPWD") or value.lower() in ("true", "false") or (value.isdigit() and "TOKENS" in name):
        return False
    if is_credential_name(name) or re.search(_SECRET_VARIABLE, name):
        return True
    return "KEY" in name.upper() and not re.fullmatch(r"[A-Za-z_.]+", value)


def is_opaque(text: str) -> bool:
    """Tells whether the text is long, and is not plain words, a host or a file's path."""
    if len(text) < _SHORTEST_GUESS or "://" in text:
        return False
    if all(map(_is_word, re.findall("[A-Za-z0-9]+", text))):
        return not re.search(r"\s", text) and re.search(r"\w[!#$%^&?~]", text) is not None
    return not all(_is_place(part.strip()) for part in text.split(","))


def _is_word(text: str) -> bool:
    return re.fullmatch(_WORD, text) is not None and not (len(text) >= 10 and re.search(_UNPRONOUNCEABLE, text))


def _is_place(text: str) -> bool:
    """`/hooks/...` is not a file's path, since no such folder is there."""
    top = re.match(r"/?[\w.-]+(?=/|$)", text)
    return re.fullmatch(f"{_HOST}|{_FILE}", text) is not None or (top is not None and os.path.exists(top[0]))


def possible_secrets(value: str) -> Iterator[str]:
    """Gives the value if it could be a secret, and the parts of it that could be one by themselves."""
    if url := re.fullmatch(r"(?:https?|wss?)://(?:(?P<user>[^/?#\s:]*)@)?[^/?#\s]*(?P<rest>\S*)", value):
        path = url["rest"].partition("?")[0]
        if len(url["rest"]) > 1:
            yield value
        if len(path) >= _SHORTEST_GUESS:  # A service may quote it, and an error leaves out the query.
            yield from (value.partition("?")[0], path)
        yield from filter(is_opaque, [*re.split("[/?#&=]", url["rest"]), url["user"] or ""])
    elif is_opaque(value):
        yield value
        yield from (part for part in re.split(r"[\s\"',;=/]+", value) if part != value and is_opaque(part))
