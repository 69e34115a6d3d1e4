"""`branch` runs processors on copies and maps their results back. `workflow` runs several branches, in tiers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import Doc, Settings
from fanfold.dialects.pipeline.component import Component, lower_all, together
from fanfold.dialects.pipeline.fields import PROCESSORS, ProcessorField
from fanfold.dialects.pipeline.messages import Origin, failed
from fanfold.dialects.pipeline.processors.lists import lower_children
from fanfold.dialects.pipeline.steps import (
    as_one_step,
    each_value,
    flag_on_error,
    flagging,
    fuses,
    holds,
    is_self_contained,
    new_slot,
    on_batch,
    origin_of,
    reads_batch,
)
from fanfold.functions.arrays import flattened
from fanfold.languages.bloblang import (
    BATCH,
    BATCH_INDEX,
    DELETED,
    NOTHING,
    LoweredMapping,
    Mapped,
    MessageSlots,
    body_value,
)
from fanfold.plan import nodes
from fanfold.plan.build import NULL, TRUE, call, element, is_, is_not, item_slots, subscript
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    ITEM_SLOTS,
    LINEAGE,
    METADATA,
    Cond,
    Const,
    Do,
    Drop,
    Each,
    Expr,
    Fork,
    If,
    RunBatch,
    Set,
    Slot,
    Step,
    Steps,
    Try,
)
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item, answering

BranchResult = Item | ItemError | None
"""What a branch has for a message: a request or result, a failure, or nothing because it was skipped."""

_SQUARE = "{request_map: root = this.n, processors: [{mapping: root = this * this}], result_map: root.square = this}"


@PROCESSORS(
    "branch",
    Example(_SQUARE, [{"n": 3, "square": 9}], {"n": 3}),
    calls_out=True,
    simulated=[
        Usage("[branch: {processors: [<call>], result_map: root.<name>.id = this.id}]"),
        Usage(
            "[branch: {processors: [group_by_value: {value: '${! this.n }'}], result_map: root.<name>.id = this.id}]"
        ),
    ],
)
class BranchProcessor(Settings, frozen=True, kw_only=True):
    """Runs processors on a copy of each message, and maps the result onto the original.

    They must give as many messages as they were given, or the whole batch fails.
    """

    request_map: Annotated[str, Doc("Bloblang that makes the copy. `deleted()` skips the message.")] = ""
    processors: Annotated[list[ProcessorField], Doc("Run on the copies, as one batch.")]
    result_map: Annotated[str, Doc("Bloblang in which `root` and `@` are the original, and `this` the result.")] = ""

    def lower(self, component: Component) -> Steps:
        branch = self.parts(component, "processors")
        if branch.fuses:
            return as_one_step(branch.on_message(component))
        each = None if holds([branch.request, *branch.map_back], nodes.Shared) else _one_each(branch.children)
        if each is not None and (alone := replace(branch, children=each.steps)).fuses:
            return (replace(each, steps=as_one_step(alone.on_message(component))),)

        def build(batch: Slot) -> tuple[Steps, Expr]:
            outcomes, joined = new_slot("outcomes"), new_slot("joined")
            overlay = branch.overlay(batch, outcomes, joined, lambda error: flagging(component, error))
            return (*branch.outcomes(batch, NULL, outcomes), *overlay), joined

        return on_batch(component, build)

    def parts(self, component: Component, field: str) -> _Parts:
        bloblang, result = component.flow.bloblang, MessageSlots(*map(new_slot, ITEM_SLOTS))
        component = replace(component, followed_by=(([{"result_map": self.result_map}], 0),))
        request, children, result_map = together(
            lambda: bloblang.mapped(self.request_map) if self.request_map else None,
            lambda: lower_children(self.processors, component, field),
            lambda: bloblang.result_map(self.result_map, result) if self.result_map else None,
        )
        return _Parts(request, children, result, result_map)


def _one_each(steps: Steps) -> Each | None:
    """The steps as one concurrent step, if all that comes before it could as well be a part of it."""
    *before, last = steps or (None,)
    if isinstance(last, Each) and all(step is not None and is_self_contained(step) for step in before):
        return replace(last, steps=(*before, *last.steps))
    return None


class _Parts(Struct, frozen=True):
    """A branch's maps and processors, lowered."""

    request_map: Mapped | None
    children: Steps
    result: MessageSlots
    """The slots from which the result map reads."""
    result_map: LoweredMapping | None

    def _ask(self, send: Callable[[Expr, Expr], Expr]) -> Expr:
        """Gives what `send` makes of the copy's body and metadata, or null to skip the message."""
        mapped = self.request_map
        if mapped is None:
            return send(Slot(BODY), Slot(METADATA))
        body = Cond(is_(mapped.value, Const(NOTHING)), Const(b""), mapped.body)
        return Do(mapped.steps, Cond(is_(mapped.value, Const(DELETED)), NULL, send(body, mapped.metadata)))

    @property
    def request(self) -> Expr:
        return self._ask(lambda body, metadata: call(Item, body, metadata, NULL, Slot(LINEAGE)))

    def _take_result(self, values: Iterable[Expr]) -> Steps:
        return tuple(Set(slot.name, value) for slot, value in zip(astuple(self.result), values, strict=True))

    @property
    def map_back(self) -> Steps:
        return self.result_map.steps if self.result_map else ()

    @property
    def fuses(self) -> bool:
        everything = (Set(None, self.request), *self.children, *self.map_back)
        return fuses(everything) and not reads_batch(everything) and not holds(self.children, Drop)

    def on_message(self, component: Component) -> Steps:
        """The message's own slots hold the copy while the processors run."""
        body, metadata, is_sent = map(new_slot, ("request", "request_metadata", "is_sent"))
        originals = [new_slot(f"original_{slot}") for slot in ITEM_SLOTS]
        run = (
            *(Set(original.name, Slot(slot)) for original, slot in zip(originals, ITEM_SLOTS, strict=True)),
            *map(Set, ITEM_SLOTS, (body, metadata, NULL)),
            *self.children,
            *self._take_result(map(Slot, ITEM_SLOTS)),
            *map(Set, ITEM_SLOTS, originals),
        )
        error = self.result.error
        finish = If(is_(error, NULL), (flag_on_error(component, self.map_back),), (flagging(component, error),))
        ask = Set(is_sent.name, self._ask(lambda *parts: Do(tuple(map(Set, (body.name, metadata.name), parts)), TRUE)))
        return flag_on_error(component, (ask,), Set(is_sent.name, NULL)), If(is_sent, (*run, finish))

    def outcomes(self, batch: Expr, skipped: Expr, into: Slot) -> Steps:
        """Lists an `BranchResult` for each message. `skipped` is evaluated for each."""
        requests, results, side = new_slot("requests"), new_slot("results"), new_slot("side")
        return (
            *each_value(batch, Cond(skipped, NULL, self.request), requests),
            Set(side.name, call(BlockResult.side_block, Slot(BLOCK))),
            RunBatch(call(_sent, requests), self.children, results.name, block=side),
            Set(into.name, call(_aligned, Slot(BLOCK), side, requests, results)),
        )

    def overlay(self, batch: Expr, outcomes: Expr, into: Slot, on_error: Callable[[Expr], Step]) -> Steps:
        """Maps the results onto the batch. `on_error` gives the step that deals with a message's error."""
        caught, result = new_slot("caught"), new_slot("result")
        take = self._take_result(item_slots(result))
        map_back = Set(None, call(_raise_if_failed, result)), *take, *self.map_back
        steps = (
            Set(result.name, call(subscript, outcomes, Slot(BATCH_INDEX))),
            If(is_not(result, NULL), (Try(map_back, caught.name, (on_error(caught),)),)),
        )
        return (
            Set(BATCH, call(_results_in_place, batch, outcomes)),
            RunBatch(batch, steps, into.name, BATCH_INDEX),
        )


