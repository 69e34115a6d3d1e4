"""Defines the nodes that every dialect and language lowers to.

Steps read and write the named *slots* of an item's scope. A child (of `Expand`, `Split` or `RunBatch`) and a `Lambda`
have a scope of their own: they read outer slots, and what they write never reaches them. A slot that nothing has
set is null. Values are shared freely, so nothing but `Put` changes one in place. Tests use Python's truthiness:
a language with other rules wraps them in a call.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span

BODY = "body"
METADATA = "metadata"
"""A dict, replaced and never changed."""
ERROR = "error"
"""An ItemError that travels with the item, else null. An item that reaches the end with one is dead-lettered."""
ITEM_SLOTS = (BODY, METADATA, ERROR)
"""Those that an item takes with it into a batch. A `runtime.items.Item` has a field of each name."""
LINEAGE = "#lineage"
"""Read only: which item this is (`runtime.lineage`)."""
BLOCK = "#block"
"""Read only: the `runtime.block.BlockResult` that the item belongs to."""
DESCENDANTS = "#descendants"
"""Read only: the item's `runtime.outcomes.Descendants`, or null if nothing splits it."""
BATCH_MARKS = "#batch marks"
"""Read only: a set that the items of one batch share up to the next barrier, or else null."""


class Node(Struct, frozen=True, eq=False):
    """The base of every part of a plan. Nodes are immutable, and are compared by identity."""


class Expr(Node, frozen=True):
    """A node that gives a value."""


class Step(Node, frozen=True):
    """A node that is run for what it does."""


Steps = tuple[Step, ...]


# Expressions. Operands are evaluated from left to right.


class Const(Expr, frozen=True):
    """A value that is known when the flow loads."""

    value: Any


class Slot(Expr, frozen=True):
    """Reads a slot, which is a named variable of the current item."""

    name: str


class Call(Expr, frozen=True):
    """Calls a Python function, which may declare `base.traits`. Any Exception from it fails the item."""

    function: Callable[..., Any]
    arguments: tuple[Expr, ...]
    span: Span | None = None


class Apply(Expr, frozen=True):
    """Calls a function that is itself a value, such as a `Lambda`."""

    function: Expr
    arguments: tuple[Expr, ...]
    span: Span | None = None


class ListOf(Expr, frozen=True):
    """Builds a new list."""

    elements: tuple[Expr, ...]


class TupleOf(Expr, frozen=True):
    """Builds a tuple."""

    elements: tuple[Expr, ...]


class DictOf(Expr, frozen=True):
    """Builds a new dict. An entry without a key adds all the entries of its value, as `**` does."""

    entries: tuple[tuple[Expr | None, Expr], ...]


class Cond(Expr, frozen=True):
    """A conditional expression. Only the side that the test selects is evaluated."""

    test: Expr
    then: Expr
    otherwise: Expr


class Do(Expr, frozen=True):
    """Runs steps for the sake of a value. Outside a `Lambda`'s own slots, they may set only temporaries."""

    steps: Steps
    result: Expr


class Lambda(Expr, frozen=True):
    """A Python closure: it sees outer slots as they are when it is called.

    Only one that `suspends` may hold effects. It is a coroutine function, and has `BLOCK` among its parameters.
    """

    parameters: tuple[str, ...]
    body: Expr
    suspends: bool = False


class Cached(Expr, frozen=True):
    """A value that is evaluated when first needed, and again only after a slot that it reads was set.

    Nodes with equal keys share the value.
    """

    key: str
    value: Expr


class Shared(Expr, frozen=True):
    """State that spans items, such as a cache or a counter: made once for each key, for the life of the flow.

    If it is a `runtime.state.State`, the journal stores it under that key.
    """

    key: str
    make: Callable[[], Any]


class Invoke(Expr, frozen=True):
    """Runs the plan's `Routine` of that name, which may recurse or suspend."""

    routine: str
    arguments: tuple[Expr, ...]
    name: str
    """The calling step, which keeps the effects of two callers apart."""
    span: Span | None = None


