"""What the compiler tells a reader of large documents."""

from __future__ import annotations

from msgspec import Struct

from fanfold.base.diagnostics import Diagnostic


class StreamedPaths(Struct, frozen=True):
    arrays: frozenset[tuple[str, ...]] = frozenset()
    """Paths of object keys at which the flow only splits what it finds. `()` is the document itself."""
    read: frozenset[tuple[str, ...]] = frozenset({()})
    """Paths whose whole value the flow may use. What is on no path of either kind can be left out."""
    obstacle: Diagnostic | None = None
    """The line that keeps a split from streaming."""
    measured: frozenset[tuple[str, ...]] = frozenset()
    """Those of `arrays` whose length the flow needs first."""
    by_key: frozenset[tuple[str, ...]] = frozenset()
    """Those of `arrays` where the flow expects an object, and splits its entries."""
    needed: frozenset[tuple[str, ...]] = frozenset()
    """Paths that the flow selects outside any condition or fallback, so it has no plan for their absence."""
    splits: bool = False
    """The flow has a split, so a bad value in a document need cost no more than the element that it is in."""
    parses: bool = False
    """The flow may parse a record that it is given as bytes."""
    reads_rest: bool = False
    """It may also use every value that is on no path to one of `arrays`."""
