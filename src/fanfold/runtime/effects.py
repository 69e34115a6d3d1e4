"""A call that leaves the process, as the flow, the journal and a connector each see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.runtime.lineage import Lineage, key_of
from fanfold.runtime.session import Session

OnOutage = Literal["wait", "fail", "ignore"]
"""A call waits for its service; or fails at once, for a fallback; or is made as ever, since the flow handles it."""


class Caller(Protocol):
    """The block of records whose item makes a call."""

    entry: str
    seed: str | None
    answered_from_record: bool
    has_caller: bool

    def scope_run_afresh(self, item: Lineage) -> str | None: ...

    @property
    def occurrences(self) -> dict[str, int]: ...


class EffectSite(Struct, frozen=True):
    """An `Effect` node, once compiled."""

    name: str
    perform: Callable[[Call, Any], Awaitable[Any]]
    repeats: bool
    """Whether one item can reach it more than once."""
    span: Span | None = None
    is_output: bool = False
    """Each call that ends is committed at once, so that a crash repeats only the writes that were open."""
    on_outage: OnOutage = "wait"


class Call(Struct):
    """One use of an effect by one item."""

    session: Session
    block: Caller
    site: EffectSite
    lineage: Lineage
    occurrences: dict[str, int] | None = None
    """How often each item has passed each step that repeats. If None, the block holds that."""
    occurrence: int | None = None
    """Set in journalled runs, if an item can reach the step more than once: which time this is."""
    family: str | None = None
    """Kept here by the journal once it has worked it out: what the calls of this item's siblings have in common."""
    index: int | None = None
    """Set by the journal where a retry finds the call under the index that its item had before."""
    salt: str = ""
    """Set by the journal where a retry must not use the key that the call had before."""
    waited: float = 0.0
    """The seconds that it has waited for its turn at a service, which are no part of its latency."""

    @property
    def idempotency_key(self) -> str | None:
        """In a journalled run. It is the same for every attempt, also after a resume."""
        key_for = self.session.key_for
        return None if key_for is None else key_for(self)

    @property
    def step(self) -> str:
        return self.site.name if self.occurrence is None else f"{self.site.name}#{self.occurrence}"

    @property
    def name(self) -> str | None:
        """In a journalled run, it tells this call from the run's others, and is the same in a retry too."""
        return self.block.seed and f"{key_of(self.lineage)}/{self.step}"


Perform = Callable[[Call, Any], Awaitable[Any]]