def _raise_if_failed(outcome: Item | ItemError) -> None:
    if error := outcome if isinstance(outcome, ItemError) else outcome.error:
        raise error


def _sent(requests: list[BranchResult]) -> Batch:
    return [request for request in requests if isinstance(request, Item)]


def _aligned(
    block: BlockResult, side: BlockResult, requests: list[BranchResult], batches: list[Batch]
) -> list[BranchResult]:
    """Only the originals go on, so how the copies ended does not count."""
    block.end_side_block(side)
    sent, results = _sent(requests), flattened(batches)
    if len(results) != len(sent):
        cause = _miscount(len(sent), results, side.dead_letters)
    elif (ordered := answering(sent, results)) is None:
        cause = "the processors of a branch must give one result for each message, but gave some several and some none"
    else:
        answers = iter(ordered)
        return [next(answers) if isinstance(request, Item) else request for request in requests]
    return [request if isinstance(request, ItemError) else ItemError(cause, kind="split") for request in requests]


def _miscount(sent: int, results: Batch, removed: Batch) -> str:
    cause = f"the processors of a branch must keep the count of messages, but turned {sent} into {len(results)}"
    if error := next((result.error for result in results + removed if result.error is not None), None):
        return f"{cause}, after an error: {error.message}"
    if not results:
        return f"{cause}; for an empty array, let `request_map` give `deleted()`"
    return f"{cause}; end an `unarchive` with an `archive`, and put the branch in `for_each`"


