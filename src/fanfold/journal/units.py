"""A unit is what a retry has to run again for some failures, as it is stored. Field names are part of the format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.runtime.lineage import Level


class Restart(Struct, tag=True):
    """A record, or a child of an `Expand`, as it was when it was made."""

    levels: list[Level]
    element: Any
    context: int


class Waiting(Struct, tag=True):
    """An item that did well, but was merged with one that did not."""

    levels: list[Level]
    body: Any
    metadata: dict[str, Any]
    leaves: int


class Merged(Struct, tag=True):
    step: str
    parts: list[Restart | Waiting | Merged]


class StoredPoint(Struct):
    """A split or a call on the way to a failure: see `runtime.retry_state.SplitResumption`."""

    context: int
    size: int = 0
    results: list[Any] = []
    """Of the first items that are in neither `again` nor `dropped`, in order."""
    again: dict[int, Any] = {}
    """The element of each item that is to run again."""
    dropped: list[int] = []
    inner: list[tuple[int | None, StoredScope]] = []
    went_on: bool = True
    """Whether the steps after it have run."""
    unread: int = 0
    """How many elements at its end a streamed split never came to. They are stored in chunks, as contexts."""
    chunks: int = 0
    """Added to the index at which such a chunk starts, this gives the id of its context."""


class StoredScope(Struct):
    points: dict[str, StoredPoint] = {}
    ended: int | None = None


class StoredKey(Struct, array_like=True):
    """A `runtime.outcomes.ReleasedKey`."""

    store: str
    key: Any
    seconds: float | None
    owner: str
    levels: list[Level]


class Unit(Struct):
    start: Restart | Merged
    scope: StoredScope | None = None
    seed: str | None = None
    """That of the run when the unit failed, from which its calls' keys and its random values derive."""
    keys: list[StoredKey] = []
    passed_by: dict[str, bool] = {}
    """By key, the items beneath its start that got past its error, and (False) the copies of those that did not."""
    counted: tuple[int, int] = (0, 0)
    """How many items that will run again were counted as succeeded and as dropped."""
