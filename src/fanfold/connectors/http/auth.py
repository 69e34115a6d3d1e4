"""Defines the ways in which a call proves who makes it, as plain data. `signing.py` applies them to a request."""

from __future__ import annotations

from msgspec import Struct

from fanfold.base.masking import MASK
from fanfold.connectors.tls import Tls


class _Credentials(Struct, frozen=True, cache_hash=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}({MASK})"


class OAuth2(_Credentials, frozen=True, kw_only=True):
    """A client that fetches bearer tokens. Calls with equal settings share one token."""

    token_url: str
    client_id: str
    client_secret: str = ""
    refresh_token: str = ""
    """With it the grant is `refresh_token`, and otherwise `client_credentials`."""
    scopes: tuple[str, ...] = ()
    parameters: tuple[tuple[str, str], ...] = ()
    """Further fields of the token request."""
    tls: Tls | None = None
    proxy: str | None = None


class Jwt(_Credentials, frozen=True, kw_only=True):
    """A bearer token that is signed here. Its claims and headers are JSON objects."""

    key_file: str
    algorithm: str
    claims: bytes
    headers: bytes


class Digest(_Credentials, frozen=True):
    """The transport answers the service's challenge with these."""

    username: str
    password: str


class Placeholders(_Credentials, frozen=True):
    """Words in the request's URL, headers or body, each of which stands for the token of a client."""

    clients: tuple[tuple[str, OAuth2], ...]


Auth = OAuth2 | Jwt | Digest | Placeholders
