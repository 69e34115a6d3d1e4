"""Child workflows."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range
from fanfold.base.traits import random
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, ForEach, Lowered, repeated
from fanfold.dialects.tracecat.graph import EXECUTE
from fanfold.dialects.tracecat.records import error_type
from fanfold.functions.arrays import flattened, in_runs
from fanfold.functions.randomness import random_bits
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.lowering import dict_of
from fanfold.languages.tracecat.operators import equal
from fanfold.plan.build import NULL, call, element, or_, temporary
from fanfold.plan.nodes import Const, Deadline, Expr, If, Invoke, ListOf, Policy, Raise, Set, Slot, Steps, Try


@ACTIONS(EXECUTE, unsimulated="it needs a second workflow file")
class Execute(Action, frozen=True, kw_only=True):
    """Runs a workflow from a folder given with `--actions`."""

    workflow_alias: Annotated[str | None, Doc("Its `alias`, or the name of its file without the suffix.")] = None
    workflow_id: Annotated[str | None, Doc("The `workflow_id` in its export, in place of the alias.")] = None
    trigger_inputs: Annotated[Any, Doc("The child's TRIGGER.")] = None
    wait_strategy: Annotated[
        Literal["wait", "detach"] | None,
        Doc("`wait` gives the child's result, and `detach` a run id at once. By default it waits only in `for_each`."),
    ] = None
    timeout: Annotated[float | None, Doc("Seconds that the child may take."), Range(0)] = None
    environment: Annotated[str | None, Doc("Picks the child's secrets and variables.")] = None
    version: Annotated[int | None, Doc("No effect: the file in the folder is what runs.")] = None
    loop_strategy: Annotated[
        Literal["batch", "parallel", "sequential"], Doc("How many children of a `for_each` run at once.")
    ] = "batch"
    batch_size: Annotated[int, Doc("Children in a batch."), Range(1)] = 32
    fail_strategy: Annotated[
        Literal["isolated", "all"], Doc("In `for_each`, a failed child gives an error entry, or fails the action.")
    ] = "isolated"

    @classmethod
    def lower_for(cls, arguments: Arguments, for_each: ForEach | None) -> Lowered:
        children = _Children(arguments)
        if (arguments.literal("wait_strategy") or ("wait" if for_each else "detach")) == "detach":
            return _detached(children, for_each)
        launch, value, error = temporary("launch"), temporary("value"), temporary("error")
        steps = children.run(children.checked(Slot(launch)), value)
        if for_each and arguments.literal("fail_strategy") == "isolated":
            steps = (Try(steps, error, (Set(value, call(_error_entry, Slot(error))),)),)
        one = Lowered((Set(launch, children.launch), *steps), Slot(value))
        return _in_turns(arguments, for_each, one) if for_each else one


class _Children:
    """The workflows that one action may run: one, unless its alias is a template."""

    def __init__(self, arguments: Arguments) -> None:
        site = self.site = arguments.site
        written = arguments.written("workflow_alias") or arguments.written("workflow_id")
        if not written:
            raise flow_error(f"`{EXECUTE}` needs the argument `workflow_alias` or `workflow_id`", site.span)
        alias = None if has_template(written) else written
        self._routines = site.library.workflows(alias, arguments.written("environment"))
        name = or_(arguments["workflow_alias"], arguments["workflow_id"])
        inputs = Const({}) if arguments.written("trigger_inputs") is None else arguments["trigger_inputs"]
        timeout = or_(arguments["timeout"], NULL)
        self.launch = dict_of([("workflow", name), ("trigger_inputs", inputs), ("timeout", timeout)])
        """Gives what a child is started with, as plain data."""

    def checked(self, launch: Expr) -> Expr:
        return call(_if_known, launch, Const(list(self._routines)), span=self.site.span)

    def run(self, launch: Expr, into: str) -> Steps:
        site, slot, error = self.site, temporary("launch"), temporary("error")
        name, inputs, timeout = (element(Slot(slot), key) for key in ("workflow", "trigger_inputs", "timeout"))
        choices = tuple(
            If(call(equal, name, Const(alias)), (Set(into, Invoke(routine, (inputs,), site.name, site.span)),))
            for alias, routine in self._routines.items()
        )
        failed = Raise(call(_child_failure, Slot(error), name))
        return Set(slot, launch), Try((Deadline(timeout, choices, site.span),), error, (failed,), boundary=True)


def _in_turns(arguments: Arguments, for_each: ForEach, one: Lowered) -> Lowered:
    strategy = arguments.literal("loop_strategy")
    if strategy != "batch":
        return for_each.over(one, Policy(None) if strategy == "parallel" else Policy(1, stop=True))
    batch = f"{for_each.name}.batch"
    batches = ForEach(batch, call(in_runs, for_each.rows, arguments["batch_size"]), batch, (), for_each.span)
    results = batches.over(replace(for_each, rows=Slot(batch)).over(one, Policy(0)), Policy(1, stop=True))
    return Lowered(results.steps, call(flattened, results.value))


def _detached(children: _Children, for_each: ForEach | None) -> Lowered:
    """The action only notes its children. They run beside what follows it, and a failed one is recorded."""
    site, value = children.site, temporary("value")
    noted, launch = f"{site.name}.children", f"{site.name}.child"
    launches = repeated(Lowered((), children.checked(children.launch)), for_each)
    note = Set(noted, launches.value if for_each else ListOf((launches.value,)))
    each = ForEach(site.name, Slot(noted), launch, (), site.span)
    run = each.over(Lowered(children.run(Slot(launch), value), NULL), Policy(None, "record"))
    ids = call(_run_ids, Slot(noted))
    afterwards = (If(Slot(noted), (*run.steps, Set(noted, NULL))),)
    return Lowered((*launches.steps, note), ids if for_each else element(ids, 0), afterwards)


@random
def _run_ids(launches: list[dict[str, Any]]) -> list[str]:
    return [f"{launch['workflow']}/{random_bits(96):024x}" for launch in launches]


def _if_known(launch: dict[str, Any], known: list[str]) -> dict[str, Any]:
    if launch["workflow"] not in known:
        raise ItemError(f"no folder given with --actions has a workflow `{launch['workflow']}` that can run")
    return launch


def _child_failure(error: ItemError, name: str) -> ItemError:
    """What ended the child's run ends only the action that waited for it."""
    if not error.message.startswith(prefix := f"the workflow `{name}` failed"):
        error.message = f"{prefix}{f' in `{error.step}`' if error.step else ''}: {error.message}"
    error.ends_record = False
    return error


def _error_entry(error: ItemError) -> dict[str, Any]:
    return {"is_error": True, "type": error_type(error), "message": str(error)}