def _results_in_place(batch: Batch, outcomes: list[BranchResult]) -> Batch:
    return [outcome if isinstance(outcome, Item) else item for item, outcome in zip(batch, outcomes, strict=True)]


@PROCESSORS(
    "workflow",
    Example(f"{{meta_path: '', branches: {{square: {_SQUARE}}}}}", [{"n": 3, "square": 9}], {"n": 3}),
    calls_out=True,
)
class WorkflowProcessor(Settings, frozen=True, kw_only=True):
    """Runs branches in tiers, those of a tier at once, and records each one's outcome in the body."""

    branches: Annotated[dict[str, BranchProcessor], Doc("The branches, by name.")] = {}
    order: Annotated[list[list[str]], Doc("The tiers. Without it, a branch follows those whose results it reads.")] = []
    branch_resources: Annotated[list[str], Doc("The labels of further branches in `processor_resources`.")] = []
    meta_path: Annotated[
        str, Doc("The dotted path for the branches' outcomes. If it is empty, a failed branch fails the message.")
    ] = "meta.workflow"

    def lower(self, component: Component) -> Steps:
        ordered = [name for tier in self.order for name in tier]
        names = list(dict.fromkeys([*self.branches, *self.branch_resources, *ordered]))
        branches = dict(zip(names, lower_all(names, lambda _, name: self._branch(name, component)), strict=True))
        tiers = self._checked_order(names, ordered) if self.order else _tiers(branches, component)
        path = tuple(self.meta_path.split(".")) if self.meta_path else ()

        def build(batch: Slot) -> tuple[Steps, Expr]:
            ledger = new_slot("ledger")
            steps = [step for tier in tiers for step in _run_tier({str(n): branches[n] for n in tier}, batch, ledger)]
            begin = Set(ledger.name, call(_Ledger, batch, Const(path)))
            return (begin, *steps), call(_Ledger.close, ledger, batch, origin_of(component))

        return on_batch(component, build)

    def _branch(self, name: str, component: Component) -> _Parts:
        if name in self.branches:
            return self.branches[name].parts(component, f"branches.{name}.processors")
        if name not in component.flow.resources.get(PROCESSORS, {}):
            raise unknown("branch", name, self.branches, span_of(name, component.span))
        resource = component.resource(PROCESSORS, name)
        if resource.kind != "branch":
            raise flow_error(f"`{name}` is a {resource.kind}, not a branch", span_of(name, component.span))
        settings: BranchProcessor = resource.read()
        return settings.parts(resource, "processors")

    def _checked_order(self, names: list[str], ordered: list[str]) -> list[list[str]]:
        for name in names:
            if ordered.count(name) != 1:
                raise flow_error(f"`order` must list the branch `{name}` exactly once", self.span("order"))
        return [tier for tier in self.order if tier]


