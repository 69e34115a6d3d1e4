"""Defines the exceptions of a running flow: either one item fails, or the run cannot go on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from fanfold.base.secrets import mask
from fanfold.base.spans import Span


class ItemError(Exception):
    """One item failed. Whoever raises it gives the cause; the runtime adds where it happened."""

    step: str | None = None
    span: Span | None = None
    lineage: Any = None
    """The item that failed first: see `runtime.lineage`."""
    dead_lettered: bool = False
    """An item was kept from the output for it."""
    index: int | None = None
    """The item's index in the last split that this error left."""
    attempts: int = 1
    previous: ItemError | None = None
    """The error that this one replaced on the same item."""
    siblings: Sequence[ItemError] = ()
    """Every failure of the split that this error ended, in index order."""
    unfinished: int = 0
    """Items of that split that were cancelled or never started."""
    counted: tuple[int, int] = (0, 0)
    """How many descendants of its item had succeeded and been dropped. A retry of the item counts them anew."""
    handled_in: list[Any] | None = None
    """The lineages of the items on which it was caught. Their relatives may have inherited it, and still have it."""
    is_unreadable: bool = False
    """Its item is an element of a split that holds a value which could not be read, so no step has run on it."""
    ends_record: bool = False
    """No handler may catch it, and it ends every enclosing split."""
    contained_by: Literal["split", "boundary"] | None = None
    """What kept it from failing its whole record: a split that went on without its item, or an `ErrorBoundary`."""
    raised: Exception | None = None
    """What the user's own Python raised."""
    traceback: str | None = None
    """The frames of that exception, without ours."""

    def __init__(self, message: str, *, kind: str = "expression", status: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        """`expression`, `input`, `split`, `http` (a refusing reply), `target` (not sent), `timeout` or `output`."""
        self.status = status

    @property
    def first(self) -> ItemError:
        error = self
        while error.previous is not None:
            error = error.previous
        return error

    def __str__(self) -> str:
        return mask(self.message)


class Abort(BaseException):
    """The run cannot go on: its input broke off, say, or the disk is full.

    Not an Exception, so that no handler in a flow can take it for a failed item.
    """

    step: str | None = None

    def __str__(self) -> str:
        return mask(super().__str__())


class Interrupted(Abort):
    """The run is stopping, so this item stays pending."""


class UsageError(Exception):
    """The run cannot start as asked (a missing file, an output that is also the input), and nothing ran."""

    def __str__(self) -> str:
        return mask(super().__str__())
