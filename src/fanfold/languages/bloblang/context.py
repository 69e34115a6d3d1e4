"""Tracks, while a mapping is lowered, the names that a query can see and what is known of their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from fanfold.base.spans import Span
from fanfold.formats.json import FieldPath
from fanfold.languages.bloblang.syntax import Syntax
from fanfold.languages.bloblang.terms import Term
from fanfold.languages.bloblang.values import NOTHING, Absence, document
from fanfold.plan.build import call, item_slots, temporary
from fanfold.plan.nodes import BODY, ERROR, METADATA, Cached, Expr, Shared, Slot

BATCH = "#batch"
"""The slot with the list of `runtime.items.Item` as it entered the step. Read only if `uses.batch`."""
BATCH_INDEX = "#batch_index"
ERROR_SOURCE = "source"
"""The attribute of an ItemError that `error_source_*()` read: a dict with `name`, `label` and `path`.

If a mapping has failed, it also has the `line` of the statement there.
"""


class Uses(Struct):
    batch: bool = False
    errors: bool = False
    """It calls `errored()`, `error()` or `error_source_*()`."""
    reads: set[FieldPath] = set()
    """Paths of `this` as ("body", ...), and of metadata as ("metadata", key)."""
    writes: set[FieldPath] = set()


CacheUse = Callable[[Span, str, Any, Expr, Expr], Expr]
"""Lowers a call at that place: the label of a cache, an operation, a key and a value."""


class BloblangHost(Struct):
    """What all the Bloblang of one flow shares."""

    environment: Mapping[str, str]
    functions: Mapping[str, Callable[..., Any]]
    compile: Callable[[str], Callable[[Any], Any]]
    """Gives the function from `this` to `root` of a mapping that arrives at run time."""
    metadata_assigned: set[str | None] = set()
    """The keys that some mapping assigns."""
    step: str = ""
    """The step that is being lowered."""
    use_cache: CacheUse | None = None
    """Set while a step is being lowered."""
    sites: Counter[str] = field(default_factory=Counter)

    def state(self, kind: str, make: Callable[[], Any]) -> Expr:
        """State of its own for one use of a function.

        It is numbered within its label or section, so that it is found again when other steps are added or removed.
        """
        among = f"{kind} of {self.step.partition('.')[0]}"
        self.sites[among] += 1
        return Shared(f"{among} #{self.sites[among]}", make)


class MessageSlots(Struct, frozen=True):
    """What `content()`, `json()`, `meta()` and `error()` read."""

    body: Expr = Slot(BODY)
    metadata: Expr = Slot(METADATA)
    error: Expr = Slot(ERROR)

    @classmethod
    def of(cls, item: Expr) -> MessageSlots:
        return cls(*item_slots(item))

    def document(self, span: Span | None) -> Expr:
        return Cached("this", call(document, self.body, span=span))


class KnownFacts(Struct):
    """What holds at one point of a mapping, whichever branches were taken on the way there."""

    root_absent: frozenset[Absence] = frozenset({NOTHING})
    root_untouched: bool = True
    owned: frozenset[FieldPath] = frozenset()
    """The paths of root with an object that nothing else has seen, which may therefore be written in place."""
    metadata_owned: bool = False
    defined: frozenset[str] = frozenset()

    def reveal(self, path: FieldPath) -> None:
        """A query reads root at that path. Reading a field does not give root itself away."""
        self.owned &= {()} if path else set()

    def joined(self, other: KnownFacts) -> KnownFacts:
        return KnownFacts(
            self.root_absent | other.root_absent,
            self.root_untouched and other.root_untouched,
            self.owned & other.owned,
            self.metadata_owned and other.metadata_owned,
            self.defined & other.defined,
        )


class MappingFrame:
    """The root, metadata and variables of one mapping or map."""

    def __init__(self, metadata: Expr, *, is_map: bool = False) -> None:
        self.is_map = is_map
        self.root = temporary("root")
        self.objects: dict[FieldPath, str] = {(): self.root}
        """The slot that holds the object at a path of root, while that is owned."""
        self.metadata = metadata
        """What `@` reads."""
        self.metadata_slot: str | None = None
        self.variables: dict[str, Term] = {}
        self.known = KnownFacts()
        self.statements: tuple[Span, ...] = ()
        self.mutated: tuple[str, str] | None = None
        """In a mutation: the slots for `this`, and for whether that is still the same document as root."""


class BloblangContext(Struct, frozen=True):
    host: BloblangHost
    uses: Uses
    frame: MappingFrame
    origin: MessageSlots
    """The message whose document `this` starts as. `.from()` changes only `message`."""
    message: MessageSlots
    maps: Mapping[str, str]
    """The slot that holds each map's function."""
    folder: str | None
    """Where the mapping's file is. None for a mapping that arrives at run time, which may not read the machine."""
    lower: Callable[[Syntax, BloblangContext], Term]
    this: Term | None = None
    """None for the message's own document."""
    outer: BloblangContext | None = None
    """Where `this` was bound before. Naming the new value, as in `x -> ...`, brings that back."""
    names: Mapping[str, Term] = {}

    def term(self, query: Syntax) -> Term:
        return self.lower(query, self)

    def about(self, this: Term) -> BloblangContext:
        return replace(self, this=this, outer=self)
