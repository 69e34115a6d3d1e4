"""Holds the state for lowering a Helix file: the plan's steps so far, and what is known of the exchange.

A flow pays only for what it uses. Whether a slot is ever read is known only at the end of the file, so the file
is lowered again until a pass learns nothing new.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, structs

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import Diagnostics, flow_error
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import IDEMPOTENCY_KEY
from fanfold.base.settings import read
from fanfold.base.spans import Span, Text
from fanfold.dialects.helix import exchange
from fanfold.dialects.helix.exchange import (
    DEPTH,
    DROPPED,
    MEDIA_TYPE,
    OTHER_PROPERTIES,
    UNIT,
    accept,
    accept_leniently,
    property_slot,
)
from fanfold.dialects.helix.fields import Described
from fanfold.dialects.options import LoadOptions
from fanfold.languages import starlang
from fanfold.plan.build import NULL, call, not_, temporary
from fanfold.plan.flow import Entry, Routine, StepInfo
from fanfold.plan.nodes import (
    BODY,
    METADATA,
    Cond,
    Const,
    DictOf,
    Do,
    Expr,
    If,
    Invoke,
    Node,
    Put,
    Set,
    Slot,
    Split,
    Steps,
)
from fanfold.plan.nodes import Step as PlanStep
from fanfold.plan.walk import slots_read, slots_set, walk

STEPS = Catalog("step", "fanfold.dialects.helix", ("steps", "splits", "targets", "routing", "aggregate", "models"))
"""The option `shorthand` names the field that a bare value stands for."""
COMMIT = "commit"
PluginMakers = Mapping[tuple[str, str], Callable[..., Any]]
"""By a plug-in's role and name: what makes its step, its source or its destination from the way it is written."""


class HelixStep(Described, frozen=True, kw_only=True):
    """The base of every Helix step. Its fields are the step's options, and `lower` emits its part of the plan."""

    def lower(self, at: HelixLowering) -> None:
        raise NotImplementedError


class Usage(Struct):
    """Records which properties, slots and workflows the whole file uses. It only grows from one pass to the next."""

    properties_read: set[str] = set()
    properties_set: set[str] = set()
    slots_read: set[str] = set()
    called: set[str] = set()
    changed_by_calls: set[str] = set()
    """The slots that a `direct://` call can change."""
    splits: set[str] = set()

    def size(self) -> int:
        return sum(map(len, structs.astuple(self)))


