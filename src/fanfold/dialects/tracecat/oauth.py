"""Gives templates the tokens of `*_oauth` secrets that hold a client's credentials.

A template reads a placeholder. It passes through expressions like any text, and the HTTP client puts the current token
in its place. It derives from the client's secrets, so data cannot guess it, and it is the same after a resume.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import Span
from fanfold.connectors.http.auth import OAuth2
from fanfold.connectors.http.auth_fields import OAuth2Settings
from fanfold.connectors.http.requests import HttpRequest

CLIENTS: dict[str, OAuth2] = {}
"""By placeholder, for every workflow that this process has loaded."""


def placeholder_for(name: str, key: str, find: Callable[[str], Any], span: Span) -> str | None:
    """`find` gives another key of the same secret. Gives None unless that secret can fetch the token under `key`."""
    provider = name.removesuffix("_oauth").upper()
    if key not in (f"{provider}_USER_TOKEN", f"{provider}_SERVICE_TOKEN"):
        return None
    token_url, client_id, refresh_token = find("token_url"), find("client_id"), find("refresh_token")
    if not (token_url or client_id) or key.endswith("_USER_TOKEN") != bool(refresh_token):
        return None
    if not (token_url and client_id):
        raise flow_error(f"the secret {name} needs both `token_url` and `client_id`", span)
    try:
        settings = OAuth2Settings(
            token_url=str(token_url),
            client_key=str(client_id),
            client_secret=str(find("client_secret") or ""),
            scopes=_scopes(find("scopes") or []),
            endpoint_params=_parameters(find("endpoint_params") or {}) | {"refresh_token": str(refresh_token or "")},
        )
        client = settings.auth(None, None)
    except ValueError as error:
        raise flow_error(f"the secret {name} {error}", span) from None
    placeholder = "oauth" + sha256(msgspec.msgpack.encode(client)).hexdigest()[:32]
    CLIENTS[placeholder] = client
    return placeholder


def with_tokens(request: HttpRequest) -> HttpRequest:
    """Tells the client which placeholders the request has."""
    from fanfold.connectors.http.signing import placeholders_in

    found = placeholders_in(request, CLIENTS.copy()) if request.options.auth is None else None
    return request if found is None else replace(request, options=replace(request.options, auth=found))


def _scopes(given: Any) -> list[str]:
    """An environment variable gives text: JSON, or names between spaces or commas."""
    given = _from_json(given)
    return list(map(str, given)) if isinstance(given, list) else str(given).replace(",", " ").split()


def _parameters(given: Any) -> dict[str, Any]:
    """An environment variable gives text: JSON, or a query string."""
    from urllib.parse import parse_qs

    given = _from_json(given)
    if not isinstance(given, str | dict):
        raise ValueError("needs a map as its `endpoint_params`")
    return dict(parse_qs(given, strict_parsing=True) if isinstance(given, str) else given)


def _from_json(given: Any) -> Any:
    return msgspec.json.decode(given) if isinstance(given, str) and given.startswith(("[", "{")) else given
