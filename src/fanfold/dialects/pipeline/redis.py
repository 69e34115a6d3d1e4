"""The `redis` cache resource."""

from __future__ import annotations

from typing import Annotated, Literal

from fanfold.base.secrets import keep_url_passwords
from fanfold.base.settings import Doc, Parsed, Settings
from fanfold.connectors.fields import Duration, TlsSettings, Unsupported
from fanfold.connectors.redis_cache import RedisCache, RedisKeys
from fanfold.connectors.redis_options import checked_tls
from fanfold.dialects.pipeline.caches import CacheAccess, ExternalAccess, state_name
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import CACHES
from fanfold.runtime.retries import Backoff, RetryPolicy


def _url(text: str) -> str:
    keep_url_passwords(text)
    scheme, _, rest = text.partition("://")
    if scheme not in ("redis", "rediss", "tcp", "unix") or "://" in rest:
        raise ValueError("give one URL, such as redis://localhost:6379/0")
    return f"redis://{rest}" if scheme == "tcp" else str(text)


class Reconnecting(Settings, frozen=True, kw_only=True):
    initial_interval: Annotated[Duration, Doc("The first wait.")] = 0.5
    max_interval: Annotated[Duration, Doc("The longest wait.")] = 1.0
    max_elapsed_time: Annotated[Duration, Doc("After this long, the operation fails.")] = 5.0


@CACHES("redis", unsimulated="it needs a real server")
class Redis(Settings, frozen=True, kw_only=True):
    """Keeps values in Redis, where other processes see them."""

    url: Annotated[str, Parsed(_url), Doc("Such as `redis://user:password@host:6379/0`.")]
    kind: Annotated[Literal["simple"], Doc("One server. Clusters and failover are not supported.")] = "simple"
    prefix: Annotated[str, Doc("Put before every key.")] = ""
    default_ttl: Annotated[Duration, Doc("How long a value is kept; empty for no end.")] = 0.0
    tls: Annotated[TlsSettings, Doc("Encryption.")] = TlsSettings()
    retries: Annotated[Reconnecting, Doc("How long to try to connect.")] = Reconnecting()
    master: Unsupported = None

    def lower(self, component: Component) -> CacheAccess:
        tls, retries = checked_tls(self.tls), self.retries
        backoff = Backoff(retries.initial_interval, longest=retries.max_interval)
        cache = RedisCache(
            url=self.url,
            tls=tls,
            prefix=str(self.prefix),
            ttl=self.default_ttl,
            retry=RetryPolicy(seconds=retries.max_elapsed_time, backoff=backoff),
        )
        return ExternalAccess(RedisKeys(state_name(component), cache))
