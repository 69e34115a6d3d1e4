"""Lowers Tracecat workflows to a plan. A record's body is TRIGGER, and is replaced by what the workflow returns."""

from __future__ import annotations

from typing import Any

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import flow_error
from fanfold.base.sources import read_document
from fanfold.base.spans import SourceText
from fanfold.connectors.files import STANDARD_STREAM, ValuesSource, output_sink
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.tracecat.actions.declaring import ACTIONS
from fanfold.dialects.tracecat.documents import TracecatWorkflow, names_of, read_workflow, written_schedules
from fanfold.dialects.tracecat.host import abort, hidden, refuse_to_start
from fanfold.dialects.tracecat.library import Library
from fanfold.dialects.tracecat.workflow import lower_workflow, outline_of
from fanfold.formats.json import BodyFormat, parse_if_raw, parse_leniently_if_raw
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import METADATA, Const, Expr, Set, Slot
from fanfold.plan.walk import has_split
from fanfold.runtime import ports

_BODIES = BodyFormat()


def catalogs() -> tuple[Catalog, ...]:
    return (ACTIONS,)


def lower(source: SourceText, options: LoadOptions) -> Plan:
    document = read_document(source, yaml_1_1=True)
    workflow, library = read_workflow(document, source.span()), Library(options, lower_workflow)
    schedules = written_schedules(document, workflow)
    own_source = _webhook(workflow, library) if options.serve else call(_one_empty_trigger)
    timeout = None
    if options.schedule:
        own_source, timeout = _on_schedule(schedules, source)
    elif schedules:
        library.host.warnings["the workflow has a schedule, which it follows only with --schedule"] = None
    steps = lower_workflow(workflow, library, names_of(document, source.name)[0], None, timeout)
    guard = None
    if missing := "\n".join(library.host.missing.values()):
        # The flow itself is valid, so it loads. A command refuses as it wires the input, and the library as it runs.
        guard, steps = call(refuse_to_start, Const(missing)), (Set(None, call(abort, Const(missing))), *steps)
    entry = Entry(str(workflow.title), steps, own_source, call(_own_sink), guard)
    routines, warnings = tuple(library.routines.values()), tuple(library.host.warnings)
    accept = parse_leniently_if_raw if has_split([entry, *routines]) else parse_if_raw
    return Plan("tracecat", (entry,), _BODIES, accept, outline_of(workflow), routines, warnings)


def _on_schedule(written: list[Any], source: SourceText) -> tuple[Expr, Expr | None]:
    """Gives the source, and the seconds that a run may take if any schedule limits them."""
    from fanfold.connectors.schedules import ScheduleSource
    from fanfold.dialects.tracecat.schedules import TIMEOUT, scheduled_records

    records = scheduled_records(written, source.span(0, 1))
    if not records:
        hint = "add `triggers: [{type: schedule, args: {every: PT1H}}]`, or leave out --schedule"
        raise flow_error("the workflow has no schedule that is online", source.span(0, 1), hint)
    is_timed = any(record.metadata[TIMEOUT] for record in records)
    return call(ScheduleSource, Const(records)), call(dict.get, Slot(METADATA), Const(TIMEOUT)) if is_timed else None


def _webhook(workflow: TracecatWorkflow, library: Library) -> Expr:
    from fanfold.dialects.tracecat.webhook import Webhook, access_of

    return call(Webhook, hidden(access_of(workflow, library.host)))


def _one_empty_trigger() -> ports.Source:
    return ValuesSource([{}])


def _own_sink() -> ports.Sink:
    return output_sink(STANDARD_STREAM, _BODIES)
