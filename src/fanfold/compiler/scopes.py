"""Slots compile to locals: a scope says which Python variable holds each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fanfold.compiler.suspension import Suspension
from fanfold.compiler.writer import Value, Writer
from fanfold.plan.build import is_temporary
from fanfold.plan.nodes import BLOCK, LINEAGE, Node
from fanfold.plan.walk import slots_set
from fanfold.runtime.lineage import Site, leaves


class Scope:
    def __init__(self, outer: Scope | None) -> None:
        self.variables: dict[str, str] = dict(outer.variables) if outer else {}
        self.lineage: str = outer.lineage if outer else "None"
        """The code that gives PLACE. It is evaluated only where the place is needed."""
        self.weight: str = outer.weight if outer else "1"
        """The code that gives how many leaves the item counts for."""
        self.end_item: str = "continue"
        self.unsplit: str | None = outer.unsplit if outer else None
        """A variable that is 1 until the item has been replaced, in the counts, by the children of a split."""
        self.occurrences: str = outer.occurrences if outer else "None"
        """A variable for `Call.occurrences`."""


class Emitter(Writer):
    """A writer that knows the slots in scope, and the plan's routines and shared state."""

    def __init__(self, suspension: Suspension, shared: dict[str, Any]) -> None:
        super().__init__()
        self.suspension, self.shared = suspension, shared
        self.scope = Scope(None)
        self.routines: dict[str, str] = {}
        self.repeating = False
        """Whether one item can come past here more than once."""

    @property
    def block(self) -> str:
        return self.scope.variables[BLOCK]

    def slot(self, name: str) -> Value:
        if name == LINEAGE:
            return Value(self.scope.lineage)
        variable = self.scope.variables.get(name)
        return self.variable(variable) if variable else self.constant(None)

    def set_slot(self, name: str, value: Value) -> None:
        self.assign(self.scope.variables[name], value)

    @contextmanager
    def child_scope(
        self, nodes: Iterable[Node], given: Mapping[str, Value], parameters: Mapping[str, str] | None = None
    ) -> Iterator[Scope]:
        """A scope with a variable of its own for each slot that is given or that the nodes set."""
        inherited = {slot: self.slot(slot) for slot in slots_set(nodes) if slot not in (parameters or {})}
        outer, scope = self.scope, Scope(self.scope)
        scope.variables.update({slot: self.fresh(slot) for slot in {**given, **inherited}}, **(parameters or {}))
        self.scope = scope
        for slot, value in {**inherited, **given}.items():
            if slot in given or not is_temporary(slot):
                self.set_slot(slot, value)
        yield scope
        self.scope = outer

    def splits(self, nodes: Iterable[Node]) -> bool:
        return self.suspension.splits(nodes)

    def begin_item(self, nodes: Iterable[Node]) -> None:
        if self.splits(nodes):
            self.scope.unsplit = self.fresh("unsplit")
            self.assign(self.scope.unsplit, self.constant(1))

    def take_unsplit(self) -> str:
        """The first split of an item replaces it by its children in the counts; a later one adds to them."""
        if self.scope.unsplit is None:
            return "0"
        weight = self.variable(self.scope.unsplit)
        taken = weight if weight.is_constant else self.atom(Value(weight.code))
        self.assign(self.scope.unsplit, self.constant(0))
        return taken.code

    @contextmanager
    def repeatedly(self) -> Iterator[None]:
        outer, self.repeating = self.repeating, True
        yield
        self.repeating = outer

    def count_occurrences_afresh(self) -> None:
        """For items that never come here again, so that a long record does not keep the counts of them all."""
        if not self.repeating:
            self.scope.occurrences = self.atom(Value("{}"), "occurrences").code

    def child_lineage(self, site: Site, index: str, element: str, without: Iterable[str] = ()) -> str:
        """The code for the place of this item's child. Its context is every named slot in scope.

        The item's own place is built here, so that all the children share it.
        """
        parent = self.atom(Value(self.scope.lineage, atomic=self.scope.lineage.isidentifier()), "parent").code
        slots = tuple(slot for slot in self.scope.variables if not is_temporary(slot) and slot not in without)
        named = self.name_for(Site(site.kind, site.name, slots, site.span))
        context = (self.slot(slot).code for slot in slots)
        return f"({', '.join([parent, index, element, named, *context])})"

    def use_lineage(self, variable: str) -> None:
        """The item comes from a batch, where it may have been merged from several."""
        self.scope.lineage, self.scope.weight = variable, f"{self.name_for(leaves)}({variable})"
