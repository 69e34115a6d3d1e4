"""Lowers one operation on a cache, for the `cache` processor and for Bloblang's `cache_*` functions."""

from __future__ import annotations

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.connectors.caches import CacheOperation
from fanfold.dialects.pipeline.caches import cache_named, request, set_request
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.steps import new_slot
from fanfold.plan.build import NULL, call
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import BLOCK, Call, Const, Do, Effect, Expr, Lambda, Node, Set, Steps
from fanfold.plan.walk import children, walk


def cache_operation(
    user: Component, label: str, operation: CacheOperation, key_text: Expr, value: Expr, ttl: Expr = NULL
) -> tuple[Steps, Expr]:
    """Gives the steps, and the expression that then gives the answer or fails."""
    store, key, answer = cache_named(label, user), new_slot("key"), new_slot("answer")
    if operation == "set":
        asked = set_request(store, user, key_text if isinstance(key_text, Const) else key, value, ttl)
    else:
        asked = request(operation, key, *((value, ttl) if operation == "add" else ()))
    results = {"get": call(_found, answer, key), "add": call(_added, answer, key), "exists": answer}
    return (Set(key.name, key_text), *store.steps(asked, answer.name, user)), results.get(operation, NULL)


def _found(value: bytes | None, key: str) -> bytes:
    """Flows look for these words, and for those of `_added`, so they are Benthos's."""
    if value is None:
        raise ItemError(f"operator failed for key '{key}': key does not exist")
    return value


def _added(was_new: bool, key: str) -> None:
    if not was_new:
        raise ItemError(f"key already exists: {key}")


def cache_function(user: Component, span: Span, label: str, operation: CacheOperation, key: Expr, value: Expr) -> Expr:
    return call(_from_cache, Do(*cache_operation(user, label, operation, key, value)), span=span)


def _from_cache(result: object) -> object:
    """It marks the call for `check_cache_functions`."""
    return result


def check_cache_functions(entry: Entry) -> None:
    """Raises FlowError for a call where no item is at work, or one that would wait where nothing can."""
    in_steps = set(map(id, entry.steps))
    pending: list[tuple[Node, bool, bool]] = [(node, id(node) in in_steps, True) for node in children(entry)]
    while pending:
        node, has_item, can_wait = pending.pop()
        if isinstance(node, Lambda):
            has_item, can_wait = has_item or BLOCK in node.parameters, node.suspends
        elif isinstance(node, Call) and node.function is _from_cache:
            if not has_item:
                raise flow_error("only a processor can use a cache", node.span, "put the value in metadata there")
            if not can_wait and any(isinstance(inner, Effect) for inner in walk([node])):
                hint = "call it in the mapping itself or in `map_each`, or use a `memory` cache"
                raise flow_error("a named map or this method cannot wait for a cache", node.span, hint)
        pending += [(child, has_item, can_wait) for child in children(node)]
