"""The shapes of plan that the processors are built from.

A processor's steps act on one message, and so fuse with their neighbours, unless it really needs its batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.messages import Origin, flag
from fanfold.languages.bloblang import BATCH, BATCH_INDEX
from fanfold.plan.build import NULL, TRUE, attempt, attribute, call, element, is_, item_function, temporary
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    ERROR,
    LINEAGE,
    METADATA,
    Apply,
    Const,
    Do,
    Drop,
    Each,
    Effect,
    Expr,
    If,
    Lambda,
    ListOf,
    Node,
    Put,
    Raise,
    Rebatch,
    RunBatch,
    Set,
    Shared,
    Slot,
    Step,
    Steps,
    Try,
)
from fanfold.plan.walk import is_barrier, is_batch_step, slots_read, walk
from fanfold.runtime.items import Batch, Item, rejoin

NOT_FAILED = is_(Slot(ERROR), NULL)
CLEAR_ERROR = Set(ERROR, NULL)
THIS_ITEM = call(Item, Slot(BODY), Slot(METADATA), Slot(ERROR), Slot(LINEAGE))


def new_slot(hint: str) -> Slot:
    return Slot(temporary(hint))


def origin_of(component: Component) -> Expr:
    source = {"name": component.kind, "label": component.label, "path": component.path}
    return Const(Origin(component.name, component.span, source))


def flagging(component: Component, error: Expr) -> Step:
    return Set(ERROR, call(flag, error, Slot(ERROR), origin_of(component)))


def flag_on_error(component: Component, steps: Steps, *also: Step) -> Step:
    caught = new_slot("caught")
    return Try(steps, caught.name, (flagging(component, caught), *also))


def per_message(component: Component, *steps: Step) -> Steps:
    """A whole processor, from steps on one message. A failure flags the message, which goes on."""
    return seeing_batch(component, flag_on_error(component, steps))


def seeing_batch(component: Component, *steps: Step) -> Steps:
    """Holds the batch for the steps if their Bloblang reads it."""
    if not reads_batch(steps):
        return steps
    into = new_slot("batches")
    return (
        Rebatch(component.name, BATCH, (RunBatch(Slot(BATCH), steps, into.name, BATCH_INDEX),), into, component.span),
    )


def on_batch(component: Component, build: Callable[[Slot], tuple[Steps, Expr]]) -> Steps:
    """A barrier. `build` takes the batch, and gives steps and then the resulting batches."""
    batch = new_slot("batch")
    return (Rebatch(component.name, batch.name, *build(batch), component.span),)


def each_value(batch: Expr, value: Expr, into: Slot, steps: Steps = ()) -> Steps:
    """Lists the value for each message of a batch, or the ItemError that it met. The steps come before the value."""
    caught = new_slot("caught")
    noted = Try((*steps, Put(into.name, None, value)), caught.name, (Put(into.name, None, caught),))
    return Set(BATCH, batch), Set(into.name, ListOf(())), RunBatch(Slot(BATCH), (noted,), None, BATCH_INDEX)


def as_one_step(steps: Steps) -> Steps:
    """Keeps the compiler from putting a barrier between steps that share temporaries."""
    return (If(TRUE, steps),) if len(steps) > 1 else steps


def each_alone(steps: Steps) -> Steps:
    """Runs the steps on each message in turn, as a batch of one."""
    return (Each(steps),) if any(map(is_batch_step, steps)) else as_one_step(steps)


def reads_batch(nodes: Iterable[Node]) -> bool:
    return not slots_read(nodes).isdisjoint((BATCH, BATCH_INDEX))


def holds(nodes: Iterable[Node], kind: Any) -> bool:
    return any(isinstance(node, kind) for node in walk(nodes))


def dropped_before(steps: Steps) -> Expr:
    """For `messages.discard`. Null if the steps drop nothing, since the count also holds the drops of others."""
    return attribute(Slot(BLOCK), "dropped") if holds(steps, Drop) else NULL


def has_effects(steps: Steps) -> bool:
    return holds(steps, Effect)


def fuses(steps: Steps) -> bool:
    """Whether the steps give the same one message at a time as they do one processor at a time."""
    return not any(map(is_batch_step, steps)) and not _share_state(steps)


def _share_state(steps: Steps) -> bool:
    keys = [key for step in steps for key in {node.key for node in walk([step]) if isinstance(node, Shared)}]
    return len(keys) != len(set(keys))


def only_where(component: Component, test: Expr, steps: Steps) -> Steps:
    """Messages that pass the test go through the steps together. The others keep their places in the batch."""
    if len(steps) == 1 and isinstance(steps[0], Each):
        return (replace(steps[0], steps=(If(test, steps[0].steps),)),)
    if not any(map(is_barrier, steps)) and not _share_state(steps):
        return (If(test, steps),) if steps else ()

    def build(batch: Slot) -> tuple[Steps, Expr]:
        verdicts, parts, results = new_slot("verdicts"), new_slot("parts"), new_slot("results")
        work = Set(parts.name, call(_partition, batch, verdicts)), RunBatch(element(parts, 0), steps, results.name)
        return (*each_value(batch, test, verdicts), *work), call(_reunited, batch, results, element(parts, 1))

    return on_batch(guard_of(component), build)


def guard_of(component: Component) -> Component:
    """A barrier round a processor must not be taken for the processor itself."""
    return replace(component, name=f"before {component.name}")


def _partition(batch: Batch, verdicts: list[Any]) -> tuple[Batch, Batch]:
    chosen: Batch = []
    others: Batch = []
    for item, verdict in zip(batch, verdicts, strict=True):
        (chosen if verdict is True else others).append(item)
    return chosen, others


def _reunited(batch: Batch, results: list[Batch], others: Batch) -> list[Batch]:
    return [rejoin(batch, results, [others])] if others and len(results) == 1 else [*results, others]


def located(value: Expr) -> Expr:
    """For an expression that a connector evaluates: any failure is an ItemError that knows its line."""
    caught = new_slot("caught")
    return attempt(value, Do((Raise(caught),), NULL), caught.name)


def in_batch_function(value: Expr) -> Lambda:
    """A `connectors.routing.composite.Expression`."""
    function = item_function(located(value))
    return Lambda((*function.parameters, BATCH, BATCH_INDEX), function.body)


def alone_function(value: Expr) -> Lambda:
    """A function of an Item, which is its own batch."""
    batch = (Set(BATCH, ListOf((THIS_ITEM,))), Set(BATCH_INDEX, Const(0))) if reads_batch([value]) else ()
    return item_function(Do(batch, located(value)))


def messageless_function(value: Expr) -> Lambda:
    """A function of nothing, for Bloblang that runs where there is no message yet."""
    return Lambda((), Apply(alone_function(value), (Const(Item(b"", {}, None, ())),)))
