"""Defines the fields `oauth2`, `jwt` and `digest_auth`, which have Benthos's names in every dialect."""

from __future__ import annotations

import re
from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.secrets import keep_secret
from fanfold.base.settings import Doc, Secret, Settings
from fanfold.base.sources import note_credential
from fanfold.connectors.http.auth import Auth, Digest, Jwt, OAuth2
from fanfold.connectors.tls import Tls
from fanfold.formats.json import compact_json

_SIGNING_METHODS = ("RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA")
_SECRET_PARAMETER = "(?i)secret|password|assertion$|token$"


class _Scheme(Settings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    enabled: Annotated[bool | None, Doc("By default it is used if any other field is set.")] = None

    @property
    def is_on(self) -> bool:
        return self != type(self)() if self.enabled is None else self.enabled

    def auth(self, tls: Tls | None, proxy: str | None) -> Auth:
        """Raises ValueError."""
        raise NotImplementedError

    def _require(self, *names: str) -> None:
        if missing := [name for name in names if not getattr(self, name)]:
            raise ValueError(f"needs `{missing[0]}`")


class OAuth2Settings(_Scheme, frozen=True, kw_only=True):
    client_key: Annotated[str, Doc("The client's id.")] = ""
    client_secret: Annotated[str, Secret, Doc("Its secret.")] = ""
    token_url: Annotated[str, Doc("Where tokens are fetched.")] = ""
    scopes: Annotated[list[str], Doc("The permissions to ask for.")] = []
    endpoint_params: Annotated[
        dict[str, str | list[str]],
        Doc("Further fields of the token request. A `refresh_token` among them chooses that grant."),
    ] = {}

    def auth(self, tls: Tls | None, proxy: str | None) -> OAuth2:
        self._require("token_url", "client_key")
        if not re.match("(?i)https?://", self.token_url):
            raise ValueError("needs a `token_url` that starts with http:// or https://")
        parameters = self._parameters()
        if ("grant_type", "refresh_token") in parameters and not dict(parameters).get("refresh_token"):
            raise ValueError("needs a `refresh_token` in `endpoint_params` for that `grant_type`")
        keep_secret(self.client_secret)
        return OAuth2(
            token_url=str(self.token_url),
            client_id=str(self.client_key),
            client_secret=str(self.client_secret),
            refresh_token=dict(parameters).get("refresh_token", ""),
            scopes=tuple(map(str, self.scopes)),
            parameters=tuple(pair for pair in parameters if pair[0] != "refresh_token"),
            tls=tls,
            proxy=proxy,
        )

    def _parameters(self) -> list[tuple[str, str]]:
        parameters = []
        for name, given in self.endpoint_params.items():
            for value in given if isinstance(given, list) else [given]:
                parameters.append((str(name), str(value)))
                if re.search(_SECRET_PARAMETER, name):
                    keep_secret(str(value))
                    if span := getattr(self.endpoint_params, "spans", {}).get(name):
                        note_credential(str(value), span)
        return parameters


class JwtSettings(_Scheme, frozen=True, kw_only=True):
    private_key_file: Annotated[str, Doc("The file of the key that signs, as PEM.")] = ""
    signing_method: Annotated[str, Doc(f"One of {', '.join(_SIGNING_METHODS)}.")] = ""
    claims: Annotated[dict[str, Any], Doc("The token's claims, as they are written.")] = {}
    headers: Annotated[dict[str, Any], Doc("Further fields of the token's header, such as `kid`.")] = {}

    def auth(self, tls: Tls | None, proxy: str | None) -> Jwt:
        self._require("private_key_file", "signing_method")
        if self.signing_method not in _SIGNING_METHODS:
            raise ValueError(f"needs one of {', '.join(_SIGNING_METHODS)} as its `signing_method`")
        claims, headers = compact_json(plain(self.claims)), compact_json(plain(self.headers))
        return Jwt(
            key_file=str(self.private_key_file), algorithm=str(self.signing_method), claims=claims, headers=headers
        )


class DigestSettings(_Scheme, frozen=True, kw_only=True):
    username: Annotated[str, Doc("The user.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""

    def auth(self, tls: Tls | None, proxy: str | None) -> Digest:
        self._require("username")
        keep_secret(self.password)
        return Digest(str(self.username), str(self.password))


OAuth2Field = Annotated[OAuth2Settings | None, Doc("Fetches an OAuth2 token, and renews it.")]
JwtField = Annotated[JwtSettings | None, Doc("Signs a JWT, and sends it as a bearer token.")]
DigestField = Annotated[DigestSettings | None, Doc("HTTP digest authentication.")]
AUTH_FIELDS = ("oauth2", "jwt", "digest_auth")


def auth_of(owner: Settings, tls: Tls | None = None, proxy: str | None = None) -> Auth | None:
    """Reads the `AUTH_FIELDS`. Raises FlowError if the settings are written in the flow, and otherwise ItemError."""
    auth = None
    for name in AUTH_FIELDS:
        scheme: _Scheme | None = getattr(owner, name)
        if scheme is None or not scheme.is_on:
            continue
        try:
            if auth is not None:
                raise ValueError("cannot be used together with another way to authenticate")
            auth = scheme.auth(tls, proxy)
        except ValueError as error:
            message = f"`{name}` {error}"
            raise (flow_error(message, owner.span(name)) if owner.is_written else ItemError(message)) from None
    return auth
