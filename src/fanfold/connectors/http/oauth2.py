"""Fetches the token of one OAuth2 client (RFC 6749), for all the calls that need it."""

from __future__ import annotations

import asyncio
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlencode

from fanfold.base.errors import ItemError
from fanfold.base.secrets import Secret, keep, mask
from fanfold.connectors.http.auth import OAuth2
from fanfold.connectors.http.outgoing import name_of
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest
from fanfold.connectors.http.urls import basic_auth
from fanfold.formats.json import parse_json
from fanfold.runtime.log import log
from fanfold.runtime.owned import cancel_all, mark_heard
from fanfold.runtime.retries import Attempts, Backoff, PermanentError, RetryPolicy, retry
from fanfold.runtime.session import Session

Exchange = Callable[[HttpRequest], Awaitable[HttpReply]]

_RETRY = RetryPolicy(retries=2, backoff=Backoff(0.5))
_MOST_EARLY_SECONDS = 60
"""A token is renewed this long before it ends, or when a quarter of its life is left if that is later."""
_ASK_AGAIN_SECONDS = 5
"""After a refusal, so that the provider is not asked once for every item."""


class TokenSource:
    def __init__(self, client: OAuth2, session: Session, exchange: Exchange) -> None:
        """`exchange` must not wait for a limit, since the calls that need the token hold the slots."""
        self._client, self._session, self._exchange = client, session, exchange
        self._token: str | None = None
        self._renew_at = self._ends_at = self._refused_until = -inf
        self._refusal = ""
        self._refresh_token = client.refresh_token
        self._secret_in_form = not client.client_secret
        self._fetching: asyncio.Task[str] | None = None

    async def token(self) -> str:
        now = self._session.clock.now()
        if self._token is not None and now < self._renew_at:
            return self._token
        if self._fetching is None or self._fetching.done():
            if now < self._refused_until:
                raise _refused(self._refusal)
            self._fetching = asyncio.create_task(self._renew())
            self._fetching.add_done_callback(mark_heard)
        try:
            return await asyncio.shield(self._fetching)  # A cancelled caller must not lose a new refresh token.
        except ItemError as error:  # Each item needs an error of its own.
            raise type(error)(error.message, kind=error.kind, status=error.status) from None

    def discard(self, token: str) -> None:
        """A service has refused it. Calls that were open at the same time cause one renewal between them."""
        if token == self._token:
            self._token = None

    async def aclose(self) -> None:
        if self._fetching is not None:
            await cancel_all([self._fetching])

    async def _renew(self) -> str:
        clock = self._session.clock
        try:
            return await retry(self._fetch, Attempts(_RETRY, clock), self._session.sleep)
        except ItemError as error:
            if self._token is not None and clock.now() < self._ends_at:
                self._renew_at = min(clock.now() + _ASK_AGAIN_SECONDS, self._ends_at)
                return self._token
            message = f"cannot get an OAuth2 token: {error.message}"
            if not isinstance(error, PermanentError):
                raise ItemError(message, kind="target") from None
            self._refusal, self._refused_until = message, clock.now() + _ASK_AGAIN_SECONDS
            raise _refused(message) from None

    async def _fetch(self) -> str:
        asked_at = self._session.clock.now()
        if self._client.refresh_token:  # Another run may have been given a newer one.
            self._refresh_token = self._session.recorder.read_token(self._name) or self._refresh_token
            _hide(self._refresh_token)
        request = self._request(self._secret_in_form)
        reply = await self._exchange(request)
        if reply["status"] in (400, 401, 403) and not self._secret_in_form:
            reply = await self._exchange(self._request(secret_in_form=True))
            self._secret_in_form = reply["status"] < 300
        fields = _fields_of(reply)
        token = fields.get("access_token")
        if reply["status"] >= 300 or not token or not isinstance(token, str):
            raise _failure(request, reply["status"], fields)
        _hide(token)
        self._keep_refresh_token(fields.get("refresh_token"))
        life = _seconds(fields.get("expires_in"))
        self._token, self._ends_at = token, asked_at + life
        self._renew_at = self._ends_at - min(life / 4, _MOST_EARLY_SECONDS)
        return token

    def _request(self, secret_in_form: bool) -> HttpRequest:
        client = self._client
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        form = {
            "grant_type": "refresh_token" if self._refresh_token else "client_credentials",
            "refresh_token": self._refresh_token,
            "scope": " ".join(client.scopes),
        }
        if secret_in_form:
            form |= {"client_id": client.client_id, "client_secret": client.client_secret}
        else:
            headers["Authorization"] = basic_auth(quote_plus(client.client_id), quote_plus(client.client_secret))
        overridden = dict(client.parameters)
        fields = [(name, value) for name, value in form.items() if value and name not in overridden]
        body = urlencode([*fields, *client.parameters]).encode()
        return HttpRequest("POST", client.token_url, headers, body, HttpOptions(tls=client.tls, proxy=client.proxy))

    @property
    def _name(self) -> str:
        """It changes when the user gives another refresh token, which then wins over the one that was kept."""
        return f"{self._client.token_url} {self._client.client_id} {self._client.refresh_token}"

    def _keep_refresh_token(self, new: object) -> None:
        if not self._refresh_token or not new or not isinstance(new, str) or new == self._refresh_token:
            return
        _hide(new)
        is_first, self._refresh_token = self._refresh_token == self._client.refresh_token, new
        if not self._session.recorder.store_token(self._name, new) and is_first:
            log("warning", "the OAuth2 provider gave a new refresh token, which only a run with a journal keeps")


def _hide(token: str) -> None:
    keep(Secret(token, is_credential=True, is_passing=True))


def _refused(message: str) -> ItemError:
    """It counts as a 401, so that wrong credentials stop a run as a refused token does."""
    return PermanentError(message, kind="http", status=401)


def _failure(request: HttpRequest, status: int, fields: dict[str, Any]) -> ItemError:
    """Quotes only the fields that explain, since the rest of the reply may hold tokens."""
    said = ": ".join(str(fields[name]) for name in ("error", "error_description") if fields.get(name))
    said = " ".join(mask(said).split())[:200] or ("it has no `access_token`" if status < 300 else "")
    message = f"{name_of(request)} answered {status}" + (f": {said}" if said else "")
    may_pass = status in (408, 429) or status >= 500
    return ItemError(message, kind="target") if may_pass else PermanentError(message, kind="http")


def _fields_of(reply: HttpReply) -> dict[str, Any]:
    """Some providers answer with a form."""
    body = reply["body"].removeprefix(BOM_UTF8)
    try:
        fields = parse_json(body)
    except ItemError:
        return dict(parse_qsl(body.decode(errors="replace")))
    return fields if isinstance(fields, dict) else {}


def _seconds(expires_in: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if (seconds := float(expires_in)) > 0:
            return seconds
    return inf
