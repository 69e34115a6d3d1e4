"""The options of a run that do not depend on its flow."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import limits


class RunOptions(Struct, frozen=True, kw_only=True):
    concurrency: int | None = None
    """Most calls open at once for each service."""
    rate: float | None = None
    """Most calls started in a second for each service."""
    listen: str | None = None
    """`[HOST:]PORT`, in place of the address that the flow's server names."""
    pass_failed: bool = False
    breaker: bool = True
    """Whether a service's trouble pauses its calls. Otherwise each call fails by itself."""
    max_failures: int | None = None
    max_failed_share: float | None = None
    token_budget: int | None = None
    """Most tokens that language models may read and write for the run, over all its resumes and retries."""
    items_at_once: int = 0
    """The size of the worker pools, if it is not to follow from `concurrency`."""
    items_in_all: int = 0
    """Most items at work in all the pools together, or 0 for no such limit."""

    def with_room_for(self, items: int, caps: tuple[int, ...] = ()) -> RunOptions:
        """The arguments are a plan's `items_at_once` and `call_caps`."""
        roomy = replace(self, items_at_once=items) if items > self.pool_size else self
        in_all = sum(cap or self.concurrency or limits.CONCURRENCY for cap in caps)
        return replace(roomy, items_in_all=max(in_all, roomy.pool_size)) if caps else roomy

    @property
    def pool_size(self) -> int:
        """How many items are at work at once, unless the flow says."""
        return self.items_at_once or max(limits.CONCURRENCY, self.concurrency or 0)
