"""Builds the combinations of plan nodes that processors are made of.

A processor's steps act on one message, and so fuse with their neighbours, unless it really needs its batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.base.traits import traits_of
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.messages import Origin, flag
from fanfold.dialects.pipeline.metering import error_counter
from fanfold.languages.bloblang import BATCH, BATCH_INDEX
from fanfold.plan.build import NULL, TRUE, attempt, call, element, is_, item_function, temporary
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    ERROR,
    LINEAGE,
    METADATA,
    Apply,
    Call,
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
    Wait,
)
from fanfold.plan.walk import is_barrier, is_batch_step, rebuild, slots_read, walk
from fanfold.runtime.items import Batch, Item, rejoin
from fanfold.runtime.lineage import Lineage

NOT_FAILED = is_(Slot(ERROR), NULL)


def _note_handled(error: ItemError | None, lineage: Lineage) -> None:
    if error is not None:
        first = error.first
        first.handled_in = first.handled_in or []
        first.handled_in.append(lineage)


CLEAR_ERROR = Set(ERROR, NULL)
HANDLE_ERROR = (Set(None, call(_note_handled, Slot(ERROR), Slot(LINEAGE))), CLEAR_ERROR)
THIS_ITEM = call(Item, Slot(BODY), Slot(METADATA), Slot(ERROR), Slot(LINEAGE))


def new_slot(hint: str) -> Slot:
    return Slot(temporary(hint))


def origin_of(component: Component) -> Expr:
    source = {"name": component.kind, "label": component.label, "path": component.path}
    return Const(Origin(component.name, component.span, source, error_counter(component), component.statements))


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


def removing(component: Component, steps: Steps, *, reads_errors: bool = False) -> Steps:
    """Where the steps drop a failed message with no regard to its error, it stays failed."""

    def keeping_error(node: Any) -> Any:
        return Drop(keeps_error=True) if isinstance(node, Drop) else rebuild(node, keeping_error)

    keeps = component.dead_letters_failed and not reads_errors and holds(steps, Drop)
    return tuple(map(keeping_error, steps)) if keeps else steps


def overlapping(steps: Steps) -> Steps:
    """Lets each message go on from a concurrent step as soon as it is through, where its batch could not tell."""
    result: list[Step] = []
    for step in steps:
        last = result[-1] if result else None
        if isinstance(last, Each) and last.concurrency != 1 and (more := _joining(last, step)) is not None:
            result[-1] = replace(last, steps=(*last.steps, *more))
        else:
            result.append(step)
    return tuple(result)


def _joining(each: Each, step: Step) -> Steps | None:
    if not isinstance(step, Each):
        return (step,) if is_self_contained(step) else None
    unlimited = each.concurrency is None and step.concurrency is None
    return step.steps if unlimited and fuses((*each.steps, *step.steps)) and not holds([each, step], Shared) else None


def is_self_contained(step: Step) -> bool:
    """Whether it acts on its message alone, so that it does not matter in which order messages pass it."""
    return not is_batch_step(step) and not any(
        isinstance(node, Effect | Wait | Shared)
        or (isinstance(node, Slot) and node.name in (BLOCK, BATCH, BATCH_INDEX))
        or (isinstance(node, Call) and traits_of(node.function).foreign)
        or (isinstance(node, Const) and callable(node.value) and traits_of(node.value).foreign)
        for node in walk([step])
    )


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
    """Wraps an expression that a connector evaluates, so that any failure is an ItemError that knows its line."""
    caught = new_slot("caught")
    return attempt(value, Do((Raise(caught),), NULL), caught.name)


def in_batch_function(value: Expr) -> Lambda:
    """Gives a `connectors.routing.composite.ItemFunction`."""
    function = item_function(located(value))
    return Lambda((*function.parameters, BATCH, BATCH_INDEX), function.body)


def alone_function(value: Expr) -> Lambda:
    """A function of an Item, which is its own batch."""
    batch = (Set(BATCH, ListOf((THIS_ITEM,))), Set(BATCH_INDEX, Const(0))) if reads_batch([value]) else ()
    return item_function(Do(batch, located(value)))


def messageless_function(value: Expr) -> Lambda:
    """A function of nothing, for Bloblang that runs where there is no message yet."""
    return Lambda((), Apply(alone_function(value), (Const(Item(b"", {}, None, ())),)))
