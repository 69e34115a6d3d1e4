"""`split` and `multicast`: steps that run other steps on several exchanges, and gather their results."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Parsed, Range
from fanfold.base.traits import inline, pure
from fanfold.dialects.helix.calls import equal
from fanfold.dialects.helix.elements import count, in_groups, unless_stream
from fanfold.dialects.helix.exchange import DROPPED, MEDIA_TYPE, UNIT, error_value
from fanfold.dialects.helix.fields import POSITIVE_DURATION, StepList
from fanfold.dialects.helix.lowering import STEPS, HelixLowering
from fanfold.dialects.helix.strategies import Aggregating, KeepParentStrategy, Strategy
from fanfold.languages.starlang import Script, split_elements
from fanfold.plan import nodes
from fanfold.plan.build import FALSE, NULL, attribute, call, element, is_, not_, temporary
from fanfold.plan.nodes import BLOCK, BODY, Const, Drop, Expr, For, If, ListOf, Policy, Put, Set, Slot, TupleOf
from fanfold.plan.walk import walk
from fanfold.runtime.block import BlockResult
from fanfold.runtime.gather import Gather
from fanfold.runtime.unit_of_work import joined

_FIELD_PATH = r"""\s*(body\(\s*\)|payload)(\s*\.\w+|\s*\."[^"$]*"|\["[^"$]*"\])*\s*"""
_BRANCH = "branch"
_MOST_INNER_SPLITS = 200  # Each level of splits that may get an array or a stream doubles the code inside it.


def _share(value: float) -> float:
    if not 0 < value <= 1:
        raise ValueError("must be a share above 0 and at most 1, such as 0.3")
    return value


class ScatterGatherStep(Aggregating, frozen=True, kw_only=True):
    """What `split` and `multicast` have in common."""

    steps: StepList
    parallel: Annotated[bool, Doc("Items run concurrently. Results keep index order.")] = False
    stop_on_exception: Annotated[bool, Doc("The first error cancels the other items.")] = False
    share_unit_of_work: Annotated[bool, Doc("Items commit or roll back with the parent.")] = False
    max_concurrency: Annotated[
        int | None, Range(0), Doc("Most items running at once: 64 if parallel, 1 if streaming. 0 is no limit.")
    ] = None
    timeout: Annotated[float | None, POSITIVE_DURATION, Doc("Ends the split with the items that finished.")] = None
    max_failed_records: Annotated[int | None, Range(1), Doc("Tolerates failed items until this many fail.")] = None
    error_threshold: Annotated[
        float | None, Parsed(_share, float), Doc("Tolerates failed items until they are this share of those so far.")
    ] = None

    def check(self, at: HelixLowering, overlap: str, overlaps: bool) -> None:
        for key in ("max-concurrency", "timeout"):
            if self.written.get(key) is not None and not overlaps:
                at.diagnostics.add(flow_error(f"`{key}` needs {overlap}", self.span(key)))
        for key in ("max-failed-records", "error-threshold"):
            if self.written.get(key) is not None and self.stop_on_exception:
                at.diagnostics.add(
                    flow_error(f"`{key}` cannot be combined with `stop-on-exception: true`", self.span(key))
                )

    def divides(self) -> str:
        return f"{len(self.steps)} branches"

    def policy(self, *, stream: bool = False) -> Policy:
        concurrency = self.max_concurrency
        if concurrency is None:
            concurrency = limits.CONCURRENCY if self.parallel else 1
        if self.max_failed_records is not None or self.error_threshold is not None:
            return Policy(concurrency, "record", False, self.max_failed_records, self.error_threshold, self.timeout)
        sequential = concurrency == 1 and not self.parallel and not stream
        stop = self.stop_on_exception or sequential
        is_all_or_nothing = self.stop_on_exception or self.share_unit_of_work
        return Policy(concurrency, stop=stop, timeout=self.timeout, skips_unreadable=not is_all_or_nothing)

    def scatter(self, at: HelixLowering, elements: Expr, slot: str, run_item: Callable[[Expr], None]) -> _Scattered:
        """`run_item` is given the index, and emits an item's steps. The element is in `slot`."""
        strategy: Strategy = KeepParentStrategy()
        with at.diagnostics.collect():
            strategy = self.strategy()
        index = Slot(temporary("index"))
        with at.own_exchange(concurrent=self.policy().concurrency != 1) as steps:
            run_item(index)
            queues = at.sets(UNIT)
            shares = queues and self.share_unit_of_work
            result = (_end_sharing_item if shares else _end_item)(at, strategy, index)
        at.usage.splits.add(at.name)
        node = nodes.Split(
            *(at.name, elements, slot, index.name, (*[Set(UNIT, NULL)] * queues, *steps), result),
            into=temporary("outcomes"),
            policy=self.policy(),
            collector=ListOf(()) if shares else strategy.collector(),
            span=at.span,
            divides=f"{self.divides()} {'shared' * shares} {'pairs' * isinstance(result, TupleOf)}",
        )
        return _Scattered(node, strategy, shares)


