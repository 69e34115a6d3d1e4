"""A file's workflows become the plan's entries, and those that `direct://` calls become routines too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics, flow_error
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import Doc
from fanfold.connectors.files import output_sink
from fanfold.dialects.helix.calls import commit_routine, workflow_routine
from fanfold.dialects.helix.exchange import BODIES, DROPPED, noting_callers_own
from fanfold.dialects.helix.fields import Described, StepList, not_empty
from fanfold.dialects.helix.lowering import HelixLowering, PluginMakers, Usage
from fanfold.dialects.helix.triggers import DirectTrigger, HttpTrigger, Trigger, trigger_of
from fanfold.dialects.helix.uris import Uri
from fanfold.dialects.options import LoadOptions
from fanfold.plan.build import call, temporary
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import BLOCK, BODY, LINEAGE, METADATA, Drop, Expr, If, Lambda, ListOf, Set, Slot
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.ports import Sink


class TriggerUri(Described, frozen=True, kw_only=True):
    uri: Annotated[str, Doc("Where the workflow's exchanges come from.")]


class HelixWorkflow(Described, frozen=True, kw_only=True):
    id: Annotated[str, not_empty(str), Doc("Unique in the file.")]
    trigger: Annotated[str | TriggerUri | None, Doc("A URI, or a map that has one.")] = None
    steps: StepList

    def uri(self) -> Uri | None:
        text = self.trigger.uri if isinstance(self.trigger, TriggerUri) else self.trigger
        return None if text is None else Uri.parse(text, span_of(text, self.span()))


class HelixFile(Described, frozen=True, kw_only=True):
    workflows: Annotated[list[HelixWorkflow] | None, not_empty(list[HelixWorkflow]), Doc("They run side by side.")] = (
        None
    )
    steps: Annotated[list[Any] | None, not_empty(list[Any]), Doc("In place of `workflows`: the one, `main`.")] = None

    def all_workflows(self) -> list[HelixWorkflow]:
        if (self.workflows is None) == (self.steps is None):
            raise flow_error("give either `workflows` or `steps`", self.span("steps"))
        if self.workflows is not None:
            return self.workflows
        return [HelixWorkflow(id="main", steps=self.steps or []).read_from(self.written)]


def lower_workflows(workflows: list[HelixWorkflow], options: LoadOptions) -> Plan:
    def entries(at: HelixLowering) -> list[Entry]:
        at.served = _served(workflows, at.diagnostics)
        return [_entry(at, workflow, options) for workflow in workflows]

    return lower_to_fixed_point(entries, options)


def lower_to_fixed_point(lower_entries: Callable[[HelixLowering], list[Entry]], options: LoadOptions) -> Plan:
    usage, known = Usage(), -1
    while known != usage.size():
        known = usage.size()
        with Diagnostics() as diagnostics:
            at = HelixLowering(usage, options, diagnostics, _plugins(options))
            entries = lower_entries(at)
        routines = (*at.routines, commit_routine(at))
    shown = options.input_replaced and not at.writes_results
    ends = {"sink": call(_standard_output) if shown else None, "wrap_source": _restoring_groups(at.groupings)}
    first = (Set(METADATA, call(noting_callers_own, Slot(METADATA))),) if at.has_targets else ()
    entries = [*(replace(entry, steps=(*first, *entry.steps), **ends) for entry in entries), *at.group_entries]
    return Plan("helix", tuple(entries), BODIES, at.accept, tuple(at.outline), routines, _unsent_credentials(at))


def _plugins(options: LoadOptions) -> PluginMakers:
    if not options.plugins.all:
        return {}
    from fanfold.dialects.helix.plugins import makers_of

    return makers_of(options.plugins)


def _unsent_credentials(at: HelixLowering) -> tuple[str, ...]:
    unsent = sorted(name for name in at.header_names if name.lower() in at.calls_without)
    return tuple([f"the header `{name}` is set, but a target sends it only from its own `headers`" for name in unsent])


def _served(workflows: list[HelixWorkflow], diagnostics: Diagnostics) -> tuple[str, ...]:
    """The names of the `direct://` triggers."""
    ids, names = set[str](), dict[str, None]()
    for workflow in workflows:
        if workflow.id in ids:
            diagnostics.add(flow_error(f"two workflows have the id `{workflow.id}`", workflow.span("id")))
        ids.add(workflow.id)
        with diagnostics.collect():
            if (uri := workflow.uri()) is not None and uri.scheme == "direct":
                if (name := uri.name("a name")) in names:
                    raise flow_error(f"two workflows have the trigger direct://{name}", uri.span)
                names[name] = None
    return tuple(names)


def _entry(at: HelixLowering, workflow: HelixWorkflow, options: LoadOptions) -> Entry:
    at.workflow = str(workflow.id)
    with at.part(at.workflow, "workflow", workflow.span()), at.own_exchange() as steps:
        trigger, source, name = _begin(at, workflow, options)
        at.run_steps(workflow.steps)
        if name in at.usage.called:
            at.routines.append(workflow_routine(at, name, tuple(steps)))
        at.body()
        trigger.end(at)
        at.commit()
        if at.sets(DROPPED):
            keep = Set(None, call(_keep_dropped, Slot(BLOCK), Slot(BODY), Slot(METADATA), Slot(LINEAGE)))
            at.emit(If(Slot(DROPPED), (Drop(),) if isinstance(trigger, HttpTrigger) else (keep, Drop())))
    return Entry(at.workflow, tuple(steps), source, concurrency=None if options.input_replaced else 1)


def _begin(at: HelixLowering, workflow: HelixWorkflow, options: LoadOptions) -> tuple[Trigger, Expr | None, str | None]:
    """The trigger in use, its source, and the name by which `direct://` calls the workflow."""
    at.lazy = True
    with at.diagnostics.collect():
        if (uri := workflow.uri()) is not None:
            if make_source := at.plugins.get(("input", uri.scheme)):
                return DirectTrigger(), make_source(at, uri), None
            trigger = trigger_of(uri)
            make = trigger.source(at, uri)
            if make is None:
                return trigger, None, uri.name("a name")
            trigger.read_headers(at)
            if not options.input_replaced:
                at.lazy = False
                trigger.begin(at, uri)
            return DirectTrigger() if options.input_replaced else trigger, call(make), None
    return DirectTrigger(), None, None


def _keep_dropped(block: BlockResult, body: Any, headers: dict[str, Any], lineage: Lineage) -> None:
    """A dropped exchange reaches no output, but a caller in Python still gets its body."""
    block.reply = [Item(body, headers, None, lineage)]


def _standard_output() -> Sink:
    return output_sink("-", BODIES)


def _restoring_groups(groupings: list[Expr]) -> Expr | None:
    if not groupings:
        return None
    from fanfold.runtime.groups import WithGroups

    source = temporary("source")
    return Lambda((source,), call(WithGroups, Slot(source), ListOf(tuple(groupings))))
