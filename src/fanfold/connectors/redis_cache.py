"""A cache in Redis, which several processes can share. Operations keep their order, and travel in groups."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.caches import CacheRequest
from fanfold.connectors.extras import require_extra
from fanfold.connectors.redis_options import client_options
from fanfold.connectors.shared_keys import TAKEN_OVER, Holder, OutsideCache, as_bytes
from fanfold.connectors.tls import Tls
from fanfold.runtime.claims import Claim
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, retry
from fanfold.runtime.session import Session

_MOST_IN_A_GROUP = 1000
_TIMEOUT_SECONDS = 5
_BEAT_SECONDS, _ALIVE_SECONDS = 0.25, 3


class RedisCache(Struct, frozen=True, kw_only=True):
    url: str
    tls: Tls | None = None
    prefix: str = ""
    ttl: float = 0
    """Seconds; 0 for no end."""
    retry: RetryPolicy = RetryPolicy(seconds=5, backoff=Backoff(0.5, longest=1))
    """How long to keep trying to connect."""


class RedisKeys(OutsideCache):
    def __init__(self, name: str, cache: RedisCache) -> None:
        super().__init__(name)
        self._cache = cache

    async def ask(self, session: Session, request: CacheRequest) -> Any:
        return await self._client(session).batcher.ask(request)

    async def keep(self, session: Session, claims: list[Claim]) -> None:
        await (client := self._client(session)).run(client.keep, claims)

    async def free(self, session: Session, claims: list[Claim]) -> None:
        await (client := self._client(session)).run(client.free, claims)

    def _client(self, session: Session) -> _Client:
        return session.resource(self._cache, lambda: _Client(session, self._cache))


class _Heartbeat:
    """Shows other processes that this one is alive, by a key that it keeps changing and that soon expires."""

    def __init__(self, redis: Any, prefix: str) -> None:
        self._redis, self._prefix, self.name = redis, f"{prefix}fanfold:alive:".encode(), os.urandom(8).hex()
        self._seen_alive: dict[bytes, float] = {}
        self._stopped = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._keep_beating, name="fanfold-redis-heartbeat", daemon=True)
        self._thread.start()

    def is_alive(self, name: bytes) -> bool:
        """Waits until the other's key changes or expires, unless it has just been seen to change."""
        first = self._redis.get(self._prefix + name)
        while first is not None and time.monotonic() > self._seen_alive.get(name, 0):
            time.sleep(_BEAT_SECONDS / 5)
            if (latest := self._redis.get(self._prefix + name)) != first:
                self._seen_alive[name], first = time.monotonic() + _ALIVE_SECONDS, latest
        return first is not None

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _beat(self) -> None:
        self._redis.set(self._prefix + self.name.encode(), os.urandom(4).hex(), ex=_ALIVE_SECONDS)

    def _keep_beating(self) -> None:
        from redis import RedisError

        while not self._stopped.wait(_BEAT_SECONDS):
            with suppress(RedisError, OSError):  # The next request says so.
                self._beat()
        with suppress(RedisError, OSError):
            self._redis.delete(self._prefix + self.name.encode())


