"""Finds credentials by their use: in a header, a query parameter, a URL or a DSN, whatever the dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fanfold.base.masking import LONG, MASK
from fanfold.base.secret_patterns import is_credential_name, is_secret_header, secret_parts
from fanfold.base.spans import Span, Text, source_of

# These patterns are compiled on first use, since most flows have no use for them.
_VALUE = r"(\" *\+ *env\(.*?\)|(?:\$\{.*?\}+|[^\s&#\"'])+)"
"""It ends with the parameter, but an interpolation in it may hold any character, and a mapping may append it."""
_URL_PASSWORD = r"://[^/\s:@]*:((?:\$\{.*?\}+|[^/\s])+)@"
_DSN_PASSWORD = r"(?i)(?:^|[\s;])password=('[^']*'|[^\s;]+)"
_PARAMETER = rf"[?&]([\w.-]+)={_VALUE}"
_ASSIGNED_HEADER = r"\bmeta \"?([\w-]+)\"? *= *(.+)"
_READ_HEADER = r"(?:@|(?<!\$)\{(?=[\w-]+\})|\b(?:meta|metadata|header|property)\( *[\"'])([\w-]+)"
"""Metadata, a header or a property, as Bloblang, Starlang or a placeholder reads it."""
_IN_A_LOGIN = (
    r"\b(client_secret|refresh_token|password)"
    r"(?:\"? ?[:=] ?(?=\"[^\"]|env\()\"?|=)(env\(.*?\)|(?<=\")[^\"]+|[^\s&\"']+)"
)
"""A field of a body that a mapping, a script or a form spells out."""
_JWT_SECRET = r"_jwt_\w+\( *(?:signing_secret: *)?\"*(env\(.*?\)|(?<=\")[^\"]+)"
_MAPS_OF_PARAMETERS = ("headers", "params")
_FIELDS = ("password", "credentials", "client_secret")
_SETTERS = ("set-header", "set-property")
_PARTS_OF_REQUESTS = frozenset({*_MAPS_OF_PARAMETERS, "basic_auth", "auth", "url", "uri", "target", "dsn"})


class Credential(NamedTuple):
    text: str
    """It may be an expression."""
    span: Span
    place: tuple[str, ...] = ()
    """The keys that lead to it, with the name of each step that has one. It outlasts most edits of the flow."""

    @property
    def is_carried(self) -> bool:
        """Tells whether it is put in an item's context, and not straight in a request."""
        return not self.place or "value" in self.place or self.place[-2] not in _PARTS_OF_REQUESTS

    def secrets(self) -> list[str]:
        """Gives what is secret in one that is spelled out. An expression has none, nor has the cookie `lang=en`."""
        name, quoted = self.place[-1], re.fullmatch(r"([\"'])([^\"']*)\1\s*", self.text)
        if not quoted and re.match(r"[\"'@$]|this\b|root\b|\w+\(|\w+\.\w{1,20}(?:\.|$)", self.text):
            return []
        text = quoted[2] if quoted else self.text
        parts = secret_parts(name, text) if is_secret_header(name) else [text]
        return [part for part in parts if len(part) >= LONG or "cookie" not in name.lower()]


def credentials_in(document: object, place: tuple[str, ...] = ("",)) -> Iterator[Credential]:
    """Gives each credential in a flow's YAML."""
    if isinstance(document, dict):
        key = place[-1]
        header = document.get("name") if key in _SETTERS else None  # As in `{name: Cookie, constant: ...}`.
        place += tuple(str(document[name]) for name in ("ref", "label", "id") if isinstance(document.get(name), str))
        for name, value in document.items():
            is_field = is_secret_header(str(name)) or name in _FIELDS
            parameter = name if key in _MAPS_OF_PARAMETERS else header if name != "name" else None
            if is_field or (parameter is not None and is_credential_name(str(parameter))):
                yield from _whole(value, getattr(document, "spans", {}).get(name), (*place, str(parameter or name)))
            else:
                yield from credentials_in(value, (*place, str(name)))
    elif isinstance(document, list):
        for value in document:
            yield from credentials_in(value, (*place, ""))
    elif isinstance(document, Text):
        for start, end, name in dict.fromkeys([*_ranges(document), *_ranges_in_login(document)]):
            yield Credential(document[start:end], source_of(document).span(start, end).in_file(), (*place, name))


def assignments_for(credentials: list[Credential], document: object) -> Iterator[Credential]:
    """Gives the places that set the metadata, headers and properties which these credentials are made of.

    A variable there is a credential whatever its name. Their text is left out, since it may as well be a user's name.
    """
    names = {name.lower() for each in credentials for name in re.findall(_READ_HEADER, each.text)}
    return (Credential("", span) for name, span in (_assignments(document) if names else ()) if name.lower() in names)


def _assignments(document: object, key: str = "") -> Iterator[tuple[str, Span]]:
    if isinstance(document, dict):
        if key in _SETTERS:
            spans = getattr(document, "spans", {})
            yield from ((str(document.get("name")), spans[field]) for field in spans if field != "name")
        for name, value in document.items():
            yield from _assignments(value, str(name))
    elif isinstance(document, list):
        for value in document:
            yield from _assignments(value)
    elif isinstance(document, Text):
        for found in re.finditer(_ASSIGNED_HEADER, document):
            yield found[1], source_of(document).span(*found.span(2)).in_file()


def _whole(value: object, span: Span | None, place: tuple[str, ...]) -> Iterator[Credential]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _whole(entry, getattr(value, "spans", {}).get(name), (*place, str(name)))
    elif span is not None:
        yield Credential(str(value), span, place)


def without_credentials(text: str) -> str:
    """Gives a URL or DSN with a mask in the place of each credential, so that it is the same after a rotation."""
    for start, end, _ in sorted(_ranges(text), reverse=True):
        text = text[:start] + MASK + text[end:]
    return text


def override_without_credentials(override: str) -> str:
    """Gives a `PATH=VALUE` of the command line as it is after a rotation too."""
    path, _, value = override.partition("=")
    field = path.rpartition(".")[2]
    is_credential = is_credential_name(field) and field != "key"  # That of a cache or a record.
    return f"{path}={MASK if is_credential else without_credentials(value)}"


def as_recorded_path(path: str) -> str:
    """Gives the name of an input or an output that may be stored in clear.

    The path or query of a web address may be its credential, and one is never read again. Any other name is needed.
    """
    address = re.match(r"(?i)(https?://)(?:[^/?#]*@)?([^/?#]*)", path)
    return f"{address[1]}{address[2]}/..." if address else without_credentials(path) if "://" in path else path


def _ranges_in_login(text: str) -> Iterator[tuple[int, int, str]]:
    if "_secret" in text or "_token" in text or "password" in text:
        yield from ((*found.span(2), found[1]) for found in re.finditer(_IN_A_LOGIN, text))
    if "_jwt_" in text:
        yield from ((*found.span(1), "signing_secret") for found in re.finditer(_JWT_SECRET, text))


def _ranges(text: str) -> Iterator[tuple[int, int, str]]:
    """Gives the start, the end and the name of each."""
    for sign, pattern in (("://", _URL_PASSWORD), ("assword=", _DSN_PASSWORD)):
        if sign in text:
            yield from ((*found.span(1), "password") for found in re.finditer(pattern, text))
    for sign, pattern in (("?", _PARAMETER), ("meta ", _ASSIGNED_HEADER)):
        if sign in text:
            named = (found for found in re.finditer(pattern, text) if is_credential_name(found[1]))
            yield from ((*found.span(2), found[1]) for found in named if sign == "?" or found[1] != "key")
