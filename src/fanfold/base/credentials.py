"""Finds credentials by their use: in a header, a query parameter, a URL or a DSN, whatever the dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import MASK, is_secret_header
from fanfold.base.spans import Span, Text, source_of

# These patterns are compiled on first use, since most flows have no use for them.
_VALUE = r"(\" *\+ *env\(.*?\)|(?:\$\{.*?\}+|[^\s&#\"'])+)"
"""It ends with the parameter, but an interpolation in it may hold any character, and a mapping may append it."""
_URL_PASSWORD = r"://[^/\s:@]*:((?:\$\{.*?\}+|[^/\s])+)@"
_DSN_PASSWORD = r"(?i)(?:^|[\s;])password=('[^']*'|[^\s;]+)"
_PARAMETER = rf"[?&]([\w.-]+)={_VALUE}"
_ASSIGNED_HEADER = r"\bmeta \"?([\w-]+)\"? *= *(.+)"
_MAPS_OF_PARAMETERS = ("headers", "params")
_FIELDS = ("password", "credentials")


def credentials_in(document: object, key: str = "") -> Iterator[tuple[str, Span]]:
    """Gives the text and the place of each credential in a flow's YAML. The text may be an expression."""
    if isinstance(document, dict):
        header = document.get("name") if key == "set-header" else None  # As in `{name: Cookie, constant: ...}`.
        for name, value in document.items():
            is_field = is_secret_header(str(name)) or name in _FIELDS
            parameter = name if key in _MAPS_OF_PARAMETERS else header if name != "name" else None
            is_parameter = parameter is not None and is_credential_name(str(parameter))
            if is_field or is_parameter:
                yield from _whole(value, getattr(document, "spans", {}).get(name))
            else:
                yield from credentials_in(value, name)
    elif isinstance(document, list):
        for value in document:
            yield from credentials_in(value)
    elif isinstance(document, Text):
        for start, end in _ranges(document):
            yield document[start:end], source_of(document).span(start, end).in_file()


def _whole(value: object, span: Span | None) -> Iterator[tuple[str, Span]]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _whole(entry, getattr(value, "spans", {}).get(name))
    elif span is not None:
        yield str(value), span


def without_credentials(text: str) -> str:
    """Gives a URL or DSN with a mask in the place of each credential, so that it is the same after a rotation."""
    for start, end in sorted(_ranges(text), reverse=True):
        text = text[:start] + MASK + text[end:]
    return text


def _ranges(text: str) -> Iterator[tuple[int, int]]:
    for sign, pattern in (("://", _URL_PASSWORD), ("assword=", _DSN_PASSWORD)):
        if sign in text:
            yield from (found.span(1) for found in re.finditer(pattern, text))
    for sign, pattern in (("?", _PARAMETER), ("meta ", _ASSIGNED_HEADER)):
        if sign in text:
            named = (found for found in re.finditer(pattern, text) if is_credential_name(found[1]))
            yield from (found.span(2) for found in named if sign == "?" or found[1] != "key")