def _tiers(branches: dict[str, _Parts], component: Component) -> list[list[str]]:
    sorter = TopologicalSorter[str]()
    for name, branch in branches.items():
        sorter.add(name, *(other for other in branches if other != name and _follows(branch, branches[other])))
    try:
        sorter.prepare()
    except CycleError as cycle:
        circle = " -> ".join(cycle.args[1])
        raise flow_error(
            f"these branches need each other's results: {circle}", component.span, "give `order`"
        ) from None
    tiers = []
    while tier := sorted(sorter.get_ready()):
        tiers.append(tier)
        sorter.done(*tier)
    return tiers


def _follows(later: _Parts, earlier: _Parts) -> bool:
    if later.request_map is None or earlier.result_map is None:
        return False
    reads, writes = later.request_map.uses.reads, earlier.result_map.uses.writes
    return any(read[: len(written)] == written for read in reads for written in writes)


def _run_tier(branches: dict[str, _Parts], batch: Slot, ledger: Slot) -> list[Step]:
    outcomes, joined = {name: new_slot("outcomes") for name in branches}, new_slot("joined")
    forks, overlays = [], list[Step]()
    for name, branch in branches.items():
        skipped = call(_Ledger.skips, ledger, Const(name), Slot(BATCH_INDEX))
        forks.append(nodes.Branch(name, (), branch.outcomes(batch, skipped, outcomes[name])))

        def note_failure(error: Expr, name: str = name) -> Step:
            return Set(None, call(_Ledger.fail, ledger, Const(name), Slot(BATCH_INDEX), error))

        overlays.append(Set(None, call(_Ledger.note, ledger, Const(name), outcomes[name])))
        overlays += branch.overlay(batch, outcomes[name], joined, note_failure)
        overlays.append(Set(batch.name, element(joined, 0)))
    return [*(Set(slot.name, NULL) for slot in outcomes.values()), Fork(tuple(forks)), *overlays]


class _Ledger:
    """How each branch of a workflow went, for each message of a batch."""

    def __init__(self, batch: Batch, path: tuple[str, ...]) -> None:
        self._path = path
        self._earlier = [self._earlier_note(item) for item in batch]
        self._states: list[dict[str, str | ItemError]] = [{} for _ in batch]

    def _earlier_note(self, item: Item) -> dict[str, list[Any]]:
        try:
            note = _at(body_value(item.body), self._path) if self._path else None
        except ItemError:
            return {}
        return {key: names for key, names in note.items() if isinstance(names, list)} if isinstance(note, dict) else {}

    def skips(self, name: str, index: int) -> bool:
        note = self._earlier[index]
        done = name in note.get("succeeded", ()) or name in note.get("skipped", ())
        return done or name not in (note.get("apply") or [name])

    def note(self, name: str, outcomes: list[BranchResult]) -> None:
        for states, outcome in zip(self._states, outcomes, strict=True):
            states[name] = "skipped" if outcome is None else "succeeded"

    def fail(self, name: str, index: int, error: ItemError) -> None:
        self._states[index][name] = error

    def close(self, batch: Batch, origin: Origin) -> list[Batch]:
        return [[self._closed(item, states, origin) for item, states in zip(batch, self._states, strict=True)]]

    def _closed(self, item: Item, states: dict[str, str | ItemError], origin: Origin) -> Item:
        failures = {name: str(state) for name, state in sorted(states.items()) if isinstance(state, ItemError)}
        if not self._path:
            causes = "; ".join(f"branch `{name}` failed: {cause}" for name, cause in failures.items())
            return failed(item, ItemError(causes), origin) if failures else item
        note: dict[str, Any] = {"failed": failures} if failures else {}
        for name, state in sorted(states.items()):
            if isinstance(state, str):
                note.setdefault(state, []).append(name)
        try:
            return replace(item, body=_with_note(body_value(item.body), self._path, note))
        except ItemError as error:
            return failed(item, error, origin)


def _at(value: Any, path: tuple[str, ...]) -> Any:
    return reduce(lambda outer, key: outer.get(key) if isinstance(outer, dict) else None, path, value)


def _with_note(value: Any, path: tuple[str, ...], note: dict[str, Any]) -> Any:
    if not path:
        return note if value is None else note | {"previous": value}
    if value is None:
        value = {}
    if not isinstance(value, dict):
        return value  # There is nowhere to put it.
    return value | {path[0]: _with_note(value.get(path[0]), path[1:], note)}