class _Scattered:
    def __init__(self, node: nodes.Split, strategy: Strategy, shares: bool) -> None:
        self.node, self._strategy, self._shares = node, strategy, shares

    def gather(self, at: HelixLowering) -> None:
        outcomes, policy = Slot(self.node.into), self.node.policy
        results = attribute(outcomes, "values")
        self._strategy.finish(at, self._join_units(at, results) if self._shares else results)
        if policy.failures == "record" or policy.timeout is not None:
            at.set_property("HelixSplitResult", call(_split_result, outcomes))

    def _join_units(self, at: HelixLowering, outcomes: Expr) -> Expr:
        at.emit(Set(UNIT, call(joined, Slot(UNIT), outcomes)))
        results, outcome = at.keep(self._strategy.collector(), "results"), Slot(temporary("outcome"))
        keep = If(not_(element(outcome, 1)), (Put(results.name, None, element(outcome, 2)),))
        at.emit(For(outcome.name, outcomes, (keep,)))
        return results


def _kept_result(at: HelixLowering, strategy: Strategy, index: Expr) -> Expr:
    """It can fail the item, so it comes before the commit."""
    if not at.sets(DROPPED):
        return at.keep(strategy.result(at, index), "result")
    result = at.keep(NULL, "result")
    with at.branch() as steps:
        at.emit(Set(result.name, strategy.result(at, index)))
    at.emit(If(not_(Slot(DROPPED)), tuple(steps)))
    return result


def _end_item(at: HelixLowering, strategy: Strategy, index: Expr) -> Expr:
    result = _kept_result(at, strategy, index)
    at.commit()
    if at.sets(DROPPED):
        at.emit(If(Slot(DROPPED), (Drop(),)))
    return result


def _end_sharing_item(at: HelixLowering, strategy: Strategy, index: Expr) -> Expr:
    """The sends of a dropped item still count, so it has an outcome too: its unit, that it was dropped, its result."""
    result = _kept_result(at, strategy, index)
    at.emit(If(Slot(DROPPED), (Set(None, call(BlockResult.discard, Slot(BLOCK), Const(1))),)))
    return ListOf((Slot(UNIT), Slot(DROPPED), result))


def _split_result(outcomes: Gather) -> dict[str, Any]:
    by_index = sorted([*outcomes.failures, *outcomes.timed_out], key=lambda failed: failed.index)
    return {
        "total": outcomes.size,
        "failed": len(outcomes.failures),
        "timedOut": len(outcomes.timed_out),
        "failures": [error_value(failed.error) for failed in by_index],
    }


def _counted(at: HelixLowering, elements: Expr) -> Expr:
    """The slot has a name, so that a retry finds it in the journal where the elements are not."""
    size = Slot(f"size of {at.name}")
    at.emit(Set(size.name, call(count, elements)))
    return size


@pure
@inline("{0} + 1 == {1}", None, None)
def _is_last(index: int, size: int) -> bool:
    return index + 1 == size