class _Client:
    def __init__(self, session: Session, cache: RedisCache) -> None:
        require_extra("redis", "redis", "Redis", Abort)
        from fanfold.connectors.batcher import RequestBatcher
        from fanfold.connectors.blocking import Service

        self._session, self._cache, self._redis = session, cache, _client_for(cache)
        self._service, self.batcher = Service(session, cache.url, 1), RequestBatcher(self._carry, _MOST_IN_A_GROUP)
        self._connected = False
        self._heartbeat: _Heartbeat | None = None

    async def aclose(self) -> None:
        await self.batcher.aclose()
        await self._service.aclose()
        if self._heartbeat is not None:
            self._heartbeat.stop()
        self._redis.close()

    async def _carry(self, requests: list[CacheRequest]) -> list[Any]:
        """A group is never sent twice: a second `add` would find the key of the first."""
        answers: list[Any] = await self.run(self._perform, requests)
        return answers

    async def run(self, work: Callable[[Any], Any], given: Any) -> Any:
        from redis import RedisError

        try:
            await self._connect()
            return await self._service.run(work, given)
        except (RedisError, OSError) as error:
            self._connected = False
            raise ItemError(f"cannot use Redis: {error}", kind="target") from None

    async def _connect(self) -> None:
        if not self._connected:
            attempts = Attempts(replace(self._cache.retry, on=_is_out_of_reach), self._session.clock)
            self._connected = await retry(partial(self._service.run, self._redis.ping), attempts, self._session.sleep)

    def keep(self, claims: list[Claim]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for claim in claims:
            pipeline.set(self._key(claim.key), as_bytes(claim.owner), xx=True, keepttl=True)
        pipeline.execute()

    def free(self, claims: list[Claim]) -> None:
        keys = [self._key(claim.key) for claim in claims]
        found = zip(keys, claims, self._redis.mget(keys), strict=True)
        if released := [key for key, claim, value in found if Holder.read(value or b"").is_released_by(claim)]:
            self._redis.delete(*released)

    def _perform(self, requests: list[CacheRequest]) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for request in requests:
            self._queue(pipeline, request)
        replies = iter(pipeline.execute(raise_on_error=False))
        return [self._outcome(request, next(replies), request.owner and next(replies)) for request in requests]

    def _queue(self, pipeline: Any, request: CacheRequest) -> None:
        key = self._key(request.key)
        if request.operation in ("set", "add"):
            value = self._claimant(request.owner).value() if request.owner else request.value or b""
            pipeline.set(key, value, px=self._milliseconds(request), nx=request.operation == "add")
        else:
            getattr(pipeline, request.operation)(key)
        if request.owner:
            pipeline.get(key)

    def _outcome(self, request: CacheRequest, reply: Any, found: Any) -> Any:
        if isinstance(reply, Exception):
            return ItemError(f"Redis: {reply}", kind="target")
        if request.owner and not reply:
            return isinstance(found, bytes | None) and self._take_over(request, request.owner, found)
        if request.operation in ("add", "exists"):
            return bool(reply)
        return reply if request.operation == "get" else None

    def _take_over(self, request: CacheRequest, owner: str, found: bytes | None) -> bool | str | None:
        """The key was there. It is the item's all the same if it is its own, or that of a process that has gone."""
        from redis import WatchError

        claimant, key = self._claimant(owner), self._key(request.key)
        if found is not None:
            holder = Holder.read(found)
            yields = holder.yields_to(claimant)
            if yields is False or (yields and holder.process in (b"", claimant.process)):
                return yields and TAKEN_OVER
            if yields is None and self._heartbeat is not None and self._heartbeat.is_alive(holder.process):
                return None
        with suppress(WatchError), self._redis.pipeline() as transaction:
            transaction.watch(key)
            if transaction.get(key) == found:
                transaction.multi()
                transaction.set(key, claimant.value(), px=self._milliseconds(request)).execute()
                return found is None or TAKEN_OVER
        return None

    def _claimant(self, owner: str) -> Holder:
        self._heartbeat = self._heartbeat or _Heartbeat(self._redis, self._cache.prefix)
        return Holder.pending(owner, self._session, self._heartbeat.name)

    def _key(self, key: str) -> bytes:
        return as_bytes(self._cache.prefix + key)

    def _milliseconds(self, request: CacheRequest) -> int | None:
        return ceil((self._cache.ttl if request.ttl is None else request.ttl) * 1000) or None


def _is_out_of_reach(error: Exception) -> bool:
    import redis

    unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return unreachable and not isinstance(error, redis.AuthenticationError)


def _client_for(cache: RedisCache) -> Any:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    url, options = client_options(cache.url, cache.tls)
    try:
        return redis.Redis.from_url(url, socket_timeout=_TIMEOUT_SECONDS, retry=Retry(NoBackoff(), 0), **options)
    except ValueError:  # Its message could quote a part of the password.
        raise Abort("the Redis URL is not like redis://user:password@host:6379/0") from None
