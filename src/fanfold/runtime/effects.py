"""A call that leaves the process, as the flow, the journal and a connector each see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.runtime.lineage import Lineage, key_of

if TYPE_CHECKING:
    from fanfold.runtime.outcomes import BlockResult
    from fanfold.runtime.session import Session


class EffectSite(Struct, frozen=True):
    """An `Effect` node, once compiled."""

    name: str
    perform: Perform
    repeats: bool
    """Whether one item can reach it more than once."""
    span: Span | None = None


class Call(Struct):
    """One use of an effect by one item."""

    session: Session
    block: BlockResult
    site: EffectSite
    lineage: Lineage
    occurrences: dict[str, int] | None = None
    """How often each item has passed each step that repeats. If None, the task holds that."""
    occurrence: int | None = None
    """Set in journalled runs, if an item can reach the step more than once: which time this is."""
    key_prefix: str | None = None
    """Kept here by the journal once it has worked it out."""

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
        return self.session.recorder.seed and f"{key_of(self.lineage)}/{self.step}"


Perform = Callable[[Call, Any], Awaitable[Any]]


def perform_directly(call: Call, request: Any) -> Awaitable[Any]:
    return call.site.perform(call, request)
