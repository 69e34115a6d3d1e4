"""Defines what is known, while a flow is specialised, of its values and of each way through its steps."""

from __future__ import annotations

from itertools import count
from typing import Any

from msgspec import Struct, field

from fanfold.compiler.specialising.shapes import Shape
from fanfold.compiler.writer import without_location
from fanfold.plan.build import temporary
from fanfold.plan.nodes import Const, Drop, Expr, Set, Slot, Split, Step

SETTLED = "settled"
"""The hint of a slot that is never read before the last place that sets it, so that its types are known."""


class Count(Step, frozen=True):
    """Adds to one of the block's counts, if the whole record turns out to fit."""

    counter: tuple[str, str | None]
    """An attribute of the block, and a key in it."""
    amount: Expr


class Skip(Drop, frozen=True):
    """Goes on with the next item."""


class Misfit(Step, frozen=True):
    """Leaves the whole record to the general code."""


class Plain(Struct, frozen=True, eq=False):
    """A value that the general code would hold in the same form. Its expression is cheap and cannot fail."""

    expr: Expr
    types: tuple[type, ...] = ()


class Decoded(Struct, frozen=True, eq=False):
    """An object of the input that is held as a Struct, or an array of such."""

    expr: Expr
    shape: Shape


class Built(Struct, frozen=True, eq=False):
    """An object whose keys are known. No dict is made for it unless a function needs one."""

    entries: dict[str, Any]
    """Those that it began with."""
    copy_of: Shape | None = None
    """It began as a copy of a Struct, so the order of its keys is not known."""
    base: Plain | None = None
    """It began as a copy of this dict, which never changes, and has its entries too."""
    serial: int = field(default_factory=count().__next__)


class Results(Struct, frozen=True, eq=False):
    """The list of a split's results, which are in the form in which the output takes them."""

    expr: Expr
    split: Split


class Gathered(Struct, frozen=True, eq=False):
    """The `Gather` of a split in which nothing failed."""

    values: Plain | Results


Known = Plain | Decoded | Built | Results | Gathered
NOTHING = Plain(Const(None), (type(None),))


def constant(value: Any) -> Plain:
    value = without_location(value)
    return Plain(Const(value), (type(value),))


def constant_in(value: Known) -> Const | None:
    return value.expr if isinstance(value, Plain) and isinstance(value.expr, Const) else None


class Path(Struct, eq=False):
    """One way through the steps: where its code goes, and what is known at its end."""

    steps: list[Step]
    slots: dict[str, Known]
    objects: dict[Built, dict[str, Known] | Plain] = {}
    """The entries of each object that has changed since it was built, or the dict that was made for it."""
    results: dict[tuple[object, ...], Plain] = {}
    """Of pure calls, by their function and arguments."""
    parent: Path | None = None
    """The path on which the loop around this one begins."""

    def fork(self, steps: list[Step]) -> Path:
        return Path(steps, dict(self.slots), dict(self.objects), dict(self.results), self.parent)

    def slot(self, name: str) -> Known:
        return self.slots.get(name, NOTHING)

    def current(self, value: Known) -> Known:
        """An object stands for its dict once that has been made."""
        made = self.objects.get(value) if isinstance(value, Built) else None
        return made if isinstance(made, Plain) else value

    def entries(self, value: Built) -> dict[str, Known]:
        entries = self.objects.get(value, value.entries)
        assert isinstance(entries, dict)
        return entries

    def has_inherited(self, value: Known) -> bool:
        """Whether a slot held it before the loop around this path began."""
        return self.parent is not None and value in self.parent.slots.values()

    def evaluate(self, value: Expr, types: tuple[type, ...] = ()) -> Plain:
        self.steps.append(Set(slot := temporary(SETTLED), value))
        return Plain(Slot(slot), types)

    def forget_results_of(self, changed: Plain) -> None:
        self.results = {key: result for key, result in self.results.items() if changed not in key}
