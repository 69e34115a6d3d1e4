"""A compiled entry of a flow, as the runtime sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from msgspec import Struct

from fanfold.formats.json import KeyOrder
from fanfold.runtime.block import BlockResult
from fanfold.runtime.ports import Specialiser
from fanfold.runtime.streaming import StreamedPaths

Record = tuple[int, Any, dict[str, Any]]
"""A position in the input, a body and its metadata."""


class Form(Struct, frozen=True, kw_only=True):
    """The same steps are compiled for what their driver needs, and no more."""

    bodies_only: bool = False
    """Deliver bodies and dead-letter failed items, rather than deliver batches of Items, failed ones included."""
    one_batch: bool = False
    """The records enter together."""
    lazy: bool = False
    """A record may hold a `LazyArray` on the streamed paths."""
    timed: bool = False
    """Its caller has a time limit, which every loop must look at."""


class Code(Struct, frozen=True):
    function: Callable[[BlockResult, Iterable[Record]], Any]
    suspends: bool
    """It is a coroutine function."""
    source: str
    specialiser: Callable[[KeyOrder | None], Specialiser] | None = None
    """Makes one for an output with that `BodySink.key_order`, if the steps allow it.

    In the `lazy` form it is for the chunks of the streamed array, and otherwise for records.
    """


class Program(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs_loop(self) -> bool:
        """Whether it has effects or waits."""

    @property
    def concurrency(self) -> int | None: ...

    def streamed_paths(self, *, delivers: bool) -> StreamedPaths:
        """`delivers` says whether anything takes the bodies that reach the end."""

    def code(self, form: Form) -> Code: ...