# Steps on one item.


class Set(Step, frozen=True):
    """Stores a value in a slot. With no slot, it evaluates the value only for its side effects."""

    slot: str | None
    value: Expr


class Put(Step, frozen=True):
    """`slot[key] = value` in place, or with no key an append. Nothing else may have seen the container."""

    slot: str
    key: Expr | None
    value: Expr


class If(Step, frozen=True):
    """Runs one of two lists of steps. Batch steps inside it see the item as a batch of one."""

    test: Expr
    then: Steps
    otherwise: Steps = ()


class Loop(Step, frozen=True):
    """Repeats the steps while the test holds. No `Drop` or batch step may be inside."""

    test: Expr
    steps: Steps


class For(Step, frozen=True):
    """Repeats the steps for each element, in the same scope. No `Drop` or batch step may be inside."""

    slot: str
    elements: Expr
    steps: Steps


class Try(Step, frozen=True):
    """If the steps fail, puts the ItemError in the `caught` slot and runs the handler. No batch step may be inside."""

    steps: Steps
    caught: str | None
    handler: Steps
    boundary: bool = False
    """It also catches an error that ends its record: the edge of a workflow that another one runs."""
    always: Steps = ()
    """Run last, even if the item is cancelled. They may not wait."""
    handles: bool = False
    """The flow deals with a failure here, so that of a call is not held against its service."""

    @property
    def raises_again(self) -> bool:
        """Whether only an item that did not fail goes on from here."""
        return bool(self.handler) and isinstance(self.handler[-1], Raise)


class ErrorBoundary(Step, frozen=True):
    """Runs steps on an item of a batch as on a record: if they fail, it ends as failed, and the others go on.

    A retry enters it at the splits that had failures. No batch step may be inside.
    """

    steps: Steps
    is_split_later: bool = False
    """An `Expand` follows, so the item will not be counted at the output."""


class Raise(Step, frozen=True):
    """Fails the item with an error."""

    error: Expr
    span: Span | None = None


class Drop(Step, frozen=True):
    """Ends the item on purpose: it reaches no output and no gather."""

    keeps_error: bool = False
    """The flow decided this without looking at ERROR, so an item that has one is dead-lettered and not dropped."""


class Effect(Step, frozen=True):
    """`slot = await perform(call, request)`, where `call` is a `runtime.effects.Call`.

    It is journalled and can be mocked by `name`, so the request is a Struct or plain data, and the result plain
    data. A failure is an ItemError.
    """

    slot: str | None
    perform: Callable[[Any, Any], Awaitable[Any]]
    request: Expr
    name: str
    """The step's label or ref, else its place in the flow."""
    span: Span | None = None


class Wait(Step, frozen=True):
    """Pauses the item for a number of seconds."""

    seconds: Expr
    backoff: bool = False
    """A wait before another attempt, during which the item gives up its slot in the worker pool."""


class Deadline(Step, frozen=True):
    """Cancels the steps after that many seconds (null for never) with an ItemError of kind `timeout`."""

    seconds: Expr
    steps: Steps
    span: Span | None = None


class Branch(Node, frozen=True):
    """One named list of steps in a `Fork`, with the branches that it waits for."""

    name: str
    after: tuple[str, ...]
    steps: Steps


class Fork(Step, frozen=True):
    """Starts each branch, in this scope, when those that it names have ended. One that fails cancels the others.

    Branches are listed after those they name, and hold no `Drop`. Unless effects can overlap, it is a sequence.
    """

    branches: tuple[Branch, ...]


