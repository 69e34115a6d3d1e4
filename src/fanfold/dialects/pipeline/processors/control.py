"""Processors that choose, repeat or recover: each holds other processors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add, iadd, lt
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import Interrupted, ItemError, UsageError
from fanfold.base.settings import Doc, Range, Settings
from fanfold.connectors.fields import RetryWaits
from fanfold.dialects.pipeline.component import Component, lower_all, together
from fanfold.dialects.pipeline.fields import PROCESSORS, ProcessorField
from fanfold.dialects.pipeline.messages import Origin, failed, with_metadata
from fanfold.dialects.pipeline.processors.batches import on_first
from fanfold.dialects.pipeline.processors.lists import lower_children
from fanfold.dialects.pipeline.processors.logging import false_on_error
from fanfold.dialects.pipeline.steps import (
    HANDLE_ERROR,
    NOT_FAILED,
    as_one_step,
    each_alone,
    each_value,
    flag_on_error,
    fuses,
    has_effects,
    new_slot,
    on_batch,
    origin_of,
    reads_batch,
)
from fanfold.functions.arrays import flattened
from fanfold.languages.bloblang import ERROR_SOURCE, error_text
from fanfold.plan.build import FALSE, NULL, TRUE, and_, attribute, call, element, is_, is_not, not_
from fanfold.plan.nodes import (
    BLOCK,
    ERROR,
    METADATA,
    Cond,
    Const,
    Do,
    Each,
    Expr,
    For,
    If,
    ListOf,
    Loop,
    RunBatch,
    Set,
    Slot,
    Step,
    Steps,
    Wait,
)
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item, rejoin

_DOUBLE = "[{mapping: root = this * 2}]"


@PROCESSORS(
    "processors", Example(_DOUBLE, [2], 1), takes=list[ProcessorField], simulated=[Usage("[processors: [<steps>]]")]
)
def processors(children: list[Any], component: Component) -> Steps:
    """Runs a list of processors as one, which a resource can then name."""
    return lower_children(children, component)


@PROCESSORS("resource", takes=str, simulated=[Usage("[resource: <processor label>]")])
def resource(label: str, component: Component) -> Steps:
    """Runs the processor with that label in `processor_resources`."""
    steps: Steps = component.resource(PROCESSORS, label).lower()
    return steps


@PROCESSORS(
    "for_each", Example(_DOUBLE, [2], 1), takes=list[ProcessorField], simulated=[Usage("[for_each: [<steps>]]")]
)
def for_each(children: list[Any], component: Component) -> Steps:
    """Runs the processors on each message in turn, as a batch of one. The results rejoin as one batch."""
    return each_alone(lower_children(children, component))


@PROCESSORS(
    "parallel",
    Example(f"processors: {_DOUBLE}", [2], 1),
    simulated=[Usage("[parallel: {cap: <0|2>, processors: [<steps>]}]")],
)
class Parallel(Settings, frozen=True, kw_only=True):
    """As `for_each`, but with several messages processed at once. The order is kept."""

    cap: Annotated[int, Doc("Most messages at once; 0 for the run's concurrency limit."), Range(0)] = 0
    processors: Annotated[list[ProcessorField], Doc("Run on each message.")]

    def lower(self, component: Component) -> Steps:
        return (Each(lower_children(self.processors, component, "processors"), self.cap or None),)


@PROCESSORS(
    "try", Example(_DOUBLE, [2], 1), takes=list[ProcessorField] | dict[str, Any], simulated=[Usage("[try: [<steps>]]")]
)
def try_(children: Any, component: Component) -> Steps:
    """Runs the processors on each message as a batch of one. A failed message skips the rest of them."""
    if isinstance(children, dict):
        hint = "follow it with `catch`, or use `try_catch: {processors, catch}`"
        raise flow_error("`try` takes a list of processors", component.span, hint)
    return each_alone(lower_children(children, component, skip_failed=True))


@PROCESSORS(
    "catch",
    Example("[{mapping: root = error()}]", [1], 1),
    takes=list[ProcessorField],
    simulated=[Usage("[<steps>, catch: [mutation: root.<name> = true]]", "handles")],
)
def catch(children: list[Any], component: Component) -> Steps:
    """Runs the processors on each failed message as a batch of one, and then clears every error."""
    return (If(not_(NOT_FAILED), (*lower_children(children, component.handling_errors()), *HANDLE_ERROR)),)


@PROCESSORS(
    "try_catch",
    Example("""{processors: [{mapping: 'root = throw("no")'}], catch: [{mapping: root = 0}]}""", [0], 1),
    simulated=[Usage("[try_catch: {processors: [<steps>], catch: [mutation: root.<name> = true]}]", "handles")],
)
class TryCatch(Settings, frozen=True, kw_only=True):
    """As `try`. A failed message then has its error moved to metadata and goes through `catch`."""

    processors: Annotated[list[ProcessorField], Doc("Run until one fails.")] = []
    catch: Annotated[list[ProcessorField], Doc("Run on a message that failed. A new error stays.")] = []
    error_metadata: Annotated[str, Doc("The metadata key for `{what, name, label, path}`.")] = "error"

    def lower(self, component: Component) -> Steps:
        component.handling_errors()
        attempted, recovery = together(
            lambda: lower_children(self.processors, component, "processors", skip_failed=True),
            lambda: lower_children(self.catch, component, "catch"),
        )
        noted = call(with_metadata, Slot(METADATA), Const(str(self.error_metadata)), call(_described, Slot(ERROR)))
        return each_alone((*attempted, If(not_(NOT_FAILED), (Set(METADATA, noted), *HANDLE_ERROR, *recovery))))


def _described(error: ItemError) -> dict[str, str | None]:
    source: dict[str, str] = getattr(error, ERROR_SOURCE, {})
    return {"what": error_text(error), **{key: source[key] for key in ("name", "label", "path") if source.get(key)}}


class ProcessorCase(Settings, frozen=True, kw_only=True):
    check: Annotated[
        str, Doc("A Bloblang test; empty always passes. If the test fails with an error, so does the message.")
    ] = ""
    processors: Annotated[list[ProcessorField], Doc("Run on the messages that pass, as one batch.")] = []
    fallthrough: Annotated[bool, Doc("Also run the next case, without its check.")] = False
    goes_on: Annotated[bool, Doc("Go on testing later cases.")] = field(default=False, name="continue")

    @property
    def outcome(self) -> str:
        return "chosen" if self.fallthrough else "open" if self.goes_on else "done"


class Cases(Settings, frozen=True, kw_only=True):
    cases: Annotated[list[ProcessorCase], Doc("The cases, in order.")]


@PROCESSORS(
    "switch",
    Example(f"[{{check: this < 0, processors: []}}, {{processors: {_DOUBLE}}}]", [2], 1),
    takes=list[ProcessorCase] | Cases,
    simulated=[Usage("[switch: [{check: <test>, processors: [<steps>]}, {processors: [<steps>]}]]")],
)
def switch(written: list[ProcessorCase] | Cases, component: Component) -> Steps:
    """Runs the processors of the first case that a message passes. The batch keeps its order."""
    cases, inner = written.cases if isinstance(written, Cases) else written, component

    def lower(position: int, case: ProcessorCase) -> tuple[Expr, Steps, str]:
        nonlocal inner  # What follows a test of the error may be meant for failed messages too.
        check, inner = inner.check(case.check) if case.check else (TRUE, inner)
        return check, lower_children(case.processors, inner, f"{position}.processors"), case.outcome

    lowered = lower_all(cases, lower)
    everything = tuple(step for check, steps, _ in lowered for step in (Set(None, check), *steps))
    if fuses(everything) and not reads_batch(everything):
        return _switch_message(component, lowered)
    return on_batch(component, lambda batch: _switch_batch(component, lowered, batch))


_OPEN, _CHOSEN, _DONE = Const(None), TRUE, FALSE
_STATES = {"open": _OPEN, "chosen": _CHOSEN, "done": _DONE}


def _switch_message(component: Component, cases: list[tuple[Expr, Steps, str]]) -> Steps:
    state = new_slot("state")
    steps: list[Step] = [Set(state.name, _OPEN)]
    for check, children, outcome in cases:
        test = flag_on_error(component, (If(check, (Set(state.name, _CHOSEN),)),), Set(state.name, _DONE))
        steps += If(is_(state, _OPEN), (test,)), If(state, (*children, Set(state.name, _STATES[outcome])))
    return as_one_step(tuple(steps))


def _switch_batch(component: Component, cases: list[tuple[Expr, Steps, str]], batch: Slot) -> tuple[Steps, Expr]:
    sorting, verdicts, results = new_slot("sorting"), new_slot("verdicts"), new_slot("results")
    steps: list[Step] = [Set(sorting.name, call(_Sorting, batch, origin_of(component)))]
    for position, (check, children, outcome) in enumerate(cases):
        steps += each_value(attribute(sorting, "open"), check, verdicts)
        sequel = partial(_later_cases, component, outcome, cases[position + 1 :])
        steps.append(RunBatch(call(_Sorting.choose, sorting, verdicts), children, results.name, sequel=sequel))
        steps.append(Set(None, call(_Sorting.take_back, sorting, results, Const(outcome))))
    return tuple(steps), call(_Sorting.rejoined, sorting)


def _later_cases(component: Component, outcome: str, cases: list[tuple[Expr, Steps, str]]) -> Steps:
    if outcome == "done" or not cases:
        return ()
    cases = [(TRUE, *cases[0][1:]), *cases[1:]] if outcome == "chosen" else cases
    return on_batch(component, lambda batch: _switch_batch(component, cases, batch))


class _Sorting:
    """Where the messages of a batch stand, on their way through the cases of a switch."""

    def __init__(self, batch: Batch, origin: Origin) -> None:
        self._batch, self._origin = batch, origin
        self.open = batch
        self._chosen: Batch = []
        self._done: Batch = []

    def choose(self, verdicts: list[Any]) -> Batch:
        tested, chosen, self.open, self._chosen = self.open, self._chosen, [], []
        for item, verdict in zip(tested, verdicts, strict=True):
            if isinstance(verdict, ItemError):
                self._done.append(failed(item, verdict, self._origin))
            else:
                (chosen if verdict else self.open).append(item)
        return chosen

    def take_back(self, results: list[Batch], outcome: str) -> None:
        {"open": self.open, "chosen": self._chosen, "done": self._done}[outcome].extend(flattened(results))

    def rejoined(self) -> list[Batch]:
        return [rejoin(self._batch, [self._done, self._chosen, self.open])]


@PROCESSORS("while", Example(f"{{check: this < 5, processors: {_DOUBLE}}}", [8], 1))
class While(Settings, frozen=True, kw_only=True):
    """Runs the processors again and again while the first message passes a test."""

    check: Annotated[str, Doc("A Bloblang test. One that fails counts as false.")]
    processors: Annotated[list[ProcessorField], Doc("Run on the results of the previous round.")]
    at_least_once: Annotated[bool, Doc("Run the first round without the test.")] = False
    max_loops: Annotated[int, Doc("Most rounds; 0 for no limit."), Range(0)] = 0

    def lower(self, component: Component) -> Steps:
        check, inner = component.check(self.check)
        children = lower_children(self.processors, inner, "processors")
        check = false_on_error(component, check)
        if component.flow.strict or (inner.dead_letters_failed and has_effects(children)):
            check = and_(NOT_FAILED, check)  # What could change the verdict would pass this message by for ever.
        return self._rounds(component, check, children, first=True)

    def _rounds(self, component: Component, check: Expr, children: Steps, *, first: bool) -> Steps:
        if self.max_loops and not first:
            raise UsageError(
                f"{self.span('max_loops')}: items split in this loop cannot be retried: their round is unknown"
            )
        sequel = partial(self._rounds, component, check, children, first=False)
        round_on = partial(RunBatch, steps=children, sequel=sequel)
        return on_batch(component, lambda batch: self._loop(batch, check, round_on, first=first))

    def _loop(self, batch: Slot, check: Expr, round_on: Callable[..., RunBatch], *, first: bool) -> tuple[Steps, Expr]:
        batches, rounds, verdicts = new_slot("batches"), new_slot("rounds"), new_slot("verdicts")
        part, results, gathered = new_slot("batch"), new_slot("results"), new_slot("gathered")
        test: Expr = Do(each_value(element(batches, 0), on_first(check), verdicts), element(verdicts, 0))
        if self.at_least_once and first:
            test = Cond(rounds, test, TRUE)
        if self.max_loops:
            test = and_(call(lt, rounds, Const(self.max_loops)), test)
        one_round = (
            Set(gathered.name, ListOf(())),
            For(part.name, batches, (round_on(part, into=results.name), Set(None, call(iadd, gathered, results)))),
            Set(batches.name, gathered),
            Set(rounds.name, call(add, rounds, Const(1))),
        )
        loop = Loop(and_(call(_can_go_on, Slot(BLOCK), batches), test), one_round)
        return (Set(batches.name, ListOf((batch,))), Set(rounds.name, Const(0)), loop), batches


def _can_go_on(block: BlockResult, batches: list[Batch]) -> bool:
    if block.session.stopping:
        raise Interrupted
    return bool(batches)


@PROCESSORS("retry", Example(f"processors: {_DOUBLE}", [2], 1), calls_out=True)
class RetryProcessor(Settings, frozen=True, kw_only=True):
    """Runs the processors on each message, from the original each time, until no result is failed.

    It sets the metadata `retry_count` (failed attempts) and `backoff_duration` (nanoseconds).
    """

    processors: Annotated[list[ProcessorField], Doc("Run on the message, with its error cleared.")]
    max_retries: Annotated[int, Doc("Most attempts, the first included; 0 for no limit."), Range(0)] = 0
    parallel: Annotated[bool, Doc("Work on the messages of a batch at once.")] = False
    backoff: Annotated[RetryWaits, Doc("The waits between attempts.")] = RetryWaits()

    def lower(self, component: Component) -> Steps:
        children = lower_children(self.processors, component, "processors")

        def build(batch: Slot) -> tuple[Steps, Expr]:
            attempts, results, wait = new_slot("attempts"), new_slot("results"), new_slot("wait")
            attempt = RunBatch(attribute(attempts, "batch"), children, results.name, block=attribute(attempts, "side"))
            judge = Set(wait.name, call(_Attempts.wait_after, attempts, results))
            loop = Loop(Do((attempt, judge), is_not(wait, NULL)), (Wait(wait, backoff=True),))
            begin = Set(attempts.name, call(_Attempts, Const(self), Slot(BLOCK), element(batch, 0)))
            return (begin, loop), call(_Attempts.outcome, attempts)

        return (Each(on_batch(component, build), None if self.parallel else 1),)


class _Attempts:
    def __init__(self, settings: RetryProcessor, block: BlockResult, item: Item) -> None:
        self._settings, self._block = settings, block
        self.batch = [replace(item, error=None)]
        self.side = block.side_block()
        """Has the outcomes of the present attempt."""
        self._results: Batch = []
        self._failures, self._waited, self._began = 0, 0.0, block.session.clock.now()

    def wait_after(self, results: list[Batch]) -> float | None:
        """Seconds until the next attempt, or None if these results stand."""
        self._results = flattened(results)
        error = next((item.error for item in self._results if item.error is not None), self.side.error)
        if error is None:
            return None
        self._failures += 1
        most = self._settings.max_retries
        policy = self._settings.backoff.policy(most - 1 if most else None)
        wait = policy.wait_after(error, self._failures, self._block.session.clock.now() - self._began)
        if wait is None:
            return None
        self.side.withdraw_claims()
        self._block.end_side_block(self.side)
        self.side = self._block.side_block()
        self._waited += wait
        return wait

    def outcome(self) -> list[Batch]:
        self._block.end_side_block(self.side)
        self._block.absorb(self.side)
        for error in {item.error for item in self._results if item.error is not None}:
            error.attempts *= self._failures
        record = {"retry_count": self._failures, "backoff_duration": int(self._waited * 1e9)}
        return [[replace(item, metadata=item.metadata | record) for item in self._results]]
