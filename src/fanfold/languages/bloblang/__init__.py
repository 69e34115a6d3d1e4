"""Bloblang. A body is `bytes` when it is raw, and otherwise a structured value, in which a `str` is a JSON string."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from fanfold.base.declarations import Catalog
from fanfold.base.errors import ItemError
from fanfold.formats.json import BodyFormat, parse_json, sorted_json
from fanfold.plan.nodes import Expr, Steps

BATCH = "#batch"
"""The slot with the list of `runtime.items.Item` as it entered the step. Read only if `uses.batch`."""
BATCH_INDEX = "#batch_index"
ERROR_SOURCE = "source"
"""The attribute of an ItemError that `error_source_*()` read: a dict with `name`, `label` and `path`."""
BODIES = BodyFormat(sorted_keys=True)
DELETED = object()
"""What `Mapped.value` gives for `root = deleted()`."""
NOTHING = object()
"""What `Mapped.value` gives if root was never assigned."""


class Uses(Struct):
    batch: bool = False
    errors: bool = False
    """It calls `errored()`, `error()` or `error_source_*()`."""
    reads: set[tuple[str, ...]] = set()
    """Paths of `this` as ("body", ...), and of metadata as ("metadata", key)."""
    writes: set[tuple[str, ...]] = set()


class Program(Struct, frozen=True):
    """Sets BODY and METADATA last, so that a failure leaves both as they were. May hold a `Drop`."""

    steps: Steps
    uses: Uses


class Mapped(Struct, frozen=True):
    """After the steps, which set only temporaries, the expressions give the outcome."""

    steps: Steps
    value: Expr
    """The value of root, or DELETED or NOTHING."""
    body: Expr
    """The same as a body: text is raw, and NOTHING is the old body. May be DELETED."""
    metadata: Expr
    uses: Uses


class Query(Struct, frozen=True):
    value: Expr
    uses: Uses


class Part(Struct, frozen=True):
    """A `${! }` of an interpolated field."""

    value: Expr
    """Gives a `str`."""
    encoded: bool
    """It ends in a URL encoder or in `raw_url()`."""
    source: str


class Interpolation(Struct, frozen=True):
    value: Expr
    """Gives a `str`. It is a `Const` if the text has no `${! }`."""
    data: Expr
    """Gives the same as `bytes`, in which binary content survives."""
    parts: tuple[str | Part, ...]
    uses: Uses


class Bloblang:
    """Lowers the Bloblang of one flow. Pass text as `spans.Text`; a fault is a FlowError."""

    def __init__(
        self,
        *,
        evaluate: Callable[[Expr], Any],
        folder: str = ".",
        environment: Mapping[str, str] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        pass

    def mapping(self, text: str) -> Program:
        raise NotImplementedError

    def mutation(self, text: str) -> Program:
        raise NotImplementedError

    def result_map(self, text: str, result: Expr) -> Program:
        """`root` and `@` are this item; `this`, `content()` and `meta()` are `result`, a `runtime.items.Item`."""
        raise NotImplementedError

    def mapped(self, text: str) -> Mapped:
        raise NotImplementedError

    def query(self, text: str) -> Query:
        """A mapping's value, with null for deleted or nothing."""
        raise NotImplementedError

    def check(self, text: str) -> Query:
        """Gives a bool, and fails if the query gives anything else."""
        raise NotImplementedError

    def interpolation(self, text: str) -> Interpolation:
        raise NotImplementedError


def body_value(body: Any) -> Any:
    """Pure, `@forwards` and inlined. Raises ItemError if raw content is not JSON."""
    return parse_json(body) if type(body) is bytes else body


def body_bytes(body: Any) -> bytes:
    return BODIES.encode(body)


def to_text(value: Any) -> str:
    """As `.string()`: for metadata values in headers, say."""
    raise NotImplementedError


def catalogs() -> tuple[Catalog, ...]:
    return ()
