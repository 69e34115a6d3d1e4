"""Attaches the present credentials to a request that was made from stored values.

An item's context is stored exactly, so in a retry it may hold a password that has been rotated since, or a token that
has expired. Such a password is replaced by what its variable or its place in the flow has now, and only where the
request carries credentials. Such a token is fetched again, by the request that gave it.
"""

from __future__ import annotations

import re
from asyncio import Lock
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.base.masking import LONG
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import Secret, keep, spellings_of, stale_secrets
from fanfold.base.sources import Reads
from fanfold.connectors.http.outgoing import name_of
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest
from fanfold.connectors.http.tokens import Token, tokens_in
from fanfold.connectors.tls import Tls

_MOST_REMEMBERED = 1024
_MOST_REDIRECTS = 10
_USER_OR_PARAMETER = r"(?<=://)[^/?#]*@|[?&]([\w.-]+)=[^&#]*"


class _Fetch(Struct, frozen=True):
    """The request that gave a token. Its fields are part of the stored format."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None
    tls: Tls | None
    proxy: str | None


class Renewal:
    """The tokens that one session has fetched, and the secrets that its flow has now."""

    def __init__(self, reads: Reads, send: Callable[[HttpRequest], Awaitable[HttpReply]]) -> None:
        self._reads, self._send = reads, send
        self._fresh: dict[str, None] = {}
        self._fetched: dict[bytes, list[Token]] = {}
        self._turns: dict[bytes, Lock] = defaultdict(Lock)

    def note_tokens(self, request: HttpRequest, tokens: list[Token]) -> None:
        """From now on they are masked, and whatever is stored with one says how to fetch another."""
        options = request.options
        fetch = _Fetch(request.method, request.url, request.headers, request.body, options.tls, options.proxy)
        for field, value, is_certain in tokens:
            is_echo = field is None or _occurs(value, request)
            source = None if is_echo else [field, msgspec.msgpack.encode(fetch)]
            keep(Secret(value, is_credential=is_certain and not is_echo, is_passing=True, source=source))
            if not is_echo:
                _remember(self._fresh, value, None)

    async def renewed(self, request: HttpRequest, *, was_refused: bool = False) -> HttpRequest:
        """A call that may have done more than give a token is made again only if that token `was_refused`."""
        return await self._renewed(request, was_refused, ())

    async def _renewed(self, request: HttpRequest, was_refused: bool, waiting: tuple[bytes, ...]) -> HttpRequest:
        """`waiting` are the fetches that this request is for. All of such a request counts as credentials."""
        changes, present, carried = [], self._reads.secrets, self._reads.carried
        for secret in stale_secrets():
            old, origin = secret.value, secret.origin
            if secret.source is not None:
                field, fetch = secret.source
                is_due = was_refused or (secret.is_credential and secret.is_stale)
                if is_due and old not in self._fresh and fetch not in waiting and _occurs(old, request):
                    changes.append((old, await self._token_for(field, fetch, waiting), True))
            elif origin in present and old not in present.values() and (waiting or origin in carried):
                changes.append((old, present[origin], bool(waiting)))
        for old, new, everywhere in changes:
            request = _with(old, new, request, everywhere=everywhere)
        return request

    async def _token_for(self, field: str, stored: bytes, waiting: tuple[bytes, ...]) -> str:
        """Items that need the same token share one call."""
        fetch = msgspec.msgpack.decode(stored, type=_Fetch)
        options = HttpOptions(redirects=_MOST_REDIRECTS, reply_headers=True, tls=fetch.tls, proxy=fetch.proxy)
        request = HttpRequest(fetch.method, fetch.url, fetch.headers, fetch.body, options)
        async with self._turns[stored]:
            if (tokens := self._fetched.get(stored)) is None:
                tokens = tokens_in(fetch.url, await self._fetch(request, (*waiting, stored)))
                _remember(self._fetched, stored, tokens)
            self._turns.pop(stored, None)
        for token in tokens:
            if token.field == field:
                return token.value
        raise ItemError(f"{name_of(request)} gave no new `{field}` for the one on record", kind="target")

    async def _fetch(self, request: HttpRequest, waiting: tuple[bytes, ...]) -> HttpReply:
        try:
            return await self._send(await self._renewed(request, False, waiting))
        except ItemError as error:  # Its status is not that of the item's own call.
            raise ItemError(f"cannot fetch a new token: {error.message}", kind="target") from None


def _remember(latest: dict[Any, Any], key: Any, value: Any) -> None:
    latest[key] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]


def _occurs(value: str, request: HttpRequest) -> bool:
    return _with(value, "", request, everywhere=True) != request


def _with(old: str, new: str, request: HttpRequest, *, everywhere: bool) -> HttpRequest:
    def in_url(found: re.Match[str]) -> str:
        return _swapped(old, new, found[0], "url") if found[1] is None or is_credential_name(found[1]) else found[0]

    headers = {
        name: _in_header(old, new, value) if everywhere or is_credential_name(name) else value
        for name, value in request.headers.items()
    }
    if not everywhere:
        return replace(request, url=re.sub(_USER_OR_PARAMETER, in_url, request.url), headers=headers)
    body = request.body
    if body:
        encoding = "utf8json" if body[:1] in b"{[" else "form" if b"=" in body else ""
        body = _swapped(old, new, body.decode(errors="surrogateescape"), encoding).encode(errors="surrogateescape")
    return replace(request, url=_swapped(old, new, request.url, "url"), headers=headers, body=body)


def _in_header(old: str, new: str, value: str) -> str:
    if value.startswith("Basic "):
        with suppress(ValueError):
            user, _, password = b64decode(value[6:], validate=True).decode().partition(":")
            if password == old or (user == old and len(old) >= LONG):
                login = f"{user}:{new}" if password == old else f"{new}:{password}"
                return f"Basic {b64encode(login.encode()).decode()}"
    return _swapped(old, new, value, "")


def _swapped(old: str, new: str, text: str, encoding: str) -> str:
    """A short value is replaced only where it stands alone."""
    for how in dict.fromkeys((encoding, "")):
        before = spellings_of(old)[how] if how and not old.isalnum() else old
        if before in text:
            after = spellings_of(new)[how]
            if len(old) >= LONG:
                return text.replace(before, after)
            return after.join(re.split(rf'(?<![^\s=:;"]){re.escape(before)}(?![^\s;&"@])', text))
    return text
