"""Makes HTTP calls with the client alone, outside any flow."""

import asyncio
from types import SimpleNamespace

import pytest

from fanfold.base.errors import ItemError
from fanfold.connectors.http.client import caller_of
from fanfold.connectors.http.requests import HttpOptions, HttpRequest
from fanfold.runtime import limiters
from fanfold.runtime.session import RunOptions, Session


def request(url, method="GET", headers=None, body=None, **options):
    return HttpRequest(method, url, headers or {}, body, HttpOptions(**options))


def with_caller(scenario, **options):
    async def run():
        session = Session(RunOptions(**options))
        try:
            return await scenario(caller_of(session), session)
        finally:
            assert limiters.limiters_of(session).open == 0
            await session.aclose()

    return asyncio.run(run())


def outcomes(*requests, **options):
    return with_caller(lambda caller, _: asyncio.gather(*map(caller.send, requests), return_exceptions=True), **options)


def keyed(key):
    return SimpleNamespace(idempotency_key=key, waited=0.0, site=SimpleNamespace(on_outage="ignore"))


def fetch(*arguments, key=None, **options):
    return with_caller(lambda caller, _: caller.send(request(*arguments, **options), keyed(key)))


def failure(*arguments, **options):
    with pytest.raises(ItemError) as raised:
        fetch(*arguments, **options)
    return raised.value
