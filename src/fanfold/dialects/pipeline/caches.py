"""Cache and rate limit resources."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from msgspec import Struct

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.durations import parse_seconds
from fanfold.base.settings import Doc, Range, Settings
from fanfold.connectors.caches import CacheOperation, CacheRequest, MemoryCache
from fanfold.connectors.cursors import HELD, CursorWrite
from fanfold.connectors.fields import Duration, Ignored
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import CACHES, RATE_LIMITS
from fanfold.dialects.pipeline.metering import metered_cache, metered_resource
from fanfold.plan.build import NULL, call, temporary
from fanfold.plan.nodes import BLOCK, LINEAGE, Const, Effect, Expr, Set, Shared, Slot, Steps
from fanfold.runtime.block import BlockResult
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.lineage import CONTEXT, PARENT, Lineage
from fanfold.runtime.meters import CacheMeter

if TYPE_CHECKING:
    from fanfold.connectors.shared_keys import OutsideCache


class CacheAccess(Protocol):
    """How a plan reaches a cache."""

    def steps(self, request: Expr, into: str | None, user: Component) -> Steps:
        """Carries out a `connectors.caches.CacheRequest`."""

    def claim(self, key: Expr, user: Component) -> Expr:
        """The request by which `dedupe` claims a key."""


class InProcessAccess(Struct, frozen=True):
    cache: Shared
    meter: CacheMeter | None = None

    def steps(self, request: Expr, into: str | None, user: Component) -> Steps:
        def perform(asked: Expr, answer: str | None) -> Steps:
            return (Set(answer, call(MemoryCache.perform, self.cache, asked, Slot(BLOCK), Slot(LINEAGE))),)

        return _counted(perform, request, into, self.meter)

    def claim(self, key: Expr, user: Component) -> Expr:
        return request("add", key, Const(b"t"))


class ExternalAccess(Struct, frozen=True):
    """A cache whose operations are effects."""

    cache: OutsideCache
    meter: CacheMeter | None = None

    def steps(self, request: Expr, into: str | None, user: Component) -> Steps:
        return _counted(partial(self._perform, user), request, into, self.meter)

    def _perform(self, user: Component, request: Expr, into: str | None) -> Steps:
        shared = Shared(self.cache.name, lambda: self.cache)  # Its users keep their order, as for any cache.
        asked, answer, name = temporary("request"), temporary("answer"), user.flow.unique_name(user.name + ".cache")
        return (
            Set(asked, request),
            Effect(answer, self.cache.perform, Slot(asked), name, user.span),
            Set(into, call(_noted, shared, Slot(BLOCK), Slot(LINEAGE), Const(name), Slot(asked), Slot(answer))),
        )

    def claim(self, key: Expr, user: Component) -> Expr:
        from fanfold.connectors.shared_keys import owner_of

        owner = call(owner_of, Slot(BLOCK), Slot(LINEAGE), Const(user.name), call(_kafka_record, Slot(LINEAGE)))
        return call(CacheRequest, Const("add"), key, NULL, NULL, owner)


def _counted(
    perform: Callable[[Expr, str | None], Steps], request: Expr, into: str | None, meter: CacheMeter | None
) -> Steps:
    if meter is None:
        return perform(request, into)
    asked, answer = Slot(temporary("request")), Slot(into or temporary("answer"))
    return Set(asked.name, request), *metered_cache(perform(asked, answer.name), asked, answer, meter)


def _noted(
    cache: OutsideCache, block: BlockResult, lineage: Lineage, step: str, request: CacheRequest, answer: Any
) -> Any:
    if isinstance(request, CursorWrite) and answer == HELD:
        cache.cursors(block.session).hold(request, lineage)
    return cache.note(block, lineage, step, request, answer) if request.operation == "add" else answer


def state_name(component: Component) -> str:
    return f"cache {component.label}"


def cache_named(label: str, user: Component) -> CacheAccess:
    """All its users get one object, which knows the keys that any of them has claimed."""
    store: CacheAccess = user.flow.caches.setdefault(label, metered_resource(user, CACHES, label))
    return store


def request(operation: CacheOperation, key: Expr, value: Expr = NULL, ttl: Expr = NULL) -> Expr:
    return call(CacheRequest, Const(operation), key, value, ttl)


def set_request(
    store: CacheAccess, user: Component, key: Expr, value: Expr, ttl: Expr, is_output: bool = False
) -> Expr:
    """A value that outlives the run, under a fixed key and for good, is a cursor: see `connectors.cursors`."""
    if not (isinstance(store, ExternalAccess) and isinstance(key, Const) and isinstance(ttl, Const) and not ttl.value):
        return request("set", key, value, ttl)
    user.flow.cursor_caches[store.cache.name] = store.cache.ask
    return call(CursorWrite, Const("set"), Const(str(key.value)), value, NULL, NULL, Const(is_output))


def _kafka_record(lineage: Lineage) -> str | None:
    """After a crash, Kafka gives a record again to another run."""
    while lineage[PARENT] is not None:
        lineage = lineage[PARENT]
    given = lineage[CONTEXT] if len(lineage) > CONTEXT else {}
    if type(given.get("kafka_offset")) is not int:
        return None
    return f"{given['kafka_topic']}:{given['kafka_partition']}:{given['kafka_offset']}"


def duration(component: Component, written: str) -> Expr:
    """An interpolated duration, in seconds. An empty one is null."""
    text = component.text(written)
    if not isinstance(text, Const):
        return call(_seconds, text, span=getattr(written, "span", None))
    try:
        return Const(_seconds(text.value))
    except ValueError as error:
        raise flow_error(str(error), getattr(written, "span", component.span)) from None


def _seconds(text: str) -> float | None:
    return parse_seconds(text) if text else None


def _in_process(component: Component, initial: dict[str, str], **options: Any) -> CacheAccess:
    values = {str(key): value.encode() for key, value in initial.items()}
    return InProcessAccess(
        Shared(state_name(component), partial(MemoryCache, state_name(component), values, **options))
    )


@CACHES("memory", simulated=[Usage("memory: {}")])
class Memory(Settings, frozen=True, kw_only=True):
    """Keeps values in the process, each for a time."""

    default_ttl: Annotated[Duration, Doc("How long a value is kept.")] = 300.0
    compaction_interval: Annotated[
        Duration, Doc("How often expired values are freed. If it is empty, no value expires.")
    ] = 60.0
    init_values: Annotated[dict[str, str], Doc("Values to start with, which never expire.")] = {}
    shards: Ignored = None

    def lower(self, component: Component) -> CacheAccess:
        return _in_process(component, self.init_values, ttl=self.default_ttl, sweep=self.compaction_interval)


@CACHES("lru", simulated=[Usage("lru: {}")])
class Lru(Settings, frozen=True, kw_only=True):
    """Keeps the values that were used last."""

    cap: Annotated[int, Doc("Most values."), Range(1)] = 1000
    init_values: Annotated[dict[str, str], Doc("Values to start with.")] = {}
    algorithm: Ignored = None
    two_queues_recent_ratio: Ignored = None
    two_queues_ghost_ratio: Ignored = None
    optimistic: Ignored = None

    def lower(self, component: Component) -> CacheAccess:
        return _in_process(component, self.init_values, capacity=self.cap)


@CACHES("ttlru", simulated=[Usage("ttlru: {}")])
class TtlLru(Settings, frozen=True, kw_only=True):
    """Keeps the values that were used last, each for a time."""

    cap: Annotated[int, Doc("Most values."), Range(1)] = 1024
    default_ttl: Annotated[Duration, Doc("How long a value is kept.")] = 300.0
    init_values: Annotated[dict[str, str], Doc("Values to start with, which never expire.")] = {}
    optimistic: Ignored = None

    def lower(self, component: Component) -> CacheAccess:
        return _in_process(component, self.init_values, capacity=self.cap, ttl=self.default_ttl, sweep=60.0)


@CACHES("noop", simulated=[Usage("noop: {}")])
class NoopCache(Settings, frozen=True, kw_only=True):
    """Keeps nothing."""

    def lower(self, component: Component) -> CacheAccess:
        return _in_process(component, {}, capacity=0)


@CACHES("file", simulated=[Usage("file: {directory: <folder>}")])
class Folder(Settings, frozen=True, kw_only=True):
    """Keeps each value in a file named by its key. Nothing expires."""

    directory: Annotated[str, Doc("The folder for the files.")]

    def lower(self, component: Component) -> CacheAccess:
        from fanfold.connectors.folder_cache import FolderCache

        return ExternalAccess(FolderCache(state_name(component), str(self.directory)))


@RATE_LIMITS("local", simulated=[Usage("local: {count: 5, interval: 100ms}")])
class LocalRateLimit(Settings, frozen=True, kw_only=True):
    """Lets a number of calls or messages through in any interval, for all who use its label."""

    count: Annotated[int, Doc("How many."), Range(1)] = 1000
    interval: Annotated[Duration, Doc("The interval.")] = 1.0

    def lower(self, component: Component) -> RateLimit:
        return RateLimit(component.label, self.count, self.interval)


def rate_limit_named(label: str, user: Component) -> RateLimit | None:
    return metered_resource(user, RATE_LIMITS, label) if label else None
