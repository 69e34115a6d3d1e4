"""Lowers a split that a `gather` closes.

Its steps run in one `Split`, unless one of them needs the items before it to have got there: a batch, or a `dedupe`
among calls. The steps are then cut into stages, and each stage splits the results of the one before.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.connectors.python_errors import without_our_frames
from fanfold.connectors.python_policy import Outcome
from fanfold.dialects.python.steps import OnError
from fanfold.functions.arrays import in_runs
from fanfold.plan.build import NULL, attribute, call, is_, temporary
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    DESCENDANTS,
    LINEAGE,
    Const,
    Expr,
    If,
    Policy,
    Set,
    Slot,
    Split,
    Steps,
    Try,
)
from fanfold.runtime.block import BlockResult
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.outcomes import Descendants


class Stage(Struct):
    name: str
    span: Span
    batch_size: int | None = None
    """Its items are lists of so many results of the stage before."""
    steps: Steps = ()


def lower_stages(stages: list[Stage], elements: Expr, on_error: OnError, divides: str) -> tuple[Steps, Expr]:
    """Gives the steps, and then the list that they have gathered."""
    policy, steps = Policy(None, "raise" if on_error == "fail" else "record"), list[Any]()
    counts_after = [Slot(temporary("counts")) for _ in stages[1:]]
    for at, stage in enumerate(stages):
        if steps:
            regrouped = Slot(temporary("elements"))
            count = call(BlockResult.regroup, Slot(BLOCK), call(len, regrouped), Slot(DESCENDANTS))
            steps.append(Set(regrouped.name, _in_batches(elements, stage.batch_size, on_error)))
            steps.append(Set(counts_after[at - 1].name, count))
            elements = regrouped
        index, gathered = temporary("index"), temporary("gathered")
        inner = _keeping(stage, Slot(index), is_first=not steps) if on_error == "keep" else stage.steps
        split = Split(stage.name, elements, BODY, index, inner, Slot(BODY), gathered, policy, span=stage.span)
        steps.append(replace(split, divides=f"{divides} {stage.batch_size} {on_error == 'keep'}"))
        elements = attribute(Slot(gathered), "values")
    if counts_after:
        names = Const(tuple(stage.name for stage in stages[:-1]))
        steps.append(Set(None, call(_end_stages, Slot(BLOCK), Slot(LINEAGE), Slot(DESCENDANTS), names, *counts_after)))
    return tuple(steps), elements


def _end_stages(
    block: BlockResult, parent: Lineage, descendants: Descendants, names: tuple[str, ...], *counts: tuple[int, int]
) -> None:
    block.end_regrouping(parent, descendants, dict(zip(names, counts, strict=True)))


def _in_batches(results: Expr, size: int | None, on_error: OnError) -> Expr:
    if size is None:
        return results
    cut: Callable[[list[Any], int], list[Any]] = _outcomes_in_batches if on_error == "keep" else in_runs
    return call(cut, results, Const(size))


def _keeping(stage: Stage, index: Expr, *, is_first: bool) -> Steps:
    """Each item ends as an `Outcome`, and a later stage lets one that has failed go by."""
    outcome, caught = Slot(f"outcome of {stage.name}"), Slot(temporary("caught"))
    begin = Set(outcome.name, call(_begun, index, Slot(BODY)) if is_first else Slot(BODY))
    steps = (Set(BODY, attribute(outcome, "value")), *stage.steps, Set(BODY, call(_succeeded, outcome, Slot(BODY))))
    attempt = Try(steps, caught.name, (Set(BODY, call(_failed, outcome, caught)),), handles=True)
    return begin, If(is_(attribute(outcome, "error"), NULL), (attempt,))


def _begun(index: int, item: Any) -> Outcome[Any, Any]:
    return Outcome(index, item, item, None, 1)


def _succeeded(outcome: Outcome[Any, Any], value: Any) -> Outcome[Any, Any]:
    return Outcome(outcome.index, outcome.item, value, None, 1)


def _failed(outcome: Outcome[Any, Any], error: ItemError) -> Outcome[Any, Any]:
    return failed_outcome(outcome.index, outcome.item, error)


def failed_outcome(index: int, item: Any, error: ItemError) -> Outcome[Any, Any]:
    raised = error.raised if isinstance(error.raised, Exception) else error
    return Outcome(index, item, None, without_our_frames(raised), error.attempts)


def _outcomes_in_batches(outcomes: list[Outcome[Any, Any]], size: int) -> list[Outcome[Any, Any]]:
    """A batch stands where its first item did, and an item that has failed keeps its own place."""
    runs = in_runs([outcome for outcome in outcomes if outcome.error is None], size)
    batches = [_begun(run[0].index, [outcome.value for outcome in run]) for run in runs]
    return sorted(batches + [each for each in outcomes if each.error is not None], key=lambda each: each.index)
