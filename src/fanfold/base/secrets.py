"""Knows the secrets of this process, and masks them in what is shown. Nothing here ever changes data.

A flow's own secrets are kept for good. Callers' credentials and fetched tokens come and go, so only the latest are.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.masking import LONG, MASK, SHORTEST_WITHIN_WORDS, URL_PASSWORD, masked_by_place, pieces_in, replaced
from fanfold.base.secret_patterns import is_named_like_credential, is_secret_header, possible_secrets, secret_parts
from fanfold.base.text_index import TextIndex

REDACTED = "[REDACTED]"
"""It stands for a part of a result that the flow asks to hide."""
IDEMPOTENCY_KEY = "idempotency-key"
"""The header that, like a credential, is not passed on from a caller unless the flow says so."""
SHORTEST = 3
"""Masking "1" or "no" would garble all and hide nothing."""
_MOST_PASSING = 256
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


class Secret(Struct, array_like=True):
    """Its fields are part of the stored format."""

    value: str
    name: str | None = None
    """That of the variable that it is, or is a part of."""
    origin: str | None = None
    """Its variable or its place in the flow, where a later process finds what has replaced it."""
    is_credential: bool = False
    """It is used as one, so a request in which only it has changed is the same request."""
    is_passing: bool = False
    source: Any = None
    """For a token, its field in the reply and the encoded request that fetched it."""
    is_stale: bool = False
    """It comes from the journal, so it may have expired or been rotated."""
    mask: str | None = None
    """What a dialect shows in the place of its name."""
    is_relayed: bool = False
    """It comes from Temporal's store, where it may have lain for a moment or, before a resume, for days."""

    @property
    def shown(self) -> str:
        return self.mask or (f"${{{self.name}}}" if self.name else MASK)


class _Spellings(NamedTuple):
    in_text: dict[str, Secret]
    in_bytes: dict[str, Secret]
    """In UTF-8, with a character for each byte."""


class _Known:
    def __init__(self) -> None:
        self.lasting: dict[str, Secret] = {}
        self.passing: dict[bool, dict[str, Secret]] = {False: {}, True: {}}
        """By whether they are credentials, so that many callers do not crowd out one token."""
        self.redacted = TextIndex(LONG)
        """The long strings of results that a flow asks to hide. One result may have many thousands."""
        self.declared: dict[str, str | None] = {}
        self.spellings: _Spellings | None = None
        """Of the lasting ones. It is None when it has to be made again."""
        self.variables: dict[str, str] = {}
        self.environment: Any = None
        self.has_stale = self.revealed = False

    @property
    def is_empty(self) -> bool:
        return not (self.lasting or self.passing[False] or self.passing[True] or self.redacted)


_known = _Known()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


# Keeping.


def keep(secret: Secret) -> None:
    """From now on its value is masked, also where it was escaped or encoded."""
    value = secret.value
    _known.has_stale |= secret.is_stale or secret.is_relayed
    if secret.mask == REDACTED:
        _keep_redacted(value)
    elif secret.is_passing:
        _keep_passing(secret)
    elif len(value) >= SHORTEST and (known := _known.lasting.get(value)) != secret:
        if known is not None:
            name, origin = known.name or secret.name, known.origin or secret.origin
            is_credential, shown = known.is_credential or secret.is_credential, known.mask or secret.mask
            secret = replace(secret, name=name, origin=origin, is_credential=is_credential, mask=shown)
        if secret != known:
            _known.lasting[value], _known.spellings = secret, None


def _keep_redacted(value: str) -> None:
    is_plain = re.fullmatch(r"[\w.~-]+", value, re.ASCII)
    for spelling in {value, *(() if is_plain else _escapes_of(value).values())}:
        _known.redacted.add(spelling)


def _keep_passing(secret: Secret) -> None:
    if len(secret.value) >= SHORTEST_WITHIN_WORDS:
        latest = _known.passing[secret.is_credential]
        earlier = latest.pop(secret.value, secret)
        latest[secret.value] = earlier if secret.source is None else secret
        if len(latest) > _MOST_PASSING:
            with suppress(RuntimeError, KeyError):  # Another thread is at it too.
                del latest[next(iter(latest))]


def keep_secret(value: str, name: str | None = None) -> None:
    """Keeps a value that a flow or a connector declares to be secret."""
    value = str(value)  # A `Text` cannot be stored.
    _known.declared.setdefault(value, name)
    keep(Secret(value, name if name and name.isidentifier() else None))


def keep_variable(name: str, value: str) -> None:
    """Keeps a variable's value if it is named like a credential or could be one."""
    if _known.variables.get(name) == value:
        return
    _known.variables[name] = value
    for secret in [value] * is_named_like_credential(name, value) + [*possible_secrets(value)]:
        keep(Secret(secret, name))
    for _, password in re.findall(URL_PASSWORD, value) if "@" in value else ():
        keep(Secret(password))


def keep_named_variable(name: str, value: str) -> None:
    """Keeps one that a flow names in its text."""
    keep_variable(name, value)
    if is_secret_name(name):
        _known.declared.setdefault(value, name)


def keep_environment() -> None:
    """Keeps every variable that could be a secret, since users' Python may read any."""
    now = getattr(os.environ, "_data", os.environ)  # Going through the mapping would double the cost of an error.
    if now != _known.environment:
        _known.environment = dict(now)
        for name, value in os.environ.items():
            keep_variable(name, value)


