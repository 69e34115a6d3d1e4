"""Describes a flow that is written in Python: what it reads, its steps and what it writes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.plan.flow import Intake
from fanfold.plan.nodes import Expr, Steps

_OUR_MODULES = "fanfold."


class Place(Struct, frozen=True):
    """The line on which the user called one of our methods."""

    file: str
    line: int
    module: str

    @classmethod
    def of_caller(cls) -> Place:
        frame = users_frame()
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", ""))


def users_frame() -> Any:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
        frame = frame.f_back
    return frame


class Position(Protocol):
    """What a step is told of its place in the flow when it is lowered."""

    @property
    def name(self) -> str: ...

    @property
    def span(self) -> Span: ...

    @property
    def parent(self) -> Expr:
        """Gives the item's parent. Asking for it counts as a use."""


class FlowStep(Struct, frozen=True, kw_only=True):
    """One method call in a flow's chain."""

    kind: str
    """The method's name."""
    name: str
    """Unique in its flow."""
    place: Place

    @property
    def most_calls(self) -> int:
        """How many calls it may have open, if it says."""
        return 0

    def lower(self, at: Position) -> Steps:
        """Gives the steps that act on one item, which is the BODY. A step that splits or groups items has none."""
        raise NotImplementedError


class BufferStep(FlowStep, frozen=True, kw_only=True):
    """Holds the items of many records. The steps `before` it run apart from the rest, and its own begin the rest."""

    def intake(self, name: str, before: Steps, at: Position) -> Intake:
        raise NotImplementedError

    def unbuffered(self, before: Steps, at: Position) -> Steps:
        """Gives what runs in place of the intake for an item that has passed no buffer, as in a retry."""
        raise NotImplementedError


class Port(Struct, frozen=True):
    """What a flow reads or writes."""

    target: Any
    """Paths (a tuple), a connector's URI, or for an input any iterable."""
    options: dict[str, Any]
    place: Place


class Definition(Struct, frozen=True):
    input: Port
    steps: tuple[FlowStep, ...] = ()
    output: Port | None = None

    def open_splits(self) -> int:
        return sum((step.kind == "split") - (step.kind == "gather") for step in self.steps)


class Defined:
    """The base of the objects that users build, by which a flow is recognised in its file."""

    definition: Definition


def flows_in(namespace: dict[str, Any]) -> Iterator[tuple[str, Defined]]:
    return ((name, value) for name, value in list(namespace.items()) if isinstance(value, Defined))
