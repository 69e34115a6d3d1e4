"""Steps that decide which other steps run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import field

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc
from fanfold.dialects.helix.exchange import DROPPED, UNIT, error_value
from fanfold.dialects.helix.fields import StepList, WithSteps, not_empty
from fanfold.dialects.helix.lowering import STEPS, HelixLowering, HelixStep
from fanfold.plan import nodes
from fanfold.plan.build import FALSE, NULL, TRUE, call, not_, temporary
from fanfold.plan.nodes import If, Raise, Set, Slot, Steps
from fanfold.plan.walk import slots_set

_CONDITION = Doc("A condition: it must give true or false.")


@STEPS(
    "pipeline",
    Example("steps: [transform: {starlang: body() + 1}, transform: {starlang: body() * 2}]", 4, 1),
    simulated=[Usage("[pipeline: {steps: [<steps>]}]")],
)
class PipelineStep(HelixStep, frozen=True, kw_only=True):
    """Runs its steps. It makes several steps one branch of a `multicast`."""

    steps: StepList

    def lower(self, at: HelixLowering) -> None:
        at.run_steps(self.steps)


@STEPS(
    "filter",
    Example("{starlang: body() > 9, steps: [transform: {constant: 9}]}", 9, 12),
    simulated=[Usage("[filter: {starlang: not (<unwanted>)}]", "drops")],
)
class FilterStep(HelixStep, frozen=True, kw_only=True):
    """Runs its steps if the condition holds. Without steps, drops the exchange unless the condition holds."""

    starlang: Annotated[str, _CONDITION]
    steps: Annotated[list[Any] | None, not_empty(list[Any]), Doc("The exchange goes on after them either way.")] = None

    def lower(self, at: HelixLowering) -> None:
        holds = at.condition(self.starlang)
        at.emit(Set(DROPPED, not_(holds)) if self.steps is None else If(holds, at.branch_of(self.steps)))


class When(WithSteps, frozen=True, kw_only=True):
    starlang: Annotated[str, _CONDITION]


class Catch(WithSteps, frozen=True, kw_only=True):
    starlang: Annotated[str | None, Doc("A condition, which finds the error in the property `HelixException`.")] = None


def _first_match(at: HelixLowering, kind: str, clauses: Sequence[When | Catch], otherwise: WithSteps | Steps) -> None:
    """A flat run of tests, since Python limits how deep an `else` may nest."""
    unmatched = at.keep(TRUE, "unmatched")
    for position, clause in enumerate(clauses):
        with at.part(f"{kind}[{position}]", kind, clause.span()), at.branch() as trial:
            holds = TRUE if clause.starlang is None else at.condition(clause.starlang)
            at.emit(If(holds, (Set(unmatched.name, FALSE), *at.branch_of(clause.steps))))
        at.emit(If(unmatched, tuple(trial)))
    steps = _clause(at, "otherwise", otherwise) if isinstance(otherwise, WithSteps) else otherwise
    if steps:
        at.emit(If(unmatched, steps))


def _clause(at: HelixLowering, kind: str, block: WithSteps) -> Steps:
    with at.part(kind, kind, block.span()):
        return at.branch_of(block.steps)


@STEPS(
    "choice",
    Example(
        "when:\n  - {starlang: body() > 100, steps: [transform: {constant: large}]}\n"
        "otherwise:\n  steps: [transform: {constant: small}]",
        "small",
        7,
    ),
    simulated=[Usage("[choice: {when: [{starlang: <test>, steps: [<steps>]}], otherwise: {steps: [<steps>]}}]")],
)
class ChoiceStep(HelixStep, frozen=True, kw_only=True):
    """Runs the first branch whose condition holds."""

    when: Annotated[list[When], not_empty(list[When]), Doc("The branches, in the order in which they are tried.")]
    otherwise: Annotated[WithSteps | None, Doc("Runs if no condition holds.")] = None

    def lower(self, at: HelixLowering) -> None:
        _first_match(at, "when", self.when, self.otherwise or ())


@STEPS(
    "try",
    Example(
        "steps:\n  - transform: {starlang: 1 / body()}\n"
        'catch:\n  - steps:\n      - transform: {starlang: property("HelixException").kind}',
        "expression",
        0,
    ),
    simulated=[Usage("[try: {steps: [<steps>], catch: [steps: [log: caught]]}]", "handles")],
)
class TryStep(HelixStep, frozen=True, kw_only=True):
    """Handles the errors of its steps. What they queued on the unit of work is discarded if they fail."""

    steps: StepList
    catch: Annotated[list[Catch], Doc("The first clause that matches handles the error.")] = field(default_factory=list)
    last: Annotated[WithSteps | None, Doc("Runs last, after an error too.")] = field(default=None, name="finally")

    def lower(self, at: HelixLowering) -> None:
        if not self.catch and self.last is None:
            raise flow_error("`try` needs `catch` or `finally`", self.span())
        if self.last is None:
            self._lower_attempt(at)
            return
        with at.branch() as attempt:
            self._lower_attempt(at)
        pending = at.keep(NULL, "pending")
        at.emit(nodes.Try(tuple(attempt), pending.name, ()))
        last = _clause(at, "finally", self.last)
        at.emit(*(_despite_drop(last, f"{DROPPED} before {at.name}") if DROPPED in slots_set(attempt) else last))
        at.emit(If(pending, (Raise(pending),)))

    def _lower_attempt(self, at: HelixLowering) -> None:
        steps, error, saved = at.branch_of(self.steps), temporary("error"), f"{UNIT} before {at.name}"
        changed = slots_set(steps)
        if UNIT in changed:
            at.emit(Set(saved, Slot(UNIT)))
        with at.branch() as handler:
            at.emit(*(Set(slot, value) for slot, value in ((UNIT, Slot(saved)), (DROPPED, FALSE)) if slot in changed))
            at.set_property("HelixException", call(error_value, Slot(error)))
            _first_match(at, "catch", self.catch, (Raise(Slot(error)),))
        at.emit(nodes.Try(steps, error, tuple(handler), handles=bool(self.catch)))


def _despite_drop(steps: Steps, saved: str) -> Steps:
    return Set(saved, Slot(DROPPED)), Set(DROPPED, FALSE), *steps, If(Slot(saved), (Set(DROPPED, TRUE),))
