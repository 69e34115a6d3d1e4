"""State that spans items, such as a cache, a counter or the positions of output files.

The journal stores what has changed in the same commit as the input's cursor and the items' outcomes, and a resume or a
retry starts from that. Where items run side by side, a commit also holds changes made by items that are still open. So
it holds the answers that those items were given too, and a resume gives them the same ones.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

from fanfold.runtime.lineage import Lineage

MEMBERS = "members of "
"""With a step's name, it names the state that holds the members of that step's groups."""
PAST_MEMBERS = "past members of "
"""It starts the name of any state that only serves to know what comes again."""


class Answers(Protocol):
    """The journal's record of what one piece of state has answered."""

    def __call__(self, lineage: Lineage | None, operation: Callable[..., Any], /, *arguments: Any) -> Any:
        """Gives the result of the operation, or what it gave this item before the run was interrupted."""


class State(ABC):
    """The journal sees it as entries of plain data, by key."""

    holds_items = False
    """Its entries are items that were acknowledged. They are synced before that, and keep the run open."""
    has_new_items = False
    """Some of them are not on disk yet. The journal clears this."""
    answers_retry = False
    """A retried item gets the answers that it had, as from a counter. Otherwise it asks again, as of a cache."""
    is_checkpointed = False
    """Its changes are only ever those up to its last `checkpoint`, so they can be taken at any moment."""
    answers: Answers | None = None
    """Set while items can be run again, on a resume, after they have used it."""
    is_adopted = False
    """It can `adopt` changes. Otherwise those that a retry makes beside a service are not kept."""
    recorded = False
    """Whether anything takes its changes."""

    @abstractmethod
    def __len__(self) -> int:
        """How many entries it has."""

    @abstractmethod
    def changes(self) -> dict[Any, Any]:
        """The entries that have changed since the last call, with None for those that are gone."""

    @abstractmethod
    def restore(self, entries: dict[Any, Any]) -> None:
        """Called once, before it is used."""

    def adopt(self, changes: dict[Any, Any]) -> None:
        """Takes in what a retry beside this run has changed. Its next `changes` must settle those keys."""
        raise NotImplementedError

    def ask(self, lineage: Lineage | None, operation: Callable[..., Any], /, *arguments: Any) -> Any:
        """Carries out an operation on it for an item."""
        return operation(*arguments) if self.answers is None else self.answers(lineage, operation, *arguments)

    def checkpoint(self) -> None:
        """All that has been written so far belongs to items that the next commit holds."""
        return

    def committed(self) -> None:
        """The changes that were taken are now in the journal."""
        return


class Entries(State):
    """State that is just its entries, whose values are replaced and never changed."""

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}
        self._changed: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def set(self, key: Any, value: Any) -> None:
        """None removes the entry."""
        if value is None:
            self.entries.pop(key, None)
        else:
            self.entries[key] = value
        if self.recorded:
            self._changed[key] = value

    def changes(self) -> dict[Any, Any]:
        changed, self._changed = self._changed, {}
        return changed

    def restore(self, entries: dict[Any, Any]) -> None:
        self.entries = entries


class HeldItems(Entries):
    """Items whose source has been acknowledged while they wait in a buffer or a group."""

    holds_items = True

    def set(self, key: Any, value: Any) -> None:
        super().set(key, value)
        self.has_new_items |= value is not None
