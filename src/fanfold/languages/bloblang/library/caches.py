"""Functions that use one of the flow's caches, as the `cache` processor does."""

from __future__ import annotations

from fanfold.base.diagnostics import flow_error
from fanfold.languages.bloblang.parameters import BytesExpr, CallSite, StringExpr, function
from fanfold.languages.bloblang.terms import Term
from fanfold.plan.build import NULL
from fanfold.plan.nodes import Const, Expr


def _used(site: CallSite, operation: str, resource: Expr, key: Expr, value: Expr = NULL) -> Expr:
    use_cache = site.context.host.use_cache
    if use_cache is None or site.context.folder is None:
        raise flow_error("only a mapping in a pipeline can use a cache", site.span)
    if not isinstance(resource, Const):
        raise flow_error("the label of a cache cannot be computed", site.span, "write it as text in quotes")
    return use_cache(site.span, resource.value, operation, key, value)


@function("cache_get", needs_flow=True)
def cache_get(site: CallSite, resource: StringExpr, key: StringExpr) -> Term:
    """The bytes under a key of the cache with that label. It fails if the key is not there."""
    return Term(_used(site, "get", resource, key), bytes)


@function("cache_set", needs_flow=True)
def cache_set(site: CallSite, resource: StringExpr, key: StringExpr, value: BytesExpr) -> Term:
    """Stores a value in a cache, and gives null."""
    return Term(_used(site, "set", resource, key, value))


@function("cache_add", needs_flow=True)
def cache_add(site: CallSite, resource: StringExpr, key: StringExpr, value: BytesExpr) -> Term:
    """Stores a value in a cache, and gives null. It fails if the key is already there."""
    return Term(_used(site, "add", resource, key, value))


@function("cache_delete", needs_flow=True)
def cache_delete(site: CallSite, resource: StringExpr, key: StringExpr) -> Term:
    """Removes a key from a cache if it is there, and gives null."""
    return Term(_used(site, "delete", resource, key))
