"""Maps a plan's slots to the local variables of the generated code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from fanfold.base.spans import Span
from fanfold.compiler.suspension import Suspension
from fanfold.compiler.writer import Value, Writer, types_of_any
from fanfold.plan.build import is_temporary
from fanfold.plan.nodes import BLOCK, BODY, DESCENDANTS, LINEAGE, Expand, Invoke, Node, Split
from fanfold.plan.walk import slots_set, walk
from fanfold.runtime.clock import check_time
from fanfold.runtime.lineage import Site, leaves
from fanfold.runtime.outcomes import Descendants

_MOST_LISTED_SLOTS = 32


class Scope:
    """Holds the code that gives each slot of one item, and what else the steps need to know about that item."""

    def __init__(self, outer: Scope | None) -> None:
        self.variables: dict[str, str] = dict(outer.variables) if outer else {}
        self.listed_slots: dict[str, None] = dict(outer.listed_slots) if outer else {}
        """The named slots that a child's lineage lists one by one."""
        self.packed_slots: tuple[str, ...] = outer.packed_slots if outer else ()
        self.packed_values: tuple[str, ...] = outer.packed_values if outer else ()
        """The other named slots, and the starred calls that give their values."""
        self.lineage: str = outer.lineage if outer else "None"
        """The code that gives LINEAGE. It is evaluated only where that is needed."""
        self.weight: str = outer.weight if outer else "1"
        """The code that gives how many leaves the item counts for."""
        self.end_item: str = "continue"
        self.descendants: str = outer.descendants if outer else "None"
        """A variable with the item's `runtime.outcomes.Descendants`, if it may be split."""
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
        self.handles_errors = False
        """Whether an error that is raised here may still be handled."""
        self.flow_handles_errors = False
        """Whether that is by something that the flow says, such as a `catch`."""
        self.handled_routines: set[str] = set()
        """Those that are invoked where it is."""
        self.live = False
        """Whether the code keeps the run's live counts."""
        self.record: str | None = None
        """The variable with the record as its source gave it."""
        self.keeps_state = False
        self.timed = False
        """Whether the code may run under a time limit."""
        self.step_at: Callable[[Span], str | None] = lambda _: None
        self.settled_prefix: str | None = None
        """Starts the name of a slot that is read only after all the places that set it, so its types are known."""
        self._settled_types: dict[str, list[tuple[type, ...]]] = {}
        self.counters: dict[tuple[str, str | None], str] = {}
        """In specialised code, the variable that stands for each of the block's counts."""

    @property
    def block(self) -> str:
        return self.scope.variables[BLOCK]

    def slot(self, name: str) -> Value:
        if name == LINEAGE:
            return Value(self.scope.lineage)
        if name == DESCENDANTS:
            return Value(self.scope.descendants)
        variable = self.scope.variables.get(name)
        value = self.variable(variable) if variable else self.constant(None)
        if name in self._settled_types and not value.types:
            return replace(value, types=types_of_any(self._settled_types[name]))
        return value

    def set_slot(self, name: str, value: Value) -> None:
        if self.settled_prefix and name.startswith(self.settled_prefix):
            self._settled_types.setdefault(name, []).append(value.types)
        self.assign(self.scope.variables[name], value)

    @contextmanager
    def child_scope(
        self, nodes: Sequence[Node], given: Mapping[str, Value], parameters: Mapping[str, str] | None = None
    ) -> Iterator[Scope]:
        """A scope with a variable of its own for each slot that is given or that the nodes set."""
        inherited = {slot: self.slot(slot) for slot in slots_set(nodes) if slot not in (parameters or {})}
        outer, scope = self.scope, Scope(self.scope)
        own = {slot: self.fresh(slot) for slot in {**given, **inherited}} | dict(parameters or {})
        scope.variables |= own
        scope.listed_slots |= dict.fromkeys(slot for slot in own if not is_temporary(slot))
        self.scope = scope
        for slot, value in {**inherited, **given}.items():
            if slot in given or not is_temporary(slot):
                self.set_slot(slot, value)
        if len(scope.listed_slots) > _MOST_LISTED_SLOTS and any(
            isinstance(node, Split | Expand | Invoke) for node in walk(nodes)
        ):
            self._pack_slots()
        yield scope
        self.scope = outer

    def _pack_slots(self) -> None:
        """Emits one function that gives the slots' values. Listing them all at each split would be quadratic."""
        scope, name = self.scope, self.fresh("context")
        slots = [slot for slot in scope.listed_slots if slot != BODY]  # An `Expand` leaves out the body.
        with self.function(name, (), suspends=False):
            self.line(f"return {', '.join(self.slot(slot).code for slot in slots)}")
        scope.packed_slots += tuple(slots)
        scope.packed_values += (f"*{name}()",)
        scope.listed_slots = dict.fromkeys(scope.listed_slots.keys() & {BODY})

    def splits(self, nodes: Iterable[Node]) -> bool:
        return self.suspension.splits(nodes)

    def descendants_for(self, nodes: Iterable[Node]) -> str:
        """Gives the code for the `Descendants` of a new child that runs these nodes, or `None` if they never split."""
        if not self.splits(nodes):
            return "None"
        return self.atom(Value(f"{self.name_for(Descendants)}({self.scope.descendants})"), "descendants").code

    def replace_if_split(self) -> None:
        """Emits the end of an item that succeeded: if it was split, its descendants are counted in its place."""
        if (descendants := self.scope.descendants) != "None":
            self.line(f"if {descendants}.exist: {self.block}.replace({descendants})")

    def check_time(self) -> None:
        if self.timed:
            self.line(f"{self.name_for(check_time)}()")

    @contextmanager
    def errors_handled(self, handled: bool, *, by_flow: bool) -> Iterator[None]:
        outer = self.handles_errors, self.flow_handles_errors
        self.handles_errors |= handled
        self.flow_handles_errors |= by_flow
        yield
        self.handles_errors, self.flow_handles_errors = outer

    @contextmanager
    def repeatedly(self) -> Iterator[None]:
        outer, self.repeating = self.repeating, True
        yield
        self.repeating = outer

    def count_occurrences_afresh(self) -> None:
        """Starts new counts of repeated calls for an item that passes here only once. They are freed with it."""
        if not self.repeating:
            self.scope.occurrences = self.atom(Value("{}"), "occurrences").code

    def child_lineage(self, site: Site, index: str, element: str, without: Iterable[str] = ()) -> str:
        """The code for the lineage of this item's child. Its context is every named slot in scope.

        The item's own lineage is built here, so that all the children share it.
        """
        parent = self.atom(Value(self.scope.lineage, atomic=self.scope.lineage.isidentifier()), "parent").code
        listed = tuple(slot for slot in self.scope.listed_slots if slot not in without)
        named = self.name_for(replace(site, slots=self.scope.packed_slots + listed))
        context = (*self.scope.packed_values, *(self.slot(slot).code for slot in listed))
        return f"({', '.join([parent, index, element, named, *context])})"

    def use_lineage(self, variable: str) -> None:
        """The item comes from a batch, where it may have been merged from several."""
        self.scope.lineage, self.scope.weight = variable, f"{self.name_for(leaves)}({variable})"
