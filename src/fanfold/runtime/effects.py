"""A call that leaves the process, as the flow, the journal and a connector each see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.runtime.places import Place, key_of

if TYPE_CHECKING:
    from fanfold.runtime.session import Session
    from fanfold.runtime.task import Task


class EffectSite(Struct, frozen=True):
    """An `Effect` node, once compiled."""

    name: str
    perform: Callable[[Call, Any], Awaitable[Any]]
    repeats: bool
    """Whether one item can reach it more than once."""
    span: Span | None = None


class Call(Struct):
    """One use of an effect by one item."""

    session: Session
    task: Task
    place: Place
    idempotency_key: str | None = None
    """Set in journalled runs. It is the same for every attempt, also after a resume."""
    step: str | None = None
    """Set in journalled runs: the step's name, and if an item can reach it more than once, which time this is."""

    @property
    def name(self) -> str | None:
        """In a journalled run, it tells this call from the run's others, and is the same in a retry too."""
        return self.step and f"{key_of(self.place)}/{self.step}"


Perform = Callable[[EffectSite, Call, Any], Awaitable[Any]]


def perform_directly(site: EffectSite, call: Call, request: Any) -> Awaitable[Any]:
    return site.perform(call, request)
