"""Puts tokens into a request at the moment that it is sent, so that none is stale, shown or put on record."""

from __future__ import annotations

from base64 import b64decode, b64encode
from contextlib import suppress
from urllib.parse import quote

from msgspec.structs import replace

from fanfold.base.errors import Abort
from fanfold.base.masking import LONG, MASK
from fanfold.base.secrets import Secret, keep
from fanfold.connectors.http.auth import Jwt, OAuth2, Placeholders
from fanfold.connectors.http.oauth2 import Exchange, TokenSource
from fanfold.connectors.http.requests import HttpReply, HttpRequest
from fanfold.formats.json import compact_json, parse_json
from fanfold.runtime.session import Session

_MOST_KEPT = 1024


class Tokens:
    """The tokens of one session. Without an `exchange` none is fetched or made, and a mask stands for each."""

    def __init__(self, session: Session, exchange: Exchange | None) -> None:
        self._session, self._exchange = session, exchange
        self._sources: dict[OAuth2, TokenSource] = {}
        self._signed: dict[Jwt, str] = {}

    async def token_for(self, auth: OAuth2 | Jwt) -> str:
        if self._exchange is None:
            return MASK
        if isinstance(auth, Jwt):
            if auth not in self._signed:
                _make_room(self._signed)
                self._signed[auth] = _signed(auth)
            return self._signed[auth]
        if auth not in self._sources:
            _make_room(self._sources)
            self._sources[auth] = TokenSource(auth, self._session, self._exchange)
        return await self._sources[auth].token()

    def discard(self, client: OAuth2, token: str) -> None:
        if client in self._sources:
            self._sources[client].discard(token)

    async def aclose(self) -> None:
        for source in self._sources.values():
            await source.aclose()


class Signer:
    """Signs one request, and remembers with which tokens."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._used: dict[OAuth2, str] = {}
        self._placed: dict[str, str] = {}
        """The placeholder of each token that has taken the place of one."""

    async def sign(self, request: HttpRequest) -> HttpRequest:
        auth = request.options.auth
        if isinstance(auth, Placeholders):
            for placeholder, client in auth.clients:
                token = self._used[client] = await self._tokens.token_for(client)
                request, self._placed[token] = _filled(request, placeholder, token), placeholder
        elif isinstance(auth, OAuth2 | Jwt):
            token = await self._tokens.token_for(auth)
            request = replace(request, headers=request.headers | {"Authorization": f"Bearer {token}"})
            if isinstance(auth, OAuth2):
                self._used[auth] = token
        return request

    def discard_tokens(self) -> bool:
        """Follows a 401. Says whether signing again would give other tokens."""
        for client, token in self._used.items():
            self._tokens.discard(client, token)
        return any(token != MASK for token in self._used.values())

    def without_tokens(self, reply: HttpReply) -> HttpReply:
        """A flow that knows a token only by its placeholder gets that back where the service echoes the token."""
        for token, placeholder in self._placed.items():
            if len(token) >= LONG:
                for spelling in {token, quote(token, safe="")}:
                    reply["body"] = reply["body"].replace(spelling.encode(), placeholder.encode())
                    reply["headers"] = {n: v.replace(spelling, placeholder) for n, v in reply["headers"].items()}
        return reply


def placeholders_in(request: HttpRequest, clients: dict[str, OAuth2]) -> Placeholders | None:
    text = " ".join([request.url, *(_login_in(value) or value for value in request.headers.values())])
    found = [pair for pair in clients.items() if pair[0] in text or pair[0].encode() in (request.body or b"")]
    return Placeholders(tuple(found)) if found else None


def _filled(request: HttpRequest, placeholder: str, token: str) -> HttpRequest:
    def in_header(value: str) -> str:
        if placeholder in (login := _login_in(value)):
            return f"Basic {b64encode(login.replace(placeholder, token).encode()).decode()}"
        return value.replace(placeholder, token)

    in_url = quote(token, safe="*")
    content_type = next((value for name, value in request.headers.items() if name.lower() == "content-type"), "")
    in_json = compact_json(token)[1:-1].decode()
    in_body = in_url if "urlencoded" in content_type else in_json if "json" in content_type else token
    return replace(
        request,
        url=request.url.replace(placeholder, in_url),
        headers={name: in_header(value) for name, value in request.headers.items()},
        body=request.body and request.body.replace(placeholder.encode(), in_body.encode()),
    )


def _login_in(header: str) -> str:
    """Some services take a token as the password of basic authentication."""
    with suppress(ValueError):
        return b64decode(header[6:], validate=True).decode() if header.startswith("Basic ") else ""
    return ""


def _signed(auth: Jwt) -> str:
    import jwt

    try:
        with open(auth.key_file, "rb") as file:
            token = jwt.encode(parse_json(auth.claims), file.read(), auth.algorithm, parse_json(auth.headers))
    except OSError as error:
        raise Abort(f"cannot read the JWT key {auth.key_file}: {error.strerror}") from None
    except (jwt.PyJWTError, ValueError, TypeError) as error:
        raise Abort(f"cannot sign a JWT by {auth.algorithm} with the key in {auth.key_file}: {error}") from None
    keep(Secret(token, is_credential=True, is_passing=True))
    return token


def _make_room(kept: dict[OAuth2, TokenSource] | dict[Jwt, str]) -> None:
    """Settings may come from data, so there can be any number."""
    if len(kept) >= _MOST_KEPT:
        kept.pop(next(iter(kept)))  # type: ignore[call-overload]
