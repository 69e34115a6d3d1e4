"""Processors that use a cache, a rate limit or the clock."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec.structs import replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Settings
from fanfold.connectors.caches import CacheOperation
from fanfold.dialects.pipeline.cache_operations import cache_operation
from fanfold.dialects.pipeline.caches import CacheAccess, cache_named, duration, request
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS, RATE_LIMITS, ProcessorField
from fanfold.dialects.pipeline.messages import Origin, failed
from fanfold.dialects.pipeline.metering import metered_resource
from fanfold.dialects.pipeline.processors.batches import on_first
from fanfold.dialects.pipeline.processors.lists import lower_children
from fanfold.dialects.pipeline.processors.logging import warning
from fanfold.dialects.pipeline.steps import each_value, guard_of, new_slot, on_batch, origin_of, per_message, removing
from fanfold.formats.archives import pack_binary, unpack_binary
from fanfold.functions.arrays import flattened
from fanfold.languages.bloblang import body_bytes
from fanfold.plan.build import FALSE, call, element, not_, or_
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    Const,
    Drop,
    Each,
    Expr,
    If,
    ListOf,
    RunBatch,
    Set,
    Slot,
    Steps,
    Try,
    TupleOf,
    Wait,
)
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.limiters import throttle
from fanfold.runtime.lineage import copied


@PROCESSORS("sleep", Example("duration: 1ms", [1], 1), simulated=[Usage("[sleep: {duration: '${! this.n * 20 }ms'}]")])
class Sleep(Settings, frozen=True, kw_only=True):
    """Waits once for each message, in turn."""

    duration: Annotated[str, Doc("How long, such as `250ms`. Interpolated.")]

    def lower(self, component: Component) -> Steps:
        return per_message(component, Wait(or_(duration(component, self.duration), Const(0))))


@PROCESSORS("rate_limit", simulated=[Usage("[rate_limit: {resource: <rate limit label>}]")])
class RateLimitProcessor(Settings, frozen=True, kw_only=True):
    """Lets each message wait for its turn under a rate limit."""

    resource: Annotated[str, Doc("The label of one of the `rate_limit_resources`.")]

    def lower(self, component: Component) -> Steps:
        return (throttle(metered_resource(component, RATE_LIMITS, self.resource)),)


@PROCESSORS(
    "cache",
    calls_out=True,
    simulated=[Usage("[cache: {resource: <cache label>, operator: set, key: '${! this.id }', value: seen}]")],
)
class CacheProcessor(Settings, frozen=True, kw_only=True):
    """Reads or writes a cache for each message."""

    resource: Annotated[str, Doc("The label of one of the `cache_resources`.")]
    operator: Annotated[
        CacheOperation, Doc("`get` and `exists` replace the body. `get` fails without the key, and `add` with it.")
    ]
    key: Annotated[str, Doc("Interpolated.")]
    value: Annotated[str, Doc("For `set` and `add`. Interpolated.")] = ""
    ttl: Annotated[str, Doc("How long to keep the value, in place of the cache's default. Interpolated.")] = ""

    def lower(self, component: Component) -> Steps:
        stored = component.interpolation(self.value).data, duration(component, self.ttl)
        steps, result = cache_operation(component, self.resource, self.operator, component.text(self.key), *stored)
        return per_message(component, *steps, Set(BODY if self.operator in ("get", "exists") else None, result))


@PROCESSORS(
    "dedupe", claims=True, simulated=[Usage("[dedupe: {cache: <cache label>, key: '${! this.id }'}]", "dedupes races")]
)
class Dedupe(Settings, frozen=True, kw_only=True):
    """Drops a message whose key is in a cache, and adds the key of any other."""

    cache: Annotated[str, Doc("The label of one of the `cache_resources`.")]
    key: Annotated[str, Doc("Interpolated.")]
    drop_on_err: Annotated[bool, Doc("If the cache fails, drop the message with a warning instead of failing it.")] = (
        False
    )
    strategy: Annotated[
        Literal["FIFO", "LIFO"], Doc("Whether the first or the last message of a batch with a new key is kept.")
    ] = "FIFO"

    def lower(self, component: Component) -> Steps:
        steps = self._in_order(component)
        if self.strategy == "FIFO":
            return steps

        def backwards(batch: Slot) -> tuple[Steps, Expr]:
            results = new_slot("results")
            kept = call(_reversed, call(flattened, results))
            return (RunBatch(call(_reversed, batch), steps, results.name),), ListOf((kept,))

        return on_batch(guard_of(component), backwards)

    def _in_order(self, component: Component) -> Steps:
        key, is_new, caught = new_slot("key"), new_slot("is_new"), new_slot("caught")
        store = cache_named(self.cache, component)
        steps = store.steps(store.claim(key, component), is_new.name, component)
        if self.drop_on_err:
            steps = (Try(steps, caught.name, (warning(component, caught), Set(is_new.name, FALSE))),)
        return per_message(
            component, Set(key.name, component.text(self.key)), *steps, If(not_(is_new), removing(component, (Drop(),)))
        )


def _reversed(batch: Batch) -> Batch:
    return batch[::-1]


@PROCESSORS(
    "cached",
    calls_out=True,
    simulated=[Usage("[cached: {cache: <cache label>, key: '${! content() }', processors: [<call>]}]", "races")],
)
class CachedProcessor(Settings, frozen=True, kw_only=True):
    """Runs processors on a message only if a cache does not have their bodies for its key. Failures are not kept."""

    cache: Annotated[str, Doc("The label of one of the `cache_resources`.")]
    key: Annotated[str, Doc("Interpolated.")]
    ttl: Annotated[str, Doc("How long to keep the result, in place of the cache's default. Interpolated.")] = ""
    skip_on: Annotated[str, Doc("A Bloblang test on the first result. If it passes, nothing is kept.")] = ""
    processors: Annotated[list[ProcessorField], Doc("Run on each message that is not found.")]

    def lower(self, component: Component) -> Steps:
        store, children = cache_named(self.cache, component), lower_children(self.processors, component, "processors")
        key, ttl, found, answers = new_slot("key"), new_slot("ttl"), new_slot("found"), new_slot("answers")
        look_up = (
            Set(key.name, component.text(self.key)),
            Set(ttl.name, duration(component, self.ttl)),
            *store.steps(request("get", key), found.name, component),
        )

        def build(batch: Slot) -> tuple[Steps, Expr]:
            answer, results = element(answers, 0), new_slot("results")
            work = RunBatch(batch, children, results.name), *self._keep(store, answer, results, component)
            recall = Set(results.name, call(_recalled, Slot(BLOCK), element(batch, 0), answer, origin_of(component)))
            choose = If(call(_missed, answer), work, (recall,))
            return (*each_value(batch, TupleOf((found, key, ttl)), answers, look_up), choose), results

        return (Each(on_batch(component, build)),)

    def _keep(self, store: CacheAccess, answer: Expr, results: Slot, component: Component) -> Steps:
        items, verdicts, caught = new_slot("items"), new_slot("verdicts"), new_slot("caught")
        keep = store.steps(
            request("set", element(answer, 1), call(_packed, items), element(answer, 2)), None, component
        )
        steps: Steps = (Try(keep, caught.name, (warning(component, caught),)),)
        if self.skip_on:
            skip = on_first(component.check(self.skip_on)[0])
            steps = (*each_value(items, skip, verdicts), If(call(_none_skipped, verdicts), steps))
        return Set(items.name, call(flattened, results)), If(call(_none_failed, items), steps)


def _missed(answer: Any) -> bool:
    return not isinstance(answer, ItemError) and answer[0] is None


def _none_failed(batch: Batch) -> bool:
    return all(item.error is None for item in batch)


def _none_skipped(verdicts: list[Any]) -> bool:
    """A test that failed counts as passed, to be safe."""
    return not any(verdicts)


def _packed(batch: Batch) -> bytes:
    return pack_binary([body_bytes(item.body) for item in batch])


def _recalled(block: BlockResult, item: Item, answer: Any, origin: Origin) -> list[Batch]:
    try:
        if isinstance(answer, ItemError):
            raise answer
        bodies = unpack_binary(answer[0])
    except ItemError as error:
        return [[failed(item, error, origin)]]
    lineages = [copied(item.lineage, origin.step, number) if number else item.lineage for number in range(len(bodies))]
    batch = [replace(item, body=body, lineage=lineage) for body, lineage in zip(bodies, lineages, strict=True)]
    if not batch:
        block.remove(item)
    return [batch]
