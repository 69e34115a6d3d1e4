"""Defines `Plan`, the whole flow as a dialect hands it to the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.formats.json import BodyFormat
from fanfold.plan.nodes import Expr, Node, Steps


class Routine(Node, frozen=True):
    """A named list of steps that `Invoke` calls like a function. They see its parameters, and no slot of the caller."""

    name: str
    parameters: tuple[str, ...]
    steps: Steps
    result: Expr


class Entry(Node, frozen=True):
    """One way into the flow. Each record starts as BODY and METADATA; what those hold at the end is delivered."""

    name: str
    steps: Steps
    source: Expr | None = None
    """Gives a `runtime.ports.Source`. Evaluated only when the flow runs from its own input."""
    sink: Expr | None = None
    """Gives a `runtime.ports.Sink`. Without one, results go nowhere unless the source replies with them."""
    wrap_source: Expr | None = None
    """Gives a function from Source to Source, applied to a replaced input too: its batching."""
    wrap_sink: Expr | None = None
    """Gives a function from Sink to Sink, applied to a replaced output too: its batching and processors."""
    concurrency: int | None = None
    """Records from the flow's own input that are at work at once; None for the run's concurrency limit."""


class Intake(Struct, frozen=True):
    """Steps that run on an entry's input before a buffer, whose batches are then that entry's records."""

    entry: Entry
    """The plan has an entry of the same name, without a source, through which a retry runs its failures."""
    wrap: Callable[..., Any]
    """Is given the Source and the entry's `runtime.program.Program`, and gives the buffer's Source."""


class StepInfo(Struct, frozen=True):
    """Describes a step as the user wrote it, for messages and diagrams."""

    name: str
    """Its label or ref, else its place in the flow."""
    kind: str
    span: Span
    parent: str | None = None
    after: tuple[str, ...] | None = None
    """The steps that it follows; None for the sibling written before it."""
    lacks_label: bool = False
    """It could have a label, and is named by its place instead."""
    after_errors: tuple[str, ...] = ()
    """Those of `after` that it follows only when they fail."""
    port: str | None = None
    """`input` or `output`, if it is one, which a run may replace."""


class MetricsAddress(Struct, frozen=True):
    """The host and port at which a flow asks for the run's metrics to be served."""

    host: str | None
    port: int
    shared: bool
    """The flow's own server listens there."""


class Plan(Struct, frozen=True):
    """A flow after lowering: its entries, the routines that they call, and an outline of the steps as written."""

    dialect: str
    entries: tuple[Entry, ...]
    bodies: BodyFormat
    accept: Callable[[Any], Any]
    """Turns what a caller gives (raw `bytes`, text as `str`, or a value) into a body."""
    outline: tuple[StepInfo, ...] = ()
    """Outer steps come before those inside them."""
    routines: tuple[Routine, ...] = ()
    warnings: tuple[str, ...] = ()
    metrics: MetricsAddress | None = None
    intakes: dict[str, Intake] = {}
    """By the name of the entry whose input they take."""
    items_at_once: int = 0
    """The run's worker pools have at least this size, since a step may have as many calls open."""
    call_caps: tuple[int, ...] = ()
    """Set if items wait only for steps that have one cap each, so that more would only queue. 0 is the run's cap."""
    file_source: Callable[[Sequence[str], dict[str, Any]], Any] | None = None
    """Makes the source for `--input` from its paths and the options that are given, if the flow has options too."""

    def step_at(self, span: Span) -> str | None:
        return next((step.name for step in reversed(self.outline) if step.span.contains(span)), None)
