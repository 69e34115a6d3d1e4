"""Lowers a parsed expression to the plan."""

from __future__ import annotations

from typing import Protocol

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.plan.nodes import Expr


class Reference(Struct, frozen=True):
    """A context with its leading constant keys. The language applies the rest of the path.

    TRIGGER, ENV and inputs come with no key; `var` with one; SECRETS with two; VARS with one or two; ACTIONS and
    steps with the ref, and the field unless the whole record is read.
    """

    context: str
    keys: tuple[str, ...]
    span: Span


class Contexts(Protocol):
    def resolve(self, reference: Reference, /) -> Expr:
        """The plain JSON value at all of the reference's keys. Raises FlowError if it cannot be read here."""