def keep_passing_credential(name: str, value: str) -> None:
    """Keeps what is secret in a header or a parameter that is not the flow's own."""
    for part in secret_parts(name, value):
        _keep_passing(Secret(part, is_passing=True))


def keep_url_passwords(text: str) -> None:
    for _, password in re.findall(URL_PASSWORD, text) if "@" in text else ():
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


# Finding.


def declared_secrets() -> dict[str, str | None]:
    """Gives the values that a field or a variable's name declares secret, in the order in which they came."""
    return _known.declared


def is_known(value: str) -> bool:
    return value in _known.lasting


def has_stale_secrets() -> bool:
    return _known.has_stale


def stale_secrets() -> list[Secret]:
    kept = (*_known.lasting.values(), *_known.passing[True].values(), *_known.passing[False].values())
    return [secret for secret in kept if secret.is_stale or secret.is_relayed]


def secrets_in(data: bytes) -> list[Secret]:
    """Gives those that occur in the data, in any spelling, and those that the tokens among them were fetched with."""
    if _known.is_empty:
        return []
    secrets = {secret.value: secret for _, secret in _found_in_bytes(data)}
    for fetch in {secret.source[1] for secret in secrets.values() if secret.source}:
        secrets |= {secret.value: secret for _, secret in _found_in_bytes(fetch)}
    redacted = (Secret(text, mask=REDACTED) for text in _known.redacted.found_in(data) if text not in secrets)
    return [*secrets.values(), *redacted]


def credentials_within(data: bytes) -> list[bytes]:
    """Gives the spellings of long credentials that occur in the data, longest first."""
    found = _found_in(data.decode("latin-1"), _spellings().in_bytes, passing=(True,))
    long = [spelling.encode("latin-1") for spelling, secret in found if secret.is_credential and len(spelling) >= LONG]
    return sorted(long, key=len, reverse=True)


def _found_in_bytes(data: bytes) -> list[tuple[str, Secret]]:
    """A search in text is several times faster than one in bytes."""
    return _found_in(data.decode("latin-1"), _spellings().in_bytes)


def _found_in(
    text: str, spellings: dict[str, Secret], passing: tuple[bool, ...] = (False, True)
) -> list[tuple[str, Secret]]:
    found = []
    for kind in passing:
        if latest := _known.passing[kind]:
            found += [(value, secret) for value, secret in latest.copy().items() if value in text]
    return found + [(spelling, spellings[spelling]) for spelling in spellings if spelling in text]


def _spellings() -> _Spellings:
    if (spellings := _known.spellings) is None:
        in_text, lasting = dict[str, Secret](), dict(_known.lasting)
        for value, secret in lasting.items():
            scheme, _, token = value.partition(" ")
            if not (scheme.isalpha() and token in lasting):  # `Bearer ${TOKEN}` says more than a mask.
                in_text |= dict.fromkeys(spellings_of(value).values(), secret)
        in_bytes = {spelling.encode().decode("latin-1"): secret for spelling, secret in in_text.items()}
        spellings = _known.spellings = _Spellings(in_text, in_bytes)
    return spellings


def spellings_of(value: str) -> dict[str, str]:
    """Gives the value in each encoding, by the name of that."""
    from base64 import b64encode, urlsafe_b64encode

    data, encoded = value.encode(errors="replace"), {}
    for how, encode in (("base64url", urlsafe_b64encode), ("base64", b64encode)):
        encoded[how] = encode(data).decode()
        for before in range(3 * (len(data) > SHORTEST)):  # Within longer text, the digits that it alone decides.
            digits = encode(bytes(before) + data).decode()
            encoded[f"{how}+{before}"] = digits[(4 * before + 2) // 3 : 4 * (before + len(data)) // 3]
    return {"hex": data.hex(), **encoded, **_escapes_of(value)}


def _escapes_of(value: str) -> dict[str, str]:
    import json
    from urllib.parse import quote, quote_plus

    value = value.encode(errors="replace").decode()
    escaped = {"repr": repr(value)[1:-1], "utf8json": json.dumps(value, ensure_ascii=False)[1:-1], "path": quote(value)}
    usual = {"json": json.dumps(value)[1:-1], "form": quote_plus(value), "url": quote(value, safe=""), "": value}
    return escaped | usual


# Masking.


def reveal(revealed: bool = True) -> None:
    """From now on `mask` hides nothing."""
    _known.revealed = revealed


def is_revealed() -> bool:
    return _known.revealed


def mask(text: str) -> str:
    """Gives the text as it may be shown. It must come before any cut, which could leave half a secret."""
    return text if _known.revealed else mask_for_good(text)


def mask_for_good(text: str) -> str:
    """Masks what is recorded or sent elsewhere, which `reveal` does not cover."""
    if _known.is_empty:
        return masked_by_place(text)
    shown = dict.fromkeys(_known.redacted.found_in(text.encode(errors="replace")), REDACTED)
    is_cut = "..." in text or "…" in text
    for secrets in (*_known.passing.values(), _known.lasting):
        for value, secret in secrets.copy().items() if secrets else ():
            if len(value) > LONG and (is_cut or value[:6] in text):
                shown |= dict.fromkeys(pieces_in(text, value), secret.shown)
    shown |= {spelling: secret.shown for spelling, secret in _found_in(text, _spellings().in_text)}
    return masked_by_place(replaced(text, shown))