class Policy(Struct, frozen=True):
    """Says how many items of a split run at once, and what their failures mean."""

    concurrency: int | None = 1
    """Items at work at once; 0 for no limit. None is the run's pool size, and a back-off then frees a slot."""
    failures: Literal["raise", "record", "drop"] = "raise"
    """The split fails with the lowest index's error; or it goes on, and the items count as failed or as dropped."""
    stop: bool = False
    """The first failure in time cancels the rest and fails the split."""
    max_failures: int | None = None
    """That many failures, counted in index order, cancel the rest and fail the split."""
    max_share: float | None = None
    """Likewise when failures so far, divided by items so far, reach this."""
    timeout: float | None = None
    """Seconds after which the split ends with the items that finished. The rest count as failed."""
    interval: float | None = None
    """The item at index i starts i times this many seconds after the first."""
    skips_unreadable: bool = False
    """An element that could not be read counts as failed, but neither ends nor fails the split."""
    ordered: bool = True
    """Otherwise results are gathered as their items end. No retry can enter such a split."""

    def skips(self, error: ItemError) -> bool:
        return self.skips_unreadable and error.is_unreadable

    def ends_after(self, failures: int, items: int) -> bool:
        """Whether so many failures among the first so many items end the split."""
        return (
            self.stop
            or (self.max_failures is not None and failures >= self.max_failures)
            or (self.max_share is not None and failures / items >= self.max_share)
        )


class Split(Step, frozen=True):
    """Runs the steps on each element in a child scope, and gathers `result` from each, in index order.

    `elements` gives a list or a `LazyArray`; with `streams`, any iterator or async iterator too. `collector` gives
    the object whose `append` takes each result. `into` receives the `runtime.gather.Gather`. A slot that is set
    before the split and read in or after it has a name and plain data, so that a retry can restore it.
    """

    name: str
    elements: Expr
    element: str
    index: str | None
    steps: Steps
    result: Expr
    into: str
    policy: Policy = Policy()
    collector: Expr = ListOf(())
    streams: bool = False
    span: Span | None = None
    divides: str = ""
    """What the flow says that it splits and gathers, by which a retry can tell that its record still fits."""
    is_hidden: bool = False
    """The flow asks that only the shape of its elements be shown."""


# Steps on a batch. Only ITEM_SLOTS and LINEAGE travel through these, as a `runtime.items.Item`.


class Expand(Step, frozen=True):
    """Replaces the item by a child for each body in a list or `LazyArray`, in the same batch.

    If `children` fails, the handler runs as for `Try`, and the item goes on as it is.
    """

    name: str
    children: Expr
    caught: str | None
    handler: Steps
    span: Span | None = None
    streams: int = 0
    """Set by the compiler: the children go on in chunks that are multiples of this, and not as one batch."""
    divides: str = ""
    """As in `Split`."""
    keeps_error: bool = False
    """As in `Drop`, for an item that has no children."""


class Each(Step, frozen=True):
    """Runs the steps on every item as a batch of one. The results rejoin, in order, as one batch."""

    steps: Steps
    concurrency: int | None = 1
    """As in `Policy`."""


class Rebatch(Step, frozen=True):
    """A barrier: puts the whole batch, a list of Items, in the slot `batch`, and runs the steps once.

    `batches` then gives a list of batches, which go on separately. An empty batch vanishes. Whatever leaves an item
    out must tell the BLOCK.
    """

    name: str
    batch: str
    steps: Steps
    batches: Expr
    span: Span | None = None
    cuts_every: int | None = None
    """It only cuts the batch into runs of this many items, so it need not see a huge one whole."""
    may_cut_short: bool = False
    """A run may also end early, where a chunk of a huge batch does."""


class RunBatch(Step, frozen=True):
    """Runs steps on a batch that is a value (a list of Items), and puts the resulting list of batches in a slot.

    With no slot, it runs them for what they do. Up to the first barrier, the slot `index` holds each item's
    position in that batch.
    """

    batch: Expr
    steps: Steps
    into: str | None
    index: str | None = None
    sequel: Callable[[], Steps] | None = None
    """Gives the steps that its results would go through before the `Rebatch` ends, for a retry that starts inside."""
    block: Expr | None = None
    """Gives the BLOCK of its steps, if how its items end is not to count as it stands."""