class HelixLowering:
    """One pass over a Helix file. Each step emits its plan nodes through this object."""

    def __init__(self, usage: Usage, options: LoadOptions, diagnostics: Diagnostics, plugins: PluginMakers) -> None:
        self.usage, self.diagnostics, self.plugins = usage, diagnostics, plugins
        self.environment, self._functions = options.environment, options.plugins.functions
        self.served: tuple[str, ...] = ()
        """The names of the file's `direct://` triggers."""
        self.outline: list[StepInfo] = []
        self.routines: list[Routine] = []
        self.queued: dict[str, Callable[[Expr], None]] = {}
        """For each transacted target, what emits the sending of a request from the queue."""
        self.groupings: list[Expr] = []
        self.group_entries: list[Entry] = []
        """The ways in by which a retry runs an `aggregate` group that failed after a timeout or at the end."""
        self.header_names: set[str] = set()
        self.calls_without: set[str] = set()
        """The credential headers that some HTTP target does not give for itself."""
        self.has_targets = self.writes_results = False
        self.workflow = self.name = ""
        self.span: Span | None = None
        self.lazy = False
        """Whether the body may be a stream here."""
        self.streams_document = False
        """Whether the body is still the JSON document of a trigger with `stream=true`."""
        self.concurrent = False
        self._streams_made = 0
        self._steps: list[PlanStep] = []

    # Steps.

    @property
    def accept(self) -> Callable[[Any], Any]:
        """Makes a body of what a trigger or a caller gives."""
        return accept_leniently if self.usage.splits else accept

    def emit(self, *steps: PlanStep) -> None:
        self._steps += steps

    @contextmanager
    def block(self) -> Iterator[list[PlanStep]]:
        """Takes the steps that are emitted inside it."""
        outer, self._steps = self._steps, []
        try:
            yield self._steps
        finally:
            self._steps = outer

    @contextmanager
    def branch(self) -> Iterator[list[PlanStep]]:
        """A block that may be skipped, or end early."""
        lazy, made = self.lazy, self._streams_made
        with self.block() as steps:
            yield steps
        self.lazy = lazy or self._streams_made != made

    @contextmanager
    def own_exchange(self, *, concurrent: bool = False) -> Iterator[list[PlanStep]]:
        """A block for another exchange, whose body is a value."""
        outer = self.lazy, self.streams_document, self.concurrent, self._streams_made
        self.lazy, self.streams_document, self.concurrent = False, False, self.concurrent or concurrent
        try:
            with self.block() as steps:
                yield steps
        finally:
            self.lazy, self.streams_document, self.concurrent, self._streams_made = outer

    @contextmanager
    def part(self, name: str, kind: str, span: Span) -> Iterator[None]:
        """Enters a workflow, a step or a clause of one, which is named after its place in the file."""
        outer = self.name, self.span
        self.name, self.span = f"{self.name}.{name}" if self.name else name, span
        self.outline.append(StepInfo(self.name, kind, span, outer[0] or None))
        try:
            yield
        finally:
            self.name, self.span = outer

    def run_steps(self, written: list[Any]) -> None:
        """What follows a step that can drop the exchange runs only if it did not."""
        positions = deque(range(len(written)))
        self._run_until_drop(written, positions)
        while positions:
            with self.branch() as steps:
                self._run_until_drop(written, positions)
            self.emit(If(not_(Slot(DROPPED)), tuple(steps)))

    def _run_until_drop(self, written: list[Any], positions: deque[int]) -> None:
        steps: list[PlanStep] = []
        while positions and DROPPED not in slots_set(steps):
            with self.block() as steps:
                self.run_nth(written, positions.popleft())
            self.emit(*steps)

    def run_nth(self, written: Any, position: int) -> None:
        self.run_step(written[position], span_of(written[position], written.spans[position]), position)

    def run_step(self, written: Any, span: Span, position: int) -> None:
        with self.diagnostics.collect():
            kind, step = _read_step(written, span, self.plugins)
            with self.part(f"{kind}[{position}]", kind, span):
                step.lower(self)

    def branch_of(self, written: list[Any]) -> Steps:
        with self.branch() as steps:
            self.run_steps(written)
        return tuple(steps)

    def call(self, function: Callable[..., Any], *arguments: Expr) -> Expr:
        """A call whose failure points at this step."""
        return call(function, *arguments, span=self.span)

    def keep(self, value: Expr, hint: str = "value") -> Slot:
        """Evaluates the value now."""
        slot = temporary(hint)
        self.emit(Set(slot, value))
        return Slot(slot)

    # Starlang.

    def script(self, text: str, *, lazy: bool = True) -> starlang.Script:
        return self._script(lambda environment: starlang.lower(text, environment, lazy=lazy))

    def value(self, text: str) -> Expr:
        return self.script(text, lazy=False).value

    def condition(self, text: str) -> Expr:
        return self._script(lambda environment: starlang.lower_condition(text, environment)).value

    def _script(self, lower: Callable[[starlang.ScriptEnvironment], starlang.Script]) -> starlang.Script:
        """An error is noted and the step goes on, so that those of its other fields and inner steps are found too."""
        script = starlang.Script(NULL)
        with self.diagnostics.collect():
            script = lower(
                starlang.ScriptEnvironment(self.property, self.properties, self._functions, body_may_stream=self.lazy)
            )
        if script.collects_body:
            self.body()
        return script

    # The exchange.

    def body(self) -> Expr:
        """The body as a value."""
        if self.lazy:
            self.emit(Set(BODY, self.call(exchange.collected_body, Slot(BODY))))
            self.lazy = False
        return Slot(BODY)

    def set_body(self, value: Expr, media_type: Expr = NULL, *, lazy: bool = False) -> None:
        self.emit(Set(BODY, value))
        if self.tracks_media_type():
            self.emit(Set(MEDIA_TYPE, media_type))
        self.lazy = False
        self.body_changed(lazy=lazy)

    def body_changed(self, *, lazy: bool) -> None:
        self.lazy, self.streams_document = self.lazy or lazy, False
        self._streams_made += lazy

    def tracks_media_type(self) -> bool:
        return MEDIA_TYPE in self.usage.slots_read

    def media_type(self) -> Expr:
        self.usage.slots_read.add(MEDIA_TYPE)
        return Slot(MEDIA_TYPE)

    def set_header(self, name: str, value: Expr) -> None:
        self.header_names.add(name)
        unlike = frozenset(other for other in self.header_names if other == name or other.lower() != name.lower())
        headers, value, copy = Slot(METADATA), self.keep(value), temporary("headers")
        plain = Do((Set(copy, DictOf(((None, headers),))), Put(copy, Const(name), value)), Slot(copy))
        general = call(starlang.with_header, headers, Const(name), value)
        self.emit(Set(METADATA, Cond(call(exchange.is_plain_entry, headers, value, Const(unlike)), plain, general)))
        if name.lower() == IDEMPOTENCY_KEY:
            self.emit(Set(METADATA, call(starlang.with_header, headers, Const(exchange.CALLERS_KEY), NULL)))
        elif is_credential_name(name):
            self.emit(Set(METADATA, call(exchange.as_workflows_own, headers, Const(name))))

    def is_read(self, name: str) -> bool:
        """Notes that something sets this property, and says whether anything reads it."""
        self.usage.properties_set.add(name)
        if OTHER_PROPERTIES in self.usage.slots_read:
            self.usage.properties_read.add(name)
        return name in self.usage.properties_read

    def set_property(self, name: str, value: Expr) -> None:
        """The value is evaluated only if something reads the property."""
        if self.is_read(name):
            self.emit(Set(property_slot(name), value))

    def property(self, name: str) -> Expr:
        self.usage.properties_read.add(str(name))
        return Slot(property_slot(name))

    def properties(self) -> Expr:
        self.usage.slots_read.add(OTHER_PROPERTIES)
        named = [(Const(name), Slot(property_slot(name))) for name in sorted(self.usage.properties_read)]
        return call(exchange.present, DictOf(tuple(named)), Slot(OTHER_PROPERTIES))

    def property_slots(self) -> list[str]:
        others = [OTHER_PROPERTIES] if OTHER_PROPERTIES in self.usage.slots_read else []
        return [*map(property_slot, sorted(self.usage.properties_read & self.usage.properties_set)), *others]

    def cleared_properties(self, steps: Sequence[Node]) -> Steps:
        """The steps that hide the parent's properties from a split item that runs `steps`.

        Clearing them all in each split would be quadratic, so only those that the item can see are cleared. An inner
        split or call sees them all, since it stores them as the context of a failure.
        """
        if any(isinstance(node, Split | Invoke) for node in walk(steps)):
            slots = self.property_slots()
        else:
            slots = sorted(filter(exchange.is_property_slot, slots_read(steps)))
        return tuple(Set(slot, NULL) for slot in slots)

    def message_slots(self) -> list[str]:
        """Gives the slots that hold the exchange, apart from its unit of work."""
        return [BODY, METADATA, *([MEDIA_TYPE] if self.tracks_media_type() else []), *self.property_slots()]

    def commit(self) -> None:
        """Sends what the exchange has queued, if the steps of this block can have queued anything."""
        if self.sets(UNIT):
            sending = Invoke(COMMIT, (Slot(UNIT), Slot(DEPTH)), f"{self.name}.{COMMIT}")
            self.emit(If(Slot(UNIT), (Set(None, sending),)))

    def sets(self, slot: str) -> bool:
        """Whether the steps of this block so far can set the slot."""
        return slot in slots_set(self._steps)


def _read_step(written: Any, span: Span, plugins: PluginMakers) -> tuple[str, HelixStep]:
    if not isinstance(written, Map) or len(written) != 1:
        several = isinstance(written, Map) and len(written) > 1
        hint = "indent a step's options under its name" if several else "such as `- log: hello`"
        raise flow_error("a step is a map with exactly one key, its name", span, hint)
    ((kind, options),) = written.items()
    if isinstance(options, HelixStep):  # The Python builder makes its own.
        return kind, options
    if make_step := plugins.get(("step", kind)):
        return str(kind), make_step(options)
    declared, span = STEPS.find(kind, span_of(kind, span)), written.spans[kind]
    if (field := declared.options.get("shorthand")) and not isinstance(options, Map) and options is not None:
        options = Map.at({Text.at(field, span): options}, span)
    return str(kind), read(declared.target, options, span)
