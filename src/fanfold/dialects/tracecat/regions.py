"""Lowers the graph: each region is a `Fork` of its actions, a scatter is a `Split`, and a loop is a `Loop`.

Whether an edge is live is an expression: true wherever no action before it can be skipped or have its failure
caught, and otherwise a slot. So a plain chain of actions has no tests in it, and its errors simply travel.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics
from fanfold.base.errors import ItemError
from fanfold.dialects.tracecat import records
from fanfold.dialects.tracecat.actions.control import GatherAction, LoopEnd, LoopStart, ScatterAction
from fanfold.dialects.tracecat.actions.declaring import Action, ActionSite, Arguments, Lowered
from fanfold.dialects.tracecat.attempts import delay, lower_action
from fanfold.dialects.tracecat.contexts import WorkflowContexts
from fanfold.dialects.tracecat.documents import ActionStatement
from fanfold.dialects.tracecat.graph import EXECUTE, LOOP_START, SCATTER, Edge, Graph, Region
from fanfold.dialects.tracecat.hidden_results import hidden_result, hiding_elements
from fanfold.dialects.tracecat.library import Library
from fanfold.functions.arrays import without_nulls
from fanfold.languages.tracecat.path_steps import field
from fanfold.plan.build import (
    FALSE,
    NULL,
    TRUE,
    and_,
    attempt,
    attribute,
    call,
    element,
    is_,
    let,
    not_,
    or_,
    temporary,
)
from fanfold.plan.nodes import (
    BLOCK,
    LINEAGE,
    Branch,
    Cached,
    Call,
    Cond,
    Const,
    DictOf,
    Do,
    Drop,
    Expr,
    Fork,
    If,
    ListOf,
    Loop,
    Node,
    Policy,
    Put,
    Raise,
    Set,
    Slot,
    Split,
    Steps,
    Try,
)
from fanfold.plan.walk import walk
from fanfold.runtime.log import RepeatedLog

_FAILURES: dict[str, Any] = {"partition": "record", "include": "record", "drop": "drop", "raise": "raise"}
_JOIN_FAILED = "one of the actions before it did not lead here; where branches meet, use `join_strategy: any`"


class _Scope(Struct, frozen=True):
    region: Region
    failure: str | None = None
    """The slot that remembers the stream's first error. Without one, an unhandled error travels."""
    spoiled: tuple[str, ...] = ()
    """For each loop that this is in, the slot that says that its present pass had an unhandled failure."""


def _edge_slot(edge: Edge) -> str:
    return f"{edge.source}.{'failed' if edge.on_error else 'succeeded'}"


def _when(test: Expr, then: Steps, otherwise: Steps = ()) -> Steps:
    return then if test is TRUE else (If(test, then, otherwise),)


