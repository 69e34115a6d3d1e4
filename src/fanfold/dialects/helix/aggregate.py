"""`aggregate`: collects the bodies of separate exchanges into groups, and runs steps on each complete group."""

from __future__ import annotations

from typing import Annotated

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Range, Settings
from fanfold.dialects.helix.exchange import key_text
from fanfold.dialects.helix.fields import POSITIVE_DURATION, StepList
from fanfold.dialects.helix.lowering import STEPS, HelixLowering
from fanfold.dialects.helix.strategies import Aggregating, FirstStrategy, KeepParentStrategy, Strategy
from fanfold.plan.build import FALSE, NULL, attribute, call, element, temporary
from fanfold.plan.flow import Entry, Routine
from fanfold.plan.nodes import (
    BLOCK,
    BODY,
    LINEAGE,
    METADATA,
    Const,
    Drop,
    Effect,
    Expr,
    For,
    Invoke,
    Lambda,
    Set,
    Slot,
    TupleOf,
)
from fanfold.runtime.block import BlockResult

_GROUP = "group"


def _key(at: HelixLowering, written: str | Computed | None, field: str) -> Expr:
    if written is None:
        return NULL
    return at.call(key_text, at.value(written.starlang if isinstance(written, Computed) else written), Const(field))


def _uncount(block: BlockResult) -> None:
    """A group that a retry has fixed gives no result, and is no dropped item: its members have their own outcomes."""
    block.drop(-1)


class Computed(Settings, frozen=True, kw_only=True):
    starlang: Annotated[str, Doc("Computes it for each member.")]


@STEPS(
    "aggregate",
    Example("{completion-size: 100, steps: [log: {starlang: sizeOf(body())}]}", 1, 1),
    simulated=[
        Usage("[aggregate: {completion-size: <2|3>, completion-timeout: 1s, steps: [<call>]}]", "groups races"),
        Usage(
            "[aggregate: {completion-size: {starlang: '2'}, member-key: {starlang: write(body())}, "
            "completion-timeout: 1s, steps: [<call>]}]",
            "groups races",
        ),
    ],
)
class Aggregate(Aggregating, frozen=True, kw_only=True):
    """Adds the body to the open group of its key, and goes on unchanged. A complete group runs the steps."""

    steps: StepList
    correlation: Annotated[str | None, Doc("Starlang that gives the group's key. Without it there is one.")] = None
    aggregation_strategy: Annotated[str, Doc("How the members' bodies become one.")] = "list"
    completion_size: Annotated[
        Annotated[int, Range(1)] | Computed | None,
        Doc("A group with this many members is complete. If it is computed, the latest that is not null counts."),
    ] = None
    member_key: Annotated[
        str | Computed | None, Doc("Starlang that identifies a member, so that a repeat is dropped.")
    ] = None
    completion_timeout: Annotated[
        float | None, POSITIVE_DURATION, Doc("A group without a new member for this long is complete.")
    ] = None
    completion_predicate: Annotated[str | None, Doc("A condition that the group's last member meets.")] = None

    def lower(self, at: HelixLowering) -> None:
        from fanfold.runtime import groups

        if self.completion_size is None and self.completion_timeout is None and self.completion_predicate is None:
            needed = "`completion-size`, `completion-timeout` or `completion-predicate`"
            at.diagnostics.add(flow_error(f"`aggregate` needs {needed}", self.span()))
        strategy = self.strategy()
        strategy = (
            FirstStrategy() if isinstance(strategy, KeepParentStrategy) else strategy
        )  # The first member is the original.
        size = None if isinstance(self.completion_size, Computed) else self.completion_size
        rejoins = isinstance(self.completion_size, Computed) or self.member_key is not None
        rule = Const(groups.Grouping(at.name, size, self.completion_timeout, rejoins))
        complete = Lambda((BLOCK, LINEAGE, _GROUP), Invoke(at.name, (Slot(_GROUP),), at.name), suspends=True)
        at.groupings.append(TupleOf((rule, complete)))
        run_again = Set(None, Invoke(at.name, (Slot(BODY),), at.name))
        at.group_entries.append(Entry(at.name, (run_again, Set(None, call(_uncount, Slot(BLOCK))), Drop())))
        at.routines.append(self._routine(at, strategy))
        self._join(at, strategy, at.keep(call(groups.groups_of, attribute(Slot(BLOCK), "session"), rule, complete)))

    def _join(self, at: HelixLowering, strategy: Strategy, held: Expr) -> None:
        from fanfold.runtime.groups import Groups, Member, join_group

        request = call(Member, Const(at.name), *self._member(at, strategy))
        completed, group = temporary("completed"), Slot(temporary(_GROUP))
        at.emit(Effect(completed, join_group, request, at.name, at.span))
        at.emit(For(group.name, Slot(completed), (Set(None, call(Groups.run, held, Slot(BLOCK), group)),)))

    def _member(self, at: HelixLowering, strategy: Strategy) -> tuple[Expr, ...]:
        from fanfold.runtime.rejoining import group_size

        key, member_key = _key(at, self.correlation, "correlation"), _key(at, self.member_key, "member-key")
        last = FALSE if self.completion_predicate is None else at.condition(self.completion_predicate)
        size: Expr = NULL
        if isinstance(self.completion_size, Computed):
            size = at.call(group_size, at.value(self.completion_size.starlang), Const("completion-size"))
        return key, strategy.result(at, None), Slot(METADATA), last, size, member_key

    def _routine(self, at: HelixLowering, strategy: Strategy) -> Routine:
        group = Slot(temporary(_GROUP))
        with at.own_exchange() as steps:
            at.emit(Set(METADATA, element(group, "metadata")))
            strategy.finish(at, element(group, "results"))
            at.set_property("HelixAggregatedKey", element(group, "key"))
            at.set_property("HelixAggregatedSize", call(len, element(group, "results")))
            at.run_steps(self.steps)
            at.commit()
        return Routine(at.name, (group.name,), tuple(steps), NULL)
