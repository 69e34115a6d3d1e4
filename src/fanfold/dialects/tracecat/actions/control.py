"""The actions that open and close regions. `workflow` lowers them together with what lies between."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fanfold.base.declarations import Usage
from fanfold.base.settings import Doc, Range
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action
from fanfold.dialects.tracecat.graph import GATHER, LOOP_END, LOOP_START, SCATTER

_SCATTERED = "[<scatter>, <steps>, {action: core.transform.gather, args: {items: '${{ <last> }}', error_strategy: %s}}]"


@ACTIONS(
    SCATTER,
    simulated=[Usage(_SCATTERED % "partition", "splits gathers"), Usage(_SCATTERED % "raise", "splits gathers races")],
)
class ScatterAction(Action, frozen=True, kw_only=True):
    """Runs everything downstream, up to its gather, once for each element, which is its result in that stream."""

    collection: Annotated[str | list[Any], Doc("A template that gives a list, or a list. Null counts as empty.")]
    interval: Annotated[float | None, Doc("Seconds between the starts of two streams."), Range(0)] = None


@ACTIONS(GATHER, simulated=[Usage(_SCATTERED % "drop", "splits gathers handles discards")])
class GatherAction(Action, frozen=True, kw_only=True):
    """Closes the innermost scatter, and gives one value for each stream, in the collection's order."""

    items: Annotated[str, Doc("A template, evaluated in each stream.")]
    drop_nulls: Annotated[bool, Doc("Leaves null values out.")] = False
    error_strategy: Annotated[
        Literal["partition", "include", "drop", "raise"],
        Doc("Failed streams are listed in `.error` or in `.result`, are left out, or fail the run."),
    ] = "partition"


@ACTIONS(LOOP_START, unsimulated="the simulator draws no loops")
class LoopStart(Action, frozen=True, kw_only=True):
    """Repeats everything downstream, up to its end. Its result is `{"iteration": n}`, from 0."""


@ACTIONS(LOOP_END, unsimulated="the simulator draws no loops")
class LoopEnd(Action, frozen=True, kw_only=True):
    """Closes the innermost loop. Its result is `{"continue": bool}`."""

    condition: Annotated[Any, Doc("The loop goes round again while this is truthy.")]
    max_iterations: Annotated[int, Doc("The loop fails if it would run more times than this."), Range(1, 2048)] = 100