def _can_fail(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function is not field
    return not isinstance(node, Const | Slot | Set | Put | If | Cond | Do | Cached | DictOf | ListOf)


def _combined(combine: Callable[[Expr, Expr], Expr], tests: Sequence[Expr]) -> Expr:
    """By halves, so that many tests do not nest deeply."""
    if len(tests) < 2:
        return tests[0] if tests else TRUE
    return combine(_combined(combine, tests[: len(tests) // 2]), _combined(combine, tests[len(tests) // 2 :]))


class Regions:
    def __init__(self, graph: Graph, library: Library, environment: str) -> None:
        self._graph, self._library, self._environment = graph, library, environment
        self._diagnostics = Diagnostics()
        self._live: dict[Edge, Expr] = {}

    def lower(self) -> Steps:
        with self._diagnostics:
            return self._members(_Scope(self._graph.root))

    def live(self, edge: Edge) -> Expr:
        return self._live.get(edge) or Slot(_edge_slot(edge))

    def contexts(self, region: Region | None, action: ActionStatement | None = None) -> WorkflowContexts:
        environment = (action and action.environment) or self._environment
        return WorkflowContexts(host=self._library.host, environment=environment, graph=self._graph, region=region)

    def _members(self, scope: _Scope) -> Steps:
        branches = []
        for action in scope.region.members:
            with self._diagnostics.collect():
                lowered = self._member(action, scope)
                branches.append(Branch(action.ref, self._awaited(action, scope.region), lowered.steps))
                if lowered.afterwards:
                    branches.append(Branch(f"{action.ref}.afterwards", (action.ref,), lowered.afterwards))
        return (Fork(tuple(branches)),)

    def _awaited(self, action: ActionStatement, region: Region) -> tuple[str, ...]:
        """An inner region is one branch, named for its opener."""
        names = []
        for edge in self._graph.edges[action.ref]:
            closed = self._graph.closed_by.get(edge.source)
            if region.opener is None or edge.source != region.opener.ref:
                names.append(closed.opener.ref if closed and closed.opener else edge.source)
        return tuple(dict.fromkeys(names))

    def _member(self, action: ActionStatement, scope: _Scope) -> Lowered:
        if action.action in (SCATTER, LOOP_START):
            return Lowered((self._scatter if action.action == SCATTER else self._loop)(action, scope), NULL)
        work = Lowered((), NULL)
        with self._diagnostics.collect():
            work = lower_action(action, self.contexts(scope.region, action), self._library)
        return replace(work, steps=self._decided(action, scope, work.steps))

    def _arguments(self, declared: type[Action], action: ActionStatement, region: Region) -> Arguments:
        return Arguments(declared, ActionSite(action, self.contexts(region, action), self._library, None))

    # Whether an action runs, and what becomes of its failure.

    def _decided(self, action: ActionStatement, scope: _Scope, steps: Steps, unreached: Steps = ()) -> Steps:
        """`unreached` runs in place of the action if all of its edges are dead."""
        edges = [self.live(edge) for edge in self._graph.edges[action.ref]]
        doubtful = [live for live in edges if live is not TRUE]
        reached = _combined(or_, doubtful) if len(doubtful) == len(edges) else TRUE
        joined = _combined(and_, doubtful) if action.join_strategy == "all" and len(edges) > 1 else TRUE
        steps = self._if_wanted(action, scope, joined, (*steps, Set(_edge_slot(Edge(action.ref)), TRUE)))
        if reached is TRUE and action.run_if is None and not self._catches(action, scope):
            self._live[Edge(action.ref)] = TRUE
        if any(map(_can_fail, walk(steps))):
            error = temporary("error")
            steps = (
                Try(steps, error, self._failed(action, scope, Slot(error)), handles=self._graph.is_handled(action.ref)),
            )
        return _when(reached, steps, unreached)

    def _if_wanted(self, action: ActionStatement, scope: _Scope, joined: Expr, steps: Steps) -> Steps:
        """A false `run_if` wins over a failed join, and that over an error in `run_if`."""
        if joined is not TRUE:
            failure = Raise(call(ItemError, Const(_JOIN_FAILED)), action.span("depends_on"))
            steps = (If(not_(joined), (failure,)), *steps)
        if action.run_if is None:
            return steps
        wanted = self.contexts(scope.region, action).templates.condition(action.run_if)
        return (If(wanted if joined is TRUE else Cond(joined, wanted, attempt(wanted, TRUE)), steps),)

    def _catches(self, action: ActionStatement, scope: _Scope) -> bool:
        return scope.failure is not None or self._graph.is_handled(action.ref)

    def _failed(self, action: ActionStatement, scope: _Scope, error: Expr) -> Steps:
        blamed = call(records.blame, error, Const(str(action.ref)), Const(action.span("action")))
        if not self._catches(action, scope):
            return (Raise(blamed),)
        record = records.set_record(action.ref, NULL, call(records.error_object, blamed, Slot(LINEAGE)))
        if scope.failure is None or self._graph.is_handled(action.ref):
            return (*record, Set(_edge_slot(Edge(action.ref, on_error=True)), TRUE))
        first = If(not_(Slot(scope.failure)), (Set(scope.failure, call(records.remember, error)),))
        return (*record, first, *(Set(slot, TRUE) for slot in scope.spoiled))

    # Scatter and gather.

    def _scatter(self, scatter: ActionStatement, scope: _Scope) -> Steps:
        ref, span = str(scatter.ref), scatter.span("action")
        region, collection = self._graph.regions[ref], temporary("collection")
        opening, policy = self._open(scatter, scope, collection)
        opened, self._live[Edge(ref)] = self.live(Edge(ref)), TRUE
        stream = _Scope(region, None if self._is_chain(region) else f"{ref}.failure")
        steps = (Set(records.ran_slot(ref), TRUE), *self._members(stream))
        split = Split(ref, Slot(collection), records.result_slot(ref), None, steps, NULL, temporary("outcomes"), policy)
        split = hiding_elements(replace(split, divides=str(scatter.args.get("collection"))), opening)
        if region.closer is None:
            split = replace(
                split, steps=(*steps, *_raise_remembered(stream)), collector=call(deque, Const(()), Const(0)), span=span
            )
            return (*opening, *_when(opened, (split,)))
        gathered = self._gather(region.closer, stream, replace(split, span=span))
        self._live[Edge(region.closer.ref)] = opened
        return (*opening, *_when(opened, gathered))

    def _open(self, scatter: ActionStatement, scope: _Scope, into: str) -> tuple[Steps, Policy]:
        """Evaluates the collection, in the enclosing scope."""
        with self._diagnostics.collect():
            arguments = self._arguments(ScatterAction, scatter, scope.region)
            given = arguments.site.contexts.masked(arguments.templates.value(arguments.written("collection")))
            empty = call(_no_items, Const(RepeatedLog(at_once=1)), Const(str(scatter.ref)))
            given = let(given, lambda found: Cond(is_(found, NULL), empty, found))
            checked = call(records.as_collection, given, span=arguments.site.span_of("collection"))
            policy = Policy(None, "record", interval=arguments.literal("interval"))
            return self._decided(scatter, scope, (Set(into, hidden_result(scatter, checked)),)), policy
        return (), Policy()

    def _is_chain(self, region: Region) -> bool:
        """Whether a failure anywhere in the stream leaves nothing else in it to run."""
        assert region.opener is not None
        last = region.opener
        for action in filter(None, (*region.members, region.closer)):
            if list(self._graph.edges[action.ref]) != [Edge(last.ref)] or action.action == EXECUTE:
                return False
            inner = self._graph.regions[action.ref] if action.action in (SCATTER, LOOP_START) else None
            if inner and not inner.is_stream and not self._is_chain(inner):
                return False
            last = inner.closer or action if inner else action
        return True

    def _gather(self, gather: ActionStatement, stream: _Scope, split: Split) -> Steps:
        arguments, item = self._arguments(GatherAction, gather, stream.region), temporary("item")
        strategy = arguments.literal("error_strategy")
        value = arguments.site.contexts.masked(arguments.templates.value(arguments.written("items")))
        decided = self._decided(gather, stream, (Set(item, value),))
        aside = () if strategy == "drop" else _record_remembered(stream)
        outcome = _when(self.live(Edge(gather.ref)), aside, (*_raise_remembered(stream), Drop()))
        policy = replace(split.policy, failures=_FAILURES[strategy])
        split = replace(split, steps=(*split.steps, *decided, *outcome), result=Slot(item), policy=policy)
        result, errors = _gathered(split, strategy)
        if arguments.literal("drop_nulls"):
            result = call(without_nulls, result)
        record = records.set_record(gather.ref, hidden_result(gather, result), errors)
        return (_ending_run(split, gather) if strategy == "raise" else split, *record)

    # Loops.

    def _loop(self, start: ActionStatement, scope: _Scope) -> Steps:
        region = self._graph.regions[start.ref]
        end, again, spoiled = region.closer, f"{start.ref}.again", f"{start.ref}.spoiled"
        assert end is not None
        with self._diagnostics.collect():
            self._arguments(LoopStart, start, scope.region)
        opening = self._decided(start, scope, (*delay(start), *records.set_record(start.ref, Const({"iteration": 0}))))
        body = [each for each in self._graph.inside(region) if each is not start and self._shares_stream(each, region)]
        edges = [_edge_slot(Edge(action.ref, on_error)) for action in (*body, end) for on_error in (False, True)]
        steps = (
            *(Set(slot, FALSE) for slot in (again, spoiled, *edges)),
            *self._members(_Scope(region, scope.failure, (*scope.spoiled, spoiled))),
            *self._loop_end(end, start, replace(scope, region=region), again, spoiled),
        )
        return (*opening, Set(again, TRUE), Loop(Slot(again), steps))

    def _shares_stream(self, action: ActionStatement, loop: Region) -> bool:
        """Whether it is decided in the loop's own stream, and not in one of a scatter inside it."""
        region = self._graph.regions[action.ref]
        decided_in = region.outer if region.opener is action and region.outer else region
        return next(outer for outer in decided_in.outwards() if outer is loop or outer.is_stream) is loop

    def _loop_end(self, end: ActionStatement, start: ActionStatement, scope: _Scope, again: str, spoiled: str) -> Steps:
        arguments, this_pass = self._arguments(LoopEnd, end, scope.region), records.result_slot(start.ref)
        iteration, following = element(Slot(this_pass), "iteration"), temporary("following")
        leave = records.set_record(end.ref, Const({"continue": False}))
        go_on = (
            Set(following, call(_next_pass, iteration, arguments["max_iterations"], span=arguments.site.span)),
            *records.set_record(end.ref, Const({"continue": True})),
            Set(this_pass, Slot(following)),
            Set(again, TRUE),
        )
        # A skip that began in the body is a break. A failure, or a loop that never started, is not.
        is_break = and_(self.live(Edge(start.ref)), not_(Slot(spoiled)))
        unreached = (If(is_break, (*leave, Set(_edge_slot(Edge(end.ref)), TRUE))),)
        return self._decided(end, scope, (*delay(end), If(arguments["condition"], go_on, leave)), unreached)


def _raise_remembered(stream: _Scope) -> Steps:
    if stream.failure is None:
        return ()
    return (If(Slot(stream.failure), (Raise(call(records.recall, Slot(stream.failure))),)),)


def _record_remembered(stream: _Scope) -> Steps:
    if stream.failure is None:
        return ()
    return (If(Slot(stream.failure), (Set(None, call(records.record_failure, Slot(BLOCK), Slot(stream.failure))),)),)


def _gathered(split: Split, strategy: str) -> tuple[Expr, Expr]:
    """The gather's result and its error."""
    outcomes = Slot(split.into)
    values, failures = attribute(outcomes, "values"), attribute(outcomes, "failures")
    errors = call(records.stream_errors, outcomes, Const(split.name), Slot(LINEAGE))
    if strategy == "include":
        return Cond(failures, call(records.with_errors, outcomes, errors), values), NULL
    return values, Cond(failures, errors, NULL) if strategy == "partition" else NULL


def _ending_run(split: Split, gather: ActionStatement) -> Try:
    error = temporary("error")
    place = Const(split.name), Const(str(gather.ref)), Const(gather.span("action"))
    failure = call(records.run_failure, Slot(error), *place, Slot(LINEAGE))
    return Try((split,), error, (Raise(failure),))


def _no_items(log: RepeatedLog, ref: str) -> list[Any]:
    """Tracecat takes null as empty, which would hide a misspelt path."""
    log(ref, "warning", f"the collection of `{ref}` is null, so it has no items; if that is meant, write `... || []`")
    return []


def _next_pass(iteration: int, most: int) -> dict[str, int]:
    if iteration + 1 >= most:
        raise ItemError(f"the loop wants more than its `max_iterations` of {most}")
    return {"iteration": iteration + 1}
