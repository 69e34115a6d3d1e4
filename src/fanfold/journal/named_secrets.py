"""Reads what format 1 stored, in which each secret was replaced by its name.

A name is that of a variable or a Tracecat secret, or else `#N` for one that came after N spellings of others. It ends
with a colon and its encoding.
"""

from __future__ import annotations

import os
import re

from fanfold.base.masking import MASK, URL_PASSWORD
from fanfold.base.secrets import SHORTEST, declared_secrets, keep_secret, spellings_of


def with_secrets(pieces: list[bytes | str]) -> bytes:
    """Joins the pieces, with each name's secret in its place. One that this process was not given stays masked."""
    return b"".join(piece if isinstance(piece, bytes) else _secret_called(piece).encode() for piece in pieces)


def _secret_called(stored: str) -> str:
    name, _, encoding = stored.rpartition(":")
    value = os.environ.get(name) or {name: value for value, name in _names().items()}.get(name)
    if value is None:
        return MASK
    keep_secret(value, name)
    return spellings_of(value).get(encoding, MASK)


def _names() -> dict[str, str]:
    """Gives the name that format 1 would have for each secret of the flow that is loaded."""
    names: dict[str, str] = {}
    spellings: set[str] = set()
    for value, name in list(declared_secrets().items()):
        if len(value) >= SHORTEST and value not in spellings:
            variable = next((key for key in sorted(os.environ) if os.environ[key] == value), None)
            name = name or variable or f"#{len(spellings)}"
            if len(value) > SHORTEST or (value.isalnum() and not name.endswith("KEY")):
                names[value] = name
                spellings.update(spellings_of(value).values())
    return names


def starred(text: str) -> str:
    """Gives a flow's text without its declared secrets, from which its version has been made in every format."""
    spellings = {spelling for value in _names() for spelling in spellings_of(value).values() if spelling in text}
    longest_first = sorted(spellings, key=len, reverse=True)
    each = [re.escape(it) if len(it) > SHORTEST else rf"(?<!\w){re.escape(it)}(?!\w)" for it in longest_first]
    text = re.sub("|".join(each), MASK, text) if each else text
    return re.sub(URL_PASSWORD, rf"\1{MASK}", text) if "@" in text else text