@STEPS(
    "split",
    Example(
        "starlang: body().items\naggregation-strategy: list\nsteps:\n  - transform: {starlang: body().qty * 2}",
        [2, 6],
        {"items": [{"qty": 1}, {"qty": 3}]},
    ),
    simulated=[
        Usage(
            "[split: {starlang: body().items, <parallel: true|parallel: false|streaming: true>, "
            "<stop-on-exception: false|max-failed-records: 99>, aggregation-strategy: list, "
            "steps: [<steps>]}, <regroup>]",
            "splits gathers",
        ),
        Usage(
            "[split: {starlang: body().items, parallel: true, stop-on-exception: true, steps: [<steps>]}]",
            "splits gathers races",
        ),
    ],
)
class SplitStep(ScatterGatherStep, frozen=True, kw_only=True):
    """Runs the steps on each element of an array or a stream, as a fresh exchange with the parent's headers."""

    starlang: Annotated[str, Doc("Gives an array or, with `streaming`, a stream.")]
    streaming: Annotated[bool, Doc("Items are taken from a stream as they arrive.")] = False
    group: Annotated[int | None, Range(1, 2**31), Doc("Each item is an array of up to this many elements.")] = None

    def lower(self, at: HelixLowering) -> None:
        self.check(at, "`parallel: true` or `streaming: true`", self.parallel or self.streaming)
        if self.parallel and self.streaming:
            hint = "for a concurrent stream, keep `streaming` and set `max-concurrency`"
            at.diagnostics.add(
                flow_error("`parallel` and `streaming` exclude each other", self.span("streaming"), hint)
            )
        document = self.streaming and at.streams_document and re.fullmatch(_FIELD_PATH, self.starlang) is not None
        unread, script = at.lazy, self.expression(at)
        elements = self._elements(at, script)
        if document and unread:
            at.set_body(NULL)  # It was read as a stream, so it is gone.
        needs_size = [at.is_read("HelixSplitSize"), at.is_read("HelixSplitComplete")]
        size = _counted(at, elements) if any(needs_size) and not document else Const(-1)
        scattered = self.scatter(at, elements, BODY, lambda index: self._run_item(at, index, size))
        node = scattered.node
        node = replace(node, steps=(*at.cleared_properties([*node.steps, node.result]), *node.steps))
        at.emit(self._in_its_mode(node, document or script.is_stream, self.streaming and script.may_stream))
        scattered.gather(at)

    def divides(self) -> str:
        return f"{self.starlang} {self.group}"

    def expression(self, at: HelixLowering) -> Script:
        return at.script(self.starlang)

    def _elements(self, at: HelixLowering, script: Script) -> Expr:
        value = at.call(split_elements, script.value, Const(self.streaming))
        elements = at.keep(value if self.group is None else call(in_groups, value, Const(self.group)), "elements")
        if self.streaming and script.streams_body and at.lazy:
            at.emit(Set(BODY, call(unless_stream, Slot(BODY))))  # A stream is read once.
        return elements

    def _run_item(self, at: HelixLowering, index: Expr, size: Expr) -> None:
        if at.tracks_media_type():
            at.emit(Set(MEDIA_TYPE, NULL))
        at.set_property("HelixSplitIndex", index)
        at.set_property("HelixSplitSize", size)
        at.set_property("HelixSplitComplete", FALSE if isinstance(size, Const) else call(_is_last, index, size))
        at.run_steps(self.steps)

    def _in_its_mode(self, on_array: nodes.Split, is_stream: bool, may_stream: bool) -> nodes.Step:
        """A failure stops an array where a stream goes on, and which of the two it is may show only at run time."""
        on_stream = replace(on_array, policy=self.policy(stream=True), streams=True)
        if is_stream or (may_stream and on_stream.policy == on_array.policy):
            return on_stream
        if not may_stream:
            return on_array
        if sum(isinstance(node, nodes.Split) for node in walk(on_array.steps)) > _MOST_INNER_SPLITS:
            raise flow_error(
                "streaming splits are nested too deeply", on_array.span, "move some into a direct:// workflow"
            )
        return If(is_(call(unless_stream, on_array.elements), NULL), (on_stream,), (on_array,))


@STEPS(
    "multicast",
    Example(
        "aggregation-strategy: list\nsteps:\n  - transform: {starlang: body() * 2}\n  - transform: {starlang: -body()}",
        [10, -5],
        5,
    ),
    simulated=[
        Usage(
            "[multicast: {parallel: <true|false>, aggregation-strategy: useOriginal, steps: [<call>, <call>]}]",
            "gathers",
        )
    ],
)
class MulticastStep(ScatterGatherStep, frozen=True, kw_only=True):
    """Runs each step on its own copy of the exchange, and gathers the results as `split` does."""

    aggregation_strategy: Annotated[str, Doc("How the branches' bodies become one.")] = "latest"

    def lower(self, at: HelixLowering) -> None:
        self.check(at, "`parallel: true`", self.parallel)
        at.body()
        scattered = self.scatter(at, Const([*range(len(self.steps))]), _BRANCH, lambda _: self._run_branch(at))
        at.emit(scattered.node)
        scattered.gather(at)

    def _run_branch(self, at: HelixLowering) -> None:
        at.set_property("HelixMulticastIndex", Slot(_BRANCH))
        for position in range(len(self.steps)):
            with at.branch() as steps:
                at.run_nth(self.steps, position)
            at.emit(If(call(equal, Slot(_BRANCH), Const(position)), tuple(steps)))
