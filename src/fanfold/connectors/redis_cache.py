"""A cache in Redis, which several processes can share. Operations keep their order, and travel in groups."""

from __future__ import annotations

from functools import partial
from math import ceil
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.caches import CacheRequest, signed
from fanfold.connectors.extras import require_extra
from fanfold.connectors.tls import Tls
from fanfold.runtime.effects import Call
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, retry
from fanfold.runtime.session import Session

_MOST_IN_A_GROUP = 1000
_TIMEOUT_SECONDS = 5


class RedisCache(Struct, frozen=True, kw_only=True):
    url: str
    tls: Tls | None = None
    prefix: str = ""
    ttl: float = 0
    """Seconds; 0 for no end."""
    retry: RetryPolicy = RetryPolicy(seconds=5, backoff=Backoff(0.5, longest=1))
    """How long to keep trying to connect."""


async def use_redis(cache: RedisCache, call: Call, request: CacheRequest) -> Any:
    """With its cache bound, the function of an `Effect`."""
    return await call.session.resource(cache, lambda: _Client(call.session, cache)).batcher.ask(signed(call, request))


class _Client:
    def __init__(self, session: Session, cache: RedisCache) -> None:
        require_extra("redis", "redis", "Redis", Abort)
        from fanfold.connectors.batcher import RequestBatcher
        from fanfold.connectors.blocking import Service

        self._session, self._cache, self._redis = session, cache, _client_for(cache)
        self._service, self.batcher = Service(session, cache.url, 1), RequestBatcher(self._carry, _MOST_IN_A_GROUP)
        self._connected = False

    async def aclose(self) -> None:
        await self.batcher.aclose()
        await self._service.aclose()
        self._redis.close()

    async def _carry(self, requests: list[CacheRequest]) -> list[Any]:
        """A group is never sent twice: a second `add` would find the key of the first."""
        from redis import RedisError

        try:
            await self._connect()
            return await self._service.run(self._perform, requests)
        except (RedisError, OSError) as error:
            self._connected = False
            raise ItemError(f"cannot use Redis: {error}", kind="target") from None

    async def _connect(self) -> None:
        if not self._connected:
            attempts = Attempts(replace(self._cache.retry, on=_is_out_of_reach), self._session.clock)
            self._connected = await retry(partial(self._service.run, self._redis.ping), attempts, self._session.sleep)

    def _perform(self, requests: list[CacheRequest]) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for request in requests:
            self._queue(pipeline, request)
        replies = iter(pipeline.execute(raise_on_error=False))
        return [_outcome(request, next(replies), next(replies) if request.is_claim else None) for request in requests]

    def _queue(self, pipeline: Any, request: CacheRequest) -> None:
        key = (self._cache.prefix + request.key).encode(errors="surrogatepass")
        if request.operation in ("set", "add"):
            ttl = self._cache.ttl if request.ttl is None else request.ttl
            pipeline.set(key, request.value or b"", px=ceil(ttl * 1000) or None, nx=request.operation == "add")
        else:
            getattr(pipeline, request.operation)(key)
        if request.is_claim:
            pipeline.get(key)


def _is_out_of_reach(error: Exception) -> bool:
    import redis

    unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return unreachable and not isinstance(error, redis.AuthenticationError)


def _outcome(request: CacheRequest, reply: Any, claimant: Any) -> Any:
    if isinstance(reply, Exception):
        return ItemError(f"Redis: {reply}", kind="target")
    if request.operation in ("add", "exists"):
        return bool(reply) or (request.is_claim and claimant == request.value)
    return reply if request.operation == "get" else None


def _client_for(cache: RedisCache) -> Any:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    url = cache.url if cache.tls is None else cache.url.replace("redis://", "rediss://", 1)
    options = {"socket_timeout": _TIMEOUT_SECONDS, "retry": Retry(NoBackoff(), 0), **_tls_options(cache.tls)}
    try:
        return redis.Redis.from_url(url, **options)
    except ValueError:  # Its message could quote a part of the password.
        raise Abort("the Redis URL is not like redis://user:password@host:6379/0") from None


def _tls_options(tls: Tls | None) -> dict[str, Any]:
    if tls is None:
        return {}
    return {
        "ssl_cert_reqs": "required" if tls.verify else "none",
        "ssl_check_hostname": tls.verify,
        "ssl_ca_data": tls.roots and tls.roots.read().decode(),
        "ssl_certfile": tls.certificate and tls.certificate.file,
        "ssl_keyfile": tls.key and tls.key.file,
    }
